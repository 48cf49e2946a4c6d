"""`read` and `write`. Each format's library is imported when a file of that format is first used."""

from envdiff.data.cells.request import Field
from envdiff.data.files.options import Option, check_read, check_write
from envdiff.data.files.reading import read_table
from envdiff.data.files.writing import PendingWrites, require_storable

__all__ = ["Field", "Option", "PendingWrites", "check_read", "check_write", "read_table", "require_storable"]
