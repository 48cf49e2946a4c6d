"""The evaluator of a script outside its blocks: whole columns at a time, with NumPy."""
