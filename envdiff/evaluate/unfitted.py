"""Refuses what a block may ask for, but no method fits yet."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.check.options import Options


def refuse_unfitted(block: tree.Fit, options: Options) -> None:
    asked = [("random effects", each.span) for each in block.parameters if each.law]
    asked += [("standard errors", block.span)] * bool(options.errors or block.cluster)
    for feature, span in asked:
        raise EnvdiffError(f"envdiff does not support this feature yet: {feature}.", span)
