"""Finds the new data for each table that a model needs, and takes only the columns that it uses."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.values import Type
from envdiff.check import tree
from envdiff.check.scope import Schema, constant
from envdiff.data.cells.request import Field, Settings
from envdiff.data.exchange.inputs import InputTable
from envdiff.data.files import check_read
from envdiff.evaluate.stored.plan import Plan
from envdiff.tables.schema import LINE_NUMBER, Variable

_ENDINGS = (".csv", ".csv.gz", ".tsv", ".parquet", ".xlsx")


class Supplies:
    def __init__(self, plan: Plan, schema: Schema, inputs: Mapping[str, InputTable], has_folder: bool) -> None:
        self.plan, self.inputs, self.has_folder = plan, inputs, has_folder
        for name, given in inputs.items():
            table = schema.tables.get(name)
            if table is None:
                hint = suggest(name, (each.name for each in plan.columns))
                raise EnvdiffError(f"The model's script has no table `{given.name}`.{hint}")
            if table in plan.tables and table not in plan.kept_tables and table not in plan.columns:
                raise EnvdiffError(f"The script makes `{table.name}` itself, so it cannot be an input of the model.")
            if table in plan.numbered:
                raise EnvdiffError(f"`{table.name}` has no key to match the fit's lines by, so it cannot be an input.")

    def form(self, make: tree.Make, folder: Path) -> tree.Form:
        form, given = make.form, self.inputs.get(make.table.name.lower())
        needed = [each for each in self.plan.columns[make.table] if each.key != LINE_NUMBER]
        if isinstance(form, tree.File):
            marks = {column: mark for column, mark in form.marks.items() if column in needed or mark in needed}
            fields = {column: field for column, field in form.fields.items() if column in needed or column in marks}
            file, settings = form._replace(fields=fields, marks=marks), check_read(None, form.options, make.span)
        elif given or not isinstance(form, tree.Rows):
            fields = {each: Field(each.name, each.type, False, None) for each in needed}
            file = tree.File(constant(make.span, Type.TEXT, "" if given else self._file(make, folder)), (), fields, {})
            settings = Settings(totals="keep")
        else:
            return form
        if given:
            sought = [
                field._replace(header=given.header_for(field.header, each.name)) for each, field in fields.items()
            ]
            span = make.span if isinstance(form, tree.File) else None
            return tree.Given(given.size, file.columns(given.read(sought, settings, span)))
        return file if fields else self._to_count_lines(make, file)

    def _file(self, make: tree.Make, folder: Path) -> str:
        """For a table that the fit got from Python: the file of its name."""
        name, names = make.table.name, {make.table.name.lower() + ending for ending in _ENDINGS}
        found = sorted(each.name for each in folder.glob("*") if each.name.lower() in names) if self.has_folder else []
        if len(found) > 1:
            raise EnvdiffError(f"Both `{found[0]}` and `{found[1]}` could be the table `{name}`. Move one away.")
        if not found:
            columns = ", ".join(f"`{each.name}`" for each in self.plan.columns[make.table]) or "any column"
            place = f", or a file such as `{name}.csv` in the data folder" if self.has_folder else ""
            raise EnvdiffError(f"The model needs the input `{name}`{place}, with {columns}.")
        return found[0]

    def _to_count_lines(self, make: tree.Make, file: tree.File) -> tree.File:
        """No column is needed, so the first is read for its length."""
        form = make.form
        header = next(iter(form.fields.values())).header if isinstance(form, tree.File) else ""
        if isinstance(form, tree.Given):
            header = next(iter(form.columns)).name
        counted, marked = (Variable(make.table, key, Type.TEXT, header) for key in ("#count", "#marks"))
        return file._replace(fields={counted: Field(header, Type.TEXT, True, make.span)}, marks={counted: marked})
