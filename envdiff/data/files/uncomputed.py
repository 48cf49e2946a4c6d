"""Finds a workbook's formulas that were never computed. The reader would give them as empty cells, or as 0."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterator


def uncomputed_cells(archive: zipfile.ZipFile) -> Iterator[tuple[int, int]]:
    """Each one's row from 1 and column from 0, on any sheet."""
    names = archive.namelist()
    # XlsxWriter saves 0 for each formula, and asks whoever opens the file to compute them.
    is_stale = "xl/workbook.xml" in names and b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml")
    no_value = rb"<v ?/>|<v></v>|<v>0</v>" if is_stale else rb"<v ?/>|<v></v>"
    pattern = rb'<c r="([A-Z]+)(\d+)"(?![^>]* t="str")[^>]*><f[^>]*>[^<]*</f>(?:%s)?</c>' % no_value
    for sheet in (archive.read(name) for name in names if name.startswith("xl/worksheets/")):
        for letters, row in re.findall(pattern, sheet) if b"</f>" in sheet else ():
            column = sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(letters[::-1]))
            yield int(row), column - 1
