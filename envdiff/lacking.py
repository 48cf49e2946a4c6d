"""The features of Envision that envdiff does not have, so that they are refused by name."""

from envdiff.errors import EnvdiffError, Span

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
    "actionrwd": "`actionrwd`, which works on ranvars",
    "dirac": "`dirac`, which makes a ranvar",
    "poisson": "`poisson`, which makes a ranvar (see `random.poisson` and `loglikelihood.poisson`)",
    "negativebinomial": "`negativeBinomial`, which makes a ranvar (see `loglikelihood.negativeBinomial`)",
}


def refuse_if_lacking(word: str, span: Span) -> None:
    if feature := _FEATURES.get(word.lower().partition(".")[0]):
        raise EnvdiffError(f"envdiff does not support this feature of Envision: {feature}.", span)
