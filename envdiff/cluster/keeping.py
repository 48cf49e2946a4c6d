"""Runs a script that has exports on a cluster, and keeps what its stored model needs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from envdiff.base.models import Kept
from envdiff.check import tree
from envdiff.cluster.placement import has_draws, refusal
from envdiff.cluster.script import ClusterScript
from envdiff.cluster.tables import LargeTables
from envdiff.evaluate.demand import Demand
from envdiff.evaluate.stored import keeping
from envdiff.evaluate.stored.memos import Memo
from envdiff.tables.schema import SCALAR

_WHAT = "Keeping this for a stored model"


class ClusterKeeping(ClusterScript, keeping.Keeping):
    def run_on(self, large: LargeTables, block: tree.Block) -> None:
        """Whatever only the workers saw is missing from the model, which is then refused."""
        for axes in self.plan.axes.values():
            for axis in [each for each in axes if each.observed in large]:
                self.refusals.append(refusal(_WHAT, axis.observed, axis.span))
                axes.remove(axis)
        super().run_on(large, block)
        for memo in self.plan.memos.values() if large.roots else ():
            if memo.site not in self.kept:
                self.refusals.append(refusal(_WHAT, next(iter(large.roots)), memo.node.span))

    def note(self, node: object, localised: Any) -> None:
        if not (memo := self._memos.get(id(node))):
            return
        if isinstance(localised, tree.Parameter):
            self._memos[id(localised)] = replace(memo, node=localised)
        elif memo.is_in_loop:
            self.refusals.append(refusal(_WHAT, next(iter(self.large.roots)), memo.node.span))
        elif isinstance(localised, tree.Aggregate | tree.Lookup | tree.Read) and not has_draws(localised):
            self._keep_now(replace(memo, node=localised))

    def _keep_now(self, memo: Memo) -> None:
        node = memo.node

        def on_client(aside: keeping.Keeping) -> Kept:
            table = node.tables[0] if node.tables else SCALAR
            with aside.within(table, Demand(table)):
                return keeping.of_expression(aside, memo, aside.value(node))

        if not self._is_large(node) and len(node.tables) <= 1:
            self._keep(memo, on_client)
        elif isinstance(node, tree.Aggregate) and node.at:
            self._keep(memo, lambda aside: keeping.of_groups(aside, node))
        elif isinstance(node, tree.Lookup) and not self._is_large(node.variable):
            self._keep(memo, lambda aside: aside._of_column(memo, node.variable))
