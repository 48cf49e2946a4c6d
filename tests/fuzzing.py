"""Random scripts, and what must hold for any script: a result or a located error, and the same on both engines.

`python tests/fuzzing.py FIRST_SEED COUNT` prints each script that breaks this. With `editor` after the count, the
scripts are typed into the language server instead, which must answer everywhere and find what `check` finds.
"""

import faulthandler
import random
import re
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
from editing import Editor

import envdiff
from envdiff.syntax.parser import source_of

ROOT = Path(__file__).parent.parent
WORD = re.compile(r'"(?:\\.|[^"\\\n])*"|[\w.]*\w|\[\||\|\]|->|\.\.|[=!<>]=|\s+|.')
COLUMNS = {"number": "X", "boolean": "B", "text": "K", "date": "D"}
UPSTREAM = {
    "Scalar": [],
    "City": ["City"],
    "Shop": ["Shop", "City"],
    "Age": ["Age"],
    "Pair": ["Pair", "Shop", "City", "Age"],
    "Sale": ["Sale", "Shop", "City"],
    "Big": ["Big", "Sale", "Shop", "City"],
}
# In a form, N, B, T and D stand for a number, a boolean, a text and a date, and V for a value of the form's own type.
FORMS = {
    "number": [
        *["N + N", "N - N", "N * N", "N /. N", "N mod 3", "-N", "N^2", "abs(N)", "max(N, N)", "min(N, N, N)"],
        *["N / N", "sqrt(N)", "round(N)", "strlen(T)", "D - D", "monthNum(D)", "bend(N, B)", "Age.X[N] default N"],
        *["Shop.X[N]", "Pair.X[shop: N, age: N]", "City.X[T]", "Sale.X[N] default fail"],
    ],
    "boolean": ["N < N", "N == N", "T == T", "T < T", "D >= D", "B and B", "B or B", "not B", "B != B", "Shop.B[N]"],
    "text": ["concat(T, T)", "text(N)", "text(B)", "substr(T, N, 1)", "uppercase(T)", "Shop.K[N]"],
    "date": ["D + N", "monday(D)", "monthEnd(D)", "date(2024, N, 1)", "Shop.D[N]"],
}
DRAWS = {"number": ["random.integer(3)", "random.poisson(abs(N))"], "boolean": ["random.binomial(N / 4)"]}
LITERALS = {
    "number": ["0", "1", "2", "3", "0.5"],
    "boolean": ["true", "false"],
    "text": ['"a"', '"b"', '""'],
    "date": ["date(2024, 2, 28)"],
}
AGGREGATORS = {
    "number": ["sum(N)", "avg(N)", "min(N)", "max(N)", "product(N)", "count(B)"],
    "boolean": ["any(B)", "all(B)"],
    "date": ["min(D)", "max(D)"],
}
# Only whole columns have these, so neither a twin nor a block gets them.
COLUMN_FORMS = {
    "number": [
        *["mean(poisson(abs(N)) + N)", "quantile(dirac(N) * 2, 0.5)", "valueAt(linear(N), N)", "variance(dirac(N))"],
        *["median(N)", "percentile(N; 0.3)", "argmax(N, N)", "distinct(T)", "ratio(B)", "tally(N; 1) sort N"],
    ],
    "text": ['join(T; ",") sort N', "mode(T)", "argmin(N, T)", '"a\\{N}"'],
}  # fmt: skip
TYPES = {"N": "number", "B": "boolean", "T": "text", "D": "date"}


