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
from envdiff.tables.schema import Table, Variable

_ENDINGS = (".csv", ".csv.gz", ".tsv", ".parquet", ".xlsx")


def supplied(
    plan: Plan, schema: Schema, inputs: Mapping[str, InputTable], folder: Path | None
) -> dict[Table, tree.Form]:
    """`folder` is the data folder, if one was named."""
    for name, given in inputs.items():
        table = schema.tables.get(name)
        if table is None:
            hint = suggest(name, (each.name for each in plan.columns))
            raise EnvdiffError(f"The model's script has no table `{given.name}`.{hint}")
        if table in plan.makes and table not in plan.columns:
            raise EnvdiffError(f"The script makes `{table.name}` itself, so it cannot be an input of the model.")
        if table in plan.numbered:
            raise EnvdiffError(f"`{table.name}` has no key to match the fit's lines by, so it cannot be an input.")
    return {
        table: _form(plan.makes[table], columns, inputs.get(table.name.lower()), folder)
        for table, columns in reversed(plan.columns.items())
    }


def _form(make: tree.Make, needed: list[Variable], given: InputTable | None, folder: Path | None) -> tree.Form:
    form = make.form
    if isinstance(form, tree.File):
        marks = {column: mark for column, mark in form.marks.items() if column in needed or mark in needed}
        fields = {column: field for column, field in form.fields.items() if column in needed or column in marks}
        file, settings = form._replace(fields=fields, marks=marks), check_read(None, form.options, make.span)
    elif given or not isinstance(form, tree.Rows):
        fields = {each: Field(each.name, each.type, False, None) for each in needed}
        path = constant(make.span, Type.TEXT, "" if given else _file_named(make.table.name, needed, folder))
        file, settings = tree.File(path, (), fields, {}), Settings(totals="keep")
    else:
        return form
    if not given:
        return file if fields else _to_count_lines(make, file)
    sought = [field._replace(header=given.header_for(field.header, each.name)) for each, field in fields.items()]
    span = make.span if isinstance(form, tree.File) else None
    return tree.Given(given.size, file.columns(given.read(sought, settings, span)))


def _file_named(name: str, needed: list[Variable], folder: Path | None) -> str:
    """For a table that the fit got from Python."""
    names = {name.lower() + ending for ending in _ENDINGS}
    found = sorted(each.name for each in folder.glob("*") if each.name.lower() in names) if folder else []
    if len(found) > 1:
        raise EnvdiffError(f"Both `{found[0]}` and `{found[1]}` could be the table `{name}`. Move one away.")
    if not found:
        columns = ", ".join(f"`{each.name}`" for each in needed) or "any column"
        place = f", or a file such as `{name}.csv` in the data folder" if folder else ""
        raise EnvdiffError(f"The model needs the input `{name}`{place}, with {columns}.")
    return found[0]


def _to_count_lines(make: tree.Make, file: tree.File) -> tree.File:
    """No column is needed, so the first is read for its length."""
    form = make.form
    assert isinstance(form, tree.File | tree.Given)
    header = next(iter(form.fields.values())).header if isinstance(form, tree.File) else next(iter(form.columns)).name
    counted, marked = (Variable(make.table, key, Type.TEXT, header) for key in ("#count", "#marks"))
    return file._replace(fields={counted: Field(header, Type.TEXT, True, make.span)}, marks={counted: marked})
