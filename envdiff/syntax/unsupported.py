"""The features of Envision that envdiff does not have, so that they are refused by name."""

from envdiff.base.errors import EnvdiffError, Span

_FEATURES = {
    "schema": "`schema`",
    "form": "forms",
    "upload": "upload forms",
    "slice": "slices",
    "slicedashboard": "slices",
}
# These are everyday words, so they are refused only where they are called.
_FUNCTIONS = {
    "join": "`join` (use `each`, and `keep` a text)",
    "argmax": "`argmax` (use `last(label) sort value`)",
    "argmin": "`argmin` (use `first(label) sort value`)",
    "whichever": "`whichever` (use `first`)",
    "actionrwd": "`actionrwd`, which works on ranvars",
} | {
    name.lower(): f"`{name}`"
    for name in (
        "argfirst", "arglast", "changed", "entropy", "mode", "fifo", "smudge", "rankd", "roundNext",
        "tryParseNumber", "forex",
        "extend.ranvar", "extend.split", "extend.pairs", "extend.billOfMaterials",
    )
}  # fmt: skip


def refuse_if_unsupported(word: str, span: Span, is_called: bool = False) -> None:
    known = _FEATURES | _FUNCTIONS if is_called else _FEATURES
    if feature := known.get(word.lower()) or known.get(word.lower().partition(".")[0]):
        raise EnvdiffError(f"envdiff does not support this feature of Envision: {feature}.", span)
