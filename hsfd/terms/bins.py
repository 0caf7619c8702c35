"""Bins along a term's predictors, in which the variance of the errors is estimated."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.sbf.grids import Levels, row_products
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
        shares = [
            np.clip(1 - np.abs(np.interp(x, knots, index)[:, None] - index), 0, None)
            for knots, x in zip(self.knots, values.T, strict=False)
            for index in [np.arange(len(knots))]
        ]
        return reduce(row_products, shares)