class Writer:
    """Writes a script over linked tables, some of them empty, that mostly passes the checker.

    A column whose name ends in `Twin` is the same formula as its namesake, but computed line by line on a tape.
    """

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick = self.random.choice
        self.is_twin = False

    def chance(self, share):
        return self.random.random() < share

    def fill(self, form, type_, table, depth):
        def value(letter):
            return f"({self.value(TYPES.get(letter[0], type_), table, depth - 1)})"

        return re.sub(r"(?<![.\w])[NBTDV]\b", value, form)

    def value(self, type_, table, depth):
        if table == "Day":
            return f"Day.{COLUMNS[type_]}"
        if depth <= 0 or self.chance(0.15):
            if UPSTREAM[table] and self.chance(0.75):
                return f"{self.pick(UPSTREAM[table])}.{COLUMNS[type_]}"
            return self.pick(LITERALS[type_] + ["s"] * 3 * (type_ == "number"))
        if type_ in AGGREGATORS and self.chance(0.3) and (aggregate := self.aggregate(type_, table, depth)):
            return aggregate
        forms = FORMS[type_] + ["if B then V else V"] * 2 + ([] if self.is_twin else DRAWS.get(type_, []))
        return self.fill(self.pick(forms), type_, table, depth)

    def aggregate(self, type_, table, depth):
        sources = [each for each in UPSTREAM if each not in ("Scalar", *UPSTREAM[table])]
        if self.is_twin:  # elsewhere a tape sees other lines than a column does
            sources, depth = [each for each in sources if table in UPSTREAM[each] or are_apart(each, table)], 1
        if not sources:
            return None
        source = self.pick(sources)
        options = [self.fill(self.pick(AGGREGATORS[type_]), type_, source, depth)[:-1] + f" into {source})"]
        if self.chance(0.4):
            options.append(self.fill("when B", type_, source, depth))
        if self.chance(0.3):
            options.append(self.fill("default V", type_, table, 1))
        if (not self.is_twin or are_apart(source, table)) and self.chance(0.3):
            options.append(self.fill(f"by {source}.K at T", type_, table, depth))
        return " ".join(options)

    def tables(self):
        shops, ages, sales = self.pick([0, 1, 3, 3, 3, 5]), self.pick([0, 1, 2, 4, 9]), self.pick([1, 2, 4, 4])
        yield "def autodiff pure bend(x: number, b: boolean) with\n  if b\n    return x * x\n  return -x"
        yield "def process tally(x: number; start: number) with\n  keep n = start\n  n = n / 2 + x\n  return n"
        yield "s = 1.5"
        for name, form in {
            "Shop": f"extend.range({shops})",
            "City": "by Shop.K",
            "Age": f"extend.range({ages})",
            "Pair": "cross(Shop, Age)",
            "Sale": f"extend.range(shop * 5 mod {sales})",
            "Big": "where Sale.X > 1",
        }.items():
            yield f"table {name}[{name.lower()}] = {form}" if name != "Pair" else f"table Pair = {form}"
            yield f"{name}.X = random.integer(5 into {name}) - 1\n{name}.B = random.binomial(0.6 into {name})"
            yield f'{name}.K = substr("abbac", {name}.X, 1)\n{name}.D = date(2024, 2, 27) + {name}.X'

    def order(self, table):
        return self.pick(["auto", f"{table}.X", f"{table}.K desc", f"[{table}.B, {table}.D]"])

    def assignment(self, table):
        type_ = self.pick(["number", *COLUMNS])
        target = "s" if table == "Scalar" else f"{table}.{COLUMNS[type_]}"
        type_ = "number" if table == "Scalar" else type_
        if self.chance(0.15):
            arms = f"  .. 1 -> V\n  2 -> V\n  {self.pick(['..', '3 ..'])} -> V"
            return f"{target} = " + self.fill(f"match N with\n{arms}", type_, table, 2)
        if table != "Scalar" and type_ in AGGREGATORS and self.chance(0.25):
            option = self.pick([f"by {table}.K", f"scan {self.order(table)}", f"by {table}.B scan {table}.X when B"])
            return f"{target} = " + self.fill(f"{self.pick(AGGREGATORS[type_])} {option}", type_, table, 2)
        return f"{target} = " + self.fill(self.pick(["V", "V", "V where B"]), type_, table, 3)

    def scan(self, table):
        kept = self.pick(["s", "s", "Age.X", "City.X", "Shop.X"])
        home = "Pair" if kept == "Age.X" and table == "Shop" else table
        body = [f"keep {kept}", self.fill(f"{kept} = {kept} / 2 + N", "number", home, 2)]
        if self.chance(0.3):
            other = self.pick(list(UPSTREAM)[1:])
            body.append(self.pick([self.assignment, self.scan, self.branch])(other))
        body.append(self.fill("return N", "number", table, 2))
        return f"{table}.X = each {table} scan {self.order(table)}\n{indented(body)}"

    def branch(self, table):
        sides = [indented([self.assignment(each)]) for each in (table, "Scalar")]
        return self.pick([f"if s > 1\n{sides[0]}\nelse\n{sides[1]}", f"loop 2\n{sides[0]}"])

    def link(self, table):
        name = f"New{self.random.randrange(10**6)}"
        form = self.pick([f"by {table}.B", f"by [{table}.K, age]", f"cross({table}, Age)", f"where {table}.B"])
        form = self.pick([form, form, f"whichever by {table}.K", f"single by {table}.X"])
        form = self.pick([form, f"extend.range({table}.X mod 3)", f"with\n  [| {table}.X as X |]"])
        link = f"expect {name}.age = 1\n" * self.chance(0.3)
        formula = f"{name}.Y = sum({table}.X) + count({name}.*)"
        fit = f"autodiff {self.pick([name, table])} epochs: 1 with\n  params {name}.Y\n  return sum({name}.Y * s)"
        return f"table {name} = {form}\n{link}{formula}\n{fit}"

    def twins(self, table):
        self.is_twin, name = True, f"{table}.C{self.random.randrange(10**6)}"
        value = self.value(self.pick(list(COLUMNS)), table, 3)
        self.is_twin = False
        return f"{name} = {value}\n{name}Twin = each {table}\n  return {value}"

    def block(self, table):
        options = self.pick(['mode: "gradient"', "epochs: 2", 'epochs: 1 batch: 2 optimizer: "sgd" learningRate: 0.25'])
        body = ["params s", *(f"params {each}.X" for each in self.random.sample(list(UPSTREAM)[1:], 2))]
        for _ in range(self.pick([0, 1, 2])):
            other = self.pick(list(UPSTREAM))
            body.append(self.pick([self.assignment, self.branch, self.scan][: 2 + (other != "Scalar")])(other))
        body.append(self.fill("return s * N + N", "number", table, 3))
        return f"autodiff {table} {options} with\n{indented(body)}"

    def column_form(self, table):
        type_ = self.pick(["number", "number", "text"])
        form = self.pick(COLUMN_FORMS[type_]).replace('"a\\{N}"', f'"a\\{{{table}.X}}"')
        form = self.pick([form, form, f"tally(N; N) by {table}.K scan N when B"]) if type_ == "number" else form
        return f"{table}.{COLUMNS[type_]} = " + self.fill(form, type_, table, 2)

    def window(self, table):
        offsets = self.pick(["[-1 .. 0]", "[1 ..]", "[.. -1]", "[0 .. 0]", "[2 .. 1]"])
        value = self.fill(self.pick(AGGREGATORS["number"]), "number", "Day", 0)[:-1] + " into Day)"
        days = f"span date = [date(2024, 2, 27) .. date(2024, 2, 28) + {self.pick([0, 1, 5])}]"
        return f"{days}\n  Day.X = monthNum(date)\n  Day.B = true\n  s = sum({value} over {offsets} into Day)"

    def simulation(self, table):
        gather = self.pick(["avg(N)", "sum(N)", "max(N)", "ratio(B)"])
        body = [self.pick([self.assignment, self.scan])(table), self.fill(f"sample {table}.X = {gather}", "", table, 2)]
        return f"montecarlo {self.pick([1, 2, 5])} with\n{indented(body)}"

    def walk(self, table):
        head = self.pick([f"each {table} scan {self.order(table)}", f"for v in {table}.X scan v", "for v = 1 .. 3"])
        home = "Scalar" if ".." in head else table
        head += self.fill(self.pick(["", " when B"]), "", home, 1)
        return self.pick([f"{head}\n  keep s\n  ", "loop v in (1, s)\n  "]) + self.fill("s = s / 2 + N", "", home, 2)

    def minimum(self, table):
        """A loss with one minimum, so that the engines must agree."""
        shrunk = self.pick(["auto\n  penalize sum(Shop.W^2)", "~ normal(0, 1)"])
        option = self.pick(["", f"train: {table}.B ", f"cluster: {table}.K "])
        export = f"  export {table}.Fit = w * {table}.X\n" * self.chance(0.5)
        loss = f"-loglikelihood.normal(w + sum(Shop.W), 1, {table}.X)"
        after = self.pick(["", "\ns = stderr(2 * w)"])
        return (
            f"autodiff {table} {option}with\n  params w auto\n  params Shop.W {shrunk}\n{export}  return {loss}{after}"
        )

    def show(self, table):
        clause = self.pick(["", " order by T desc, N limit 2", f" group by {table}.K"])
        item = "sum(N)" if "group" in clause else "N"
        return self.fill(f'show table "t" with {table}.K, {item}{clause}', "", table, 2)

    def filter(self, table):
        condition = self.value("boolean", table, 1)
        if self.chance(0.3):
            return f"keep where {condition}"
        return f"where {condition}\n{indented([self.statement(), self.statement()])}"

    def statement(self):
        write = self.pick([self.assignment, self.scan, self.twins, self.twins, self.block, self.block, self.show])
        if self.chance(0.35):
            write = self.pick(
                [self.column_form, self.column_form, self.window, self.simulation, self.walk, self.minimum]
            )
        write = self.filter if self.chance(0.25) else self.link if self.chance(0.1) else write
        return write(self.pick(list(UPSTREAM)[write not in (self.assignment, self.block, self.filter) :]))


