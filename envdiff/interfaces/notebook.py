"""The `%%envdiff` cell magic of IPython and Jupyter."""

from __future__ import annotations

import io
from typing import Any

from IPython.core.error import UsageError
from IPython.core.magic import no_var_expand
from rich.console import Console

from envdiff.base.errors import EnvdiffError, suggest
from envdiff.display.printing import printable
from envdiff.display.terminal import draw_all
from envdiff.interfaces.api import Session, compile
from envdiff.interfaces.outputs import html_of
from envdiff.interfaces.result import Result


class CellError(Exception):
    """Stops "Run all" as any error does, but IPython shows it without a traceback."""

    def _render_traceback_(self) -> list[str]:
        return printable(str(self), keep="\n\t").splitlines()


class CellMagic:
    def __init__(self, shell: Any) -> None:
        self.shell, self.session = shell, Session()

    @no_var_expand  # type: ignore[untyped-decorator, unused-ignore]
    def envdiff(self, line: str, cell: str) -> None:
        """Runs the cell as Envision. It sees what earlier cells defined.

        %%envdiff [--reset] [VARIABLE | NAME=VARIABLE]... [-> RESULT]

        Each notebook variable becomes an input. RESULT is a notebook variable to hold the result.
        """
        names, arrow, target = (part.strip() for part in line.partition("->"))
        if arrow and not target.isidentifier():
            raise UsageError("Put one variable's name after `->`.")
        words = names.replace(",", " ").split()
        inputs = dict(self._input(word) for word in words if word != "--reset")
        session = Session() if "--reset" in words else self.session
        try:
            result = session.run(compile(cell, "<cell>"), inputs=inputs)
        except EnvdiffError as error:
            raise CellError(str(error)) from None
        self.session = session
        if target:
            self.shell.user_ns[target] = result
        if result.outputs:
            self.shell.display_pub.publish({"text/plain": _text(result), "text/html": html_of(result.outputs)})

    def _input(self, word: str) -> tuple[str, Any]:
        name, _, variable = word.partition("=")
        variable, known = variable or name, self.shell.user_ns
        if variable not in known:
            raise UsageError(f"The notebook has no variable `{variable}`.{suggest(variable, known)}")
        return name, known[variable]


def _text(result: Result) -> str:
    stream = io.StringIO()
    console = Console(file=stream, width=100, color_system=None, force_jupyter=False)
    draw_all(result.outputs, console)
    return stream.getvalue().rstrip()
