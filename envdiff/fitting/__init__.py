"""Fitting a block: its step on a tape, the loops around that step, and what to make of the result."""
