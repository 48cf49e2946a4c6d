"""What Tab offers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document
from pygments.token import Comment, String

from envdiff.check.scope import Schema
from envdiff.display.printing import printable
from envdiff.interfaces import reference
from envdiff.interfaces.repl.listings import defined_topics
from envdiff.syntax.highlight import EnvisionLexer


class Names(Completer):
    def __init__(self, schema: Callable[[], Schema]) -> None:
        self._schema = schema

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line = document.current_line_before_cursor
        if path := re.fullmatch(r"\s*:(?:load|save!?)\s+(.*)", line):
            yield from PathCompleter(expanduser=True).get_completions(Document(path[1]), complete_event)
            return
        kinds = [kind for _, kind, _ in EnvisionLexer().get_tokens_unprocessed(document.text_before_cursor)]
        if kinds and (kinds[-1] in String or kinds[-1] in Comment) and not re.search(r'\\\{[^}"]*$', line):
            return
        word = re.split(r"[^\w.]|\.\.", line)[-1] if not re.fullmatch(r"\s*:\S*", line) else line.strip()
        offered = set()
        for name, hint in self._candidates(document, word):
            if name.lower().startswith(word.lower()) and name.lower() not in offered:
                offered.add(name.lower())
                yield Completion(name, -len(word), display_meta=printable(hint))

    def _candidates(self, document: Document, word: str) -> Iterator[tuple[str, str]]:
        schema, before = self._schema(), document.current_line_before_cursor.removesuffix(word)
        if word.startswith(":"):
            yield from ((name, topic.description) for name, topic in reference.COMMANDS.items())
            return
        if before.split() == ["show"]:
            yield from ((topic.name, topic.description) for topic in reference.TILES)
            return
        if re.match(r"\s*autodiff\s+\w+\s", before):
            yield from ((f"{topic.name}:", topic.description) for topic in reference.OPTIONS)
        if table := schema.tables.get(word.rpartition(".")[0].lower()):
            for name, column in schema.listed_columns(table).items():
                if not name.startswith("#"):
                    yield f"{table.name}.{name}", str(column.type)
        own = [topic for topic in defined_topics(schema) if "." not in topic.name]
        built_in = [*reference.KEYWORDS, *reference.functions()]
        for topic in [*own, *(reference.everything() if before.split() == [":help"] else built_in)]:
            yield topic.name, topic.signature
        # Names that the entry itself brings in, such as a block's parameters.
        for name in re.findall(r"[^\W\d][\w.]*\w", document.text_before_cursor.removesuffix(word)) if word else ():
            if "." in word or "." not in name:
                yield name, ""
