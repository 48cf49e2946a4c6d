"""Checks `import`, and the modules that it names. A module has a schema of its own, from which names are copied."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from dataclasses import replace

from envdiff.base.errors import EnvdiffError, Span
from envdiff.check import tree
from envdiff.check.naming import name_dimension
from envdiff.check.scope import Module, Schema, Scope, checks
from envdiff.syntax import ast
from envdiff.syntax.parser import parse
from envdiff.tables.schema import SCALAR, Table

_EXTENSION = ".nvn"


@checks(ast.Public)
def _public(public: ast.Public, scope: Scope) -> list[tree.Statement]:
    """A module also runs as a script, so that `envdiff check` takes one."""
    scope.require_script("The `export` of a definition", public.span, "loop", "where")
    return scope.block((public.definition,))


@checks(ast.Import)
def _import(statement: ast.Import, scope: Scope) -> list[tree.Statement]:
    span, run = statement.path.span, scope.run
    scope.require_script("`import`", span, "loop", "where")
    path = _resolved(str(statement.path.value), scope)
    if path in scope.importing:
        cycle = " imports ".join(f"`{each}`" for each in (*scope.importing[scope.importing.index(path) :], path))
        raise EnvdiffError(f"Modules cannot import one another in a cycle: {cycle}.", span)
    statements = [] if path in run.modules else _check_module(path, scope, span)
    module = run.modules[path]
    for name in statement.names:
        if name.key not in module.exports:
            raise module.lacks(name.text, "name", name.span)
        statements += _bring(module, name.key, name, scope)
    if alias := statement.alias:
        if alias.key in scope.schema.tables or ("module", alias.key) in run.defined:
            raise EnvdiffError(f"`{alias.text}` already names a table or a module. Choose another name.", alias.span)
        run.defined.add(("module", alias.key))
        scope.schema.modules[alias.key] = module
        for key, text in module.exports.items():
            statements += _bring(module, key, ast.Name(alias.span, f"{alias.text}.{text}"), scope)
    return statements


def _resolved(written: str, scope: Scope) -> str:
    """The path from the script's folder."""
    path = written.replace("\\", "/")
    folder = posixpath.dirname(scope.importing[-1]) if scope.importing else ""
    path = posixpath.normpath(posixpath.join(folder, path)).lstrip("/")
    return path if path.lower().endswith(_EXTENSION) else path + _EXTENSION


def _check_module(path: str, importer: Scope, span: Span) -> list[tree.Statement]:
    source = importer.run.find_module(path, span)
    script, exports = parse(source), dict[str, str]()
    for statement in script:
        definition = statement.definition if isinstance(statement, ast.Public) else statement
        names = list(_names_defined(definition))
        exports |= {name.key: name.text for name in names if definition is not statement}
    schema, run = Schema(links=importer.schema.links), replace(importer.run, inputs={}, defined=set())
    statements = Scope(schema, run, schema.variables, importing=(*importer.importing, path)).block(script)
    importer.schema.links = schema.links
    run.modules[path] = Module(path, schema, exports)
    return statements


def _names_defined(statement: ast.Statement) -> Iterator[ast.Name]:
    match statement:
        case ast.Assignment(is_const=True):
            yield from (target.name for target in statement.targets)
        case ast.Function() | ast.Process():
            yield statement.name
        case ast.TableDefinition(form=ast.Rows() | ast.Enumeration()):
            yield statement.head.name
        case ast.Import():
            pass
        case _:
            message = "A module holds only constants, functions, enums, literal tables and imports."
            raise EnvdiffError(f"{message} Move this to the script.", statement.span)


def _bring(module: Module, key: str, name: ast.Name, scope: Scope) -> list[tree.Statement]:
    """Defines here, under that name, whatever the module has under the key."""
    theirs, schema, defined = module.schema, scope.schema, scope.run.defined

    def claim(mark: object, is_taken: bool = False) -> None:
        if is_taken or mark in defined:
            raise EnvdiffError(f"`{name.text}` is already defined.", name.span)
        defined.add(mark)

    if function := theirs.functions.get(key):
        claim(("function", name.key))
        schema.functions[name.key] = function
    if table := theirs.tables.get(key):
        claim(("table", name.key), schema.tables.get(name.key) in (*defined, SCALAR, *schema.calendar))
        _bring_table(theirs, table, name, scope)
    if not (original := theirs.constants.get((SCALAR, key))):
        return []
    earlier = scope.variables.get((SCALAR, name.key))
    is_of_an_earlier_entry = scope.is_constant(earlier) and earlier not in defined
    own = scope.define(SCALAR, name.text, original.type)
    claim(own, name.key in schema.dimensions or bool(earlier and not is_of_an_earlier_entry))
    schema.constants[SCALAR, name.key] = own
    return [tree.Assign(name.span, (own,), tree.Read(name.span, own.type, (), original, is_const=True))]


def _bring_table(theirs: Schema, table: Table, name: ast.Name, scope: Scope) -> None:
    schema = scope.schema
    replaced, schema.tables[name.key] = schema.tables.get(name.key), table
    scope.run.defined.add(table)
    if not scope.importing:
        table.name = name.text
    schema.variables |= {place: column for place, column in theirs.variables.items() if place[0] is table}
    for dimension in (key for key, owner in theirs.dimensions.items() if owner is table):
        if schema.dimensions.get(dimension) in (table, replaced):
            schema.dimensions.pop(dimension, None)
        name_dimension(scope, ast.Name(name.span, dimension), table)
