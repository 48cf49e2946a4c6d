"""Random scripts. `draw(seed)` gives one, with its outcome by the naive evaluator. An even seed gives a block."""

import random
from dataclasses import dataclass, field

import numpy as np
from naive import (
    SCALAR,
    Aggregate,
    Assign,
    Autodiff,
    Call,
    Column,
    Each,
    If,
    IllConditioned,
    Into,
    Model,
    Number,
    Order,
    Refused,
    Where,
)
from random_expressions import Body, Expressions, Noted, notes_on
from random_tables import random_tables

MOST_VISITS = 1500  # of lines, by one statement, to keep a script quick
# What chance seldom reaches, some scripts aim at. Seeds take the aims in turn.
SCANS = ["each", "scan", "cumsum", "rank"]  # of the sales of one shop on one day
TIES = ["max", "min"]
SWITCHES = [64, 65, 512, 513]  # envdiff compiles in sizes up to 64, and changes how it finds keys past 512
AIMS = [*SCANS, *TIES, *SWITCHES, "empty cross", *[None] * 19]


class Generator(Expressions):
    """Writes one script."""

    def __init__(self, rng, in_block, aim):
        aimed_at, sizes = rng.choice(["Shops", "Items", "Day", "Sales"]), {}
        if aim in SWITCHES or aim in TIES:
            sizes = {"Shops": 3, aimed_at: 9 if aim in TIES else aim}
        elif aim in SCANS:
            aimed_at, sizes = "Sales", {"Shops": rng.choice([1, 2, 3]), "Sales": rng.randrange(4, 12)}
        elif aim == "empty cross":
            aimed_at, sizes = "Picks", {rng.choice(["Items", "Items", "Shops"]): 0}
        tables, self.declarations = random_tables(rng, sizes)
        self.aim, self.aimed_at, self.columns_made = aim, tables[aimed_at], 0
        # Crosses that a body reaches by going over one side. They get no filter, whose effect would depend on use.
        self.paired = set()
        # Few tables to a script, so that its statements meet.
        chosen = rng.sample([table for table in tables.values() if table.name not in ("Regions", "Week")], 2)
        names = self.aimed_at.upstream.union(*(table.upstream for table in chosen))
        used = [table for table in tables.values() if table.is_fixed_by(names)]
        super().__init__(rng, used, in_block, is_coarse=aim in TIES or rng.random() < 0.4)

    def new_column(self, table, letter="v"):
        self.columns_made += 1
        return Column(table, f"{letter}{self.columns_made}")

    def open_tables(self, body):
        """Those that have several lines here, and are not too long to go over. Sales has the most links."""
        halved = [each for each in self.tables if len(body.at_hand.intersection(each.sides)) == 1 < len(each.sides)]
        tables = [
            table
            for table in self.tables
            if not table.is_fixed_by(body.at_hand)
            and len(table.lines) * body.turns <= MOST_VISITS
            and not (body.is_aside(table) and any(cross.is_fixed_by(table.upstream) for cross in halved))
        ]
        return tables + [table for table in tables if table.name == "Sales"] * 2

    def write(self, body, statement, notes=(), source=SCALAR):
        body.statements.append(Noted(statement, list(notes)))
        body.locals[statement.column] = body.at_hand
        self.unread.add(statement.column)
        for table in (statement.column.table, source):
            apart = self.fixed_by(body.at_hand) + self.fixed_by(table.upstream)
            self.paired |= set(self.fixed_by(body.at_hand | table.upstream)).difference(apart)

    def statement(self, body):
        tables = self.open_tables(body)
        if not tables or self.chance(0.2):
            self.assign(body, self.pick([SCALAR, *tables]))
        elif body.depth < 3 and self.chance(0.5):
            self.each(body, self.pick(tables))
        else:
            self.aggregate(body, self.pick(tables))

    def assign(self, body, table, letter="v"):
        value = self.expression(body, body.at_hand | table.upstream, depth=self.pick([0, 1, 1, 1, 2]))
        self.write(body, Assign(column := self.new_column(table, letter), value))
        return column

    def assign_lookup(self, body, column):
        target = self.pick([SCALAR, self.pick([SCALAR, *self.open_tables(body)])])
        self.write(body, Assign(self.new_column(target), self.lookup(body, body.at_hand | target.upstream, column)))

    def keys(self, body, table):
        """Keys of `by` and `scan` are data. The first is spread over the table, which tells `rank` its lines."""
        known = table.upstream - body.at_hand if body.is_aside(table) else table.upstream
        first, *rest = (self.whole_number(known, self.pick([2, 3, 3, 5, 601])) for _ in range(self.pick([1, 1, 1, 2])))
        if not self.in_block and body.depth == 0 and self.chance(0.2 if self.aim in SWITCHES else 0.02):
            first = Call("sqrt({})", Call("({} - {})", first, Number(1)))  # undefined where the key was 0
        return [Noted(Into(first, table), [f"{len(table.lines)} keys"] * (len(table.lines) in (512, 513))), *rest]

    def order(self, body, table, word):
        """Also gives the notes for it."""
        is_between = body.depth > 0 and table.upstream & body.at_hand >= {"Regions", "Week"}
        notes = [f"keyed {word}"] + [f"keyed {word} under two upstream tables"] * is_between
        return Order(self.keys(body, table), descends=self.chance(0.3)), notes

    def aggregate(self, body, source, kind=None, name=None):
        kind = kind or self.pick(["whole", "upstream", "by", "at", "scan", "scan"])
        names = ["sum", "sum", "avg", "product", "max", "min", "count", "any", "all"]
        name = name or self.pick(names + ["cumsum", "rank", "max", "min"] * 3 if kind == "scan" else names)
        upstream = [each for each in self.open_tables(body) if each.is_fixed_by(source.upstream)]
        upstream = [each for each in upstream if not source.is_fixed_by(body.at_hand | each.upstream)]
        upstream = [] if body.is_aside(source) else upstream
        targets = {"whole": [SCALAR], "upstream": upstream or [SCALAR], "at": [SCALAR, *self.open_tables(body)]}
        target = self.pick(targets.get(kind, [source]))
        on_source, on_target = body.at_hand | source.upstream, body.at_hand | target.upstream

        statement = Aggregate(self.new_column(target), name, source, self.argument(body, source, name))
        notes = [name, *notes_on(source)] + ["aggregate into a table upstream"] * (target in upstream)
        if name != "rank" and self.chance(0.3):
            statement.when = Noted(self.condition(body, on_source), ["when"])
        if kind in ("by", "at") or kind == "scan" and self.chance(0.3):
            statement.by = self.keys(body, source)
            statement.at = [self.whole_number(on_target, 4) for _ in statement.by] if kind == "at" else []
            notes.append("at" if kind == "at" else "by")
            if self.chance(0.15):
                statement.by = [Call("text({})", key) for key in statement.by]
                statement.at = [Call("text({})", key) for key in statement.at]
                notes.append("text key")
        if kind == "scan":
            statement.order, more = self.order(body, source, name if name in ("cumsum", "rank") else "scan")
            notes += more
        if name not in ("any", "all", "rank") and self.chance(0.35):
            statement.default = Noted(self.leaf(body, on_target), ["empty group with a default"])
        self.write(body, statement, notes, source)

    def argument(self, body, source, aggregator):
        if aggregator == "rank":
            return Number(1)
        if aggregator in ("count", "any", "all"):
            return self.condition(body, body.at_hand | source.upstream)
        if aggregator in TIES and (self.aim in TIES or self.chance(0.5)):
            return self.given(source, fitted=1)
        value = self.expression(body, body.at_hand | source.upstream)
        return Call("sin({})", value) if aggregator == "product" and len(source.lines) > 20 else value

    def each(self, body, table, fill=None):
        """`fill` writes the middle of the body."""
        count = self.pick([0, 0, 0, 1] if fill else [0, 1, 1, 1, 1, 2])
        keeps = [self.assign(body, self.pick(self.keepable(body, table)), "k") for _ in range(count)]
        turns = body.turns * max(len(table.lines), 1)
        inner = Body((*body.walked, table), body.depth + 1, turns, dict(body.locals), (*body.kept, *keeps))
        order, notes, binding = Order([]) if keeps else None, [], None
        if self.aim == "each" or self.chance(0.6):
            order, notes = self.order(body, table, "each")
        if self.chance(0.25):
            binding = Assign(self.new_column(SCALAR, "x"), self.given(table))
            inner.locals[binding.column] = inner.at_hand
        notes += ["nested " * (body.depth > 0) + ("for" if binding else "each"), *notes_on(table)]

        for kept in keeps:
            if self.sides_to_look_up(inner, kept) and self.chance(0.5):
                self.assign_lookup(inner, kept)
        if fill:
            fill(inner)
        elif not self.aim and self.chance(0.25 if body.depth else 0.5):
            self.statement(inner)
        for kept in keeps:
            self.update(inner, kept)

        targets = [each for each in self.open_tables(body) if table.is_fixed_by(each.upstream)]
        targets = [each for each in targets if len(each.lines) * turns <= MOST_VISITS and not body.is_aside(each)]
        target = self.pick(targets) if targets and self.chance(0.25) else table
        result = self.result(inner, body, target)
        statement = Each(self.new_column(target), table, order, keeps, inner.statements, result, binding)
        self.write(body, statement, notes, table)
        self.unread.update(keeps)

    def keepable(self, body, table):
        """A kept column cannot have lines of its own for each turn."""
        at_hand = body.at_hand | table.upstream
        others = [each for each in self.open_tables(body) if not table.is_fixed_by(body.at_hand | each.upstream)]
        others = [each for each in others if len(each.lines) * len(table.lines) * body.turns <= MOST_VISITS]
        upstream = [each for each in others if each.is_fixed_by(at_hand)]
        inner = self.open_tables(Body((*body.walked, table)))
        vectors = [each for each in others if each in inner and not (at_hand - body.at_hand).intersection(each.sides)]
        return [SCALAR, *upstream] * 2 + vectors

    def update(self, body, kept):
        """Halving the old value and squashing the rest keeps a long recurrence in range."""

        def assignment():
            new = Call("tanh({})", self.expression(body, body.at_hand | kept.table.upstream))
            return Assign(kept, Call("({} + {})", Call("({} * {})", kept, Number(0.5)), new))

        statement = assignment()
        if self.chance(0.15):
            statement = Noted(If(self.condition(body, body.at_hand), [statement], [assignment()]), ["if"])
        kind = "column upstream" if kept.table.is_fixed_by(body.at_hand) else "vector"
        body.statements.append(Noted(statement, ["kept scalar" if kept.table is SCALAR else f"kept {kind}"]))
        if self.sides_to_look_up(body, kept) and self.chance(0.25):
            self.assign_lookup(body, kept)

    def result(self, body, outer, table):
        """Uses each value that the body has left unread, so that a wrong one shows."""
        known = body.at_hand | table.upstream
        total = self.expression(body, known, 0)
        for column in [each for each in body.locals if each in self.unread and each not in outer.locals]:
            self.unread.discard(column)
            if not column.table.is_fixed_by(known):
                weighted = Call("({} * {})", column, self.given(column.table, fitted=0))
                source, column = column.table, self.new_column(SCALAR, "s")
                body.statements.append(Aggregate(column, "sum", source, weighted))
            total = Call("({} + {})", total, column)
        return total

    def reach_aim(self, body):
        if self.aim in SCANS:
            self.scan_between(body)
        elif self.aim in TIES:
            self.aggregate(body, self.aimed_at, "scan", self.aim)
        elif self.aim in SWITCHES and self.chance(0.7):
            self.aggregate(body, self.aimed_at, self.pick(["by", "at", "scan"]))
        elif self.aim in SWITCHES:
            self.each(body, self.aimed_at)
        else:
            self.aggregate(body, self.pick([each for each in self.tables if each.name in ("ShopItems", "Picks")]))
            self.assign_lookup(body, self.assign(body, self.aimed_at))

    def scan_between(self, body):
        """Goes over whichever of Shops and Day is not at hand, then scans their sales."""
        if outer := [table for table in self.open_tables(body) if table.name in ("Shops", "Day")]:
            self.each(body, self.pick(outer), self.scan_between)
        elif self.aim == "each":
            self.each(body, self.aimed_at)
        else:
            name = self.pick(["sum", "avg", "max", "product"]) if self.aim == "scan" else self.aim
            self.aggregate(body, self.aimed_at, "scan", name)

    def observed(self):
        """A block's table, which must leave the table aimed at its lines."""
        tables = self.open_tables(Body())
        if self.aim:
            tables = [
                each for each in tables if len(each.lines) < 64 and self.aimed_at in self.open_tables(Body((each,)))
            ]
        if self.aim == "empty cross":
            tables = [each for each in tables if not each.upstream & self.aimed_at.upstream]
        return self.pick([SCALAR, SCALAR, *tables])

    def model(self):
        observed = self.observed() if self.in_block else SCALAR
        body = Body((observed,), turns=max(len(observed.lines), 1))
        if self.aim:
            self.reach_aim(body)
        else:
            for _ in range(self.pick([1, 1, 1, 2] if self.in_block else [1, 1, 2, 3])):
                self.statement(body)
        statements, block = body.statements, None
        if self.in_block:
            loss = self.result(body, Body(), SCALAR)
            block = Autodiff(observed, self.parameters or [self.given(SCALAR, fitted=0)], statements, loss)
            statements = [Noted(block, notes_on(observed))]
        while self.chance(0.25):
            table = self.pick([each for each in self.tables if each not in self.paired])
            condition = Call("({} > {})", self.whole_number(table.sides, self.pick([3, 4])), Number(0))
            statements = [Where(table, Noted(condition, ["filter"]), statements)]
        declarations = [self.declarations[table.name] for table in self.tables if self.declarations[table.name]]
        return Model(declarations, list(self.data.values()), statements, block)


@dataclass
class Case:
    """A model and its right outcome. A wrong gradient entry shows in the slope along a random direction."""

    model: Model
    values: dict = None  # none if the script must be refused
    slopes: dict = field(default_factory=dict)  # for each parameter, a direction and the slope along it

    @property
    def reached(self):
        notes = self.model.reached if self.values is not None else {"undefined key"}
        return {f"{note}, {'in' if self.model.block else 'outside'} a block" for note in notes}


def judged(model, rng):
    try:
        case = Case(model, model.columns())
    except Refused:
        return Case(model)
    start = model.start() if model.block else {}
    for name, entries in start.items():
        direction = np.isnan(case.values[name]) * [rng.uniform(0.5, 1.5) * rng.choice([-1, 1]) for _ in entries]
        direction = direction.tolist()
        case.slopes[name] = direction, model.slope(start, {name: direction})
    return case


def draw(seed):
    rng, in_block, aim = random.Random(seed), seed % 2 == 0, AIMS[seed // 2 % len(AIMS)]
    while True:
        try:
            case = judged(Generator(rng, in_block, aim).model(), rng)
        except IllConditioned:
            continue
        if case.values is not None or not case.model.block:  # a block is refused only for having no lines
            return case
