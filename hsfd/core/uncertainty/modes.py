"""How long the terms' series may be, and the bins in which the noise has its variance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Self

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.grids import Levels, row_products
from hsfd.terms.series import TermSeries

_MOST_BINS = 12


def within_budget(terms: Sequence[TermSeries], samples: int) -> list[TermSeries]:
    """Shorten the longest series until half of the samples are left to estimate the noise."""
    terms = list(terms)
    while sum(np.count_nonzero(~term.anchors) for term in terms) >= samples / 2:
        choices = [
            (term.size, axis.count, j, k)
            for j, term in enumerate(terms)
            for k, axis in enumerate(term.axes)
            if not isinstance(axis.grid, Levels) and axis.count > 3 - term.is_joint
        ]
        if not choices:
            break
        _, count, j, k = max(choices)
        axes = list(terms[j].axes)
        axes[k] = replace(axes[k], count=count - 1)
        terms[j] = replace(terms[j], axes=tuple(axes))
    return terms


@dataclass(frozen=True, eq=False)
class Bins:
    """Overlapping bins along a term's predictors, in each of which the noise has its variance."""

    knots: tuple[FloatArray, ...]

    @classmethod
    def of(cls, term: TermSeries, values: FloatArray) -> Self:
        """Put a knot at each level, or at evenly spaced quantiles."""
        levels = [axis.grid.size if isinstance(axis.grid, Levels) else 0 for axis in term.axes]
        levels += [0] * (term.scale is not None)
        samples = len(values) / math.prod(filter(None, levels))
        each = round(min(samples ** (1 / (2 + max(levels.count(0), 1))), _MOST_BINS))
        shares = np.linspace(0, 1, max(each, 2))
        return cls(
            tuple(
                np.arange(float(count)) if count else np.unique(np.quantile(x, shares))
                for count, x in zip(levels, values.T, strict=True)
            )
        )

    def at(self, values: FloatArray) -> FloatArray:
        """Return each sample's shares in the bins, ``(n, bins)``, which add up to 1."""
        shares = [
            np.clip(1 - np.abs(np.interp(x, knots, index)[:, None] - index), 0, None)
            for knots, x in zip(self.knots, values.T, strict=True)
            for index in [np.arange(len(knots))]
        ]
        return reduce(row_products, shares)
