"""The grammar, and scripts as editors and web pages deliver them."""

import re

import pytest
from lark import Lark

import envdiff
from envdiff.syntax.lexer import grammar_text

SCRIPT = 'x = 1 // one\nloop 2\n  x = x * 3\n    + 1\nword = "été"\n'
EVERY_STATEMENT = """\
read "a.csv" as A [ a ] max 9 expect [ date ] with
  "b c" as B : number ?
table T = with
  [| 1 as X , 2 as Y |]
table enum E = "a" , "b"
keep span date = [ d .. e ]
def pure f ( x : number ) with
  if x > 0
    return - x ^ 2
  else
    return match x with
      .. 1 -> if a then b else c
autodiff T epochs : 2 with
  params a in [ 0 .. ] auto ( 1 , 2 )
  T.Z = for x in T.X scan auto
    keep a
    return sum ( x ) when ( b ) sort k desc into T
  return ( a ; m : T.X [ k ] default 1 )
show table "t" { color : red } with a as "b" group by c order by d desc limit 1
write T as "b.csv" with
  X = T.X
"""


def test_the_grammar_has_no_conflict():
    Lark(grammar_text(), parser="lalr", lexer="basic", strict=True)


@pytest.mark.parametrize(
    "source",
    [
        SCRIPT,
        "\ufeff" + SCRIPT,
        SCRIPT.replace("\n", "\r\n"),
        SCRIPT.replace("\n", "\r"),
        SCRIPT.replace("  ", "\t"),
        SCRIPT.replace(" ", "\u00a0"),
        SCRIPT.replace("\n", "  \n \t\n"),
        SCRIPT.rstrip(),
        SCRIPT + "// the end",
        re.sub("(?m)^", "    ", SCRIPT),
    ],
    ids=["plain", "bom", "crlf", "cr", "tabs", "no-break", "blanks", "no-newline", "comment-last", "all-indented"],
)
def test_a_script_survives_its_editor(source, tmp_path):
    (tmp_path / "a.nvn").write_bytes(source.encode())
    for result in (envdiff.run(source), envdiff.run_file(tmp_path / "a.nvn")):
        assert dict(result) == {"x": 13, "word": "été"}


@pytest.mark.parametrize("source", ["", "\n\n", "// nothing", "/* nothing */"])
def test_an_empty_script_gives_nothing(source):
    assert dict(envdiff.run(source)) == {}


def test_names_in_any_alphabet_keep_their_first_spelling():
    source = "table 店 = extend.range(2)\n店.Quantité = 店.N\nΔ = sum(店.QUANTITE\u0301)\nδ = δ + 1"
    result = envdiff.run(source)
    assert list(result) == ["Δ", "店.N", "店.Quantité"]
    assert result["δ"] == 4


def test_pasted_characters_stay_as_they_are_inside_text():
    assert envdiff.run('x = "“a”\u00a0− b" // it’s fine')["x"] == "“a”\u00a0− b"


@pytest.mark.parametrize(
    ("character", "words"),
    [("“", "curly quote"), ("‘", "straight double"), ("−", "plain minus"), ("\u200b", "zero width"), ("\0", "U+0000")],
)
def test_a_pasted_character_is_named(character, words):
    with pytest.raises(envdiff.EnvdiffError, match=re.escape(words)) as caught:
        envdiff.run(f"\ufeffx = 1\r\né = {character}a")
    assert (caught.value.line, caught.value.column) == (2, 5)


def test_no_message_names_a_terminal_of_the_grammar():
    envdiff.compile(EVERY_STATEMENT)
    messages = set()
    for word in re.finditer(r"\S+", EVERY_STATEMENT):
        before, after = EVERY_STATEMENT[: word.start()], EVERY_STATEMENT[word.end() :]
        for source in (before, before + after, f"{before}with{after}"):
            try:
                envdiff.compile(source)
            except envdiff.EnvdiffError as error:
                messages.add(error.message)
    assert len(messages) > 30
    assert [each for each in messages if re.search(r"[A-Z]{3}|_[A-Z]|\$|something else", each)] == []
