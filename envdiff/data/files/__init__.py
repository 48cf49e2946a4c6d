"""`read` and `write`. Each format's library is imported when a file of that format is first used."""

from envdiff.data.files.paths import check_write
from envdiff.data.files.reading import read_table
from envdiff.data.files.request import Field, Option, check_read
from envdiff.data.files.writing import PendingWrites

__all__ = ["Field", "Option", "PendingWrites", "check_read", "check_write", "read_table"]
