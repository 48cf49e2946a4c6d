"""The one way from source text to a result. The command line, the REPL and Python callers all come through here."""

from __future__ import annotations

import itertools
import operator
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack

from envdiff.base.errors import EnvdiffError, Source
from envdiff.base.fits import Epoch, Progress
from envdiff.check import tree
from envdiff.check.exports import exports_of
from envdiff.check.scope import Schema
from envdiff.check.script import check as check_script
from envdiff.data.exchange.borrowing import give_back
from envdiff.evaluate.script import Script
from envdiff.fitting.context import Context
from envdiff.interfaces.outputs import Explanation
from envdiff.interfaces.result import NO_EXPORTS, Result
from envdiff.interfaces.scripts import ModuleFiles, read_script
from envdiff.syntax import ast
from envdiff.syntax.parser import parse_past_mistakes, require_whole, source_of
from envdiff.tables.store import Store
from envdiff.tape.engines import ENGINES

if TYPE_CHECKING:
    from envdiff.base.models import Contents

_IN_PARTS = "A model is made from one whole script, but this entry builds on earlier ones. Run them as one script."


class Settings(TypedDict, total=False):
    """The keywords of a run."""

    inputs: Mapping[str, Any] | None
    seed: int
    engine: str
    threads: int | None
    data: str | os.PathLike[str] | None
    callback: Callable[[Epoch], object] | None
    progress: Callable[[Progress], object] | None
    dask: Any  # a `distributed.Client`, a scheduler's address, or "local"


def context_of(settings: Settings, folder: Path, runs: int = 1) -> Context:
    for name in settings.keys() - Settings.__annotations__.keys():
        raise TypeError(f"unexpected keyword {name!r}; the keywords are {', '.join(Settings.__annotations__)}")
    engine, threads = settings.get("engine", "auto"), settings.get("threads")
    if engine not in ENGINES:
        raise ValueError(f"engine must be one of {', '.join(ENGINES)}, not {engine!r}")
    if threads is not None and operator.index(threads) < 1:
        raise ValueError(f"threads must be at least 1, not {threads}")
    data = Path(settings.get("data") or folder).absolute()
    seed = operator.index(settings.get("seed", 0))
    if not 0 <= seed < 2**64:
        raise ValueError(f"seed must be at least 0 and below 2**64, not {seed}")
    return Context(seed, engine, threads, data, settings.get("callback"), settings.get("progress"), runs)


def _bound(inputs: Mapping[str, Any] | None, copy: bool = False) -> dict[str, Any]:
    if inputs is None:
        return {}
    from envdiff.data.exchange.binding import bind

    return bind(inputs, copy)


def _cluster() -> Any:
    try:
        from envdiff.cluster import running
    except ModuleNotFoundError as error:
        raise EnvdiffError(f'A cluster needs `{error.name}`. Install it with: pip install "envdiff[dask]"') from None
    return running


