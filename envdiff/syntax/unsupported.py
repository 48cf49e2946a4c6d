"""The features of Envision that envdiff does not have, so that they are refused by name."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from envdiff.base.errors import EnvdiffError, Span

Word = TypeVar("Word", bound=str)

_FEATURES = {
    "ranvar": "`ranvar` (probability distributions as values)",
    "zedfunc": "`zedfunc` (functions as values)",
    "montecarlo": "`montecarlo` blocks",
    "process": "`def process` (use `each` with `keep`)",
    "import": "`import` and modules",
    "export": "`export` and modules",
    "schema": "`schema`",
    "form": "forms",
    "upload": "upload forms",
    "slice": "slices",
    "slices": "slices",
    "slicedashboard": "slices",
    "over": "`over` (add up lags, such as `Day.X[-1]`, or subtract a lagged `cumsum`)",
    "single by": "`single by` (use `by`)",
    "whichever by": "`whichever by` (use `by`, then `first`)",
}
# These are everyday words, so they are refused only where they are called.
_FUNCTIONS = {
    "join": "`join` (use `each`, and `keep` a text)",
    "argmax": "`argmax` (use `last(label) sort value`)",
    "argmin": "`argmin` (use `first(label) sort value`)",
    "whichever": "`whichever` (use `first`)",
    "mean": "`mean`, which takes a ranvar (see `avg`)",
    "variance": "`variance`, which takes a ranvar (see `stdev`)",
    "quantile": "`quantile`, which takes a ranvar (see `percentile`)",
    "actionrwd": "`actionrwd`, which works on ranvars",
    "dirac": "`dirac`, which makes a ranvar",
    "poisson": "`poisson`, which makes a ranvar (see `random.poisson` and `loglikelihood.poisson`)",
    "negativebinomial": "`negativeBinomial`, which makes a ranvar (see `loglikelihood.negativeBinomial`)",
} | {
    name.lower(): f"`{name}`"
    for name in (
        "argfirst", "arglast", "changed", "entropy", "mode", "fifo", "smudge", "rankd", "ratio", "roundNext", "today",
        "indexOf", "field", "padLeft", "parseDate", "tryParseNumber", "yearStart", "yearEnd", "forex",
        "extend.ranvar", "extend.split", "extend.pairs", "extend.billOfMaterials",
    )
}  # fmt: skip


def refuse_if_unsupported(word: str, span: Span, is_called: bool = False) -> None:
    known = _FEATURES | _FUNCTIONS if is_called else _FEATURES
    if feature := known.get(word.lower()) or known.get(word.lower().partition(".")[0]):
        raise EnvdiffError(f"envdiff does not support this feature of Envision: {feature}.", span)


def refuse_unsupported_phrases(line: Sequence[Word], span_of: Callable[[Word], Span]) -> None:
    """For the statements that the parser would stumble on only further along."""
    if line[0] == "def" and "process" in line[1:2] and "(" not in line[2:3]:
        refuse_if_unsupported(line[1], span_of(line[1]))
    for before, word, after in zip(line, line[1:], line[2:], strict=False) if line[0] == "table" else ():
        if before == "=" and after == "by":
            refuse_if_unsupported(word, span_of(word))
            refuse_if_unsupported(f"{word} by", span_of(word))
