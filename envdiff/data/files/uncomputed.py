"""Finds a sheet's formulas that were never computed. Calamine would give them as empty cells, or as 0."""

from __future__ import annotations

import posixpath
from collections.abc import Iterator
from xml.etree import ElementTree
from zipfile import ZipFile


def uncomputed_cells(archive: ZipFile, sheet: str) -> Iterator[tuple[int, int]]:
    """Each one's row and column, from 0."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    book_name = next(name for kind, name in _related(archive, "").values() if kind.endswith("/officeDocument"))
    book = ElementTree.fromstring(archive.read(book_name))
    # XlsxWriter saves 0 for each formula, and asks whoever opens the file to compute them.
    is_stale = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    entry = next(each for each in book.iterfind("{*}sheets/{*}sheet") if each.get("name") == sheet)
    link = next(value for key, value in entry.items() if key.endswith("}id"))
    content, row = archive.read(_related(archive, book_name)[link][1]), -1
    if not any(tag in content for tag in (b"<f>", b"<f ", b":f>", b":f ")):  # parsing it again takes long
        return
    for _, element in ElementTree.iterparse(archive.open(_related(archive, book_name)[link][1])):
        if element.tag.rpartition("}")[2] == "row":
            row, column = int(element.get("r", row + 2)) - 1, -1
            for cell in element:
                column = xl_cell_to_rowcol(cell.get("r"))[1] if cell.get("r") else column + 1
                if cell.find("{*}f") is not None:
                    value = cell.findtext("{*}v")
                    is_text = cell.get("t") == "inlineStr" or (cell.get("t") == "str" and value is not None)
                    if not is_text and (not value or (is_stale and value == "0")):
                        yield row, column
            element.clear()


def _related(archive: ZipFile, part: str) -> dict[str, tuple[str, str]]:
    """The kind and name of each part that this one links to."""
    folder, name = posixpath.split(part)
    links = ElementTree.fromstring(archive.read(posixpath.join(folder, "_rels", f"{name}.rels")))
    return {
        link.attrib["Id"]: (
            link.attrib["Type"],
            posixpath.normpath(posixpath.join(folder, link.attrib["Target"])).lstrip("/"),
        )
        for link in links
    }
