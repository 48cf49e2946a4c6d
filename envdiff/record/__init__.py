"""The evaluator that walks the body of a block or of an `each` once, and records what it does on a tape."""