def are_apart(one, other):
    return not set(UPSTREAM[one]) & set(UPSTREAM[other])


def indented(statements):
    return "\n".join(f"  {line}" for statement in statements for line in statement.splitlines())


def generated(seed):
    writer = Writer(seed)
    tables, body = "\n".join(writer.tables()), "\n".join(writer.statement() for _ in range(writer.pick([1, 1, 2])))
    if "Twin" not in body and writer.chance(0.5):  # tables where they were not meant to be, to try the checker
        body = re.sub("|".join(UPSTREAM), lambda name: writer.pick([name[0]] * 40 + list(UPSTREAM)), body)
    return f"{tables}\n{body}\n"


def corpus():
    paths = sorted([*ROOT.glob("tests/scripts/*/*.nvn"), *ROOT.glob("samples/*.nvn")])
    texts = [path.read_text("utf-8") for path in paths]
    for page in ("language", "tables", "tiles", "ranvars", "models"):
        texts += re.findall(r"```envision\n(.*?)```", (ROOT / "docs" / f"{page}.md").read_text("utf-8"), re.DOTALL)
    texts = [re.sub(r" *//.*", "", text) for text in texts]
    texts = [re.sub(r"(extend\.range\(|montecarlo )\d{3,}", r"\g<1>9", text) for text in texts]  # for the Python engine
    return [re.sub(r"epochs: \d\w+", "epochs: 2", text).replace("10k", "9") for text in texts]


