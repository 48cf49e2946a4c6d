"""Checks where a block uses the `sum` of its observation's own value.

A step sees one line, so such a sum is that line's term. The block adds up its lines' losses, and so the total is what
the script says only if the term is added into the loss, with a factor that is the same for all lines.
"""

from __future__ import annotations

from collections.abc import Sequence

from envdiff.base.errors import EnvdiffError
from envdiff.check import tree
from envdiff.tables.schema import SCALAR, Table, Variable


def single_value(name: str, table: Table, coarser: Table | None) -> str:
    """Why an `autodiff` block cannot aggregate one value, and the cures."""
    group = f"`autodiff {coarser.name}`" if coarser else "as in `autodiff Choices`"
    return (
        f"Inside an `autodiff` block there is just one line of `{table.name}`, so `{name}` has nothing to aggregate. "
        f"To combine a group of lines, make the group the observation: {group}. For a penalty on all the entries "
        "of a parameter, use `penalize`. A total of data can be computed before the block."
    )


def require_added_sums(block: tree.Fit) -> None:
    flow = _Flow(block.table, {parameter.variable for parameter in block.parameters})
    flow.run(block.body)
    for output in (block.loss, *block.metrics.values()):
        flow.sum_in(output)


class _Flow:
    def __init__(self, table: Table, parameters: set[Variable]) -> None:
        self.table = table
        self.varying = parameters  # the variables that are no constant factor
        self.sums: dict[Variable, tree.Aggregate] = {}  # the variables into which such a sum was added

    def run(self, block: tree.Block, is_optional: bool = False) -> None:
        for statement in block:
            match statement:
                case tree.Assign():
                    self._assign(statement, is_optional)
                case tree.Repeat():
                    before = None
                    while before != (len(self.varying), len(self.sums)):  # a turn feeds the next
                        before = (len(self.varying), len(self.sums))
                        self.run(statement.body, is_optional=True)
                case tree.Branch():
                    self._refuse(self.sum_in(statement.condition))
                    self.run(statement.then + statement.otherwise, is_optional=True)
                    for variable in () if self._is_constant(statement.condition) else statement.changed:
                        self._refuse(self.sums.get(variable))
                        self.varying.add(variable)

    def _assign(self, statement: tree.Assign, is_optional: bool) -> None:
        total, is_constant = self.sum_in(statement.value), self._is_constant(statement.value)
        for variable in statement.targets:
            if not is_constant:
                self.varying.add(variable)
            if total:
                self._refuse(None if variable.table is SCALAR else total)
                self.sums[variable] = total
            elif not is_optional:
                self.sums.pop(variable, None)

    def sum_in(self, node: object) -> tree.Aggregate | None:
        """A sum of the own value that is added into this one. Any other use of one is an error."""
        match node:
            case tree.Read():
                return self.sums.get(node.variable)
            case tree.Spread(tables=()):
                return self.sum_in(node.value)
            case tree.Apply():
                return self._through(node, [(self.sum_in(each), self._is_constant(each)) for each in node.arguments])
            case tree.Chain():
                total, is_constant = self.sum_in(node.first), self._is_constant(node.first)
                for step in node.steps:
                    right = (self.sum_in(step.arguments[1]), self._is_constant(step.arguments[1]))
                    total, is_constant = self._through(step, [(total, is_constant), right]), is_constant and right[1]
                return total
            case tree.Cases(subject=None) if all(self._is_constant(condition) for condition, _ in node.cases):
                return next(filter(None, [self.sum_in(part) for part in tree.parts_of(node)]), None)
            case tree.Each():
                self.varying.update(node.keeps)
        for part in tree.parts_of(node):
            self._refuse(self.sum_in(part))
        return node if isinstance(node, tree.Aggregate) and node.source is SCALAR else None

    def _through(
        self, operation: tree.Apply, operands: Sequence[tuple[tree.Aggregate | None, bool]]
    ) -> tree.Aggregate | None:
        """Each operand comes as the sum that is in it, and whether it is constant."""
        name, are_constant = operation.function.name, [is_constant for _, is_constant in operands]
        total = next((total for total, _ in operands if total), None)
        is_linear = (
            name in ("+", "-") or (name == "*" and any(are_constant)) or (name in ("/", "/.") and are_constant[1])
        )
        self._refuse(None if is_linear else total)
        return total

    def _is_constant(self, node: object) -> bool:
        match node:
            case tree.Read():
                return node.variable.table is SCALAR and node.variable not in self.varying
            case tree.Aggregate() | tree.Lookup() | tree.Each() | tree.Call():
                return False
            case tree.Apply() if node.function.is_random:
                return False
        return all(map(self._is_constant, tree.parts_of(node)))

    def _refuse(self, total: tree.Aggregate | None) -> None:
        if total:
            exception = "The `sum` of a line's own value can only be added into the loss, with a constant factor."
            raise EnvdiffError(f"{single_value(total.aggregator.name, self.table, None)} {exception}", total.span)
