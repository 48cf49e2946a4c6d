"""Limits that turn a runaway script into a quick, clear refusal. docs/files.md lists them."""

from envdiff.base.errors import EnvdiffError, Span
from envdiff.base.machine import available_memory

SCRIPT_CHARACTERS = 5_000_000
NESTING_DEPTH = 60
TEXT_CHARACTERS = 10_000_000
UPSTREAM_TABLES = 200  # of one table
LOOP_OPERATIONS = 20_000_000  # of all the turns of a `loop`
LOOP_TURNS = 100_000  # of all `loop`s nested in one another
CALL_OPERATIONS = 200_000  # in one call of a user's function, the functions that it calls included
TAPE_OPERATIONS = 200_000
EPOCHS = 100_000_000
TABLE_LINES = 2**31 - 2

_ALWAYS_AFFORDABLE = 1 << 26


def require_memory(size: float, what: str, span: Span | None) -> None:
    """Refuses to go on if `size` more bytes are not to be had."""
    if size <= _ALWAYS_AFFORDABLE:
        return
    available = available_memory()
    if size > available:
        raise EnvdiffError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is available.", span
        )


def require_lines(count: float, table: str, span: Span | None) -> None:
    """Refuses a table that leaves no room to compute a column or two."""
    if count > TABLE_LINES:
        raise EnvdiffError(
            f"Table `{table}` would have {count:,.0f} lines, too many for memory: the limit is {TABLE_LINES:,}.", span
        )
    require_memory(24 * count, f"Table `{table}`, with {count:,.0f} lines,", span)


def require_loop(turns: float, operations: float, span: Span) -> None:
    if turns > LOOP_TURNS:
        message = f"This loop, with those around it, would turn more than {LOOP_TURNS:,} times, which is the limit."
        raise EnvdiffError(f"{message} For more, use `each` over a table.", span)
    if operations > LOOP_OPERATIONS:
        raise EnvdiffError(f"This loop would take more than {LOOP_OPERATIONS:,} operations, which is the limit.", span)


def require_call(operations: float, function: str, span: Span) -> None:
    if operations > CALL_OPERATIONS:
        raise EnvdiffError(f"One call of `{function}` takes more than {CALL_OPERATIONS:,} operations, the limit.", span)
