"""Every independent mistake is reported, in order, and none of its echoes. A `// !` marks each line that has one."""

import pickle
import random
import re
from pathlib import Path

import pytest

import envdiff
from envdiff.base.errors import MOST_MISTAKES, Source, Span
from envdiff.syntax import ast
from envdiff.syntax.incremental import IncrementalParser
from envdiff.syntax.parser import parse_past_mistakes

TABLE = "table T[t] = extend.range(3)\nT.X = T.N\n"
SCRIPTS = {
    "names and syntax, in order": 'a = nope // !\nb = 1 +* 2 // !\nc = "x" * 2 // !\nd = a + b + c',
    "echoes of echoes": "a = nope // !\nb = a\nc = strlen(b)\nshow scalar \"c\" with c",
    "a name defined afresh": 'a = nope // !\na = 1\nb = a * "x" // !',
    "an old type is no evidence": 'a = 1\na = "x" + nope // !\nb = a\nc = strlen(b)',
    "a new name in an echo": "a = nope // !\nb = a + other // !\nc = missing(a) // !",
    "two in a line": "a = one + two // ! !",
    "one unknown name, used twice": "a = total // !\nb = total + 1",
    "an open bracket": "a = (1 + // !\nb = 2\nc = f(b // !\nshow scalar \"d\" with d // !",
    "an unfinished line": "a = 1 + // !\nb = 2\nc = b + nope // !",
    "an open text": 'a = "abc // !\nb = a\nc = 5 % 2 // !\nd = 1) // !',
    "an open comment": "a = nope // !\n/* it's // !\nnot code",
    "indentation": "a = 1\n  b = 2 // !\nc = b\nloop 2\n    a = 1\n  a = 2 // !\n  a = 3\n    a = 4\nd = nope // !",
    "an indented first line": " a = 1\nb = 2 // !\nc = nope // !\nd = a + b",
    "a table": "table T[t] = extend.rang(3) // !\nT.X = t\ntable U = by T.X\nx = sum(U.Y)\ny = nope // !",
    "a misspelt keyword": "tabel T[t] = extend.range(3) // !\nT.X = t\nx = sum(T.N)",
    "a column": TABLE + "T.Y = nope // !\ntable Big = where T.X > 1\nx = sum(Big.Y)\ny = sum(T.Z) // !",
    "a link": TABLE + 'table U = extend.range(2)\nexpect U.t = "a" + 1 // !\nU.X = T.X',
    "the calendar": "keep span date = [nope .. date(2024, 1, 1)] // !\nx = count(Day.*)\nDay.Y = date",
    "rows": "table T = with\n  [| 1 as X |]\n  [| 2 3 |] // !\n  [| 4 |]\n  [| * |] // !\nx = sum(T.X)",
    "a file's columns": 'read "a.csv" as T with\n  A number // !\n  B : text\n  C : // !\nx = sum(T.A)',
    "a function": "def pure f(x: number) with\n  a = nope // !\n  b = -true // !\n  return a\ny = f(1)\nz = g(1) // !",
    "a function's return": "def pure f(x: number) with\n  a = nope // !\n  return x + // !\ny = f(1)",
    "a function's header": "def pure f(x number) with // !\n  a = 1 +* 2 // !\n  return a\ny = f(1)",
    "branches": "def pure f(x: number) with\n  if x > 0\n    return 1 1 // !\n  else if x < 0\n    return nope // !\n"
    "  else\n    return 2\ny = f(1)",
    "a block": TABLE + "autodiff T epoch: 3 with // !\n  params a auto\n  params b // !\n  d = a * T.Z // !\n"
    '  e = b +* 1 // !\n  return d + e + nope // !\ny = a * "x" // !\nz = b',
    "a block's parameters": TABLE + "autodiff T with\n  params a aut // !\n  return a * T.X\ny = a",
    "a block's header": TABLE + "autodiff U with // !\n  params a auto\n  return a\ny = a",
    "locals stay local": TABLE + "autodiff T with\n  params a auto\n  d = nope // !\n  return d\ny = d // !",
    "a block without indentation": TABLE + "autodiff T with\nparams a auto\nd = a a // !\nreturn d\ny = nope // !",
    "an export": TABLE + "autodiff T with\n  params a auto\n  export T.P = nope // !\n  return a\ny = sum(T.P)",
    "a filter": TABLE + "where T.Z > 1 // !\n  table U = extend.range(2)\n  a = nope // !\n  b = 1\nc = a + b",
    "a loop": "loop i in 1 .. nope // !\n  a = i\n  b = other // !",
    "each": TABLE + 'T.Y = each T scan auto\n  keep s // !\n  s = s + 1\n  a = "a" * 2 // !\n  return s\nx = sum(T.Y)',
    "a module": 'import "none" as M // !\nx = M.rate + M.f(1) + sum(M.T.X)\nimport "lost" with g // !\ny = g(1)',
}  # fmt: skip


