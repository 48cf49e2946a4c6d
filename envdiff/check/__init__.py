"""Settles names, types and tables before anything runs, and turns the syntax tree into a checked tree."""
