"""The points on which a component is held, and interpolation between them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray

ROUNDING = 1e-7
"""The relative error of single precision."""


@dataclass(frozen=True)
class Grid(ABC):
    """`size` points along one predictor."""

    size: int

    @cached_property
    def points(self) -> FloatArray:
        """The grid in the predictor's numeric scale."""
        return np.arange(self.size, dtype=float)

    @abstractmethod
    def neighbours(self, x: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the points that `x` is interpolated from and their weights, ``(..., 1 or 2)``."""

    @abstractmethod
    def bin(self, x: FloatArray, count: int) -> IntArray:
        """Assign `x` to about `count` bins that follow the grid's spacing."""

    def own(self, values: FloatArray, axis: int) -> FloatArray:
        """Return the part of a term's `values` ``(..., k)`` that lies along this, its `axis`."""
        return values[..., axis]

    def coarsened(self, x: FloatArray, count: int) -> FloatArray:
        """Replace each value by the mean of its bin."""
        index = self.bin(x, count)
        return (np.bincount(index, x) / np.maximum(np.bincount(index), 1))[index]

    def held(self, values: FloatArray) -> FloatArray:
        """Move the rows of a term's `values` onto the data, where no interval bounds those."""
        return values


@dataclass(frozen=True)
class VectorGrid(Grid):
    """The only axis of a term, whose `points` are ``(size, k)``: a sample is a whole row."""

    def own(self, values: FloatArray, axis: int) -> FloatArray:
        """Return all columns."""
        return values

    def bin(self, x: FloatArray, count: int) -> IntArray:
        """Return the sample that stands for each: by default, itself."""
        return np.arange(len(x))

    def coarsened(self, x: FloatArray, count: int) -> FloatArray:
        """Replace each sample by the one that stands for it."""
        return x[self.bin(x, count)]


@dataclass(frozen=True)
class Levels(Grid):
    """The codes 0, 1, ... of a factor."""

    def neighbours(self, x: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each code, with a weight of 1."""
        return x.astype(np.intp)[..., None], np.ones((*x.shape, 1))

    def bin(self, x: FloatArray, count: int) -> IntArray:
        """Keep every level apart."""
        return x.astype(np.intp)


@dataclass(frozen=True)
class TailTransform:
    """A scale, logarithmic in the tails, on which kernels widen outside ``[lower, upper]``."""

    lower: float
    upper: float

    @property
    def knots(self) -> tuple[float, float]:
        """Where the tails begin."""
        return self.lower, self.upper

    @property
    def _knee(self) -> float:
        return (self.upper - self.lower) / 4

    def _split(self, x: FloatArray) -> tuple[FloatArray, FloatArray]:
        inside = np.minimum(np.maximum(x, self.lower), self.upper)
        return inside, (x - inside) / self._knee

    def compress(self, x: FloatArray) -> FloatArray:
        """Map predictor values to positions on the outline."""
        inside, excess = self._split(x)
        return inside + self._knee * np.copysign(np.log1p(np.abs(excess)), excess)

    def expand(self, position: FloatArray) -> FloatArray:
        """Map positions on the transformed scale back to predictor values."""
        inside, excess = self._split(position)
        return inside + self._knee * np.copysign(np.expm1(np.abs(excess)), excess)

    def widening(self, x: FloatArray) -> FloatArray:
        """Return the predictor's units in one transformed unit at `x`."""
        return 1.0 + np.abs(self._split(x)[1])


@dataclass(frozen=True)
class AdaptiveScale:
    """A piecewise linear scale, on which the predictor's values `knots` lie at `places`."""

    knots: tuple[float, ...]
    places: tuple[float, ...]

    @cached_property
    def _table(self) -> FloatArray:
        return np.array([self.knots, self.places])

    @cached_property
    def _log_slopes(self) -> FloatArray:
        """The middle of each piece, and the logarithm of its slope."""
        rise, run = np.diff(self._table)
        return np.array([(self._table[1, 1:] + self._table[1, :-1]) / 2, np.log(rise / run)])

    def compress(self, x: FloatArray) -> FloatArray:
        """Map predictor values to positions on the scale."""
        return np.asarray(np.interp(x, self._table[0], self._table[1]))

    def expand(self, position: FloatArray) -> FloatArray:
        """Map positions on the scale back to predictor values."""
        return np.asarray(np.interp(position, self._table[1], self._table[0]))

    def widening(self, x: FloatArray) -> FloatArray:
        """Return the predictor's units in one unit of the scale at `x`, without jumps at knots."""
        return np.exp(np.interp(self.compress(x), self._log_slopes[0], self._log_slopes[1]))


@dataclass(frozen=True)
class Continuum(Grid):
    """A grid on which a kernel can be laid, evenly spaced on its own outline."""

    lower: float
    upper: float

    open_ends: ClassVar[int]
    """How many more points than steps it has."""

    @property
    def span(self) -> float:
        """The length covered, on the grid's outline."""
        return self.upper - self.lower

    @property
    @abstractmethod
    def steps(self) -> FloatArray:
        """The distance from each point to the next, in the predictor's units."""

    @property
    def step(self) -> float:
        """The distance between neighbouring points on the grid's outline."""
        return self.span / (self.size - self.open_ends)

    @property
    def quadrature(self) -> FloatArray:
        """Trapezoid weights, in steps."""
        return np.ones(self.size)

    @cached_property
    def widening(self) -> FloatArray:
        """The local bandwidth at each point, as a multiple of the nominal one."""
        return np.ones(self.size)

    def window_size(self, bandwidth: float) -> int:
        """Return the most points that a kernel can reach."""
        return min(math.ceil(2 * bandwidth / self.step), self.size)

    @abstractmethod
    def window(self, x: FloatArray, bandwidth: float) -> IntArray:
        """Return so many points ``(n, m)`` around each of `x`, among them all that it reaches."""

    @abstractmethod
    def offsets(self, x: FloatArray, bandwidth: float, at: Any) -> tuple[FloatArray, FloatArray]:
        """Return the kernel's argument and the local linear regressor `at` some of the points."""

    @abstractmethod
    def slopes(self, values: FloatArray) -> FloatArray:
        """Differentiate `values`, whose first axis is the grid, by central differences."""

    @abstractmethod
    def breaks(self, shifts: FloatArray) -> FloatArray:
        """Return the values that lie `shifts` from a point, and the knots of any transform."""

    @abstractmethod
    def is_curved(self, x: FloatArray, bandwidth: float) -> BoolArray:
        """Flag the values at which `offsets` are not linear between the kernels' `breaks`."""

    def resized(self, size: int) -> Self:
        """Return the same support with another number of points."""
        return replace(self, size=size)


@dataclass(frozen=True)
class Line(Continuum):
    """Points from `lower` to `upper`, both included."""

    transform: TailTransform | AdaptiveScale | None = None

    open_ends = 1

    @property
    def slack(self) -> float:
        """How far beyond an end a value may lie by rounding alone."""
        return ROUNDING * (self.upper - self.lower)

    def _position(self, x: FloatArray) -> FloatArray:
        return x if self.transform is None else self.transform.compress(x)

    @cached_property
    def _ends(self) -> list[float]:
        ends = [self.lower, self.upper]
        return ends if self.transform is None else list(self._position(np.array(ends)).tolist())

    @cached_property
    def _positions(self) -> FloatArray:
        positions = self._ends[0] + np.arange(self.size) * self.step
        positions[-1] = self._ends[1]
        return positions

    @cached_property
    def points(self) -> FloatArray:
        """The grid in the predictor's numeric scale."""
        if self.transform is None:
            return self._positions
        points = self.transform.expand(self._positions)
        points[0], points[-1] = self.lower, self.upper
        return points

    @property
    def span(self) -> float:
        """The length covered, on the grid's outline."""
        return self._ends[1] - self._ends[0]

    @cached_property
    def steps(self) -> FloatArray:
        """The distance from each point to the next, in the predictor's units."""
        return self.points[1:] - self.points[:-1]

    @property
    def quadrature(self) -> FloatArray:
        """Trapezoid weights, in steps."""
        weights = np.ones(self.size)
        weights[0] = weights[-1] = 0.5
        return weights

    @cached_property
    def widening(self) -> FloatArray:
        """The local bandwidth at each point, as a multiple of the nominal one."""
        return self.transform.widening(self.points) if self.transform else np.ones(self.size)

    def mapped(self, x: FloatArray, lower: FloatArray, upper: FloatArray) -> FloatArray:
        """Map `x` linearly from another range onto this one; a single point goes to its start."""
        stretch = (self.upper - self.lower) / np.where(upper > lower, upper - lower, np.inf)
        return np.asarray(self.lower + (x - lower) * stretch)

    def window(self, x: FloatArray, bandwidth: float) -> IntArray:
        """Return a run of points that stays on the grid."""
        first = self._positions.searchsorted(self._position(x) - bandwidth, side="right")
        count = self.window_size(bandwidth)
        return np.minimum(first, self.size - count)[:, None] + np.arange(count)

    def offsets(self, x: FloatArray, bandwidth: float, at: Any) -> tuple[FloatArray, FloatArray]:
        """Return the kernel's argument and the local linear regressor `at` some of the points."""
        argument = self._position(x)[..., None] - self._positions[at]
        argument *= 1 / bandwidth
        if self.transform is None:
            return argument, argument
        # The regressor stays in the predictor's own units, so that lines are still fitted exactly.
        return argument, (x[..., None] - self.points[at]) / (bandwidth * self.widening[at])

    def breaks(self, shifts: FloatArray) -> FloatArray:
        """Return the values that lie `shifts` from a point, and the knots of any transform."""
        positions = (
            np.add.outer(self._positions, shifts).ravel().clip(min(self._ends), max(self._ends))
        )
        if self.transform is None:
            return positions
        return np.append(self.transform.expand(positions), self.transform.knots)

    def is_curved(self, x: FloatArray, bandwidth: float) -> BoolArray:
        """Flag the logarithmic tails, and whatever lies beyond the ends."""
        straight = self.transform.knots if self.transform else (self.lower, self.upper)
        return (x <= max(straight[0], self.lower)) | (x >= min(straight[-1], self.upper))

    def neighbours(self, x: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the two nearest points; beyond an end, the weights continue the last segment."""
        left = self.points[1:-1].searchsorted(x, side="right")
        return _pair(left, left + 1, (x - self.points[left]) / self.steps[left])

    def bin(self, x: FloatArray, count: int) -> IntArray:
        """Assign `x` to `count` bins of equal width on the grid's outline."""
        fraction = (self._position(x) - self._ends[0]) / self.span
        return np.rint(fraction * (count - 1)).astype(np.intp)

    def slopes(self, values: FloatArray) -> FloatArray:
        """Differentiate `values`, whose first axis is the grid, by central differences."""
        index = np.arange(self.size)
        before, after = np.maximum(index - 1, 0), np.minimum(index + 1, self.size - 1)
        run = self.points[after] - self.points[before]
        return (values[after] - values[before]) / run.reshape(-1, *[1] * (values.ndim - 1))


@dataclass(frozen=True)
class Circle(Continuum):
    """Points on a cycle that starts at `lower` and is back there at `upper`."""

    open_ends = 0

    @cached_property
    def points(self) -> FloatArray:
        """The grid in the predictor's numeric scale."""
        return self.lower + np.arange(self.size) * self.step

    @cached_property
    def steps(self) -> FloatArray:
        """The distance from each point to the next, the last leading back to the first."""
        return np.full(self.size, self.span / self.size)

    def window(self, x: FloatArray, bandwidth: float) -> IntArray:
        """Return a run of points, going round the cycle."""
        before = np.floor((x - bandwidth - self.lower) / self.step).astype(np.intp)
        return (before[:, None] + np.arange(1, self.window_size(bandwidth) + 1)) % self.size

    def offsets(self, x: FloatArray, bandwidth: float, at: Any) -> tuple[FloatArray, FloatArray]:
        """Return the wrapped distance to each point in bandwidths, twice."""
        turns = (x / self.span)[..., None] - (self.points / self.span)[at]
        # The nudge sends a point exactly opposite to one side, whatever the units' rounding.
        turns -= np.rint(turns + 1e-9)
        turns *= self.span / bandwidth
        return turns, turns

    def breaks(self, shifts: FloatArray) -> FloatArray:
        """Return the values that lie `shifts` from a point, going round the cycle."""
        shifted = np.add.outer(self.points - self.lower, shifts)
        return self.lower + shifted.ravel() % self.span

    def is_curved(self, x: FloatArray, bandwidth: float) -> BoolArray:
        """Flag all if windows lap the cycle, since the offset then jumps within them."""
        return (x < self.lower) | (x > self.upper) | (bandwidth > self.span / 2)

    def neighbours(self, x: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the points on either side, going round the cycle."""
        whole, fraction = np.divmod((x - self.lower) / self.step, 1.0)
        left = whole.astype(np.intp)
        return _pair(left % self.size, (left + 1) % self.size, fraction)

    def bin(self, x: FloatArray, count: int) -> IntArray:
        """Assign `x`, which lies within one cycle, to bins of equal width."""
        return np.rint((x - self.lower) / self.span * (count - 1)).astype(np.intp)

    def slopes(self, values: FloatArray) -> FloatArray:
        """Differentiate `values`, whose first axis is the grid, by central differences."""
        index = np.arange(self.size)
        return (values[(index + 1) % self.size] - values[index - 1]) / (2 * self.step)


def _pair(left: IntArray, right: IntArray, fraction: FloatArray) -> tuple[IntArray, FloatArray]:
    index, weight = np.empty((*left.shape, 2), np.intp), np.empty((*left.shape, 2))
    index[..., 0], index[..., 1] = left, right
    weight[..., 0], weight[..., 1] = 1.0 - fraction, fraction
    return index, weight


def row_products(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return every product of a column of `a` with one of `b`; those of `b` vary fastest."""
    return (a[..., :, None] * b[..., None, :]).reshape(*a.shape[:-1], a.shape[-1] * b.shape[-1])


def stencil(grids: Sequence[Grid], values: FloatArray) -> tuple[IntArray, FloatArray]:
    """Return the flat grid points around each row of `values`, and their multilinear weights."""
    index, weight = grids[0].neighbours(grids[0].own(values, 0))
    for axis, grid in enumerate(grids[1:], start=1):
        inner_index, inner_weight = grid.neighbours(values[..., axis])
        weight = row_products(weight, inner_weight)
        index = (index[..., :, None] * grid.size + inner_index[..., None, :]).reshape(weight.shape)
    return index, weight


def interpolation(grids: Sequence[Grid], values: FloatArray) -> FloatArray:
    """Return the dense matrix ``(..., points)`` that evaluates a component at `values`."""
    index, weight = stencil(grids, values)
    around = index.shape[-1]
    rows, width = index.size // around, math.prod(grid.size for grid in grids)
    matrix = np.zeros((rows, width))
    matrix[np.arange(rows)[:, None], index.reshape(rows, around)] = weight.reshape(rows, around)
    return matrix.reshape(*values.shape[:-1], width)
