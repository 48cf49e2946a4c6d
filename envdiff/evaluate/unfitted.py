"""Refuses what a block may ask for, but no method fits yet."""

from __future__ import annotations

from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.check.options import Options


def refuse_unfitted(block: tree.Fit, options: Options) -> None:
    if block.cluster:
        raise EnvdiffError("envdiff does not support this feature yet: `cluster`.", block.span)
