"""Runs a checked script on a cluster, from the connection to what its result holds."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

from envdiff.base.fits import Fit
from envdiff.check import tree
from envdiff.cluster.connection import connected
from envdiff.cluster.keeping import ClusterKeeping
from envdiff.cluster.outputs import MOST_LINES_FETCHED
from envdiff.cluster.pieces import joined
from envdiff.cluster.placement import Placement, mentioned
from envdiff.cluster.reading import is_large
from envdiff.cluster.script import ClusterScript
from envdiff.cluster.tables import LargeTables
from envdiff.fitting.context import Context
from envdiff.tables.schema import Links
from envdiff.tables.store import Store


def run_on_cluster(dask: Any, block: tree.Block, store: Store, context: Context) -> tuple[ClusterScript, list[Path]]:
    """Gives the evaluator as it ended, and the paths of the files written."""
    has_exports = any(each.exports for each in mentioned(block, tree.Fit))
    script = ClusterKeeping(store, context, block) if has_exports else ClusterScript(store, context)
    placement = Placement(block, lambda table, form: is_large(table, form, context.data))
    with connected(dask, context.threads) as tasks:
        large = LargeTables(tasks, script.store, context, placement.roots)
        with script.writing() as files:
            script.run_on(large, block)
            # A fit's summary is worked out when it is first read, and by then the cluster may be gone.
            script.outputs = [
                replace(each, estimates=dict(each.estimates)) if isinstance(each, Fit) else each
                for each in script.outputs
            ]
            _fetch(large)
        return script, files


def _fetch(large: LargeTables) -> None:
    """Tables of modest size come back, so that a result has them as it does on one machine."""
    store = large.store
    modest = [each for each in large.families.values() if sum(map(large.size, each.parents)) <= MOST_LINES_FETCHED]
    for whole in [large.merged(family, lambda script: script.piece(), joined, ()) for family in modest]:
        store.links = Links(store.links.parents | whole.parents)
        store.sizes |= whole.sizes
        store.columns |= whole.columns
        store.pointers |= whole.pointers
        store.filters += tuple(
            (mask.table, store.columns.pop(mask).held) for mask in large.masks if mask in whole.columns
        )
