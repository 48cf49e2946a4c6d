"""The `envdiff` command. Start-up is short because each path imports only what it needs."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from envdiff import __version__
from envdiff.base.errors import EnvdiffError, suggest
from envdiff.base.spelling import NAME
from envdiff.data.exchange import inputs
from envdiff.interfaces import api
from envdiff.interfaces.repl.screen import Screen, whole_file
from envdiff.interfaces.result import Result
from envdiff.tape.engines import ENGINES

FAULT, INTERRUPTED, CLOSED_PIPE = 1, 130, 141  # argparse exits with 2; the last two are 128 + the signal
_COMMANDS = {
    "run": "run a script (the default when FILE is given)",
    "check": "look for mistakes in scripts, without running them or reading data",
    "explain": "show one step of an autodiff block, with each value and gradient",
    "predict": "compute a stored model's exports on new data",
    "lsp": "serve an editor on standard input and output, by the Language Server Protocol",
    "repl": "type statements at a prompt (the default without FILE)",
}
_USAGE = """envdiff [run] FILE [options]
       envdiff check FILE... [--set NAME=VALUE]
       envdiff explain FILE [--block N] [--line N] [--dot] [options]
       envdiff predict MODEL [--data DIR] [--out FILE] [--table NAME]
       envdiff lsp
       envdiff [repl [FILE]] [options]"""


def main(arguments: Sequence[str] | None = None) -> int:
    screen = Screen()
    try:
        try:
            options = _parse(list(sys.argv[1:] if arguments is None else arguments))
            commands = {"run": _run, "check": _check, "explain": _explain, "predict": _predict, "repl": _repl}
            return (commands | {"lsp": _lsp})[options.command](options, screen)
        finally:
            sys.stdout.flush()
    except EnvdiffError as error:
        screen.fail(error)
        return FAULT
    except KeyboardInterrupt:
        screen.tell("Interrupted.")
        return INTERRUPTED
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python's last flush would fail again
        if isinstance(error, BrokenPipeError):
            return CLOSED_PIPE
        screen.fail(EnvdiffError(f"{error.filename or 'Cannot write the output'}: {error.strerror}."))
        return FAULT


def _parse(arguments: list[str]) -> argparse.Namespace:
    command = arguments.pop(0) if arguments and arguments[0] in _COMMANDS else None
    if command == "lsp":
        parser = argparse.ArgumentParser("envdiff lsp", description="Serve an editor by the Language Server Protocol.")
        parser.add_argument("--stdio", action="store_true", help="use standard input and output, as it always does")
        return parser.parse_args(arguments, argparse.Namespace(command=command))
    parser = _parser(command)
    options, unknown = parser.parse_known_intermixed_args(arguments)
    first = options.files[0] if options.files else ""
    if command is None and first in _COMMANDS:
        arguments.remove(first)
        return _parse([first, *arguments])
    if unknown:
        known = re.findall(r"--\w[\w-]*", parser.format_help())
        hint = suggest(unknown[0].partition("=")[0], known) if unknown[0].startswith("--") else ""
        parser.error(f"unknown option {unknown[0]}.{hint}")
    if command is None and first.isalpha() and not os.path.exists(first) and (hint := suggest(first, _COMMANDS)):
        parser.error(f"there is no command or file `{first}`.{hint}")
    options.command = command or (
        "run" if options.files or options.dask or options.html or options.format or options.save_model else "repl"
    )
    if options.command == "predict" and not options.files:
        parser.error("give the file of a MODEL, which `envdiff FILE --save-model MODEL` makes")
    if options.command != "repl" and not options.files:
        if sys.stdin.isatty():
            parser.error("give a FILE, or pipe a script in")
        options.files = ["-"]
    if options.command != "check" and len(options.files) > 1:
        parser.error(f"give one FILE, not {len(options.files)}")
    return options


def _parser(command: str | None) -> argparse.ArgumentParser:
    """Without a command, that of `run`, whose help also lists the others."""
    listed = "\n".join(f"  {name:9} {purpose}" for name, purpose in _COMMANDS.items())
    overview = f"Fit custom models to relational data, in the Envision language.\n\ncommands:\n{listed}"
    files = {"check": "FILE...", "repl": "[FILE]", "predict": "MODEL"}.get(command or "", "FILE")
    parser = argparse.ArgumentParser(
        prog="envdiff",
        usage=f"envdiff {command} {files} [options]" if command else _USAGE,
        description=_COMMANDS[command].partition(" (")[0].capitalize() + "." if command else overview,
        epilog="Exit codes: 0 success, 1 a fault in the script or its data, 2 wrong usage, 130 Ctrl-C.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    add = parser.add_argument
    if command == "predict":
        add("files", nargs="*", metavar="MODEL", help="a file that --save-model or Model.save wrote")
    else:
        add("files", nargs="*", metavar="FILE", help="a script, or - for standard input")
    add("--version", action="version", version=f"envdiff {__version__}")
    purpose = "give a scalar this value, in place of its first assignment; may be repeated"
    add("--set", type=_assignment, action="append", default=[], metavar="NAME=VALUE", help=purpose)
    if command != "check":
        purpose = "where files are read and written (default: the script's folder)"
        purpose = "where the new data is (default: the current folder)" if command == "predict" else purpose
        add("--data", type=_folder, metavar="DIR", help=purpose)
        if command != "predict":
            add("--seed", type=_whole(0), default=0, metavar="N", help="the seed of draws and shuffles (default: 0)")
        add("--engine", choices=ENGINES, default="auto", help="what runs the fits (default: auto, by their size)")
        add("--threads", type=_whole(1), metavar="N", help="the most threads to use (default: one per core)")
    if command in (None, "run"):
        add("--format", choices=("text", "json", "csv"), help="of standard output (default: text)")
        add("--dask", metavar="ADDRESS", help="run on the Dask cluster with this scheduler; `local` starts one here")
        add("--html", type=Path, metavar="FILE", help="also write the tiles and fits as one self-contained page")
        add("--save-model", type=Path, metavar="FILE", help="also store the fitted model, for `envdiff predict`")
    if command == "predict":
        add("--out", type=Path, metavar="FILE", help="a .csv, .parquet or .xlsx file (default: CSV on standard output)")
        add("--table", metavar="NAME", help="which table to write, if the model exports to several")
    if command == "explain":
        add("--block", type=_whole(1), default=1, metavar="N", help="which autodiff block (default: 1)")
        add("--line", type=_whole(1), default=1, metavar="N", help="which line of the block's table (default: 1)")
        add("--dot", action="store_true", help="write the graph for Graphviz")
    return parser


def _whole(least: int) -> Callable[[str], int]:
    def convert(text: str) -> int:
        if not re.fullmatch("[0-9]{1,20}", text) or not least <= int(text) < 2**64:
            raise argparse.ArgumentTypeError(f"expected a whole number from {least} up (below 2^64), not {text!r}")
        return int(text)

    return convert


def _folder(text: str) -> str:
    if not os.path.isdir(text):
        raise argparse.ArgumentTypeError(f"there is no folder {text!r}")
    return text


def _assignment(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not equals or not re.fullmatch(NAME, name.strip()):
        raise argparse.ArgumentTypeError(f"expected a scalar's name and its value, as in rate=0.1, not {text!r}")
    return name.strip(), value


def _inputs(options: argparse.Namespace) -> dict[str, str] | None:
    latest = {name.lower(): (name, value) for name, value in options.set}
    return {name: inputs.Typed(value) for name, value in latest.values()} or None


def _settings(options: argparse.Namespace) -> api.Settings:
    return api.Settings(
        inputs=_inputs(options), seed=options.seed, engine=options.engine, threads=options.threads, data=options.data
    )


def _load(file: str) -> api.Program:
    if file != "-":
        return api.program_in(file)
    try:
        return api.program_of(sys.stdin.buffer.read().decode(), "<stdin>")
    except UnicodeDecodeError:
        raise EnvdiffError("The script on standard input is not in UTF-8.") from None


def _warn_of_unused(options: argparse.Namespace, programs: Sequence[api.Program], screen: Screen) -> None:
    if not options.set:
        return
    names = {key: name for program in programs for key, name in program.names.items()}
    for name in _inputs(options) or ():
        if name.lower() not in names:
            screen.warn(f"`--set {name}` has no effect: the script never uses it.{suggest(name, names.values())}")


def _run(options: argparse.Namespace, screen: Screen) -> int:
    program = _load(options.files[0])
    _warn_of_unused(options, [program], screen)
    if options.save_model:
        _require_model(program, options)
    with _page_file(options.html) if options.html else nullcontext([]) as pieces:
        with screen.progress() as progress:
            result = program.run(**_settings(options) | {"progress": progress, "dask": options.dask})
        if options.save_model:
            result.model().save(options.save_model)
        if options.html:
            from envdiff.display.page import page

            pieces.append(page(result.outputs, Path(program.source.name.strip("<>")).stem))
    if options.format in ("json", "csv"):
        _write_data(result, options.format, screen)
    else:
        screen.show(result)
    for path in filter(None, (options.html, options.save_model)):
        screen.tell(f"Wrote {path}")
    return 0


def _require_model(program: api.Program, options: argparse.Namespace) -> None:
    """Finds now what would otherwise stop the model only after the fit."""
    from envdiff.interfaces.model import require_place

    require_place(options.save_model)
    program.check_model(_inputs(options), options.data)


def _predict(options: argparse.Namespace, screen: Screen) -> int:
    from envdiff.interfaces.scoring import score_files

    settings = api.Settings(inputs=_inputs(options), engine=options.engine, threads=options.threads)
    score_files(options.files[0], settings | {"data": options.data or "."}, options.table, options.out, screen)
    return 0


def _page_file(path: Path) -> AbstractContextManager[list[str]]:
    """Finds now what would otherwise stop the page only after the fit."""
    if path.is_file() and path.resolve().suffix.lower() not in (".html", ".htm"):
        raise EnvdiffError(f"`--html {path}` would replace a file that is not a page. Give a name such as report.html.")
    return whole_file(path)


def _write_data(result: Result, format_: str, screen: Screen) -> None:
    from envdiff.display.formats import write_csv, write_json

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    for fit in result.fits:
        for message in fit.warnings:
            screen.warn(f"autodiff {fit.table} (line {fit.line}): {message}")
    for message in (message for tile in result.tiles for message in tile.warnings):
        screen.warn(message)
    (write_json if format_ == "json" else write_csv)(result.outputs, sys.stdout)
    screen.tell_files(result)


def _check(options: argparse.Namespace, screen: Screen) -> int:
    sound = []
    for file in options.files:
        try:
            program = _load(file)
            program.check(_inputs(options))
        except EnvdiffError as error:
            screen.fail(error)
        else:
            sound.append(program)
            screen.tell(f"{program.source.name}: no mistake found")
    if len(sound) < len(options.files):
        return FAULT
    _warn_of_unused(options, sound, screen)
    return 0


def _explain(options: argparse.Namespace, screen: Screen) -> int:
    from envdiff.display.graph import draw_explanation, explanation_dot

    program = _load(options.files[0])
    _warn_of_unused(options, [program], screen)
    with screen.progress() as progress:
        explanation = program.explain(options.block, options.line, **_settings(options) | {"progress": progress})
    if options.dot:
        sys.stdout.buffer.write(explanation_dot(explanation).rstrip().encode() + b"\n")
    else:
        draw_explanation(explanation, screen.out)
    return 0


def _lsp(options: argparse.Namespace, screen: Screen) -> int:
    from envdiff.interfaces.lsp.server import serve

    return serve()


def _repl(options: argparse.Namespace, screen: Screen) -> int:
    from envdiff.interfaces.repl.shell import Shell

    first = None if options.files in ([], ["-"]) else options.files[0]
    return 0 if Shell(_settings(options), screen).serve(first) else FAULT