def mutated(seed, texts):
    """A script with a few of its words or lines dropped, swapped or replaced by another script's."""
    chooser = random.Random(seed)
    text, donor = chooser.choice(texts), chooser.choice(texts)
    for _ in range(chooser.choice([1, 1, 2, 3])):
        split = WORD.findall if chooser.random() < 0.7 else lambda text: text.splitlines(keepends=True)
        parts, spares = split(text) or [""], split(chooser.choice([text, text, donor])) or [""]
        at = chooser.randrange(len(parts))
        alike = [each for each in spares if kind_of(each) == kind_of(parts[at])] or spares
        odd = ["0", "-1", "0.5", "1e300", "Scalar", "(1, 2)", '""'] if parts[at][:1].isalnum() else spares
        new = chooser.choice(chooser.choice([alike, alike, alike, spares, odd]))
        parts[at] = chooser.choice([new, new, new, "", parts[at] + new])
        text = "".join(parts)
    return text


def kind_of(word):
    return word[:1].isdigit(), word[:1].isupper(), word[:1].islower(), word[:1] == '"', word.isspace(), "." in word


def outcome(source, engine, folder):
    """The script's variables, or its error."""
    try:
        result = envdiff.run(source, engine=engine, threads=1, data=folder)
    except envdiff.EnvdiffError as error:
        assert error.line and error.column, error.message
        assert not re.search(r"#(line|key|result|part|subject)", str(error)), error.message
        assert "Twin = " not in source.split("\n")[error.line - 2], f"only the twin fails: {error}"
        return error
    values = dict(result) | {f"loss {number}": fit.loss for number, fit in enumerate(result.fits)}
    for name, value in values.items():
        assert np.asarray(value).dtype.kind != "f" or np.isfinite(value).all(), f"{name} is not finite"
        if name.endswith("Twin") and name.removesuffix("Twin") in values:
            assert_same(value, values[name.removesuffix("Twin")], name)
    return values


