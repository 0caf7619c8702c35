"""The component of an interaction: a product of two kernels or factors, with no main effects."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.basis import THIN, Basis, Indicators
from hsfd.sbf.factored import Factored, Factors, kron_times, table_of
from hsfd.sbf.forms import EMPTY, Entries, Form
from hsfd.sbf.grids import Grid, row_products
from hsfd.sbf.kernels import Debiased, Local

Side = Local | Indicators

# Gives empty windows a say in the margins, so that rows without data stay determined, and slopes
# a say where a window holds one value. They are fractions of the average window's weight.
_PRIOR_OF_HEIGHTS, _PRIOR_OF_SLOPES = 1e-8, 1e-5


class _Sparse(NamedTuple):
    """The entries of a matrix: numbers or, in a pattern, which feature's sum each is."""

    rows: IntArray
    columns: IntArray
    values: Any

    @classmethod
    def of(cls, matrix: FloatArray) -> Self:
        rows, columns = matrix.nonzero()
        return cls(rows, columns, matrix[rows, columns])


@dataclass(frozen=True, eq=False)
class TwoWay(Basis):
    """At each pair of grid points a local constant or, with `Debiased` sides, a local plane.

    It is held orthogonal to all functions of one predictor. Unlike (2.5) these constraints change
    the fit, so they need Lagrange multipliers. Those are the trailing coefficients, and their
    columns are zero.
    """

    first: Side
    second: Side

    definite = False

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The two axes."""
        return self.first.grids + self.second.grids

    @property
    def shape(self) -> tuple[int, int]:
        """The coefficients along each axis."""
        return self.first.size, self.second.size

    @property
    def heights(self) -> int:
        """All but the multipliers."""
        return self.first.size * self.second.size

    @property
    def size(self) -> int:
        """With a multiplier for each coefficient of either side but one, which is implied."""
        return self.heights + sum(self.shape) - 1

    @property
    def is_symmetric(self) -> bool:
        """Whether both sides are."""
        return self.first.is_symmetric and self.second.is_symmetric

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Multiply those of the sides."""
        first, second = np.split(values, 2, axis=-1)
        return row_products(self.first.evaluation(first), self.second.evaluation(second))

    def readout(self, heights: FloatArray) -> FloatArray:
        """Read out along each axis."""
        sides = self.first, self.second
        tables = tuple(s.shown_columns if isinstance(s, Debiased) else s.size for s in sides)
        return kron_times(tables, heights)

    def unreached(self, column_sums: FloatArray) -> BoolArray:
        """Flag the points that mostly follow windows without a sample."""
        is_height = np.outer(self.first.constant, self.second.constant).reshape(-1, 1)
        return self.readout(is_height * (column_sums[: self.heights, None] == 0))[:, 0] > 0.5

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Multiply those of the sides, with zero columns for the multipliers."""
        first, second = np.split(values, 2, axis=-1)
        kernel, features = map(
            row_products, self.first.tabulate(first), self.second.tabulate(second)
        )
        padding = np.zeros((*kernel.shape[:-1], self.size - self.heights))
        return np.concatenate([kernel, padding], axis=-1), features

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold the two axes apart."""
        along_first, along_second = np.split(values, 2, axis=-1)
        first = self.first.factorise(along_first, weights)
        second = self.second.factorise(along_second, weights)
        kernel = first.columns.times(second.columns)
        evaluation = kernel if self.is_symmetric else first.evaluation.times(second.evaluation)
        features = _features(self.first, along_first).times(_features(self.second, along_second))
        return Factors(kernel, evaluation, features.sums(weights.T).T)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the kernel moments and the penalty, bordered by the constraints."""
        pattern, roughness = self._pattern, self._roughness
        return Entries(
            np.append(pattern.rows, roughness.rows),
            np.append(pattern.columns, roughness.columns),
            np.hstack(
                [self._with_prior(sums)[:, pattern.values], np.outer(unit, roughness.values)]
            ),
            self.size,
        )

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check Condition S, unless there is a penalty or no kernel."""
        sides = (self.first, self.second)
        if not any(isinstance(side, Local) and side.penalty == 0 for side in sides):
            return super().supported(sums, unit)
        return np.min(self._by_moment(sums)[:, 0, :, 0], axis=(1, 2)) > EMPTY * unit

    def well_supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Two factors have no penalty, so only the prior weight holds an empty combination."""
        if isinstance(self.first, Local) or isinstance(self.second, Local):
            return super().well_supported(sums, unit)
        return np.min(sums, axis=1) > THIN * unit

    def _by_moment(self, sums: FloatArray) -> FloatArray:
        """Lay sums out as ``(systems, moments, points, moments, points)``."""
        first, second = (
            (_moments(s) // s.grid.size, s.grid.size) for s in (self.first, self.second)
        )
        return sums.reshape(len(sums), *first, *second)

    def _with_prior(self, sums: FloatArray) -> FloatArray:
        """Give every window a trace of the average one's mass and spread."""
        moments = self._by_moment(sums.copy())
        even = moments[:, ::2, :, ::2]
        share = _PRIOR_OF_SLOPES if even.size < sums.size else _PRIOR_OF_HEIGHTS
        even += share * even.mean(axis=(2, 4), keepdims=True)
        return moments.reshape(sums.shape)

    def _kron(self, first: _Sparse, second: _Sparse, values: np.ndarray) -> _Sparse:
        """Lay `values` ``(first's entries, second's)`` out as in a Kronecker product."""
        rows = np.add.outer(first.rows * self.second.size, second.rows)
        columns = np.add.outer(first.columns * self.second.size, second.columns)
        return _Sparse(rows.ravel(), columns.ravel(), values.ravel())

    @cached_property
    def _pattern(self) -> _Sparse:
        """That of the kernel moments, bordered by the constraints."""
        first, second = _pattern(self.first), _pattern(self.second)
        features = np.add.outer(first.values * _moments(self.second), second.values)
        rows, columns, features = self._kron(first, second, features)
        # A main effect has one coefficient of its side at all heights of the other. The constraint
        # of being orthogonal to it is the sum of those rows.
        of_first, of_second = np.divmod(rows, self.second.size)
        in_first = np.flatnonzero(of_second < self.second.grid.size)
        in_second = np.flatnonzero((of_first < self.first.grid.size) & (of_second > 0))
        constraints = np.append(of_first[in_first], self.first.size - 1 + of_second[in_second])
        border, tied = self.heights + constraints, np.append(in_first, in_second)
        return _Sparse(
            np.concatenate([rows, border, columns[tied]]),
            np.concatenate([columns, columns[tied], border]),
            np.concatenate([features, features[tied], features[tied]]),
        )

    @cached_property
    def _roughness(self) -> _Sparse:
        """The penalty along each axis, summed over the other."""
        along_first = _Sparse.of(self.first.roughness), _measure(self.second)
        along_second = _measure(self.first), _Sparse.of(self.second.roughness)
        both = (
            self._kron(a, b, np.outer(a.values, b.values)) for a, b in (along_first, along_second)
        )
        return _Sparse(*map(np.append, *both))


