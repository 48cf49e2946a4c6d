"""What a script means, said as plainly as possible. Nothing here comes from envdiff.

Each construct is a class that spells itself (`str`) and computes itself (`value` or `run`), by loops over lines.

A *line* is a dict with its own key, and the key of its line in each table upstream: a sale is
`{"Sales": 7, "Shops": 2, "Regions": 0}`. A line of a cross is a line of each side, merged. Scalar's line is `{}`.
A column is a dict from its table's keys to numbers.

Numbers may be complex, which gives gradients with no calculus: for a tiny h, f(x + ih) = f(x) + ih f'(x).
So whatever compares numbers looks at their real parts only.
"""

import cmath
import math
from dataclasses import dataclass, field, replace
from textwrap import indent

STEP = 1e-200  # its square is 0 in a float, so the step never reaches a real part
LARGEST = 1e5  # past this, a value or a slope magnifies rounding too much to be compared
NEAR = 1e-9  # numbers closer than this may be in either order, after another program's rounding


class Refused(Exception):
    """The script's right outcome is an error."""


class IllConditioned(Exception):
    """The outcome depends on rounding, so the script can judge nothing."""


@dataclass(eq=False)
class Table:
    name: str
    lines: list
    sides: tuple  # the tables whose keys tell its lines apart: itself, or the two of a cross
    upstream: frozenset  # all the tables that a line has a key for

    def __post_init__(self):
        self.line_with = {self.key(line): line for line in self.lines}

    def key(self, line):
        return tuple(line[side] for side in self.sides)

    def is_fixed_by(self, tables):
        """Whether a line of each of these tables leaves just one line of this one."""
        return tables.issuperset(self.sides)


SCALAR = Table("Scalar", [{}], (), frozenset())


@dataclass
class Scope:
    columns: dict = field(default_factory=dict)
    walked: tuple = ()  # the tables of the `autodiff` and the `each` around
    at_hand: dict = field(default_factory=dict)  # their current lines, merged
    hidden: tuple = ()  # for each filter around, a table and the keys that it hides
    reached: set = field(default_factory=set)  # what the run came across, for a test to count

    def shows(self, line):
        """A filter hides lines of its table, and the lines downstream of them."""
        return not any(table.is_fixed_by(set(line)) and table.key(line) in keys for table, keys in self.hidden)

    def lines(self, table):
        """The visible lines that belong to the lines at hand. Those fix their own tables, whatever is gone over."""
        above = [walked for walked in self.walked if walked.is_fixed_by(table.upstream)]
        fixed = [side for each in (table, *above) for side in each.sides if side in self.at_hand]
        return [
            line | self.at_hand
            for line in table.lines
            if all(line[side] == self.at_hand[side] for side in fixed) and self.shows(line)
        ]

    def turn(self, table, line):
        """The scope of a body, on one line. What the body assigns stays in it."""
        return replace(self, columns=dict(self.columns), walked=(*self.walked, table), at_hand=line)

    def assign(self, column, lines, values):
        """Other lines keep their old value."""
        if any(abs(value.real) > LARGEST or abs(value.imag) > LARGEST * STEP for value in values):
            raise IllConditioned
        new = {column.table.key(line): value for line, value in zip(lines, values, strict=True)}
        self.columns[column] = self.columns.get(column, {}) | new

    def run(self, statements):
        for statement in statements:
            statement.run(self)


def mean(values):
    return sum(values) / len(values)


def largest(values):
    """A tie shares the gradient equally. Only short binary fractions tie surely, as arithmetic on them is exact."""
    top = max([value.real for value in values])
    tied = [value for value in values if top - value.real < NEAR]
    if len(set(tied)) > 1 and not all((value.real * 1024) % 1 == 0 for value in tied):
        raise IllConditioned
    return tied[0] if len(set(tied)) == 1 else complex(top, mean(tied).imag)


def smallest(values):
    return -largest([-value for value in values])


# Expressions. Each has one value on a line, so broadcasting is just reading a column at the line's key for it.

FUNCTIONS = {
    "({} + {})": lambda x, y: x + y,
    "({} - {})": lambda x, y: x - y,
    "({} * {})": lambda x, y: x * y,
    "({} / (1 + {}^2))": lambda x, y: x / (1 + y * y),
    "({} mod {})": lambda x, y: x.real % y.real,
    "sin({})": cmath.sin,
    "tanh({})": cmath.tanh,
    "exp(sin({}))": lambda x: cmath.exp(cmath.sin(x)),
    "softplus(sin({}))": lambda x: cmath.log(1 + cmath.exp(cmath.sin(x))),
    "sqrt({})": lambda x: cmath.sqrt(x) if x.real >= 0 else math.nan,
    "text({})": lambda x: x,  # as a key of `by` or `at`, where only equality matters
    "max({}, {})": lambda x, y: largest([x, y]),
    "min({}, {})": lambda x, y: smallest([x, y]),
    "({} > {})": lambda x, y: x.real > y.real,
    "({} and not {})": lambda a, b: a and not b,
    "({} or {})": lambda a, b: a or b,
    "(if {} then {} else {})": lambda condition, x, y: x if condition else y,
}


