"""One version of a script, checked: its mistakes, and the checker's scope at any place in it."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from envdiff.base.errors import MOST_MISTAKES, EnvdiffError, Source, Span
from envdiff.check.scope import FindModule, Scope
from envdiff.check.script import fresh_review
from envdiff.syntax import ast
from envdiff.syntax.bodies import children_of, statements_of, with_bodies
from envdiff.syntax.incremental import IncrementalParser

Answer = TypeVar("Answer")

_CHECKPOINTS = 32  # a question repeats the check from the latest one, and each is a copy of the schema


class Cursor(NamedTuple):
    source: Source  # the lines around it
    offset: int
    number: int  # of the script's own statement that it is in or after; -1 if there is none
    path: tuple[ast.Statement, ...]  # that statement, then those inside it that the cursor is in or just after

    @property
    def before(self) -> str:
        return self.source.text[: self.offset]

    @property
    def after(self) -> str:
        return self.source.text[self.offset :]

    @property
    def is_past_its_statement(self) -> bool:
        return not self.path or "\n" in self.source.text[self.path[-1].span.end : self.offset]


class Mistake(NamedTuple):
    error: EnvdiffError
    place: Span  # in this script: for a mistake in a module, the `import`


class Analysis:
    def __init__(self, source: Source, parser: IncrementalParser, find_module: FindModule) -> None:
        self.source, self._find_module = source, find_module
        self.modules: dict[str, Source] = {}  # by the text of their path, as this script writes it
        self.mistakes: list[Mistake] = []
        try:
            self.script = parser.parse(source)
        except EnvdiffError as refusal:
            self.script, self.mistakes = (), [Mistake(refusal, Span(source, 0, 0))]
        review = fresh_review(self._module)
        self._stride, self._checkpoints = len(self.script) // _CHECKPOINTS + 1, [review.copy()]
        for index, statement in enumerate(self.script, 1):
            if len(self.mistakes) >= MOST_MISTAKES:
                self.script = self.script[: index - 1]
                break
            review.add(statement)
            for error in review.mistakes[len(self.mistakes) :]:
                is_here = error.span and error.span.source is statement.span.source
                self.mistakes.append(Mistake(error, error.span if error.span and is_here else statement.span))
            if index % self._stride == 0:
                self._checkpoints.append(review.copy())

    def _module(self, path: str, span: Span) -> Source:
        module = self._find_module(path, span)
        if span.source.name == self.source.name:
            self.modules[span.text] = module
        return module

    def cursor(self, line: int, column: int) -> Cursor:
        """Both count from 1."""
        index = bisect_right(self.script, line, key=lambda statement: statement.span.source.first_line) - 1
        source = self.script[index].span.source if index >= 0 else self.source
        lines = source.text.split("\n", line - source.first_line + 1)
        offset = min(sum(len(each) + 1 for each in lines[: line - source.first_line]) + column - 1, len(source.text))
        while index >= 0 and self.script[index].span.source is source and self.script[index].span.start > offset:
            index -= 1
        if index < 0 or self.script[index].span.source is not source:
            return Cursor(source, offset, index, ())
        path = [self.script[index]]
        while earlier := [each for each in children_of(path[-1]) if each.span.start <= offset]:
            is_on_it = "\n" not in source.text[earlier[-1].span.end : offset]
            if not is_on_it and offset > path[-1].span.end and column < earlier[-1].span.column:
                break
            path.append(earlier[-1])
        return Cursor(source, offset, index, tuple(path))

    def ask(self, cursor: Cursor, question: Callable[[Scope], Answer], is_after: bool) -> Answer:
        """Puts the question to the scope just before or after the last statement of the cursor's path."""
        index = cursor.number + (not cursor.path)
        review = self._checkpoints[index // self._stride].copy()
        for statement in self.script[index - index % self._stride : index]:
            review.add(statement)
        answers: list[Answer] = []
        if cursor.path[1:]:
            probe = ast.Probe(Span(cursor.source, -1, -1), lambda scope: answers.append(question(scope)))
            review.copy().add(_with_probe(cursor.path, probe, is_after))
        elif cursor.path and is_after:
            review.add(cursor.path[0])
        return answers[-1] if answers else question(review.scope)


def _with_probe(path: tuple[ast.Statement, ...], probe: ast.Probe, is_after: bool) -> ast.Statement:
    holder, inner = path[:2]

    def changed(body: ast.Block) -> ast.Block:
        at = next((number for number, each in enumerate(body) if each is inner), None)
        if at is None:
            return body
        if path[2:]:
            body = (*body[:at], _with_probe(path[1:], probe, is_after), *body[at + 1 :])
        else:
            at += is_after and not _is_return(inner)
            while at < len(body) and isinstance(body[at], ast.Keep):  # nothing may come before these
                at += 1
            body = (*body[:at], probe, *body[at:])
        needs_return = isinstance(holder, ast.Autodiff | ast.Function | ast.Process | ast.Assignment)
        if needs_return and not any(map(_is_return, statements_of(body))):  # it is still being typed
            return (*body, ast.Return(probe.span, ast.Literal(probe.span, 0.0)))
        return body

    return with_bodies(holder, changed)


def _is_return(statement: ast.Statement) -> bool:
    return statement.span.text.split()[:1] == ["return"]
