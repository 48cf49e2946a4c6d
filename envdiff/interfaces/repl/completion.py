"""What Tab offers."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator

from prompt_toolkit.completion import CompleteEvent, Completer, Completion, PathCompleter
from prompt_toolkit.document import Document

from envdiff.check.scope import Schema
from envdiff.display.printing import printable
from envdiff.interfaces import reference
from envdiff.interfaces.completion import Offer, last_word, matching, offered, offers


class Names(Completer):
    def __init__(self, schema: Callable[[], Schema]) -> None:
        self._schema = schema

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        line = document.current_line_before_cursor
        if path := re.fullmatch(r"\s*:(?:load|save!?)\s+(.*)", line):
            yield from PathCompleter(expanduser=True).get_completions(Document(path[1]), complete_event)
            return
        if re.fullmatch(r"\s*:\S*", line):
            word = line.strip()
            found = matching(word, (Offer(name, "word", each.description) for name, each in reference.COMMANDS.items()))
        else:
            word, found = last_word(line), offers(document.text_before_cursor, self._schema())
            if line.removesuffix(word).split() == [":help"]:
                found = matching(word, [*found, *offered(reference.everything(), "word")])
        yield from (Completion(offer.name, -len(word), display_meta=printable(offer.hint)) for offer in found)