@dataclass
class Number:
    number: float

    def __str__(self):
        return f"({self.number})" if self.number < 0 else str(self.number)

    def value(self, scope, line):
        return self.number


@dataclass
class Dimension:
    table: str
    spelling: str

    def __str__(self):
        return self.spelling

    def value(self, scope, line):
        return line[self.table]


@dataclass(frozen=True)
class Column:
    table: Table
    name: str

    def __str__(self):
        return self.name if self.table is SCALAR else f"{self.table.name}.{self.name}"

    def value(self, scope, line):
        """A line that was hidden when the column was made has 0."""
        return scope.columns[self].get(self.table.key(line), 0)


class Call:
    def __init__(self, form, *arguments):
        self.form, self.arguments = form, list(arguments)

    def __str__(self):
        return self.form.format(*self.arguments)

    def value(self, scope, line):
        return FUNCTIONS[self.form](*[argument.value(scope, line) for argument in self.arguments])


@dataclass
class Into:
    expression: object
    table: Table

    def __str__(self):
        return f"({self.expression} into {self.table.name})"

    def value(self, scope, line):
        return self.expression.value(scope, line)


def key_of(keys, scope, line):
    key = tuple(each.value(scope, line).real for each in keys)
    if not all(map(math.isfinite, key)):
        raise Refused
    return key


@dataclass
class Lookup:
    """Reads the line with other keys. A side of a cross that is given no key keeps the current line's."""

    column: Column
    keys: dict  # by side
    form: str  # how the keys are written
    is_lag: bool = False  # then the key is a shift from the current line
    default: object = None

    def __str__(self):
        return f"({self.column}[{self.form.format(*self.keys.values())}]{option('default', self.default)})"

    def value(self, scope, line):
        keys = key_of(self.keys.values(), scope, line)
        sought = {side: key + line[side] if self.is_lag else key for side, key in zip(self.keys, keys, strict=True)}
        found = self.column.table.line_with.get(self.column.table.key(line | sought))
        is_past = self.is_lag and keys[0] < 0
        if found is not None and (is_past or scope.shows(found)):
            return self.column.value(scope, found)
        return self.default.value(scope, line) if self.default else 0


# Statements. Each gives values to the lines of one column.


def option(word, value):
    if isinstance(value, list):
        value = f"[{', '.join(map(str, value))}]" if len(value) > 1 else value and value[0]
    return f" {word} {value}" if value else ""


def block(header, statements):
    return f"{header}\n" + indent("\n".join(map(str, statements)), "  ")


@dataclass
class Order:
    keys: list  # none for the table's own order
    descends: bool = False

    def __str__(self):
        return option("scan", self.keys or "auto") + " desc" * self.descends

    def sort(self, scope, lines):
        """Ties stay in table order, also when descending."""
        return sorted(lines, key=lambda line: key_of(self.keys, scope, line), reverse=self.descends)


@dataclass
class Assign:
    column: Column
    expression: object

    def __str__(self):
        return f"{self.column} = {self.expression}"

    def run(self, scope):
        lines = scope.lines(self.column.table)
        scope.assign(self.column, lines, [self.expression.value(scope, line) for line in lines])


AGGREGATORS = {
    "sum": sum,
    "cumsum": sum,
    "avg": mean,
    "product": math.prod,
    "max": largest,
    "min": smallest,
    "count": sum,
    "rank": len,
    "any": any,
    "all": all,
}


@dataclass
class Aggregate:
    """Gives each line of the column one value for a group of the source's lines."""

    column: Column
    aggregator: str
    source: Table
    argument: object
    when: object = None
    by: list = field(default_factory=list)
    at: list = field(default_factory=list)
    order: Order = None
    default: object = None

    def __str__(self):
        argument = "" if self.aggregator == "rank" else f"{self.argument} into {self.source.name}"
        call = f"{self.aggregator}({argument}){option('when', self.when and f'({self.when})')}{option('by', self.by)}"
        call += f"{option('at', self.at)}{self.order or ''}{option('default', self.default)}"
        return f"{self.column} = " + (f"if ({call}) then 1 else 0" if self.aggregator in ("any", "all") else call)

    def run(self, scope):
        def group(line, keys):
            """Without `by`, the groups are the lines of the table assigned, but a `scan` has a single one."""
            return key_of(keys, scope, line) if keys or self.order else self.column.table.key(line)

        def result(line):
            values = groups.get(group(line, self.at or self.by))
            if not values:
                return self.default.value(scope, line) if self.default else int(self.aggregator in ("product", "all"))
            value = AGGREGATORS[self.aggregator](values)
            if self.order and self.aggregator in ("max", "min") and value.imag and value not in values:
                scope.reached.add(f"tie in a running {self.aggregator}")
            return value

        groups, so_far, lines = {}, [], scope.lines(self.source)
        lines = self.order.sort(scope, lines) if self.order else lines
        for line in lines:
            if not self.when or self.when.value(scope, line):
                groups.setdefault(group(line, self.by), []).append(self.argument.value(scope, line))
            if self.order:
                so_far.append(result(line))
        if self.order:
            scope.assign(self.column, lines, so_far)
        else:
            lines = scope.lines(self.column.table)
            scope.assign(self.column, lines, [result(line) for line in lines])


