"""Markdown tiles. One parser serves the terminal and the page, and it knows neither raw HTML nor images."""

from __future__ import annotations

from markdown_it import MarkdownIt
from rich.markdown import Markdown

from envdiff.base.spelling import spell_all
from envdiff.base.tiles import Tile
from envdiff.display.printing import printable


class _Parser(MarkdownIt):
    def __init__(self) -> None:
        super().__init__("js-default", {"html": False})
        self.disable("image")

    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:", "#"))


def terminal_markdown(tile: Tile) -> Markdown:
    markdown = Markdown("", hyperlinks=False, code_theme="ansi_dark")
    markdown.parsed = _Parser().parse(_source(tile))
    return markdown


def html_markdown(tile: Tile) -> str:
    return printable(_Parser().render(_source(tile)), keep="\n\t")  # again, for what entities have spelled


def _source(tile: Tile) -> str:
    return printable("".join(spell_all(tile.items[0].column)), keep="\n\r\t")
