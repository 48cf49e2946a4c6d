"""The one description of each built-in name, for `:help`, for completion and for docs/functions.md.

`python -m envdiff.interfaces.reference` writes that page again, and the table of what is lacking in docs/language.md.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from envdiff.base.values import CALENDAR_TYPES, Type
from envdiff.library import FUNCTIONS, Function
from envdiff.syntax.unsupported import markdown_table
from envdiff.tables.aggregators import FORMS


class Topic(NamedTuple):
    name: str
    signature: str
    description: str


def _topics(table: str) -> list[Topic]:
    """From lines of `names | signature | description`."""
    rows = (line.split(" | ") for line in table.strip().splitlines())
    return [Topic(name, signature, description) for names, signature, description in rows for name in names.split()]


KEYWORDS = _topics("""
autodiff | autodiff T epochs: 10 with | Fits the block's `params` on the lines of T, to minimise what it returns.
params | params x in [0 ..] auto | Declares a parameter of a block; `params T.X` has one entry per line of T.
auto | params x auto(mean, stdev) | Starts from a normal draw, by default (1, 0.1). `scan auto` is table order.
abstract | params T.X abstract auto | A parameter whose entries are named by others, as in `params x = T.X[key]`.
~ | params T.X ~ normal(mean, deviation) | Makes the entries random effects, which are integrated out.
in | params x in [low .. high] | Inclusive bounds; either may be left out. Also in `loop` and `for`.
return | return (loss; name: metric) | Ends a block with its loss and metrics, or a function or `each` with its value.
export | export T.X = e | In a block, an assignment that outlives it. In a module, marks what others may import.
penalize | penalize sum(T.X^2) | In a block, adds a term once to the sum of all the lines' losses.
def pure | def autodiff pure f(x: number) with | Defines a function. Only `autodiff` ones can be called in a block.
process | def process f(x: number; start: number) with | Defines an aggregator. `keep s = start` declares its state.
const | const x = 1 | A scalar that cannot change, and that functions can use.
import | import "lib" as M | Gives a module's exports as `M.name`. `import "lib" with`, then names, gives them bare.
if then else | if condition then a else b | Chooses a value. In a function, `if` and `else` can also head blocks.
match | match x with | Takes the first line `pattern -> value` that fits: a constant, `a .. b` or `..`.
loop | loop i in 1 .. n | Repeats its block. `loop 5` has no counter; `loop v in (a, b)` takes a list.
table | table T[d] = … | Makes a table by `with` and rows, `extend.range`, `by`, `cross` or `where`.
enum | table enum D[d] = "x", "y" | Makes a table of labels.
small max | table T small max 100 = … | States a table's size. `max` is checked.
expect | expect T.d = key | Puts the table whose dimension is d upstream of T. An unknown key is an error.
span | keep span date = [first .. last] | Makes the tables Day, Week and Month over these dates.
where | where condition | Keeps the matching lines: in a block, an assignment, a new table or a tile's item.
keep | keep where condition | Filters for the rest of the script. In `each`, `keep v` carries v from line to line.
each | T.Y = each T scan key | Runs its block on one line after another.
for | T.Y = for x in T.X scan key | As `each`, with names for the line's values. Also `for n = 1 .. 9`.
montecarlo | montecarlo 1000 with | Runs its block many times, with fresh draws.
sample | sample x = avg(e) | In `montecarlo`, gathers a value over the runs. `ranvar(e)` gives its law.
into | value into T | Broadcasts a value to T, or aggregates into T.
by | sum(T.X) by keys | Aggregates within groups. `table G[g] = by T.X` makes one line per key.
at | sum(T.X) by keys at keys | Gives each line the result of the group that has its keys.
when | sum(T.X) when (condition) | Aggregates the matching lines only.
default fail | T.X[key] default value | The value for a missing key or an empty group. `default fail` refuses a key.
sort | first(T.X) sort key | The order in which an aggregator sees the lines.
scan | sum(T.X) scan key | A running value for each line, in the order of the key.
over | avg(Day.X) over [-6 .. 0] | Aggregates a window around each line. `over date = […]` names the dimension.
read | read "file.csv" as T with | Loads a file. Each line of the block is a column, such as `Qty : number`.
write | write T as "file.csv" with | Writes a file, with a column for each line of the block. Tiles take `write:`.
show | show table "Title" with | Draws a tile of the items that follow.
as | value as "Label" | Names a column or a table.
with | … with | Opens a block, whose lines are indented.
group | group by keys | In a tile, one line for each key. `group into T` has one for each line of T.
order desc | order by key desc | Sorts a tile; `desc` puts the largest first.
limit | limit 10 | Keeps the first lines of a tile.
and or not | a and (b or not c) | Logic on booleans.
mod | a mod b | The remainder, with the sign of b.
true false | true, false | The two booleans.
""")
OPTIONS = _topics("""
epochs | epochs: 10 | How many times each line is visited. With `"newton"` or `"lbfgs"`, the most iterations.
learningRate | learningRate: 0.01 | The size of a step.
batch | batch: 1 | The lines per step.
validation | validation: 0.2 | A share of lines, or a boolean column, to score and never train on. None by default.
train | train: condition | Lines that fail it are neither fitted nor scored, but get their exports.
mode | mode: "gradient" | Leaves each parameter's gradient in it. `"parallel"` trades a little progress for time.
optimizer | optimizer: "adam" | `"adam"` and `"sgd"` take steps. `"newton"` and `"lbfgs"` find the minimum.
weightDecay | weightDecay: 0 | The share of its value that an entry loses at each step that touches it.
l2 | l2: 0 | Adds this multiple of an entry to its gradient.
l1 | l1: 0 | Pulls entries toward 0, which they can reach exactly.
shuffle | shuffle: true | `false` visits the lines in table order.
errors | errors: "robust" | The kind of standard errors. `"likelihood"` is the default if the loss is one.
cluster | cluster: key | Robust standard errors that let lines with the same key share their luck.
""")
TILES = _topics("""
table | show table "Title" with a, b | Columns; takes `group by`, `order by` and `limit`.
scalar | show scalar "Title" with x | One value.
summary | show summary "Title" with a, b | Several scalars, each with its label.
label | show label "Title" | A heading.
markdown | show markdown "Title" with text | Formatted text.
assert | show assert "Title" with condition | Fails the run if the condition is false.
linechart | show linechart "Title" with x, a, b | Series over x. On a table of dates, x can be left out.
plot | show plot "Title" with x, a, b | Curves over x.
scatter | show scatter "Title" with x, y | Points.
barchart | show barchart "Title" with labels, a | A bar for each line and series. A text dimension can be left out.
histogram | show histogram "Title" with x | How the values of a column are spread.
band | band(low, high) | An item of a chart that shades the space between two numbers.
slices | show table "Title" slices: dimension with | Makes the tile once for each key, with a selector.
""")
_SPECIAL_CALLS = _topics("""
isMissing | isMissing(T.X) | Which cells of a column that was read with `?` were empty, null or NaN.
stderr | stderr(e) default v | After a block, the standard error of an expression of its parameters; `v` where none.
unpivot | unpivot(Features) | On the cross of a table and its `columns`, their values.
tryParseNumber | isOk, value = tryParseNumber(t) | Whether the text spells a number, and that number or 0.
""")
_TABLE_MAKERS = _topics("""
extend.range | extend.range(n) | A table whose column N runs from 1 to n. With a column, that for each of its lines.
extend.ranvar | extend.ranvar(r[, gap[, multiplier[, reach]]]) | A table of a ranvar's buckets, from Min to Max.
cross | cross(A, B) | A table of all pairs of lines, B varying fastest.
columns | columns(T, "Age", "Price*") | A table with a line for each matching number column of T.
""")
_COMMANDS = _topics("""
:help | :help [NAME] | Describe a name, or list the `functions`, `keywords` or `options`.
:vars | :vars | List the scalars, tables and functions.
:read | :read FILE | Propose the `read` statement for a data file.
:describe | :describe TABLE | Summarise each column of a table.
:load | :load FILE | Run a script here.
:save | :save FILE | Write the entries that succeeded, as a script.
:save! | :save! FILE | The same, even over an existing file.
:explain | :explain [LINE] | Show one step of the last block, with values and gradients.
:reset | :reset | Forget everything.
:quit | :quit | Leave, as Ctrl-D does.
""")
COMMANDS = {topic.name: topic for topic in _COMMANDS}


def _family(function: Function) -> str:
    types = {function.result, *(type_ for _, type_ in function.parameters)}
    if prefixed := {"loglikelihood": "Log-likelihoods", "random": "Random draws"}.get(function.name.partition(".")[0]):
        return prefixed
    if Type.ZEDFUNC in types or Type.RANVAR in types:
        return "Zedfuncs" if Type.ZEDFUNC in types else "Ranvars"
    return "Text" if Type.TEXT in types else "Dates" if types & {*CALENDAR_TYPES} else "Numbers"


def _described(function: Function) -> Topic:
    rules = "; ".join(dict.fromkeys(rule.message for rule in function.rules if " must " in rule.message))
    domain = f" {rules[0].upper()}{rules[1:]}." if rules else ""
    return Topic(function.name, function.signature, function.description + domain)


def families() -> dict[str, list[Topic]]:
    """Every form of every function, under the headings of the page."""
    found: dict[str, list[Topic]] = {
        name: [] for name in ("Numbers", "Log-likelihoods", "Random draws", "Ranvars", "Zedfuncs", "Dates", "Text")
    }
    for name in sorted(FUNCTIONS):
        if name[0].isalpha() and name not in ("and", "or", "not", "mod"):
            for function in FUNCTIONS[name]:
                found[_family(function)].append(_described(function))
    found["Aggregators"] = [
        Topic(each.name, each.signature, each.description + " Not in `autodiff` blocks." * (not each.in_blocks))
        for each in FORMS
    ]
    return found | {"About a variable": _SPECIAL_CALLS, "Tables": _TABLE_MAKERS}


def functions() -> list[Topic]:
    return [topic for topics in families().values() for topic in topics]


def everything() -> list[Topic]:
    return [*functions(), *KEYWORDS, *OPTIONS, *TILES, *_COMMANDS]


def _page_lines() -> Iterator[str]:
    yield "# Functions and keywords"
    yield "\n<!-- Written by `python -m envdiff.interfaces.reference`. Edit the descriptions in the code. -->"
    yield "\nFunctions apply line by line to columns. Names ignore case. In the REPL, `:help NAME` shows an entry."
    for heading, topics in (families() | {"Block options": OPTIONS, "Tiles": TILES, "Keywords": KEYWORDS}).items():
        yield f"\n## {heading}\n\n| Form | Meaning |\n|---|---|"
        for signature, description in dict.fromkeys(topic[1:] for topic in topics):
            yield "| " + " | ".join(cell.replace("|", "\\|") for cell in (f"`{signature}`", description)) + " |"


def page() -> str:
    return "".join(f"{line}\n" for line in _page_lines())


if __name__ == "__main__":
    docs = Path(__file__).parents[2] / "docs"
    (docs / "functions.md").write_text(page(), "utf-8")
    language = (docs / "language.md").read_text("utf-8")
    (docs / "language.md").write_text(re.sub(r"\| feature \|.*\n(\|.*\n)+", markdown_table(), language), "utf-8")
