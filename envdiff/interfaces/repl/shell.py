"""The loop of the REPL, and its commands."""

from __future__ import annotations

import codecs
import copy
import io
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from envdiff import __version__
from envdiff.base.errors import EnvdiffError, suggest
from envdiff.display.printing import literal, put_line
from envdiff.interfaces import api, reference
from envdiff.interfaces.repl import entries, listings, transcript
from envdiff.interfaces.repl.mentions import mentions
from envdiff.interfaces.repl.screen import Screen, from_here, whole_file
from envdiff.syntax import ast
from envdiff.syntax.parser import parse, source_of
from envdiff.tables.schema import SCALAR


class _Quit(Exception):
    pass


class Shell:
    session: api.Session

    def __init__(self, settings: api.Settings, screen: Screen) -> None:
        self.settings, self.screen = settings, screen
        self.has_failed, self._is_typed = False, sys.stdin.isatty()
        self._commands: dict[str, Callable[[str], None]] = {
            ":help": lambda name: listings.draw_help(name, self.session.schema, screen.out),
            ":vars": lambda _: listings.draw_variables(self.session, screen.out),
            ":read": self._propose_read,
            ":describe": lambda name: listings.draw_description(self.session, name, screen.out),
            ":load": lambda file: self._run(api.compile_file(_path(file, ":load"))),
            ":save": lambda file: self._save(_path(file, ":save"), overwrite=False),
            ":save!": lambda file: self._save(_path(file, ":save!"), overwrite=True),
            ":explain": self._explain,
            ":reset": lambda _: self._reset(),
            ":quit": self._quit,
        }
        self._folder = Path()  # of the data, for what is typed
        self._reset()

    def _reset(self) -> None:
        self.session = api.Session(**self.settings)
        self.session.run("")  # defines what `--set` gave
        self._unassigned: dict[str, object] = dict(self.settings.get("inputs") or {})  # until assigned
        self._unmentioned: list[str] = list(self._unassigned)
        self._entries: list[str] = []
        self._data_folders: set[str] = set()

    def serve(self, first_file: str | None) -> bool:
        """Runs until the input ends. False if it was piped and an entry failed."""
        if first_file:
            self._folder = Path(first_file).parent
            self._attempt(lambda: self._run(api.compile_file(first_file)))
        with suppress(_Quit):
            (self._converse if self._is_typed else self._read_pipe)()
        for name in () if self._is_typed else self._unmentioned:
            self.screen.warn(f"`--set {name}` has no effect: the script never uses it.")
        return self._is_typed or not self.has_failed

    def _converse(self) -> None:
        from envdiff.interfaces.repl.prompt import Prompt

        prompt = Prompt(lambda: self.session.schema)
        self.screen.tell(f"envdiff {__version__}. Type :help for help, and :quit or Ctrl-D to leave.")
        number = 0
        while True:
            try:
                for _, text in entries.split(io.StringIO(prompt.read()), by_statement=False):
                    number += 1
                    if not self.enter(text, f"<entry {number}>"):
                        break
            except KeyboardInterrupt:
                self.screen.err.line()
            except EOFError:
                return

    def _read_pipe(self) -> None:
        try:
            for line, text in entries.split(codecs.iterdecode(sys.stdin.buffer, "utf-8-sig"), by_statement=True):
                self.enter(text, "<stdin>", line)
        except UnicodeDecodeError:
            raise EnvdiffError("Standard input is not in UTF-8.") from None

    def enter(self, text: str, name: str, line: int = 1) -> bool:
        """Runs code or a command, and says whether it succeeded. `line` is where the text starts in `name`."""
        word, schema = text.strip(), self.session.schema
        if word in ("help", "quit", "exit") and (SCALAR, word) not in schema.variables and word not in schema.tables:
            text = f":{word}"  # what a newcomer tries first
        if entries.is_command(text):
            return self._attempt(lambda: self._command(text))
        # One comment stands for the earlier lines, so that errors count them.
        padding = "/*" + "\n" * (line - 2) + "*/\n" if line > 1 else ""
        return self._attempt(lambda: self._run(api.Program(source_of(padding + text, name), self._folder), padding))

    def _attempt(self, action: Callable[[], None]) -> bool:
        try:
            action()
            return True
        except EnvdiffError as error:
            self.screen.fail(error)
        except KeyboardInterrupt:
            if not self._is_typed:
                raise
            self.screen.tell("Interrupted. Everything is as it was before this entry.")
        except (_Quit, OSError):
            raise
        except Exception as error:  # a fault of envdiff's own must not cost the user a session
            self.screen.fail(EnvdiffError(f"This is a bug in envdiff, not in your entry: {error!r}"))
        self.has_failed = True
        return False

    def _run(self, program: api.Program, padding: str = "") -> None:
        """Works on a copy of the session, which counts only once its results are on the screen."""
        session, statements = copy.copy(self.session), parse(program.source)
        found = [each for statement in statements for each in mentions(statement) if each.space == "value"]
        named, assigned = {each.name.key for each in found}, {each.name.key for each in found if each.use != "reads"}
        inputs = {name: value for name, value in self._unassigned.items() if name.lower() in assigned}
        # What `--set` gave stands in for the first assignment, in whichever entry that comes.
        with self.screen.progress() as progress:
            result = session.run(program, inputs=inputs, progress=progress)
        self.screen.show(result)
        text = transcript.with_shows(program.source, session.schema, result).removeprefix(padding)
        self.session, self._entries = session, [*self._entries, text]
        self._unassigned = {name: value for name, value in self._unassigned.items() if name not in inputs}
        self._unmentioned = [name for name in self._unmentioned if name.lower() not in named]
        if any(isinstance(node, ast.Read | ast.Write) for node in ast.nodes_of(statements)):
            self._data_folders.add(os.path.realpath(self.settings.get("data") or program.folder))

    def _command(self, text: str) -> None:
        name, argument = [*text.strip().split(maxsplit=1), ""][:2]
        name = {":q": ":quit", ":exit": ":quit", ":h": ":help", ":?": ":help"}.get(name, name)
        if name not in self._commands:
            raise EnvdiffError(f"There is no command `{name}`.{suggest(name, self._commands) or ' See `:help`.'}")
        if argument and reference.COMMANDS[name].signature == name:
            raise EnvdiffError(f"`{name}` takes no argument.")
        self._commands[name](argument)

    def _quit(self, _: str) -> None:
        raise _Quit

    def _propose_read(self, file: str) -> None:
        from envdiff.data.files.proposal import propose

        if not file:
            raise EnvdiffError("`:read` needs a file of the data folder, as in `:read sales.csv`.")
        for line in propose(Path(self.settings.get("data") or self._folder), file.strip("\"'")).splitlines():
            put_line(self.screen.out, literal(line, self.screen.out))

    def _explain(self, line: str) -> None:
        from envdiff.display.graph import draw_explanation

        if line and not (line.isdecimal() and len(line) < 20 and int(line) > 0):
            raise EnvdiffError("`:explain` takes a line of the block's table, counted from 1, as in `:explain 3`.")
        draw_explanation(self.session.explain(int(line or 1)), self.screen.out)

    def _save(self, path: Path, overwrite: bool) -> None:
        if os.path.lexists(path) and not overwrite:
            raise EnvdiffError(f"{path} exists. Choose another name, or replace it with `:save! {path}`.")
        script, inputs = transcript.as_script(self._entries), self.settings.get("inputs") or {}
        if not script:
            raise EnvdiffError("There is nothing to save yet.")
        with whole_file(path) as pieces:
            pieces.append(script)
        options = [word for name, value in inputs.items() for word in ("--set", f"{name}={value}")]
        options += ["--seed", str(seed)] if (seed := self.settings.get("seed")) else []
        if len(self._data_folders) > 1:
            self.screen.warn("The entries used several data folders, and a script has one. Adjust its paths.")
        elif self._data_folders - {os.path.realpath(path.parent)}:
            options += ["--data", from_here(*self._data_folders)]
        self.screen.tell(f"Saved. Run it with: {shlex.join(['envdiff', str(path), *options])}")
        try:
            api.compile(script, str(path)).check(inputs)
        except EnvdiffError as error:
            self.screen.warn(f"Line {error.line} of {path} needs an edit before it runs. {error.message}")


def _path(argument: str, command: str) -> Path:
    if not argument:
        raise EnvdiffError(f"`{command}` needs a file, as in `{command} model.nvn`.")
    return Path(os.path.expanduser(argument.strip("\"'")))
