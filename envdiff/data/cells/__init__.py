"""The one road from cells to typed columns, whether they come from a file or from Python."""
