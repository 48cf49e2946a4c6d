"""The former names of `relations`."""

from envdiff.check.relations import common_table as home
from envdiff.check.relations import covers, require_within, tables_of

__all__ = ["covers", "home", "require_within", "tables_of"]