@dataclass
class Each:
    """Runs the body on one line after another. Only the kept columns pass to the next turn, and outlive the last."""

    column: Column
    table: Table
    order: Order
    keeps: list
    body: list
    result: object
    binding: Assign = None  # `for x in T.X` is `each T` with `x = T.X`

    def __str__(self):
        walk = f"for {self.binding.column} in {self.binding.expression}" if self.binding else f"each {self.table.name}"
        body = [*(f"keep {kept}" for kept in self.keeps), *self.body, f"return {self.result}"]
        return block(f"{self.column} = {walk}{self.order or ''}", body)

    def run(self, scope):
        turns, lines, values = scope.lines(self.table), [], []
        for line in self.order.sort(scope, turns) if self.order else turns:
            turn = scope.turn(self.table, line)
            turn.run([self.binding, *self.body] if self.binding else self.body)
            for own in turn.lines(self.column.table):
                lines.append(own)
                values.append(self.result.value(turn, own))
            for kept in self.keeps:
                scope.columns[kept] = turn.columns[kept]
        scope.assign(self.column, lines, values)


@dataclass
class If:
    condition: object
    then: list
    otherwise: list

    def __str__(self):
        return block(f"if {self.condition}", self.then) + "\n" + block("else", self.otherwise)

    def run(self, scope):
        scope.run(self.then if self.condition.value(scope, scope.at_hand) else self.otherwise)


@dataclass
class Where:
    table: Table
    condition: object
    body: list

    def __str__(self):
        return block(f"where {Into(self.condition, self.table)}", self.body)

    def run(self, scope):
        keys = {self.table.key(line) for line in scope.lines(self.table) if not self.condition.value(scope, line)}
        inner = replace(scope, hidden=(*scope.hidden, (self.table, keys)))
        if self.table.name == "Day":  # the one filter that goes upstream: a week needs a visible day
            weeks = {(day["Week"],) for day in self.table.lines} - {(day["Week"],) for day in inner.lines(self.table)}
            inner.hidden += ((Table("Week", [], ("Week",), frozenset()), weeks),)
        inner.run(self.body)


LOSS = Column(SCALAR, "loss")


@dataclass
class Autodiff:
    """Leaves in `LOSS` the sum of what the body returns on each line, and NaN in the entries that get a gradient."""

    table: Table
    parameters: list
    body: list
    loss: object
    options: str = 'mode: "gradient"'

    def __str__(self):
        body = [*(f"params {each}" for each in self.parameters), *self.body, f"return {self.loss}"]
        return block(f"autodiff {self.table.name} {self.options} with", body)

    def run(self, scope):
        losses = []
        for line in scope.lines(self.table):
            turn = scope.turn(self.table, line)
            turn.run(self.body)
            losses.append(self.loss.value(turn, line))
        if not losses:
            raise Refused
        scope.columns[LOSS] = {(): sum(losses)}
        for parameter in self.parameters:
            lines = scope.lines(parameter.table)
            scope.assign(parameter, lines, [math.nan] * len(lines))


@dataclass
class Model:
    """A script, as `str(model)`, with what the naive evaluator makes of it.

    If it has a `block`, `model.loss(point)` is the total loss at any point shaped like `model.start()`.
    """

    declarations: list
    data: list
    statements: list
    block: Autodiff = None
    reached: set = field(default_factory=set)

    def __str__(self):
        return "\n".join(map(str, [*self.declarations, *self.data, *self.statements]))

    def columns(self, point=()):
        """All the variables after a run, as lists in table order. `point` replaces those that it names."""
        scope = Scope(reached=self.reached)
        scope.run(self.data)
        for column in scope.columns:
            if str(column) in point:
                scope.assign(column, column.table.lines, point[str(column)])
        scope.run(self.statements)
        return {str(column): [column.value(scope, line) for line in column.table.lines] for column in scope.columns}

    def start(self):
        columns = replace(self, statements=[]).columns()
        return {str(each): [value.real for value in columns[str(each)]] for each in self.block.parameters}

    def loss(self, point):
        return self.columns(point)[str(LOSS)][0]

    def slope(self, point, direction):
        """The loss's derivative along a direction, which may leave out parameters."""
        step = {
            name: [x + 1j * STEP * d for x, d in zip(point[name], direction[name], strict=True)] for name in direction
        }
        return self.loss(point | step).imag / STEP
