"""Counts draws as they come, in memory that does not grow with their number."""

from __future__ import annotations

import numpy as np

from envdiff.base.arrays import Array
from envdiff.base.piecewise import Ranvars
from envdiff.library.ranvars import algebra
from envdiff.library.ranvars.building import EXACT_SPAN, from_rows, in_chunks, require_near

_MOST_CELLS = 1 << 24


class Tally:
    """A law for each line. While they are narrow, they are rows of counts, which are far quicker to add to."""

    def __init__(self, lines: int) -> None:
        self._runs, self._firsts, self._lasts = 0, np.full(lines, np.inf), np.full(lines, -np.inf)
        self._counts = np.zeros((lines, 0))
        self._wide: Ranvars | None = None

    def add(self, draws: Array) -> None:
        """`draws` has a row for each run, and is used up."""
        np.rint(draws, out=draws)
        runs, lines = draws.shape
        firsts, lasts = np.minimum(self._firsts, draws.min(axis=0)), np.maximum(self._lasts, draws.max(axis=0))
        require_near(firsts, lasts)
        width = int((lasts - firsts).max()) + 1
        if self._wide is None and width <= min(EXACT_SPAN, _MOST_CELLS // lines):
            origins = np.arange(lines) * width - firsts
            draws += origins
            counts = np.bincount(draws.ravel().astype(np.intp), minlength=lines * width).astype(np.float64)
            line, offset = np.nonzero(self._counts)
            counts[((origins + self._firsts)[line] + offset).astype(np.intp)] += self._counts[line, offset]
            self._counts = counts.reshape(lines, width)
        else:
            laws = algebra.empirical(draws.T.ravel(), np.ones(draws.size), np.repeat(np.arange(lines), runs))
            weights = [np.full(lines, float(each)) for each in (self._runs, runs)]
            self._wide = algebra.mixture([self.laws(), laws], weights) if self._runs else laws
        self._runs, self._firsts, self._lasts = self._runs + runs, firsts, lasts

    def laws(self) -> Ranvars:
        if self._wide is not None:
            return self._wide
        firsts, widths = self._firsts.astype(np.int64), np.full(len(self._firsts), self._counts.shape[1])
        return in_chunks(Ranvars, widths, lambda lines: from_rows(firsts[lines], self._counts[lines]))
