"""One ranvar and one zedfunc, as Python callers and tiles get them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from envdiff.base.arrays import Array

# A cumulative mass this close to a share has reached it, or rounding would move the quantiles of a fair die.
SHARE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False, repr=False)
class Ranvar:
    """A law on the integers. Each mass is spread evenly from its low to its high, which differ only in a wide law."""

    lows: Array
    highs: Array
    masses: Array

    @property
    def values(self) -> Array:
        """The middle of each bucket."""
        return (self.lows + self.highs) / 2

    @property
    def mean(self) -> float:
        return float(self.masses @ self.values)

    @property
    def variance(self) -> float:
        within = ((self.highs - self.lows + 1.0) ** 2 - 1) / 12
        return float(self.masses @ ((self.values - self.mean) ** 2 + within))

    def cdf(self, k: Any) -> Any:
        """The chance of a value of at most `k`, which may be an array."""
        return np.interp(np.floor(k), *self._corners())

    def quantile(self, share: Any) -> Any:
        """The least value whose `cdf` reaches the share, which may be an array."""
        values, shares = self._corners()
        least = np.ceil(np.interp(np.subtract(share, SHARE_TOLERANCE), shares, values))
        return np.where(np.equal(share, 1), self.highs[-1], np.maximum(least, self.lows[0]))[()]

    def _corners(self) -> tuple[Array, Array]:
        shares = np.repeat(np.concatenate([[0], np.cumsum(self.masses)]), 2)[1:-1]
        return np.column_stack([self.lows - 1, self.highs]).ravel(), shares

    def __str__(self) -> str:
        if self.lows[0] == self.highs[-1]:
            return f"always {self.lows[0]}"
        low, high = self.quantile([0.05, 0.95])
        return f"mean {_rounded(self.mean)}, 90% in {low:.0f}..{high:.0f}"

    def __repr__(self) -> str:
        return f"<Ranvar: {self}>"


@dataclass(frozen=True, eq=False, repr=False)
class Zedfunc:
    """A function on the integers, to be called on one or on an array. From each knot on, it has another polynomial."""

    knots: Array
    coefficients: Array  # a row before the first knot, and one for each: those of 1, of k, of k² and so on

    def __call__(self, k: Any) -> Any:
        rows = self.coefficients[np.searchsorted(self.knots, k, side="right")]
        return np.polynomial.polynomial.polyval(np.asarray(k, float), np.moveaxis(rows, -1, 0), tensor=False)

    def window(self) -> tuple[int, int]:
        """The integers that show its shape."""
        low, high = (int(self.knots[0]), int(self.knots[-1])) if len(self.knots) else (1, 8)
        margin = 1 + (high - low) // 8
        return low - margin, high + margin

    def __str__(self) -> str:
        if not len(self.knots) and not self.coefficients[0, 1:].any():
            return f"always {_rounded(self(0))}"
        return " to ".join(f"{_rounded(self(k))} at {k}" for k in self.window())

    def __repr__(self) -> str:
        return f"<Zedfunc: {self}>"


def _rounded(number: float) -> str:
    return f"{number:.0f}" if abs(number) >= 1000 else f"{round(float(number), 9) + 0.0:.3g}"
