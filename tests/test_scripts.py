"""Small scripts that carry their expectations in comments.

A good one has `// gives` claims. A bad one ends with `// error LINE:COLUMN part of the message`.
"""

import re
from pathlib import Path

import pytest
from claims import check_claims

import envdiff

SCRIPTS = Path(__file__).parent / "scripts"


def engines_for(source):
    uses_a_tape = re.search(r"^\s*autodiff |= (each|for) ", source, re.MULTILINE)
    return ("python", "native") if uses_a_tape else ("python",)


def scripts(folder):
    return [
        pytest.param(source, engine, id=f"{path.stem}-{engine}")
        for path in sorted((SCRIPTS / folder).glob("*.nvn"))
        for source in [path.read_text("utf-8")]
        for engine in engines_for(source)
    ]


@pytest.mark.parametrize(("source", "engine"), scripts("good"))
def test_good(source, engine):
    assert "// gives" in source
    check_claims(source, envdiff.run(source, engine=engine))


@pytest.mark.parametrize(("source", "engine"), scripts("bad"))
def test_bad(source, engine):
    [(line, column, words)] = re.findall(r"// error (\d+):(\d+) (.+)", source)
    with pytest.raises(envdiff.EnvdiffError) as caught:
        envdiff.run(source, engine=engine)
    assert words in caught.value.message
    assert (caught.value.line, caught.value.column) == (int(line), int(column))
