"""Runs a script on a Dask cluster, with the same checker, evaluator and methods as on one machine.

A *large* table lies on the workers in *pieces*. A task sets one piece beside a copy of the small tables, which makes an
ordinary store, and runs the ordinary evaluator on it. Only summaries come back. Tasks are pure, so Dask can redo a lost
one, and the pieces and the order of their sums depend on the files alone, so the number of workers changes no bit.
"""
