"""Describes the names that a script has defined, as reference.py does the built-in ones."""

from __future__ import annotations

from envdiff.check import tree
from envdiff.check.scope import Schema
from envdiff.interfaces.reference import Topic
from envdiff.tables.schema import SCALAR, Table


def defined_topics(schema: Schema) -> list[Topic]:
    topics = [
        Topic(table.name, f"table {table.name}", typed_columns(schema, table))
        for table in schema.tables.values()
        if table is not SCALAR
    ]
    for variable in schema.variables.values():
        if not variable.name.startswith("#"):
            topics.append(Topic(str(variable), f"{variable}: {variable.type}", "A variable of this session."))
    for name, table in schema.dimensions.items():
        topics.append(Topic(name, f"[{name}]", f"The dimension of `{table.name}`."))
    for function in schema.functions.values():
        topics.append(Topic(function.name, signature(function), "A function of this session."))
    return topics


def signature(function: tree.UserFunction) -> str:
    """A process is given with its own parameters, without its settings and states."""
    parameters = function.parameters[: function.process.values] if function.process else function.parameters
    return f"{function.name}({', '.join(f'{each.name}: {each.type}' for each in parameters)})"


def typed_columns(schema: Schema, table: Table) -> str:
    columns = schema.listed_columns(table).items()
    return ", ".join(f"{name}: {column.type}" for name, column in columns if not name.startswith("#")) or "no column"
