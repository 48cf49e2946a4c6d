"""The checked tree: a smaller language than the syntax, in which every name is resolved.

An expression has a type and `tables`: those that it varies over. None means a scalar. Several mean that it mixes
tables that only meet further downstream, as `Stores.Level * Weeks.Season` does, so it is computed where it is used.
"""

# ruff: noqa: F403
from envdiff.check.tree.blocks import *
from envdiff.check.tree.expressions import *
from envdiff.check.tree.files import *
from envdiff.check.tree.statements import *
from envdiff.check.tree.tables import *
from envdiff.check.tree.tiles import *
