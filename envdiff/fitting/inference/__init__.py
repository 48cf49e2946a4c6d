"""How sure a fit is: covariances, and random effects by Laplace's approximation."""
