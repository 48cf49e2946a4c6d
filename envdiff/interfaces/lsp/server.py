"""Speaks the Language Server Protocol, through pygls. It checks scripts, and never runs one."""

from __future__ import annotations

import asyncio
import gc
import sys
from pathlib import Path

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.uris import from_fs_path, to_fs_path

from envdiff import __version__
from envdiff.base.errors import Source, Span
from envdiff.check.scope import Scope
from envdiff.interfaces.completion import Offer, last_word, offers
from envdiff.interfaces.lsp.analysis import Analysis, Cursor, Mistake
from envdiff.interfaces.lsp.hover import hover
from envdiff.interfaces.lsp.navigation import Heading, definition_of, outline
from envdiff.interfaces.scripts import ModuleFiles
from envdiff.syntax.incremental import IncrementalParser
from envdiff.syntax.parser import source_of

_PAUSE = 0.005  # seconds before a check, so that changes which arrive together share one
_Item, _Symbol = types.CompletionItemKind, types.SymbolKind
_ITEM_KINDS = {
    "keyword": _Item.Keyword, "option": _Item.Property, "function": _Item.Function, "table": _Item.Struct,
    "column": _Item.Field, "variable": _Item.Variable, "module": _Item.Module, "word": _Item.Text,
}  # fmt: skip
_SYMBOL_KINDS = {
    "table": _Symbol.Struct, "column": _Symbol.Field, "variable": _Symbol.Variable, "constant": _Symbol.Constant,
    "function": _Symbol.Function, "block": _Symbol.Class, "module": _Symbol.Module, "output": _Symbol.Event,
}  # fmt: skip


class _Script:
    """One that the editor has open."""

    def __init__(self) -> None:
        self.parser = IncrementalParser()
        self.analysis: Analysis | None = None  # none since the latest change
        self.imports = False


class Server(LanguageServer):
    def __init__(self) -> None:
        # pygls would apply partial changes by Python's lines, which also end at form feeds and the like.
        super().__init__("envdiff", __version__, text_document_sync_kind=types.TextDocumentSyncKind.Full)
        self.scripts: dict[str, _Script] = {}
        self._unpublished: set[str] = set()

    def note_change(self, uri: str) -> None:
        """It may be a module of any script that imports."""
        if not self._unpublished:
            asyncio.get_running_loop().call_later(_PAUSE, self._publish)
        for each, script in self.scripts.items():
            if each == uri or script.imports:
                script.analysis = None
                self._unpublished.add(each)

    def _publish(self) -> None:
        uris, self._unpublished = self._unpublished & self.scripts.keys(), set()
        for uri in sorted(uris):
            diagnostics = [self._diagnostic(mistake) for mistake in self.analysis(uri).mistakes]
            version = self.workspace.get_text_document(uri).version
            self.text_document_publish_diagnostics(types.PublishDiagnosticsParams(uri, diagnostics, version))

    def analysis(self, uri: str) -> Analysis:
        script = self.scripts.get(uri) or _Script()
        if script.analysis is None:
            path = to_fs_path(uri)
            folder = Path(path).parent if path else Path(self.workspace.root_path or "")
            files = ModuleFiles(folder, folder)

            def find_module(name: str, span: Span) -> Source:
                script.imports = True
                return self._as_edited(files(name, span))

            source = source_of(self.workspace.get_text_document(uri).source, uri)
            script.imports = False
            script.analysis = Analysis(source, script.parser, find_module)
        return script.analysis

    def _as_edited(self, saved: Source) -> Source:
        """The module, named by its URI, with the changes that are not saved yet."""
        path = Path(saved.name).resolve()
        for uri in self.scripts:
            if (opened := to_fs_path(uri)) and Path(opened).resolve() == path:
                return source_of(self.workspace.get_text_document(uri).source, uri)
        return Source(saved.text, from_fs_path(str(path)) or saved.name)

    def cursor(self, uri: str, position: types.Position) -> tuple[Analysis, Cursor]:
        analysis = self.analysis(uri)
        lines = [f"{line}\n" for line in analysis.source.text.split("\n")]
        place = self.workspace.position_codec.position_from_client_units(lines, position)
        return analysis, analysis.cursor(place.line + 1, min(place.character + 1, len(lines[place.line])))

    def range_of(self, span: Span) -> types.Range:
        return types.Range(*(self._position(Span(span.source, end, end)) for end in (span.start, span.end)))

    def _position(self, place: Span) -> types.Position:
        before = place.source.text[place.start - place.column + 1 : place.start]
        units = len(before) if before.isascii() else self.workspace.position_codec.client_num_units(before)
        return types.Position(place.line - 1, units)

    def location_of(self, span: Span) -> types.Location:
        return types.Location(span.source.name, self.range_of(span))

    def _diagnostic(self, mistake: Mistake) -> types.Diagnostic:
        error, place = mistake
        first_line = Span(place.source, place.start, place.start + len(place.text.partition("\n")[0]))
        diagnostic = types.Diagnostic(self.range_of(first_line), error.message, types.DiagnosticSeverity.Error)
        diagnostic.source = "envdiff"
        if error.span and error.span is not place:
            file = Path(to_fs_path(error.span.source.name) or "").name
            diagnostic.message = f"In {file}, line {error.line}: {error.message}"
            diagnostic.related_information = [
                types.DiagnosticRelatedInformation(self.location_of(error.span), error.message)
            ]
        return diagnostic


