"""Random expressions. `known` always names the tables of which the expression has one line."""

from dataclasses import dataclass, field

from naive import SCALAR, Assign, Call, Column, Dimension, Lookup, Number
from random_tables import DIMENSIONS, SUNDAY

UNARY = ["sin({})", "sin({})", "tanh({})", "exp(sin({}))", "softplus(sin({}))"]
BINARY = ["({} + {})", "({} - {})", "({} * {})"] * 3 + ["({} / (1 + {}^2))", "max({}, {})", "min({}, {})"]
THRESHOLDS = [-0.3217, 0.1234]  # no value comes close enough for rounding to decide a comparison


@dataclass
class Noted:
    """Wraps a construct, so that it counts as reached only if the naive evaluator comes to it."""

    node: object
    notes: list

    def __str__(self):
        return str(self.node)

    def value(self, scope, line):
        scope.reached.update(self.notes)
        return self.node.value(scope, line)

    def run(self, scope):
        scope.reached.update(self.notes)
        self.node.run(scope)


def notes_on(table):
    size, is_cross = len(table.lines), len(table.sides) > 1
    notes = ["cross"] * is_cross + ["where table"] * (table.name in ("Bulk", "Picks"))
    notes += ["empty cross" if is_cross else "empty table"] * (size == 0)
    notes += [f"{size} lines"] * (size in (64, 65))
    return notes + ["lanes with a remainder" if size % 4 else "full lanes"] * (size >= 8)


@dataclass
class Body:
    """What the generator knows of the place where it is writing."""

    walked: tuple = ()
    depth: int = 0  # of `each` within `each`
    turns: int = 1  # how often it runs, at most
    locals: dict = field(default_factory=dict)  # each with the tables that were at hand when it was assigned
    kept: tuple = ()
    statements: list = field(default_factory=list)

    @property
    def at_hand(self):
        return frozenset().union(*(table.upstream for table in self.walked))

    def is_aside(self, table):
        """Whether it is whole here though a table above it is at hand, as Staff is on a line of Sales.

        `shop` could then mean either line's, and the docs do not say which of them groups the table.
        """
        above = [each.upstream for each in self.walked if each.is_fixed_by(table.upstream)]
        return len(table.sides) == 1 and bool((table.upstream & self.at_hand).difference(*above))


