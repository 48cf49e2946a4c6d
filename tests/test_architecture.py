"""Imports point one way, in the order of the table in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SECTION = (ROOT / "docs" / "architecture.md").read_text("utf-8").partition("## Modules")[2].partition("\n## ")[0]
ROWS = [re.findall(r"`(\w+)`", row.split("|")[1]) for row in SECTION.splitlines() if row.startswith("| `")]
LEVELS = {name: level for level, row in enumerate(ROWS) for name in row}


def imports():
    for path in (ROOT / "envdiff").rglob("*.py"):
        importer = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] == "envdiff":
                for name in node.module.split(".")[1:2] or [alias.name for alias in node.names]:
                    if name != importer and not name.startswith("__") and not importer.startswith("__"):
                        yield importer, name


def test_the_table_lists_every_module():
    assert set(LEVELS) == {path.stem for path in (ROOT / "envdiff").iterdir() if path.name[0] not in "_."} - {"py"}


def test_imports_point_one_way():
    assert {(one, other) for one, other in imports() if LEVELS[other] >= LEVELS[one]} == set()