class Program:
    """A parsed script. Each run starts afresh, and reuses the machine code of earlier ones."""

    def __init__(self, source: Source, folder: Path | None = None) -> None:
        self.source, self.folder, self._is_a_file = source, folder or Path(), folder is not None
        self._statements, self._runs = parse_past_mistakes(source), itertools.count(1)

    def well_formed(self) -> Program:
        """Raises the mistakes of syntax now. A run or a check would raise them among the others."""
        require_whole(self._statements)
        return self

    @property
    def names(self) -> dict[str, str]:
        """Of the variables and columns that the script mentions: in lower case, and as written."""
        nodes = ast.nodes_of(self._statements)
        return {node.name.key: node.name.text for node in nodes if isinstance(node, ast.Reference)}

    def run(self, **settings: Unpack[Settings]) -> Result:
        return self._run(Schema(), Store(), settings, is_interactive=False)

    def check(self, inputs: Mapping[str, Any] | None = None, data: str | os.PathLike[str] | None = None) -> None:
        """Raises the mistakes that can be found without reading data or running anything."""
        self._checked(Schema(), Settings(inputs=inputs, data=data))

    def check_model(self, inputs: Mapping[str, Any] | None = None, data: str | os.PathLike[str] | None = None) -> None:
        """Likewise, and raises what would keep a run from giving a model."""
        from envdiff.evaluate.stored.plan import Plan

        if not Plan(self._checked(Schema(), Settings(inputs=inputs, data=data))[0]).exports:
            raise EnvdiffError(NO_EXPORTS)

    def _checked(
        self, schema: Schema, settings: Settings, is_interactive: bool = False
    ) -> tuple[tree.Block, dict[str, str]]:
        """Also gives the text of each module."""
        data = Path(settings.get("data") or self.folder)
        modules, inputs = ModuleFiles(self.folder if self._is_a_file else data, data), _bound(settings.get("inputs"))
        return check_script(self.source, self._statements, schema, inputs, is_interactive, modules), modules.texts

    def explain(self, block: int = 1, line: int = 1, **settings: Unpack[Settings]) -> Explanation:
        """One step of a block, on one line of its table, before any training. Both count from 1."""
        from envdiff.interfaces.explaining import explain_block

        if settings.get("dask") is not None:
            raise EnvdiffError("`explain` does not run on a cluster. Give it a sample of the data.")
        checked = self._checked(Schema(), settings)[0]
        return explain_block(checked, Store(), context_of(settings, self.folder), block, line)

    def _run(self, schema: Schema, store: Store, settings: Settings, is_interactive: bool) -> Result:
        context = context_of(settings, self.folder, next(self._runs))
        settings = {**settings, "inputs": (inputs := _bound(settings.get("inputs")))}
        is_whole = len(schema.tables) == 1 and not (schema.variables or schema.functions)
        checked, modules = self._checked(schema, settings, is_interactive)
        model: Contents | EnvdiffError | None = None if is_whole else EnvdiffError(_IN_PARTS)
        if (dask := settings.get("dask")) is not None:
            if is_interactive:
                raise EnvdiffError("A session does not run on a cluster. Run its entries as one script.")
            ended, files = _cluster().run_on_cluster(dask, checked, store, context)
            model = ended.contents(self.source, self._statements, modules, inputs) if exports_of(checked) else None
            outputs = ended.outputs
        elif is_whole and exports_of(checked):
            from envdiff.evaluate.stored.keeping import Keeping

            script = Keeping(store, context, checked)
            files = script.run_to_end(checked)
            outputs, model = script.outputs, script.contents(self.source, self._statements, modules, inputs)
        else:
            plain = Script(store, context)
            outputs, files = plain.outputs, plain.run_to_end(checked)
        return Result(schema, store, give_back(store, outputs) if inputs else outputs, files, model)


class Session:
    """Runs entries one after another, each seeing what the earlier ones defined. One that fails changes nothing."""

    def __init__(self, **settings: Unpack[Settings]) -> None:
        self.settings = settings.copy()
        self.schema, self._store = Schema(), Store()
        self._last_fit: tuple[Program, Schema, Store, Settings] | None = None
        self.settings.pop("inputs", None)
        self._pending_inputs = _bound(settings.get("inputs"), copy=True)

    def run(self, source: str | Program, **settings: Unpack[Settings]) -> Result:
        program = program_of(source) if isinstance(source, str) else source
        inputs = self._pending_inputs | _bound(settings.get("inputs"), copy=True)  # they outlive this call
        merged: Settings = {**self.settings, **settings, "inputs": inputs}
        schema, store = self.schema.copy(), self._store.copy()
        result = program._run(schema, store, merged, is_interactive=True)
        if result.fits:
            self._last_fit = (program, self.schema, self._store, merged)
        self.schema, self._store, self._pending_inputs = schema, store, {}
        return result

    def explain(self, line: int = 1) -> Explanation:
        """One step of the last block that ran, as it was before training."""
        from envdiff.interfaces.explaining import explain_block

        if self._last_fit is None:
            raise EnvdiffError("There is no `autodiff` block to explain yet.")
        program, schema, store, settings = self._last_fit
        checked = program._checked(schema.copy(), settings, is_interactive=True)[0]
        return explain_block(checked, store.copy(), context_of(settings, program.folder), None, line)


def program_of(source: str, name: str = "<script>") -> Program:
    if not isinstance(source, str):
        raise TypeError(f"a script is a str, not {type(source).__name__}; for a path, use run_file or compile_file")
    return Program(source_of(source, name))


def program_in(path: str | os.PathLike[str]) -> Program:
    return Program(read_script(path), Path(path).parent)


def compile(source: str, name: str = "<script>") -> Program:
    return program_of(source, name).well_formed()


def compile_file(path: str | os.PathLike[str]) -> Program:
    """The script's folder is its default data folder."""
    return program_in(path).well_formed()


def run(source: str, **settings: Unpack[Settings]) -> Result:
    return program_of(source).run(**settings)


def run_file(path: str | os.PathLike[str], **settings: Unpack[Settings]) -> Result:
    return program_in(path).run(**settings)


def explain(source: str, block: int = 1, line: int = 1, **settings: Unpack[Settings]) -> Explanation:
    return program_of(source).explain(block, line, **settings)
