"""A fitted model, which computes its script's exports on new data."""

from __future__ import annotations

import io
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from envdiff.base.drafts import drafted
from envdiff.base.errors import EnvdiffError, Source, Span, suggest
from envdiff.base.models import Contents
from envdiff.base.values import Column, zero
from envdiff.check import tree
from envdiff.check.scope import Schema
from envdiff.check.script import check
from envdiff.data.exchange.binding import bind
from envdiff.data.exchange.borrowing import give_back
from envdiff.data.exchange.inputs import InputTable
from envdiff.evaluate.stored.memos import Kind
from envdiff.evaluate.stored.plan import Plan
from envdiff.evaluate.stored.predicting import Index, Predicting
from envdiff.evaluate.stored.strips import scored_in_strips
from envdiff.evaluate.stored.supplies import supplied
from envdiff.interfaces import model_file
from envdiff.interfaces.api import Settings, context_of
from envdiff.interfaces.result import Result
from envdiff.syntax.parser import parse
from envdiff.tables.schema import SCALAR, Table
from envdiff.tables.store import Store


class _Outline(InputTable):
    """Stands for an input of the fit while the script is checked. Its cells are its columns' types."""

    @property
    def columns(self) -> dict[str, Column]:
        return {name: zero(type_).moved(np.ravel) for name, type_ in zip(self.headers, self.cells, strict=True)}

    @property
    def problems(self) -> dict[str, str]:
        return {}


class Scores(NamedTuple):
    schema: Schema
    store: Store
    plan: Plan
    warnings: list[str]


class Model:
    """It never changes, so threads may share it."""

    def __init__(self, contents: Contents) -> None:
        self._contents, self._source = contents, Source(contents.script, contents.name)
        self._script = parse(self._source)
        self._schema, self._plan = self._planned(contents.scalars)
        self._indexes = {site: Index(kept) for site, kept in contents.kept.items()}
        self._require_consistent()
        self._shown = _only_exports(self._schema, self._plan)

    def _planned(self, scalars: Mapping[str, Column]) -> tuple[Schema, Plan]:
        def find_module(path: str, span: Span) -> Source:
            if path not in self._contents.modules:
                raise EnvdiffError(f"The model lacks its module `{path}`.", span)
            return Source(self._contents.modules[path], path)

        tables = {
            name: _Outline(name, 0, list(types), list(types.values())) for name, types in self._contents.tables.items()
        }
        schema = Schema()
        return schema, Plan(check(self._source, self._script, schema, {**scalars, **tables}, False, find_module))

    def _require_consistent(self) -> None:
        memos = {memo.site: memo for memo in self._plan.memos.values()}
        for site, kept in self._contents.kept.items():
            if memo := memos.get(site._replace(turn=0)):
                wanted = [each.type for each in (*memo.variable.table.key, memo.variable)]
                is_one = kept.keys or memo.kind is Kind.LINES or len(kept.values) == 1
                if wanted != [each.type for each in (*kept.keys, kept.values)] or not is_one:
                    raise EnvdiffError(f"the values of `{site.name}` do not fit line {site.line} of its script")
        for memo in (each for each in memos.values() if each.site not in self._indexes and not each.is_in_loop):
            raise EnvdiffError(f"The model has no values for `{memo.variable.name}`.", memo.node.span)
        for columns in self._plan.kept_tables.values():
            if len({len(self._indexes[memo.site].values) for memo in columns.values()}) > 1:
                raise EnvdiffError("the columns of a table differ in length")

    @property
    def script(self) -> str:
        return self._contents.script

    @property
    def exports(self) -> list[str]:
        """The names of what `predict` gives."""
        return list(map(str, self._plan.exports))

    @property
    def needs(self) -> dict[str, list[str]]:
        """The tables that `predict` takes as inputs or reads from files, each with the columns that it uses."""
        needs = {}
        for table, columns in reversed(self._plan.columns.items()):
            if not isinstance(self._plan.lineage.forms[table], tree.Rows):
                needs[table.name] = list(dict.fromkeys(each.name.removeprefix("#missing ") for each in columns))
        return needs

    def predict(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        data: str | os.PathLike[str] | None = None,
        engine: str = "auto",
        threads: int | None = None,
    ) -> Result:
        """The exports, with the keys of their tables. `inputs` and `data` are as for a run."""
        scores = self.scores(Settings(inputs=inputs, data=data, engine=engine, threads=threads))
        for message in scores.warnings:
            warnings.warn(message, stacklevel=2)
        return self.result_of(scores)

    def result_of(self, scores: Scores) -> Result:
        shown = self._shown if scores.plan is self._plan else _only_exports(scores.schema, scores.plan)
        wanted = {*scores.plan.exports, *(key for table in scores.plan.tables for key in table.key)}
        scores.store.columns = {each: column for each, column in scores.store.columns.items() if each in wanted}
        return Result(shown, scores.store, give_back(scores.store, []), [])

    def scores(self, settings: Settings) -> Scores:
        """All that a prediction computes."""
        given = bind({} if settings.get("inputs") is None else settings["inputs"])  # type: ignore[arg-type]
        scalars = {name: each for name, each in given.items() if isinstance(each, Column)}
        schema, plan = self._planned(self._with_scalars(scalars)) if scalars else (self._schema, self._plan)
        tables = {name.lower(): each for name, each in given.items() if isinstance(each, InputTable)}
        context = context_of(settings, Path())
        forms = supplied(plan, schema, tables, None if settings.get("data") is None else context.data)

        def predict(strip: Mapping[Table, tree.Given]) -> Predicting:
            predicting = Predicting(context, plan, self._indexes, {**forms, **strip})
            predicting.predict()
            return predicting

        frames = {table: form for table, form in forms.items() if isinstance(form, tree.Given)}
        if store := scored_in_strips(plan, frames, context.threads, predict):
            return Scores(schema, store, plan, [])
        done = predict({})
        return Scores(schema, done.store, plan, done.warnings)

    def _with_scalars(self, given: Mapping[str, Column]) -> dict[str, Column]:
        used = {each.key: each.name for each in self._plan.scalars}
        for name in (name for name in given if name.lower() not in used):
            hint = suggest(name, used.values()) or " What the fit has kept stays as it is."
            raise EnvdiffError(f"The input `{name}` would have no effect: the model computes nothing from it.{hint}")
        names = {name.lower() for name in given}
        return {name: each for name, each in self._contents.scalars.items() if name.lower() not in names} | dict(given)

    def save(self, path: str | os.PathLike[str]) -> None:
        """The file appears whole or not at all."""
        require_place(Path(path))
        try:
            with drafted(Path(path)) as draft, draft.open("wb") as stream:
                model_file.write(self._contents, stream)
        except OSError as error:
            raise EnvdiffError(f"Cannot write {path}: {error.strerror}.") from None

    def __reduce__(self) -> tuple[Any, ...]:
        stream = io.BytesIO()
        model_file.write(self._contents, stream)
        return _from_bytes, (stream.getvalue(),)

    def __repr__(self) -> str:
        needs = "; ".join(f"{table}: {', '.join(columns)}" for table, columns in self.needs.items())
        return f"<Model: {', '.join(self.exports)}{f', from {needs}' if needs else ''}>"


