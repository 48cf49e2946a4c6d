"""A block's summed loss as a function of all its entries, with its exact gradient and curvature. It knows no method.

The loss is a sum of *terms*. A term is the same function f on many *elements*: lines, or the turns of an inner sum.
An element sees the entries x only through a few *predictors* z = A x + offset, and the *design* A never changes. So
the gradient is Aᵀg and the Hessian AᵀWA, where g and the small blocks of W are f's derivatives in z.
"""
