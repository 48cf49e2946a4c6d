"""Finds all the mistakes of a script, with a checker that stops at the first.

A statement that fails is replaced by a stand-in, and the one around it is checked again. What it would have defined is
then in doubt. A statement that needs a name in doubt could only echo the mistake, so it gets a stand-in too.
"""

from __future__ import annotations

import re
import unicodedata
from collections import ChainMap
from copy import copy
from dataclasses import replace

from envdiff.base.errors import MOST_MISTAKES, EnvdiffError, together
from envdiff.base.spelling import NAME
from envdiff.check import tree
from envdiff.check.dependencies import (
    Symbol,
    bindings,
    definitions,
    lasting_definitions,
    linked,
    needs,
    shares_its_scope,
)
from envdiff.check.scope import Scope, checks
from envdiff.syntax import ast
from envdiff.syntax.bodies import children_of, header_of, path_to, statements_of, with_bodies
from envdiff.syntax.parser import mistakes_in

Doubts = ChainMap[Symbol, bool]  # false for a name that has been defined afresh

_UNKNOWN_NAME = re.compile(r"(There is no (variable|table|function)|`[^`]*` has no column) `[^`]*`")


@checks(ast.Broken)
def _broken(statement: ast.Broken, scope: Scope) -> list[tree.Statement]:
    raise statement.mistakes[0]


@checks(ast.Probe)
def _probe(probe: ast.Probe, scope: Scope) -> list[tree.Statement]:
    probe.visit(scope)
    return []


def copied(scope: Scope) -> Scope:
    """A script's own scope, which can go its way without changing the original."""
    schema, run = scope.schema.copy(), _between_statements(scope).run
    for name in ("inputs", "defined", "vanished", "ended_links", "modules"):
        setattr(run, name, copy(getattr(run, name)))
    return scope._replace(schema=schema, run=run, variables=schema.variables)


def _between_statements(scope: Scope) -> Scope:
    """Without what a check that failed half way has left open."""
    return scope._replace(run=replace(scope.run, depth=0, reads=set(), reads_of={}, computed_for={}))


def tried(scope: Scope, expression: ast.Expression) -> tree.Expression | EnvdiffError:
    """Leaves the scope as it was."""
    try:
        return scope._replace(run=replace(scope.run, reads=set())).several(expression)
    except EnvdiffError as mistake:
        return mistake


class Review:
    """Takes a script's statements one by one."""

    def __init__(self, scope: Scope) -> None:
        self.scope, self.mistakes = copied(scope), list[EnvdiffError]()
        self._doubts, self._unknown = dict[Symbol, bool](), set[str]()
        self._doubtful_words = set[str]()  # for a column, its table

    def copy(self) -> Review:
        other = Review(self.scope)
        other._doubts, other._unknown = dict(self._doubts), set(self._unknown)
        other._doubtful_words = set(self._doubtful_words)
        return other

    def error_of(self, script: ast.Block, first_found: EnvdiffError) -> EnvdiffError:
        for statement in script:
            if len(self.mistakes) < MOST_MISTAKES:
                self.add(statement)
        return together(self.mistakes or [first_found])

    def add(self, statement: ast.Statement) -> None:
        trial = _Trial(statement, self._doubts, self.scope, self._may_echo(statement))
        trial.run()
        self.scope = trial.scope
        for symbol, is_in_doubt in trial.verdicts.items():
            if is_in_doubt or symbol in self._doubts:
                self._doubts[symbol] = is_in_doubt
                self._doubtful_words.add(symbol[1].partition(".")[0])
        source = statement.span.source
        for mistake in sorted(trial.mistakes, key=lambda each: _start(each) if _is_in(each, source) else 0):
            unknown = _UNKNOWN_NAME.match(mistake.message)
            if not unknown or unknown[0].lower() not in self._unknown:  # defining it once would cure every use
                self.mistakes += [EnvdiffError(mistake.message, mistake.span), *mistake.others]
            self._unknown.update([unknown[0].lower()] if unknown else [])

    def _may_echo(self, statement: ast.Statement) -> bool:
        """A quick look at its words. A subset has its source's columns, and so their doubts."""
        words = re.findall(NAME, unicodedata.normalize("NFC", statement.span.text).lower()) if self._doubts else []
        tables = filter(None, map(self.scope.schema.tables.get, words))
        return not self._doubtful_words.isdisjoint(words) or any(table.subset_of for table in tables)


def _start(mistake: EnvdiffError) -> int:
    return mistake.span.start if mistake.span else 0


def _is_in(mistake: EnvdiffError, source: object) -> bool:
    return mistake.span is not None and mistake.span.source is source


