"""The names that could finish the word at the cursor, for the REPL and for editors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from pygments.token import Comment, String

from envdiff.check.scope import Schema
from envdiff.interfaces import reference
from envdiff.interfaces.reference import Topic
from envdiff.interfaces.topics import defined_topics, signature
from envdiff.syntax.highlight import EnvisionLexer
from envdiff.tables.schema import SCALAR

Kind = Literal["keyword", "option", "function", "table", "column", "variable", "module", "word"]


class Offer(NamedTuple):
    name: str
    kind: Kind
    hint: str
    description: str = ""


def is_in_prose(before: str) -> bool:
    """Whether this text ends inside a comment, or inside a text but not in its `\\{…}`."""
    kinds = [kind for _, kind, _ in EnvisionLexer().get_tokens_unprocessed(before + "x")]
    return (kinds[-1] in String or kinds[-1] in Comment) and not re.search(r'\\\{[^}"\n]*\Z', before)


def last_word(before: str) -> str:
    return re.split(r"[^\w.]|\.\.", before.rpartition("\n")[2])[-1]


def offers(before: str, schema: Schema) -> list[Offer]:
    """`before` is the statement up to the cursor. An offer replaces its last word."""
    return [] if is_in_prose(before) else matching(last_word(before), _candidates(before, schema))


def matching(word: str, candidates: Iterable[Offer]) -> list[Offer]:
    found: dict[str, Offer] = {}
    for offer in candidates:
        if offer.name.lower().startswith(word.lower()):
            found.setdefault(offer.name.lower(), offer)
    return list(found.values())


def offered(topics: Iterable[Topic], kind: Kind) -> Iterator[Offer]:
    return (Offer(topic.name, kind, topic.signature, topic.description) for topic in topics)


def _candidates(before: str, schema: Schema) -> Iterator[Offer]:
    word = last_word(before)
    earlier = before.removesuffix(word)
    line = earlier.rpartition("\n")[2]
    if line.split() == ["show"]:
        yield from (Offer(topic.name, "keyword", topic.description) for topic in reference.TILES)
        return
    if re.match(r"\s*autodiff\s+\w+\s", line):
        yield from (Offer(f"{topic.name}:", "option", topic.description) for topic in reference.OPTIONS)
    owner = word.rpartition(".")[0]
    if table := schema.tables.get(owner.lower()):
        for name, column in schema.listed_columns(table).items():
            if not name.startswith("#"):
                yield Offer(f"{owner if '.' in owner else table.name}.{name}", "column", str(column.type))
    if module := schema.modules.get(owner.lower()):
        for key, name in module.exports.items():
            function = module.schema.functions.get(key)
            yield Offer(
                f"{owner}.{name}", "function" if function else "variable", signature(function) if function else ""
            )
    yield from _own_names(schema)
    yield from offered(reference.KEYWORDS, "keyword")
    yield from offered(reference.functions(), "function")
    # Names that the statement itself brings in, which the checker cannot know while it is unfinished.
    for name in re.findall(r"[^\W\d][\w.]*\w", earlier) if word else ():
        if "." in word or "." not in name:
            yield Offer(name, "word", "")


def _own_names(schema: Schema) -> Iterator[Offer]:
    yield from (Offer(module_name, "module", module.path) for module_name, module in schema.modules.items())
    for topic in defined_topics(schema):
        key = topic.name.lower()
        if (SCALAR, key) in schema.variables or key in schema.dimensions:
            kind: Kind = "variable"
        elif key in schema.tables or key in schema.functions:
            kind = "table" if key in schema.tables else "function"
        else:
            continue
        if "." not in key:
            yield Offer(topic.name, kind, topic.signature)
