"""The features of Envision that envdiff does not have. They are refused by name, and docs/language.md lists them."""

from __future__ import annotations

from typing import NamedTuple

from envdiff.base.errors import EnvdiffError, Span


class Feature(NamedTuple):
    title: str
    instead: str
    words: tuple[str, ...] = ()  # refused wherever they name nothing else
    functions: tuple[str, ...] = ()  # refused only where they are called, since they may be everyday words
    tiles: tuple[str, ...] = ()

    def refusal(self, span: Span) -> EnvdiffError:
        message = f"envdiff does not support this feature of Envision: {self.title}. Instead, use {self.instead}."
        return EnvdiffError(message, span)


def _listed(names: tuple[str, ...]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _functions(names: str, instead: str) -> Feature:
    return Feature(_listed(tuple(names.split())), instead, functions=tuple(names.split()))


def _tiles(kinds: str, instead: str) -> Feature:
    return Feature(_listed(tuple(f"show {kind}" for kind in kinds.split())), instead, tiles=tuple(kinds.split()))


_FORMS = ("form", "upload")
TUPLES = Feature("tuples as values", "a name for each part, as in `a, b = f(x)`")
FEATURES = (
    Feature("`schema`", "a `read` or a `write` that lists its columns", words=("schema",)),
    Feature("forms and uploads", "`--set name=value`, or `inputs` from Python", _FORMS, tiles=_FORMS),
    Feature("`slice by` and tables of slices", "`slices: dimension` on a tile", words=("slice", "sliceDashboard")),
    Feature("`while`", "`loop`, or `for` with `when`", words=("while",)),
    Feature("the types `flagset` and `markdown`", "boolean columns, and `text`", words=("flagset", "markdown")),
    TUPLES,
    _tiles("chart scatter2", "`linechart`, `plot` or `scatter`, with `band` and several items"),
    _tiles("piechart treemap", "`barchart`"),
    _tiles("slicepicker slicetree", "`slices: dimension` on a tile"),
    _tiles("image logo menu tabs", "`label` or `markdown`"),
    _functions("actionrwd", "`^` for demand over a lead time, then `cdf` for the chance that each unit sells"),
    _functions("stockrwd", "zedfuncs, as in `margin * (1 - cdf(r)) - cost * cdf(r)`"),
    _functions("forecast", "a model fitted by `autodiff`"),
    _functions("solve.moq", "units ranked by return, then `cumsum` against the minimum"),
    _functions("ranvar.segment ranvar.periodicr", "`sum(…) over [-6 .. 0]`, then `ranvar` of those totals"),
    _functions("ranvar.uniform ranvar.range ranvar.buckets", "`ranvar(T.X, T.Weight)` on a table of the values"),
    _functions("support.min support.max", "`quantile(r, 0)` and `quantile(r, 1)`"),
    _functions("truncate", "`min` and `max` on the ranvar"),
    _functions("reflect", "`-r`"),
    _functions("smooth", "`mixture(poisson(T.X))`"),
    _functions("diracz", "`uniform(n, n)`"),
    _functions("argfirst arglast", "`first(label) when (condition) sort key`, or `last`"),
    _functions("distinctApprox", "`distinct`"),
    _functions("entropy", "the `sum` of `-p * log(p)` over a table made with `by`"),
    _functions("changed smudge", "`last(…) scan key`, or a `def process`"),
    _functions("fifo cumsub priopack", "a `def process`, or `each` with `keep`"),
    _functions("rankd rankrev", "`rank() scan`, or `distinct(…) scan`"),
    _functions("extend.split", "`extend.range`, then `field`"),
    _functions("extend.pairs extend.pairset", "a `cross` with a copy of the table"),
    _functions("extend.billOfMaterials", "`sum(…) by … at …`, in a `loop` over the levels"),
    _functions("forex lastForex", "a lookup in your own table of rates"),
    _functions("roundNext", "`ceiling`"),
    _functions("containsAny containsCount fieldCount fieldr", "`contains`, `replace`, `strlen` and `field`"),
    _functions("tryParseDate tryParseTime tryParseWeek parseTime", "`parseDate`, or `field` and `tryParseNumber`"),
    _functions("dashUrl sliceUrl downloadUrl", "a link in `show markdown`"),
    _functions("assertFail", "`show assert`"),
)  # fmt: skip


def refuse_if_unsupported(word: str, span: Span, is_called: bool = False) -> None:
    """A name such as `actionrwd` also stands for `actionrwd.reward` and the rest of its family."""
    keys = {word.lower(), word.lower().partition(".")[0]}
    for feature in FEATURES:
        if keys.intersection(map(str.lower, feature.words + feature.functions * is_called)):
            raise feature.refusal(span)


def refuse_tile(kind: str, span: Span) -> None:
    for feature in FEATURES:
        if kind.lower() in feature.tiles:
            raise feature.refusal(span)


def markdown_table() -> str:
    return "| feature | instead, use |\n|---|---|\n" + "".join(
        f"| {each.title} | {each.instead} |\n" for each in FEATURES
    )
