"""The standard errors that a fit can give."""

from __future__ import annotations

import numpy as np

from envdiff.base.fits import Fit
from envdiff.base.values import Array
from envdiff.fitting.inference.gradients import Doubt, Gradients


def errors_after(fit: Fit, gradients: Gradients) -> tuple[Array, list[Doubt]]:
    reason = f"the block on line {fit.line} was not fitted to its minimum by Newton's method"
    return np.zeros(gradients.direct.shape[0]), [Doubt(gradients.moves(), lambda _: reason)]
