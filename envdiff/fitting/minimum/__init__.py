"""Fits to the minimum: Newton's method and L-BFGS on one objective, and the one judge of where they end."""