class Expressions:
    def __init__(self, rng, tables, in_block, is_coarse):
        self.rng, self.pick, self.tables = rng, rng.choice, tables
        self.in_block, self.is_coarse = in_block, is_coarse  # coarse data is in quarters, so it often ties
        self.data, self.parameters, self.unread = {}, [], set()

    def chance(self, share):
        return self.rng.random() < share

    def fixed_by(self, known):
        return [table for table in self.tables if table.is_fixed_by(known)]

    def whole_number(self, known, limit):
        """From 0 to below the limit, in no particular order."""
        total = Number(self.rng.randrange(limit))
        for name in self.rng.sample(sorted(known), min(len(known), 2)):
            term = Call("({} * {})", Dimension(name, DIMENSIONS[name]), Number(self.pick([1, 2, 3, 5, 7])))
            total = Call("({} + {})", term, total)
        return Call("({} mod {})", total, Number(limit))

    def given(self, table, fitted=0.7):
        """A column made before the statements under test: parameter `P` with the chance `fitted`, else data `X`."""
        column = Column(table, "P" if self.in_block and self.chance(fitted) else "X")
        if column not in self.data:
            if self.is_coarse:
                value = Call("({} - {})", self.whole_number(table.sides, self.pick([2, 3, 4])), Number(0.75))
            else:
                value = Call("sin({})", Call("({} + {})", self.whole_number(table.sides, 997), Number(0.5)))
            self.data[column] = Assign(column, value)
            self.parameters += [column] if column.name == "P" else []
        return column

    def column(self, body, known):
        columns = [column for column in body.locals if column.table.is_fixed_by(known)]
        if columns and self.chance(0.55):
            return self.pick([each for each in columns if each in self.unread] or columns)
        vectors = [table for table in self.fixed_by(known) if not table.is_fixed_by(body.at_hand)]
        return self.given(self.pick([SCALAR, *self.fixed_by(known), *vectors]))

    def leaf(self, body, known):
        return Number(self.pick([0.5, -1.25, 2])) if self.chance(0.1) else self.column(body, known)

    def condition(self, body, known):
        test = Call("({} > {})", self.column(body, known), Number(self.pick(THRESHOLDS)))
        if self.chance(0.15):
            return Call(self.pick(["({} and not {})", "({} or {})"]), test, self.condition(body, known))
        return test

    def expression(self, body, known, depth=1):
        if depth == 0 or self.chance(0.25):
            if self.chance(0.25):
                return self.lookup(body, known, self.column_to_look_up(body))
            leaf = self.leaf(body, known)
            self.unread = {column for column in self.unread if column != leaf}
            return leaf
        x = self.expression(body, known, depth - 1)
        if self.chance(0.2):
            return Call(self.pick(UNARY), x)
        y = self.expression(body, known, depth - 1)
        if self.chance(0.12):
            return Call("(if {} then {} else {})", self.condition(body, known), x, y)
        return Call(self.pick(BINARY), x, y)

    def sides_to_look_up(self, body, column):
        """A body computes a column only for the lines at hand, so its other lines cannot be asked for."""
        at_hand = body.locals.get(column, frozenset())
        return [each for each in self.tables if each.name in column.table.sides and not each.upstream & at_hand]

    def column_to_look_up(self, body):
        columns = [each for each in body.locals if self.sides_to_look_up(body, each)]
        columns += [each for each in columns if each in body.kept] * 3
        return self.pick(columns) if columns and self.chance(0.6) else self.given(self.pick(self.tables))

    def lookup(self, body, known, column):
        table, allowed = column.table, self.sides_to_look_up(body, column)
        sides = [side for side in allowed if side.name not in known or self.chance(0.6)] or allowed[:1]
        names = [side.name for side in sides]
        if not table.is_fixed_by({*known, *names}) or names == ["Week"] and "Week" not in known:
            return self.column(body, known)
        is_lag = names == ["Week"] or names == ["Day"] and "Day" in known and self.chance(0.7)
        keys, forms = {}, []
        for side in sides:
            keys[side.name] = Number(self.pick([-2, -1, -1, 1])) if is_lag else self.key(body, known, side)
            form = SUNDAY + " + {}" if side.name == "Day" and not is_lag else "{}"
            dimension = "date" if side.name == "Day" else DIMENSIONS[side.name]
            forms.append(f"{dimension}: {form}" if len(table.sides) > 1 else form)
        lookup = Lookup(column, keys, ", ".join(forms), is_lag)
        if self.chance(0.5) or column in self.parameters and not is_lag:  # a parameter's unknown key is an error
            lookup.default = Noted(self.leaf(body, known), ["missing key with a default"])
        return Noted(lookup, self.notes_on_lookup(body, known, column) + ["lag"] * is_lag)

    def key(self, body, known, table):
        """Now and then unknown to the table, or chosen by a value."""
        key = self.whole_number(known, len(table.lines) + 2)
        return Call("(if {} then {} else {})", self.condition(body, known), key, Number(1)) if self.chance(0.1) else key

    def notes_on_lookup(self, body, known, column):
        table, is_kept = column.table, column in body.kept
        applies = {
            "lookup into data": column in self.data and column not in self.parameters,
            "lookup into a parameter": column in self.parameters,
            "lookup into a local": column in body.locals and not is_kept,
            "lookup into a kept vector": is_kept and not table.is_fixed_by(body.at_hand),
            "lookup into a kept column upstream": is_kept and table.is_fixed_by(body.at_hand),
            "lookup into a where table of an empty cross": table.name == "Picks" and not table.lines,
            "lookup from an inner loop": body.depth > 0 and known != body.at_hand,
        }
        return [note for note in applies if applies[note]] + notes_on(table)
