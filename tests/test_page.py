"""The HTML page and the notebook fragment."""

import html
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from test_display import every_kind
from test_display_data import fit, numbers, tile, words

import envdiff
from envdiff.base.fits import Estimate, Finding
from envdiff.base.tiles import Area
from envdiff.base.values import Type
from envdiff.display import scripts, selectors
from envdiff.display.page import fragment, page

MARKUP = "</script><i>&lt;"
CHART = tile("plot", numbers("x", [1, 2]), numbers("y", [3, 4]))


def test_text_stays_text():
    outputs = every_kind(MARKUP)
    for document in (page(outputs, MARKUP).partition("<script>")[0], fragment(outputs)):
        assert "<i>" not in document
        assert html.escape(MARKUP) in document


def test_markdown_has_no_raw_html_image_or_script_link():
    source = "**bold** <u>raw</u> ![a](a.png) [b](javascript:f()) [c](data:image/png;base64,AA) [d](#top) &#x202e;"
    document = fragment([tile("markdown", words("text", [source]))])
    assert "<strong>bold</strong> &lt;u&gt;raw&lt;/u&gt;" in document
    assert re.findall('(?:href|src)="(.*?)"', document) == ["#top"]
    assert "\u202e" not in document


def test_a_tile_that_would_cover_another_flows_below():
    areas = {"first": Area(1, 1, 4, 3), "overlap": Area(4, 3, 5, 5), "reversed": Area(6, 2, 5, 1)}
    areas["far"] = Area(1, 9, 1, 10**9)
    placed, flow = page([tile("label", title=name, area=area) for name, area in areas.items()], "").split('"flow"')
    places = re.findall("grid-area: (.*?);.*<h2>(.*)</h2>", placed)
    assert places == [("1 / 1 / 4 / 5", "first"), ("1 / 5 / 3 / 7", "reversed")]
    assert re.findall("<h2>(.*?)</h2>", flow) == ["overlap", "far"]


def test_fits_are_folded_until_one_is_in_doubt_and_a_blocks_runs_share_a_card():
    sound = fit(method="newton", converged=True, estimates={"a": Estimate(2, 0.5)}, errors="robust")
    doubtful = fit(method="newton", converged=False, findings=(Finding("runaway", "No minimum."),))
    folded, opened = page([sound, sound, fit(line=9, loss=[1])], ""), page([sound, doubtful, doubtful], "")
    assert '<details class="fits">' in folded
    assert (folded.count('<section class="fit">'), folded.count("2 ± 0.5"), folded.count("<script")) == (2, 2, 0)
    assert "standard error (robust)" in folded
    assert '<details class="fits" open>' in opened
    assert re.findall('"warning">(.*?)<', opened) == ["Runs 2, 3: No minimum."]


def test_a_million_lines_make_a_small_page():
    x = numbers("x", np.random.default_rng(0).normal(size=1_000_000))
    document = page([tile(kind, x, x) for kind in ("table", "scatter", "barchart", "histogram")], "")
    assert len(document) - len(page([CHART], "")) < 1_000_000
    assert "1,000,000 lines, 998,000 not shown" in document


def test_only_charts_on_a_page_load_plotly(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly.offline", None)
    assert "<td>a</td>" in page([tile("table", words("t", ["a"]))], "")
    light = fragment([CHART, fit()])
    assert "8 → 1" in light
    assert "<script" not in light


def in_browser(outputs, folder):
    """The page once its scripts have run."""
    if not shutil.which("chromium"):
        pytest.skip("no chromium on PATH")
    path = folder / "page.html"
    path.write_text(page(outputs, "Report"), encoding="utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --dump-dom --virtual-time-budget=5000"
    flags += " --no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    command = ["chromium", *flags.split(), f"--user-data-dir={folder / 'profile'}", path.as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return dom.partition("<script>")[0]


def test_one_search_turns_every_tile_of_the_dimension(tmp_path, monkeypatch):
    script = f"""
table T = extend.range(45)
T.Name = "{MARKUP} \\{{T.N}}!"
table Parts[part] = by T.Name
show scalar "Thrice" slices: part with 3 * sum(T.N)
show plot "Chart" slices: part with T.N, T.N as "y", band(0, T.N) as "{MARKUP}"
where T.N < 3
  show table "Few" slices: part with T.N"""
    typing = (
        """const box = document.querySelector("input"); box.value = "; 41!"; box.dispatchEvent(new Event("change"));"""
    )
    monkeypatch.setattr(scripts, "SLICES", scripts.SLICES + typing)
    body = in_browser(envdiff.run(script).outputs, tmp_path)
    assert [html.unescape(key) for key in re.findall('"key">(.*?)<', body)] == [f"{MARKUP} 41!"] * 3
    assert re.findall('"(?:figure|note)">(.*?)</p>', body.partition("</nav>")[2]) == ["123", "0 lines"]
    assert 'class="trace scatter' in body
    assert "<i>" not in re.sub('"[^"]*"', "", body)


@pytest.mark.parametrize(("limit", "most", "note"), [("MOST_SLICES", 3, "2 not"), ("MOST_CHARACTERS", 1, "4 not")])
def test_slices_beyond_a_limit_are_counted(monkeypatch, limit, most, note):
    outputs = envdiff.run('table T[t] = extend.range(5)\nshow scalar "" slices: t with T.N').outputs
    assert "not shown" not in page(outputs, "")
    monkeypatch.setattr(selectors, limit, most)
    assert f"5 slices, {note} shown" in page(outputs, "")


def test_a_browser_draws_every_chart(tmp_path):
    outputs = [
        tile("linechart", numbers("day", [1, 0], Type.DATE), numbers(MARKUP, [1, 2]), numbers("b", [2, 1])),
        tile("barchart", words("store", ["same", "same", MARKUP]), numbers("y", [1, 2, 3])),
        tile("scatter", numbers("x", []), numbers("y", [])),
        fit(metrics={"mae": np.ones(3)}, findings=(Finding("rising", "Up."),)),
    ]
    body = in_browser(outputs, tmp_path)
    labels = [html.unescape(label) for label in re.findall(">([^<>]+)</text>", body)]
    assert (body.count('class="trace scatter'), body.count('class="trace bars')) == (4, 1)
    assert [labels.count(label) for label in (MARKUP, "same", "1970-01-02", "loss", "mae")] == [2, 2, 1, 1, 1]