class _Trial:
    """Checks one of the script's own statements, again after each mistake, until what is left of it passes."""

    def __init__(self, statement: ast.Statement, doubts: dict[Symbol, bool], scope: Scope, may_echo: bool) -> None:
        self.scope, self.mistakes = scope, mistakes_in((statement,))
        self.verdicts: dict[Symbol, bool] = {}  # whether each name that it defines is in doubt
        self._statement, self._doubts, self._may_echo = statement, doubts, may_echo
        self._failures: dict[int, list[EnvdiffError]] = {}  # by the start of the innermost statement
        self._replaced: set[int] = set()  # the starts of the statements that have a stand-in

    def run(self) -> None:
        before, statement = self.scope, self._statement
        has_blocks = bool(children_of(statement))
        while len(self.mistakes) < MOST_MISTAKES:
            self.verdicts = {}
            doubts = Doubts(self.verdicts, self._doubts)
            is_sound = not (self._may_echo or self._failures or self.mistakes)
            block = (statement,) if is_sound else self._mended(statement, doubts)
            self.scope = copied(before) if has_blocks else before
            try:
                self.scope.block(block)
            except EnvdiffError as mistake:
                before = _between_statements(before)
                if not self._note(mistake):
                    break
            else:
                return
        self.scope = _between_statements(self.scope)
        self.verdicts = dict.fromkeys((each.symbol for each in lasting_definitions(statement)), True)

    def _note(self, mistake: EnvdiffError) -> bool:
        """Says whether another try could get further."""
        is_here = _is_in(mistake, self._statement.span.source)
        culprit = path_to(self._statement, _start(mistake))[-1] if is_here else self._statement
        earlier = self._failures.setdefault(culprit.span.start, [])
        if any(each.args == mistake.args for each in earlier):
            return False
        earlier.append(mistake)
        is_incomplete = any(each.span.start in self._replaced for each in statements_of((culprit,)))
        if culprit.span.start not in self._replaced and not (is_incomplete and _judges_the_body(mistake, culprit)):
            self.mistakes.append(mistake)
        return True

    def _mended(self, statement: ast.Statement, doubts: Doubts) -> ast.Block:
        """The statement, with stand-ins for what fails or echoes. Notes what that leaves in doubt."""
        failures = self._failures.get(statement.span.start, [])
        if isinstance(statement, ast.Autodiff):
            statement, failures = self._without_bad_options(statement, failures, doubts)
        if failures or isinstance(statement, ast.Broken) or self._is_echo(statement, doubts):
            self._replaced.add(statement.span.start)
            return self._stand_in(statement, doubts, len(failures) <= 1)

        inner = doubts if shares_its_scope(statement) else doubts.new_child()
        if isinstance(statement, ast.Loop | ast.ListLoop):
            inner.update((each.symbol, False) for each in definitions(statement))
        inner.update((each.symbol, False) for each in bindings(statement))
        mended = with_bodies(statement, lambda body: self._mended_block(body, inner))
        if inner is not doubts:
            is_whole = not any(each.span.start in self._replaced for each in statements_of((statement,)))
            own = {each.symbol for each in definitions(statement)}
            for each in lasting_definitions(statement):
                if each.symbol not in own:
                    doubts[each.symbol] = inner.get(each.symbol, False)
                elif each.kind == "value" or not is_whole:  # no other name can be defined twice
                    doubts[each.symbol] = not is_whole
        return (mended,)

    def _mended_block(self, body: ast.Block, doubts: Doubts) -> ast.Block:
        return tuple(each for statement in body for each in self._mended(statement, doubts))

    def _is_echo(self, node: ast.Statement | ast.Expression, doubts: Doubts) -> bool:
        return any(doubts.get(symbol) for symbol in needs(node, self.scope.schema.tables))

    def _without_bad_options(
        self, block: ast.Autodiff, failures: list[EnvdiffError], doubts: Doubts
    ) -> tuple[ast.Autodiff, list[EnvdiffError]]:
        """The body can be checked without them. Also gives the failures that are not theirs."""
        options = []
        for option in block.options:
            others = [each for each in failures if not option.span.start <= _start(each) < option.span.end]
            if len(others) == len(failures) and not self._is_echo(option.value, doubts):
                options.append(option)
            failures = others
        return block._replace(options=tuple(options)), failures

    def _stand_in(self, statement: ast.Statement, doubts: Doubts, may_imitate: bool) -> ast.Block:
        """A probe for unknown names, then whatever lets the statements around and inside be checked."""
        span = statement.span
        names = [name for name in _names_used(statement) if not self._is_echo(name, doubts)]
        probe = ast.Probe(span, lambda scope: self._look_up(names, scope))
        opens_up = shares_its_scope(statement) and may_imitate and not isinstance(statement, ast.Branch)
        lost = definitions(statement) if opens_up else lasting_definitions(statement)
        doubts.update((each.symbol, True) for each in (*lost, *linked(statement)))
        if opens_up:
            return probe, *self._mended_block(tuple(children_of(statement)), doubts)
        if may_imitate and (isinstance(statement, ast.Return) or re.match(r"return\b", span.text)):
            return probe, ast.Return(span, ast.Literal(span, 0.0))
        if may_imitate and isinstance(statement, ast.Params) and not statement.alias_of:
            return (ast.Params(span, statement.target, auto=()),)
        return (probe,)

    def _look_up(self, names: list[ast.Expression], scope: Scope) -> None:
        for name in names:
            mistake = tried(scope, name)
            if not isinstance(mistake, EnvdiffError) or not _UNKNOWN_NAME.match(mistake.message):
                continue
            if all(mistake.span != each.span for each in self.mistakes):
                self.mistakes.append(mistake)
            if len(self.mistakes) >= MOST_MISTAKES:
                return


def _judges_the_body(mistake: EnvdiffError, statement: ast.Statement) -> bool:
    """Whether it points at a block as a whole, as when a `return` or a parameter is missing."""
    heads = [node for node in ast.nodes_of(header_of(statement)) if isinstance(node, ast.Each | ast.MonteCarlo)]
    places = [each.span for each in (statement, *heads, *definitions(statement))]
    return any(_start(mistake) == place.start for place in places)


def _names_used(statement: ast.Statement) -> list[ast.Expression]:
    """The variables and functions in a statement's values, each as an expression that can be checked alone."""
    values: object = ()
    if isinstance(statement, ast.Assignment | ast.Return | ast.Bare | ast.Penalize) and not children_of(statement):
        values = statement.value
    elif isinstance(statement, ast.Show | ast.Write):
        values = tuple(item.value for item in statement.items)
    names: list[ast.Expression] = []
    for node in ast.nodes_of(values):
        if isinstance(node, ast.Call):
            names.append(ast.Call(node.span, node.function, ()))
        elif isinstance(node, ast.Reference) and node.span.text.lower() not in ("auto", "fail"):
            names.append(node)
    return names
