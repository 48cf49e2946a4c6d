"""Stored models. One plan says what a fit keeps, and which statements compute the exports from that on new data."""