def _only_exports(schema: Schema, plan: Plan) -> Schema:
    shown = schema.copy()
    tables = {SCALAR, *(each.table for each in plan.exports)}
    shown.tables = {name: table for name, table in schema.tables.items() if table in tables}
    keyed = {key.table for table in tables for key in table.key}
    shown.dimensions = {name: table for name, table in schema.dimensions.items() if table in keyed}
    shown.variables = {place: each for place, each in schema.variables.items() if each in each.table.key}
    shown.variables |= {(each.table, each.key): each for each in plan.exports}
    return shown


def require_place(path: Path) -> None:
    if not path.absolute().parent.is_dir():
        raise EnvdiffError(f"Cannot write {path}: there is no folder {path.parent}. Create it first.")
    if path.exists() and not path.is_file():
        raise EnvdiffError(f"Cannot write {path}: it is not a regular file. Give the name of a file.")
    if path.exists() and path.suffix != ".envdiff" and path.stat().st_size and not model_file.is_model(path):
        raise EnvdiffError(f"{path} is not a model, and would be replaced. Give a name such as lift.envdiff.")


def load(path: str | os.PathLike[str]) -> Model:
    """Opens a stored model. That runs nothing: its script is only checked."""
    try:
        if Path(path).exists() and not Path(path).is_file():
            raise EnvdiffError(f"Cannot read {path}: it is not a regular file.")
        with open(path, "rb") as stream:
            contents = model_file.read(stream, str(path))
    except OSError as error:
        raise EnvdiffError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        return Model(contents)
    except EnvdiffError as error:
        raise model_file.damaged(str(path), error.message) from None


def _from_bytes(stored: bytes) -> Model:
    return Model(model_file.read(io.BytesIO(stored), "The pickled model"))
