"""Bins along a term's predictors, in which the variance of the errors is estimated."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.sbf.grids import Levels
from hsfd.terms.series import TermSeries

_MOST_BINS = 12


@dataclass(frozen=True, eq=False)
class Bins:
    """Overlapping bins along a term's predictors, in each of which a cell has its variance."""

    knots: tuple[FloatArray, ...]

    @classmethod
    def of(cls, term: TermSeries, values: FloatArray) -> Self:
        """Put a knot at each level, or at evenly spaced quantiles (of a vector's first number)."""
        levels = [axis.grid.size if isinstance(axis.grid, Levels) else 0 for axis in term.axes]
        levels += [0] * (term.scale is not None)
        samples = len(values) / math.prod(filter(None, levels))
        each = round(min(samples ** (1 / (2 + max(levels.count(0), 1))), _MOST_BINS))
        shares = np.linspace(0, 1, max(each, 2))
        return cls(
            tuple(
                np.arange(float(count)) if count else np.unique(np.quantile(x, shares))
                for count, x in zip(levels, values.T, strict=False)
            )
        )

    def at(self, values: FloatArray) -> FloatArray:
        """Return each sample's shares in the bins, ``(n, bins)``, which add up to 1."""
        return np.asarray(self.sparse_at(values).toarray())

    def sparse_at(self, values: FloatArray) -> Any:
        """Return the same as a CSR array."""
        from scipy.sparse import csr_array

        count, size = len(values), 1
        bins, shares = np.zeros((count, 1), np.int32), np.ones((count, 1))
        for knots, x in zip(self.knots, values.T, strict=False):
            place = np.interp(x, knots, np.arange(len(knots)))
            below = np.nan_to_num(place).astype(np.int32)
            beside, size = [below, (below + 1).clip(max=len(knots) - 1)], size * len(knots)
            bins = np.hstack([bins * len(knots) + each[:, None] for each in beside])
            shares = np.hstack([shares * s[:, None] for s in (below + 1 - place, place - below)])
        starts = bins.shape[1] * np.arange(count + 1, dtype=np.int32)
        return csr_array((shares.ravel(), bins.ravel(), starts), (count, size))
