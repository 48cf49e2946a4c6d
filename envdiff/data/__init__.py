"""The way in and out: files, and frames from Python."""
