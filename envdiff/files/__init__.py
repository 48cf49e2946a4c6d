"""`read` and `write`. Each format's library is imported when a file of that format is first used."""

from envdiff.files.paths import check_write
from envdiff.files.reading import read_table
from envdiff.files.request import Field, Option, check_read
from envdiff.files.writing import PendingWrites

__all__ = ["Field", "Option", "PendingWrites", "check_read", "check_write", "read_table"]
