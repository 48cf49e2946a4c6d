"""The examples in the README and in docs/ run and give what they say, and the pages' links lead somewhere."""

import re
import shutil
from collections import Counter
from pathlib import Path
from typing import get_args
from urllib.parse import unquote, urlsplit

import pytest
from claims import check_claims
from markdown_it import MarkdownIt

import envdiff
from envdiff.base import limits
from envdiff.base.fits import FindingKind
from envdiff.check.options import OPTIONS, STEP_OPTIONS
from envdiff.interfaces import cli, reference
from envdiff.tables.aggregators import AGGREGATORS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text("utf-8"))


def examples(language):
    return [
        pytest.param(token.content, id=f"{page.name}:{token.map[0] + 1}")
        for page in PAGES
        for token in tokens(page)
        if token.type == "fence" and token.info.strip() == language
    ]


def anchors(page):
    found = tokens(page)
    titles = [found[n + 1].content for n, token in enumerate(found) if token.type == "heading_open"]
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


def broken_links(page):
    for child in (child for token in tokens(page) for child in token.children or ()):
        address = child.attrGet("href") or child.attrGet("src")
        if not address or (link := urlsplit(address)).scheme:
            continue
        target = page.parent / unquote(link.path) if link.path else page
        if not target.exists() or (link.fragment and unquote(link.fragment) not in anchors(target)):
            yield address


@pytest.fixture
def in_samples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "samples", tmp_path / "samples"))


@pytest.mark.parametrize("source", examples("envision"))
def test_envision_example(source, in_samples):
    check_claims(source, envdiff.run(source))


@pytest.mark.parametrize("source", examples("python"))
def test_python_example(source, in_samples):
    exec(compile(source, "<example>", "exec"), {"__name__": "__main__"})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize("claim", ["x = 2.1", "x = 2.1 ± 0.05", "x = [2]", 't = "a"', "x is 2"])
def test_a_false_claim_is_caught(claim):
    source = f'x = 2\nt = "ab" // gives {claim}'
    with pytest.raises(AssertionError):
        check_claims(source, envdiff.run(source))


def test_a_broken_link_is_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# The `each` block\n[a](page.md#the-each-block) [b](#other) [c](gone.md) [d](https://example.org)")
    assert list(broken_links(page)) == ["#other", "gone.md"]


def text_of(name):
    return (ROOT / "docs" / name).read_text("utf-8")


def test_the_readme_shows_what_its_script_prints(in_samples, monkeypatch, capsys):
    script, shown = [token.content for token in tokens(PAGES[0]) if token.info in ("envision", "text")]
    Path("readme.nvn").write_text(script, "utf-8")
    monkeypatch.setenv("COLUMNS", "100")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert cli.main(["readme.nvn"]) == 0

    def words(output):  # the count of iterations may differ by processor
        return re.sub(r"\d+ iterations", "", output).split()

    assert words(capsys.readouterr().out) == words(shown)


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.+?\]\(docs/(\w+\.md)\)", PAGES[0].read_text("utf-8"), re.MULTILINE)
    assert sorted(listed) == [page.name for page in PAGES[1:]]


def test_fitting_md_lists_the_options_of_a_block():
    section = text_of("fitting.md").partition("\n## Options\n")[2].partition("\n## ")[0]

    def names(part):
        return set(re.findall(r"\w+", " ".join(re.findall(r"^\| (`.*?) \|", part, re.MULTILINE))))

    assert names(section) == {*OPTIONS, "train", "cluster"} == {topic.name for topic in reference.OPTIONS}
    assert names(section.partition("**step options**")[2]) == set(STEP_OPTIONS)


def test_tables_md_lists_the_aggregators():
    listed = text_of("tables.md").partition("The aggregators are ")[2].partition(". ")[0]
    of_ranvars = {name for name in AGGREGATORS if f"| `{name}(T." in text_of("ranvars.md")}
    assert {*re.findall(r"`(\w+)`", listed.lower()), *of_ranvars} == set(AGGREGATORS)


def test_files_md_lists_the_limits():
    listed = re.findall(r"\| ([\d,]+) \|$", text_of("files.md").partition("\n## Limits\n")[2], re.MULTILINE)
    held = [f"{value:,}" for name, value in vars(limits).items() if name.isupper() and not name.startswith("_")]
    assert Counter(held) <= Counter(listed)


def test_fitting_md_lists_the_findings():
    rows = [line for line in text_of("fitting.md").splitlines() if line.startswith("|")]
    assert [kind for kind in get_args(FindingKind) if not any(f"| `{kind}` |" in row for row in rows)] == []
