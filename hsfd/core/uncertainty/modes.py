"""Each term as a short series of modes, ordered from smooth to rough.

The series is long enough to have next to no smoothing bias, whatever bandwidth the fit chose.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray
from hsfd.core.grids import Circle, Grid, Levels, row_products
from hsfd.core.serial import is_monotonic

_MOST_MODES = 160
_MOST_JOINT_MODES = 14
_MOST_BINS = 12
_SAMPLES_PER_TREND_MODE = 20


@dataclass(frozen=True, eq=False)
class Axis:
    """`count` modes along one predictor, of which the first is the constant."""

    grid: Grid
    count: int

    @property
    def frequencies(self) -> FloatArray:
        """How fast each mode oscillates; 0 for the constant and for levels."""
        index = np.arange(self.count)
        if isinstance(self.grid, Levels):
            return np.zeros(self.count)
        return np.ceil(index / 2) if isinstance(self.grid, Circle) else (index - 0.5).clip(0)

    def at(self, x: FloatArray) -> FloatArray:
        """Evaluate the modes, ``(len(x), count)``."""
        grid, index = self.grid, np.arange(self.count)
        if isinstance(grid, Levels):
            return ((x[:, None] == index) | (index == 0)).astype(float)
        if isinstance(grid, Circle):
            turns = np.outer((x - grid.lower) / grid.span, self.frequencies)
            return np.where(index % 2, np.sin(2 * np.pi * turns), np.cos(2 * np.pi * turns))
        return self._raw(x) @ self._orthonormaliser

    def _raw(self, x: FloatArray) -> FloatArray:
        """Give a line, a parabola and cosines; the first two free the slopes at the ends."""
        points = self.grid.points
        along = np.interp(x, points, np.linspace(0, 1, len(points)))
        line = (x - points[0]) / (points[-1] - points[0])
        cosines = np.cos(np.pi * np.outer(along, np.arange(1, self.count - 2)))
        return np.column_stack([np.ones(len(x)), line, along**2, cosines])[:, : self.count]

    @cached_property
    def _orthonormaliser(self) -> FloatArray:
        points, fine = self.grid.points, 8 * self.count
        places = (np.arange(fine) + 0.5) / fine * (len(points) - 1)
        raw = self._raw(np.interp(places, np.arange(len(points)), points))
        return np.linalg.inv(np.linalg.qr(raw / math.sqrt(fine), mode="r"))


@dataclass(frozen=True, eq=False)
class TermModes:
    """Products of the modes of a term's axes.

    Attributes
    ----------
    is_joint
        Whether it is an interaction, centred along both axes, and not a curve for each level.
    scale
        The typical size of a numeric ``by``, which is the last column of the term's values.
    centred
        False for a varying coefficient that holds its own mean.
    """

    axes: tuple[Axis, ...]
    is_joint: bool = False
    scale: float | None = None
    centred: bool = True

    def _combine(self, operation: np.ufunc, by_axis: Sequence[np.ndarray]) -> np.ndarray:
        return np.ravel(reduce(operation.outer, by_axis))

    @property
    def size(self) -> int:
        """The number of modes."""
        return math.prod(axis.count for axis in self.axes)

    @cached_property
    def anchors(self) -> BoolArray:
        """The modes that centring determines, because other terms hold them."""
        held = [self.centred, self.is_joint]
        constant = [(np.arange(a.count) == 0) & h for a, h in zip(self.axes, held, strict=False)]
        return self._combine(np.logical_or, constant)

    @cached_property
    def frequencies(self) -> FloatArray:
        """How fast each mode oscillates."""
        return self._combine(np.hypot, [axis.frequencies for axis in self.axes])

    @cached_property
    def roughness(self) -> FloatArray:
        """Each mode's squared curvature; 0 for those that are never shrunk, such as a line."""
        free = self.anchors | (self.frequencies < 1) & (not self.is_joint)
        return np.where(free, 0, self.frequencies**4)

    def centring(self, products: FloatArray) -> FloatArray:
        """Turn the anchors' inner products with the modes into the constraints that centre them."""
        if self.is_joint or len(self.axes) == 1:
            return products
        # Each level's difference from the first averages zero over all samples, as in `PerLevel`.
        count = self.axes[1].count
        constraints = np.kron(products[..., :1, ::count], np.eye(count))
        constraints[..., 0, :] = products[..., 0, :]
        return constraints

    def columns(self, values: FloatArray) -> FloatArray:
        """Evaluate the modes at the samples, ``(n, size)``."""
        modes = reduce(row_products, [a.at(x) for a, x in zip(self.axes, values.T, strict=False)])
        return modes if self.scale is None else modes * (values[:, -1:] / self.scale)

    @cached_property
    def readout(self) -> FloatArray:
        """The modes on the component's grid, ``(points, size)``."""
        modes = reduce(np.kron, [axis.at(axis.grid.points) for axis in self.axes])
        return modes / (self.scale or 1)


def mode_count(grid: Grid, x: FloatArray, bandwidth: float | None, *, joint: bool) -> int:
    """Return how many modes an axis gets: more for long records and for narrow bandwidths."""
    if bandwidth is None:
        return grid.size if isinstance(grid, Levels) else 2
    windows = getattr(grid, "span", 0) / bandwidth
    if joint:
        wanted = min(max(1.5 * len(x) ** 0.2, windows + 2), _MOST_JOINT_MODES)
    else:
        # A flexible trend would absorb the very frequencies that show the noise's memory.
        most = (
            min(len(x) / _SAMPLES_PER_TREND_MODE, _MOST_MODES) if is_monotonic(x) else _MOST_MODES
        )
        wanted = max(2.8 * len(x) ** 0.25, min(1.5 * windows + 2, most))
    count = round(wanted) | isinstance(grid, Circle)  # sines and cosines come in pairs
    return min(count, len(np.unique(x)))


def within_budget(terms: Sequence[TermModes], samples: int) -> list[TermModes]:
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
    def of(cls, term: TermModes, values: FloatArray) -> Self:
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