def _moments(side: Side) -> int:
    """Count a side's features: a mass at each point and, with slopes, two more moments."""
    return 2 * side.size - side.grid.size


def _pattern(side: Side) -> _Sparse:
    """Coefficients a and b of a point meet in its moment ``a + b``."""
    points = side.grid.size
    a, b, point = np.indices((side.size // points,) * 2 + (points,)).reshape(3, -1)
    return _Sparse(a * points + point, b * points + point, (a + b) * points + point)


def _features(side: Side, values: FloatArray) -> Factored:
    nodes, index, weight = side.nodes(values)
    table = table_of(lambda rows: side.tabulate(nodes[rows])[1], len(nodes), _moments(side))
    return Factored(index, weight, (table,))


def _measure(side: Side) -> _Sparse:
    """Weigh coefficients by the grid's step in bandwidths, so that no grid changes the penalty."""
    diagonal, grid = np.arange(side.size), side.grid
    if isinstance(side, Indicators):
        return _Sparse(diagonal, diagonal, np.ones(side.size))
    # A slope counts by the mean squared offset at which it acts.
    features = side.tabulate(grid.points[:, None])[1].reshape(grid.size, -1, grid.size)
    moments = features.sum(axis=(0, 2))[::2]
    weights = moments / moments[0] * side.grid.step / side.bandwidth
    return _Sparse(diagonal, diagonal, np.repeat(weights, grid.size))