def error_of(source):
    with pytest.raises(envdiff.EnvdiffError) as caught:
        envdiff.run(source)
    return caught.value


@pytest.mark.parametrize("source", SCRIPTS.values(), ids=SCRIPTS)
def test_each_mistake_once(source):
    marked = [n for n, line in enumerate(source.split("\n"), 1) for _ in range(line.partition("// ")[2].count("!"))]
    error = error_of(source)
    assert [each.line for each in (error, *error.others)] == marked, str(error)


def test_the_error_lists_the_others_in_print_and_in_a_pickle():
    error = pickle.loads(pickle.dumps(error_of("a = one\nb = two")))
    assert error.message == "There is no variable `one`."
    assert re.findall(r"<script>:\d+:\d+", str(error)) == ["<script>:1:5", "<script>:2:5"]


def test_compile_raises_the_mistakes_of_syntax_only():
    with pytest.raises(envdiff.EnvdiffError) as caught:
        envdiff.compile("a = given\nb = * 2\nc = * 3")
    assert [each.line for each in (caught.value, *caught.value.others)] == [2, 3]


@pytest.mark.parametrize("line", ["a = * 2\n", 'a = "x" * 2\n', "  a = * 2\n", '  a = "x" * 2\n'])
def test_the_search_stops(line):
    error = error_of("loop 2\n  a = 1\n" + line * (MOST_MISTAKES + 9))
    assert len(error.others) == MOST_MISTAKES - 1


@pytest.mark.parametrize("depth", [50, 1200])
def test_a_mistake_deep_in_blocks(depth):
    nested = "".join(" " * level + "loop 1\n" for level in range(depth)) + " " * depth + "x = * 2"
    branches = "  if x > 0\n" + "    x = 1\n  else if x > 1\n" * depth
    chain = f"def pure f(x: number) with\n{branches}    x = * 2\n  return x"
    for source in (nested, chain):
        error = error_of(source + "\ny = nope")
        assert ("nested more than" if depth > 60 else "Expected a value") in error.message
        assert [each.message for each in error.others] == ["There is no variable `nope`."]


def test_a_script_with_one_mistake_has_no_other():
    for path in (Path(__file__).parent / "scripts" / "bad").glob("*.nvn"):
        try:
            envdiff.Program(Source(path.read_text("utf-8"))).check()
        except envdiff.EnvdiffError as error:
            assert not error.others, str(error)


def places(script):
    """All that a tree says, with lines and columns for spans."""

    def plain(part):
        if isinstance(part, envdiff.EnvdiffError):
            return part.message, part.line, part.column
        return (part.line, part.column, part.text) if isinstance(part, Span) else part

    return [[type(node), *(plain(x) for x in node if not isinstance(x, tuple))] for node in ast.nodes_of(script)]


def test_parsing_an_edit_gives_what_parsing_afresh_does():
    chooser, texts = random.Random(1), [*SCRIPTS.values()]
    scraps = ["\n", "\n  ", " ", "(", ")", '"', "/*", "*/", "+", "with", "else", "x = 1\n", "  + 2\n", "return 1\n"]
    for _ in range(12):
        parser, text = IncrementalParser(), "\n".join(chooser.sample(texts, 3))
        for _ in range(12):
            assert places(parser.parse(Source(text))) == places(parse_past_mistakes(Source(text))), text
            at = chooser.choice([chooser.randrange(len(text)), len(text), text.rfind("\n", 0, len(text) // 2) + 1])
            text = text[:at] + chooser.choice(scraps) + text[at + chooser.choice([0, 0, 3]) :]


def test_a_stray_indentation_is_not_taken_for_the_scripts_own():
    parser, text = IncrementalParser(), "\ta = 1\n  b = 2\n  c = 3\n\td = 4\n\te = 5\n  f = 6\n"
    for version in (text, text.replace("3", "33"), text.replace("5", "55")):
        broken = [each.span.line for each in parser.parse(Source(version)) if isinstance(each, ast.Broken)]
        assert broken == [2, 6]


def test_an_edit_parses_only_what_it_touches():
    parser, text = IncrementalParser(), "".join(f"x{n} = {n}\n" for n in range(9))
    before, after = parser.parse(Source(text)), parser.parse(Source("// more\n" + text.replace("= 5", "= 50")))
    assert [n for n in range(9) if before[n] is not after[n]] == [0, 4, 5]
    assert after[8].span.line == 10
