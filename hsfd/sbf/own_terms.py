"""Terms whose predictors differ from cell to cell, tabulated for several cells at once."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.grids import Continuum, Line
from hsfd.sbf.tabulation import summation

_LEAST_BINS, _BINS_A_POINT = 128, 3

# Binned cells whose bandwidths differ by less than this share one table.
_ALIKE = 0.03


@dataclass(frozen=True, eq=False)
class Tables:
    """A basis, and its columns and features at some rows, ``(cells or 1, rows, ...)``."""

    basis: Basis
    rows: FloatArray
    columns: FloatArray
    features: FloatArray

    @cached_property
    def evaluation(self) -> FloatArray:
        """The evaluation at the same rows."""
        return self.columns if self.basis.is_symmetric else self.basis.evaluation(self.rows)


@dataclass(frozen=True, eq=False)
class OwnColumns:
    """One term in some cells, each with its own values. All arrays have the cells first.

    Attributes
    ----------
    tables, which
        The distinct tables, and each cell's among them.
    bins
        ``(cells, n)``: each sample's row, if the rows are not the samples themselves.
    """

    tables: list[Tables]
    which: IntArray
    bins: IntArray | None

    @property
    def basis(self) -> Basis:
        """The first of the bases, which differ in their bandwidths at most."""
        return self.tables[0].basis

    def _table(self, name: str) -> FloatArray:
        parts = [getattr(tables, name) for tables in self.tables]
        return parts[0] if len(parts) == 1 else np.concatenate([parts[j] for j in self.which])

    def _at_samples(self, table: FloatArray) -> FloatArray:
        if self.bins is None:
            return table
        rows = self.bins if len(table) == 1 else self._slots
        return table.reshape(-1, table.shape[-1]).take(rows, axis=0)

    @cached_property
    def _slots(self) -> IntArray:
        starts = self.tables[0].rows.shape[1] * np.arange(len(self.which))[:, None]
        return np.asarray(starts + self.bins)

    @cached_property
    def _columns(self) -> FloatArray:
        return self._table("columns")

    @cached_property
    def columns(self) -> FloatArray:
        """Phi, ``(cells, n, size)``."""
        return self._at_samples(self._columns)

    @property
    def features(self) -> FloatArray:
        """The features, ``(cells, n, f)``."""
        return self._at_samples(self._table("features"))

    @cached_property
    def evaluation(self) -> FloatArray:
        """E, ``(cells, n, heights)``."""
        is_same = self.basis.is_symmetric
        return self.columns if is_same else self._at_samples(self._table("evaluation"))

    def times(self, theta: FloatArray) -> FloatArray:
        """Return ``Phi theta``, ``(cells, n, s)``."""
        return self._at_samples(self._columns @ theta)

    def effect(self, theta: FloatArray) -> FloatArray:
        """Return ``E theta``, ``(cells, n, s)``."""
        return self._at_samples(self._table("evaluation") @ theta[:, : self.basis.heights])

    def _sums(self, weights: FloatArray, other: FloatArray) -> FloatArray:
        """Add the weighted `other`, ``(cells, n, q)`` or ``(n, q)`` for all, onto the rows."""
        from scipy.sparse import csc_array

        if self.bins is None:
            return other * weights[..., None]
        (cells, count), height = weights.shape, len(weights) * self.tables[0].rows.shape[1]
        if other.ndim == 2:
            entries = weights.T.ravel(), self._slots.T.ravel(), np.arange(count + 1) * cells
            summed = csc_array(entries, shape=(height, count)) @ other
        else:
            matrix = summation(self._slots.ravel(), weights.ravel(), height)
            summed = matrix @ other.reshape(cells * count, -1)
        return np.asarray(summed).reshape(cells, -1, other.shape[-1])

    def cross(self, weights: FloatArray, other: FloatArray) -> FloatArray:
        """Return ``Phi' W other``, ``(cells, size, q)``."""
        if self.bins is None and other.shape[-1] > self.basis.size:
            return (self._columns * weights[..., None]).mT @ other
        return self._columns.mT @ self._sums(weights, other)

    def block(self, weights: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return each cell's own block, and whether its kernel windows are filled."""
        masses = self._sums(weights, np.ones((weights.shape[1], 1)))
        sums = (masses.mT @ self._table("features"))[:, 0]
        unit = weights.sum(axis=1) / np.maximum(np.count_nonzero(weights, axis=1), 1)
        unit[unit == 0] = 1
        if len(self.tables) == 1:
            return self.basis.block(sums, unit), self.basis.supported(sums, unit)
        blocks, supported = np.empty((len(unit), *[self.basis.size] * 2)), np.empty(len(unit), bool)
        for number, tables in enumerate(self.tables):
            own = self.which == number
            blocks[own] = tables.basis.block(sums[own], unit[own])
            supported[own] = tables.basis.supported(sums[own], unit[own])
        return blocks, supported


@dataclass(frozen=True, eq=False)
class OwnTerm:
    """A basis whose grid every cell's range has been mapped onto.

    If `binned`, a single continuous predictor is rounded to a third of a grid step or less. All
    cells then share one table, and their samples enter only through sums.
    """

    basis: Basis
    binned: bool = False
    _tables: dict[float, Tables] = field(default_factory=dict)

    def at(self, values: FloatArray, widening: FloatArray | None = None) -> OwnColumns:
        """Tabulate `values` ``(cells, n, k)``, with each cell's bandwidth times its `widening`."""
        grid, cells = self.basis.grids[0], np.arange(len(values))
        if not (self.binned and values.shape[-1] == 1 and isinstance(grid, Continuum)):
            if widening is None:
                return OwnColumns([_tabulated(self.basis, values)], 0 * cells, None)
            pairs = zip(map(self.basis.widened, widening), values[:, None], strict=True)
            return OwnColumns([_tabulated(*pair) for pair in pairs], cells, None)
        count = max(_LEAST_BINS, _BINS_A_POINT * grid.size)
        steps = 0 * cells if widening is None else np.rint(np.log(widening) / _ALIKE)
        distinct, which = np.unique(steps, return_inverse=True)
        for step in set(distinct.tolist()) - self._tables.keys():
            even = np.linspace(grid.lower, grid.upper, count)
            centres = grid.resized(count).points if isinstance(grid, Line) else even
            basis = self.basis.widened(np.exp(step * _ALIKE))
            self._tables[step] = _tabulated(basis, centres[None, :, None])
        bins = grid.bin(values[..., 0], count)
        return OwnColumns([self._tables[step] for step in distinct.tolist()], which, bins)


def _tabulated(basis: Basis, rows: FloatArray) -> Tables:
    return Tables(basis, rows, *basis.tabulate(rows))
