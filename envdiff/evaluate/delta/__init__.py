"""`stderr`, by the delta method: how an expression moves with the fitted entries, against their covariance."""
