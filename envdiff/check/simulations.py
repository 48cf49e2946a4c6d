"""Checks `montecarlo`. Its body is that of an `each` over a table of runs, to which no other table is linked."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.assignments import define_target
from envdiff.check.relations import require_within
from envdiff.check.scope import Enclosure, Scope, checks
from envdiff.syntax import ast
from envdiff.tables.aggregators import AGGREGATORS, Aggregator
from envdiff.tables.schema import SCALAR, Table, Variable

_GATHERERS = ("avg", "ranvar", "sum", "min", "max", "count", "ratio", "any", "all")


@checks(ast.MonteCarlo)
def _montecarlo(block: ast.MonteCarlo, scope: Scope) -> list[tree.Statement]:
    span, table = block.span.to(block.runs.span), Table("the runs")
    scope.require_script("`montecarlo`", span)
    runs = scope.scalar(block.runs, Type.NUMBER, "The number of runs")
    body: list[tree.Statement] = []
    gathered: list[tuple[ast.Reference, Aggregator, tree.Read]] = []
    with scope.inner(enclosure=Enclosure.SIMULATION, current=(table,), within=frozenset()) as inner:
        for statement in block.body:
            if not isinstance(statement, ast.Sample):
                body += inner.block((statement,))
                continue
            aggregator, value = _sample(statement, inner)
            owner = scope.table(statement.target.table)
            drawn = Variable(owner, f"#sample{len(gathered)}", value.type, statement.target.name.text)
            body.append(tree.Assign(statement.span, (drawn,), value))
            tables = () if owner is SCALAR else (owner,)
            gathered.append((statement.target, aggregator, tree.Read(value.span, value.type, tables, drawn)))
    if not gathered:
        raise EnvdiffError("Nothing would be left of these runs. Gather something, as in `sample x = avg(…)`.", span)
    samples: list[tree.Sample] = []
    after: list[tree.Statement] = []
    for target, aggregator, read in gathered:
        variable, follow_up = define_target(scope, read.variable.table, target, aggregator.gives or read.type, False)
        if any(each.variable.table is variable.table and each.variable.key == variable.key for each in samples):
            raise EnvdiffError(f"`{variable}` is sampled twice.", target.span)
        samples.append(tree.Sample(variable, aggregator, read))
        after += follow_up
    return [tree.Simulation(span, runs, table, tuple(body), tuple(samples)), *after]


def _sample(sample: ast.Sample, scope: Scope) -> tuple[Aggregator, tree.Expression]:
    match sample.value:
        case ast.Call(function=name, arguments=[argument], qualifiers=()) if name.key in _GATHERERS:
            aggregator, table = AGGREGATORS[name.key], scope.table(sample.target.table)
            value = scope.into(table).value(argument, aggregator.takes[0], f"What `{name.text}` gathers")
            require_within(scope, value, table, f"In one run, `{sample.target.span.text}`")
            return aggregator, value
    message = f"A sample gathers one value over the runs, with no option, by one of: {', '.join(_GATHERERS)}."
    raise EnvdiffError(f"{message} Compute the rest after the block.", sample.value.span)


@checks(ast.Sample)
def _misplaced_sample(sample: ast.Sample, scope: Scope) -> list[tree.Statement]:
    raise EnvdiffError("`sample` goes directly inside a `montecarlo` block.", sample.span)
