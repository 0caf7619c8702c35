"""Kernels, and the components that they make: local constants, local lines and their means."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.factored import Factored, Factors, mixing, summed
from hsfd.sbf.forms import EMPTY, Diagonals, Form
from hsfd.sbf.grids import Continuum, Grid
from hsfd.sbf.tabulation import pool


def epanechnikov(u: FloatArray) -> FloatArray:
    """Return ``1 - u**2`` inside the window and 0 outside."""
    return np.maximum(1.0 - u * u, 0.0)


def biweight(u: FloatArray) -> FloatArray:
    """Return ``(1 - u**2)**2`` inside the window and 0 outside."""
    return np.square(epanechnikov(u))


def triangular(u: FloatArray) -> FloatArray:
    """Return ``1 - |u|`` inside the window and 0 outside."""
    return np.maximum(1.0 - np.abs(u), 0.0)


KERNELS: dict[str, Callable[[FloatArray], FloatArray]] = {
    kernel.__name__: kernel for kernel in (epanechnikov, biweight, triangular)
}

# Each kernel is a polynomial of some degree between its kinks.
_PIECES = {"epanechnikov": (2, [-1, 1]), "biweight": (4, [-1, 1]), "triangular": (1, [-1, 0, 1])}

# Listing so few lines for each sample beats a table at nodes.
_FEW_LINES = 6

_RISE = np.array([-1.0, 1.0])


@dataclass(frozen=True, eq=False)
class Local(Basis):
    """A height at each grid point and, at degree 1, a slope per bandwidth.

    Degree 0 is the estimator of Jeon and Park (2020), and degree 1 the local linear smooth
    backfitting of Mammen, Linton and Nielsen (1999).
    """

    grid: Continuum
    bandwidth: float
    degree: int
    penalty: float
    kernel: str
    centred: bool = True

    power: ClassVar[int] = 1
    """To which the kernel is raised."""

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The one axis of the component."""
        return (self.grid,)

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.grid.size * (self.degree + 1)

    @property
    def constant(self) -> FloatArray:
        """Heights of 1, and no slopes."""
        return 1.0 * (np.arange(self.size) < self.grid.size)

    def widened(self, factor: float) -> Self:
        """Return it with a multiple of its bandwidth."""
        # So wide a kernel is flat already, and a wider one would only lose the slopes to rounding.
        widest = self.grid.span * 300 / max(self.penalty / 2, 1) ** (1 / 3)
        bandwidth = min(self.bandwidth * factor, widest)
        return self if bandwidth == self.bandwidth else replace(self, bandwidth=bandwidth)

    def tabulate(self, values: FloatArray, at: Any = slice(None)) -> tuple[FloatArray, FloatArray]:
        """Return the normalised kernel times the powers of ``u = (x - g) / h``, `at` some g."""
        kernel, u = self._unnormalised(values[..., 0], at)
        points = kernel.shape[-1]
        # Normalising by the same quadrature as every other integral keeps (2.5) exact.
        kernel *= 1 / (kernel @ np.ones(points))[..., None]
        if self.degree == 0:
            return kernel, kernel
        first_moment = kernel * u
        features = np.concatenate([kernel, first_moment, first_moment * u], axis=-1)
        return features[..., : 2 * points], features

    def _unnormalised(self, x: FloatArray, at: Any = slice(None)) -> tuple[FloatArray, FloatArray]:
        argument, u = self.grid.offsets(x, self.bandwidth, at)
        kernel = KERNELS[self.kernel](argument)
        kernel **= self.power
        kernel *= self.grid.quadrature[at]
        return kernel, u

    def nodes(self, values: FloatArray) -> tuple[FloatArray, IntArray, FloatArray]:
        """Put a few nodes between each two edges of windows, unless the values are fewer.

        There every feature is a polynomial over the kernels' sum, so Lagrange's formula is exact.
        """
        x, pooled = values[:, 0], super().nodes(values)
        order, kinks = _PIECES[self.kernel]
        count = order * self.power + 2 * self.degree + 1  # nodes to a piece
        curved = self.grid.is_curved(x, self.bandwidth)
        if curved.all() or len(pooled[0]) <= max(count * len(kinks) * self.grid.size, len(x) / 16):
            return pooled
        inner = self.grid.breaks(self.bandwidth * np.array(kinks))
        ends = np.unique(np.append(inner, [self.grid.lower, self.grid.upper]))
        piece, lengths = np.searchsorted(ends[1:-1], x), np.diff(ends)
        places = (1 - np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2  # Chebyshev's
        nodes = (ends[:-1, None] + lengths[:, None] * places).ravel()
        index = piece[:, None] * count + np.arange(count)
        within = ((x - ends[piece]) / lengths[piece]).clip(0, 1)
        weight = np.vander(within - 0.5, count) @ np.linalg.inv(np.vander(places - 0.5))
        slabs = np.array_split(nodes, 1 + len(nodes) * self.grid.size // budgets.WORK_VALUES)
        weight *= np.concatenate([self._unnormalised(slab)[0].sum(axis=1) for slab in slabs])[index]
        # The rest are their own nodes.
        rest, place = np.unique(x[curved], return_inverse=True)
        index[curved], weight[curved] = len(nodes) + place[:, None], np.eye(1, count)
        return np.append(nodes, rest)[:, None], index, weight / (weight @ np.ones(count))[:, None]

    def factored_evaluation(self, values: FloatArray, nodes: FloatArray, phi: Factored) -> Factored:
        """Return E, given the columns at their `nodes`."""
        if phi.index.shape[1] == 1 and len(nodes) < len(values) / 16:  # the nodes are the values
            return replace(phi, tables=(mixing(*self.grid.neighbours(nodes[:, 0]), self.points),))
        return Factored(*self.grid.neighbours(values[:, 0]), (self.points,))

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the kernel moments on the diagonals, with the penalty and the centring."""
        points = self.grid.size
        centring = (sums[:, : self.size], sums[:, :points].sum(axis=1)) if self.centred else None
        return Diagonals(sums.reshape(len(sums), -1, points), (unit, self.roughness), centring)

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check Condition S, which a penalty makes unnecessary."""
        if self.penalty > 0:
            return super().supported(sums, unit)
        moments = (sums / unit[:, None]).reshape(len(sums), -1, self.grid.size)
        mass = spread = moments[:, 0]
        if self.degree == 1:
            spread = moments[:, 2] - moments[:, 1] ** 2 / np.maximum(mass, EMPTY)
        return np.min(np.minimum(mass, spread), axis=1) > EMPTY

    @cached_property
    def roughness(self) -> FloatArray:
        """The gap penalty, which leaves constants free, and at degree 1 straight lines too."""
        grid, size = self.grid, self.size
        # Each segment between two points has a few differences, of the coefficients at its ends.
        ends, places = _segments(grid.size, len(grid.steps), self.degree)
        differences = np.zeros((len(ends), self.degree + 1, 2 * self.degree + 2))
        differences[:, 0, :2] = _RISE
        if self.degree == 1:
            reach = self.bandwidth * grid.widening[ends]
            differences[:, 0, 2:] = grid.steps[:, None] / (-2 * reach)
            differences[:, 1, 2:] = _RISE / reach * ((reach[:, :1] + reach[:, 1:]) / 2)
        squares = differences.mT @ differences * (self.penalty * self.bandwidth / grid.step)
        return np.asarray(np.bincount(places, squares.ravel(), size**2).reshape(size, size), float)


@dataclass(frozen=True, eq=False)
class Debiased(Local):
    """At each x, the kernel-weighted mean of the local lines that reach it.

    That cancels their leading bias: it is the double smoothing of He and Huang (2009). The mean is
    smooth however few the lines are, if the kernel is squared. So it is solved on a coarse `grid`,
    and read out on a finer one that is `shown`.
    """

    shown: Continuum = field(kw_only=True)

    power = 2
    is_symmetric = True

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The one axis of the component."""
        return (self.shown,)

    @property
    def heights(self) -> int:
        """The slopes count too."""
        return self.size

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the columns."""
        return self.tabulate(values)[0]

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold the few lines that reach each sample, unless samples share their values."""
        grid, is_pooled = self.grid, len(pool(values)[0]) * weights.shape[0] < len(values) / 16
        if is_pooled or grid.window_size(self.bandwidth) > _FEW_LINES:
            return super().factorise(values, weights)
        window = grid.window(values[:, 0], self.bandwidth)
        columns, features = self.tabulate(values, window)
        moments = 2 * self.degree + 1
        index = np.hstack([window + power * grid.size for power in range(moments)])
        phi = Factored(index[:, : columns.shape[1]], columns, (self.size,))
        return Factors(phi, phi, summed(weights, index, features, moments * grid.size))

    @cached_property
    def shown_columns(self) -> FloatArray:
        """The columns at the points that are shown."""
        return self.evaluation(self.shown.points[:, None])

    def readout(self, heights: FloatArray) -> FloatArray:
        """Average the lines."""
        return self.shown_columns @ heights

    def unreached(self, column_sums: FloatArray) -> BoolArray:
        """Flag the points that mostly follow lines without a sample."""
        lines = slice(self.grid.size)
        return self.shown_columns[:, lines] @ (column_sums[lines] == 0) > 0.5


@lru_cache(256)
def _segments(points: int, count: int, degree: int) -> tuple[IntArray, IntArray]:
    """Return each segment's two ends, and the flat places where their coefficients meet."""
    ends = (np.arange(count)[:, None] + np.arange(2)) % points
    own = np.hstack([ends + power * points for power in range(degree + 1)])
    return ends, (own[:, :, None] * (degree + 1) * points + own[:, None, :]).ravel()
