"""Fits a block whose lines are in pieces."""