server = Server()


@server.feature(types.TEXT_DOCUMENT_DID_OPEN)
def _open(params: types.DidOpenTextDocumentParams) -> None:
    server.scripts[params.text_document.uri] = _Script()
    server.note_change(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CHANGE)
def _change(params: types.DidChangeTextDocumentParams) -> None:
    server.note_change(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_SAVE)
def _save(params: types.DidSaveTextDocumentParams) -> None:
    server.note_change(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_DID_CLOSE)
def _close(params: types.DidCloseTextDocumentParams) -> None:
    server.scripts.pop(params.text_document.uri, None)
    server.text_document_publish_diagnostics(types.PublishDiagnosticsParams(params.text_document.uri, []))
    server.note_change(params.text_document.uri)


@server.feature(types.TEXT_DOCUMENT_HOVER)
def _hover(params: types.HoverParams) -> types.Hover | None:
    if not (found := hover(*server.cursor(params.text_document.uri, params.position))):
        return None
    span, text = found
    return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), server.range_of(span))


@server.feature(types.TEXT_DOCUMENT_COMPLETION, types.CompletionOptions(trigger_characters=["."]))
def _complete(params: types.CompletionParams) -> list[types.CompletionItem]:
    analysis, cursor = server.cursor(params.text_document.uri, params.position)
    word = server.range_of(Span(cursor.source, cursor.offset - len(last_word(cursor.before)), cursor.offset))
    return [
        types.CompletionItem(
            offer.name,
            kind=_ITEM_KINDS[offer.kind],
            detail=offer.hint or None,
            documentation=offer.description or None,
            text_edit=types.TextEdit(word, offer.name),
        )
        for offer in completions(analysis, cursor)
    ]


def completions(analysis: Analysis, cursor: Cursor) -> list[Offer]:
    def offered(scope: Scope) -> list[Offer]:
        schema = scope.schema.copy()
        schema.variables = dict(scope.variables)  # with a block's locals, and without what a function cannot see
        return offers(cursor.before, schema)

    return analysis.ask(cursor, offered, is_after=cursor.is_past_its_statement)


@server.feature(types.TEXT_DOCUMENT_DEFINITION)
def _definition(params: types.DefinitionParams) -> types.Location | None:
    span = definition_of(*server.cursor(params.text_document.uri, params.position))
    return server.location_of(span) if span else None


@server.feature(types.TEXT_DOCUMENT_DOCUMENT_SYMBOL)
def _outline(params: types.DocumentSymbolParams) -> list[types.DocumentSymbol]:
    def symbol(heading: Heading) -> types.DocumentSymbol:
        ranges = server.range_of(heading.span), server.range_of(heading.name_span)
        children = [symbol(child) for child in heading.children]
        return types.DocumentSymbol(heading.name, _SYMBOL_KINDS[heading.kind], *ranges, children=children or None)

    return [symbol(heading) for heading in outline(server.analysis(params.text_document.uri).script, set())]


def serve() -> int:
    gc.freeze()  # the protocol's many classes live to the end, so the collector need not walk them while users type
    server.start_io(stdout=open(sys.stdout.fileno(), "wb", closefd=False))  # noqa: SIM115  # pygls closes it
    return 0