def assert_same(one, other, name):
    if np.asarray(one).dtype.kind == "f":
        np.testing.assert_allclose(one, other, rtol=1e-6, atol=1e-6, err_msg=name)
    else:  # as text, since ranvars and zedfuncs have no equality
        np.testing.assert_array_equal(np.asarray(one).astype(str), np.asarray(other).astype(str), err_msg=name)


def check(source, folder):
    """Returns whether the script ran to its end."""
    first = outcome(source, "python", folder)
    ran = isinstance(first, dict)
    # L-BFGS stops at a point that depends on rounding, unless the minimum is unique.
    if re.search(r"\b(autodiff|each|for)\b", source) and "lbfgs" not in source:
        second = outcome(source, "native", folder)
        assert type(first) is type(second), f"one engine fails: {second if ran else first}"
        for name in first if ran else ():
            assert_same(first[name], second[name], name)
    return ran


def half_typed(seed, texts):
    """A script, then what it passes through as someone cuts, pastes and types in it."""
    chooser, text = random.Random(seed), mutated(seed, texts) if seed % 4 else generated(seed)
    for _ in range(4):
        yield text
        at = chooser.randrange(len(text) + 1)
        end = chooser.choice([at, at + 1, at + 9, len(text), len(text[:at] + text[at:].partition("\n")[0])])
        text = text[:at] + chooser.choice(["", "", "\n", "\n  ", *'([{".\\ \t\r\f\0é😀', "/*", '"""']) + text[end:]


def check_in_editor(text, editor):
    """Returns whether the script has no mistake."""
    found = [(each["range"]["start"]["line"] + 1, each["message"]) for each in editor.type(text)]
    try:
        envdiff.Program(source := source_of(text, "main.nvn"), editor.folder).check()
        expected = []
    except envdiff.EnvdiffError as error:
        expected = [(each.line, each.message) for each in (error, *error.others)]
    assert found == expected
    chooser, lines = random.Random(text), source.text.split("\n")
    for feature in ("hover", "definition") * 3 + ("completion",):
        line = chooser.randrange(len(lines))
        editor.ask(feature, line, chooser.randint(0, len(lines[line]) + 1))
    editor.outline()
    return not found


def fuzz_editor(first_seed, count):
    texts, sound, failures = corpus(), 0, 0
    with tempfile.TemporaryDirectory() as folder, Editor(folder) as editor:
        for seed in range(first_seed, first_seed + count):
            for text in half_typed(seed, texts):
                try:
                    sound += check_in_editor(text, editor)
                except Exception:
                    failures += 1
                    print(f"=== seed {seed}\n{text}\n{traceback.format_exc(limit=-4)}", flush=True)
    print(f"{count} scripts, {sound} versions without a mistake, {failures} failures")
    return bool(failures)


def main(first_seed, count):
    faulthandler.enable()
    texts, ran, failures = corpus(), 0, 0
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(first_seed, first_seed + count):
            source = mutated(seed, texts) if seed % 2 else generated(seed)
            print(seed, file=sys.stderr, end="\r", flush=True)  # shows which one crashed, if one does
            try:
                ran += check(source, folder)
            except Exception:
                failures += 1
                print(f"=== seed {seed}\n{source}\n{traceback.format_exc(limit=-4)}", flush=True)
    print(f"{count} scripts, {ran} ran to their end, {failures} failures")
    return bool(failures)


if __name__ == "__main__":
    sys.exit((fuzz_editor if sys.argv[3:] == ["editor"] else main)(*map(int, sys.argv[1:3])))
