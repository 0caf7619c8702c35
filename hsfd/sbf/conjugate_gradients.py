"""Conjugate gradients for many cells at once, each with gaps or weights of its own.

The method is that of Hestenes and Stiefel (1952), preconditioned.
No cell's matrix is formed. The full system's inverse is the preconditioner, and what a cell's
gaps take from the blocks between terms is applied through the columns of its missing samples.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.sbf.downdating import Shares, list_gaps
from hsfd.sbf.forms import Form

_TOLERANCE = 5e-8

_MOST_STEPS = 40

# Past this gain, the rounding of a residual would show in the solution.
_MOST_GAIN = 2000

_WORTH_DROPPING = 0.7


class Iteration:
    """What the cells of one tile have in common."""

    def __init__(self, shares: Shares, table: tuple[FloatArray, FloatArray]) -> None:
        self._shares, self.system = shares, shares.system
        columns, self._features = table
        self.between = self.system.matrix.copy()
        for part in self.system.parts:
            self.between[part, part] = 0
        # A last row of zeros pads the lists of gaps.
        self._columns = [np.pad(columns[:, part], [(0, 1), (0, 0)]) for part in self.system.parts]

    def solve(self, moments: FloatArray, shortfall: np.ndarray) -> FloatArray:
        """Solve for ``(cells, size)``, giving NaN in the cells that are too hard."""
        from scipy.sparse import csr_array

        places, shares = list_gaps(shortfall)
        listed = places >= 0
        starts = np.r_[0, np.count_nonzero(listed, axis=1).cumsum()]
        gaps = csr_array((shares[listed], places[listed], starts), shortfall.shape)
        sums, unit = self._shares.remaining(gaps @ self._features, shortfall)
        lost = [columns.take(places, axis=0) for columns in self._columns]
        for columns in lost if shortfall.dtype != bool else ():
            columns *= np.sqrt(shares)[..., None]
        roots = lost[0].swapaxes(1, 2)
        column_sums = self.system.matrix[0] - _side_by_side([roots @ columns for columns in lost])
        cells = _Cells(self, lost[1:], sums, unit, column_sums)

        # Without its mean and scale, a pressure is solved as accurately as an anomaly.
        mean = moments[:, 0] / column_sums[:, 0]
        target = moments - mean[:, None] * column_sums
        scale = np.maximum(np.abs(target).max(axis=1, keepdims=True), np.finfo(float).tiny)
        with np.errstate(all="ignore"):
            solution = _conjugate_gradients(cells, target / scale) * scale
        solution[:, 0] += mean
        for basis, totals in zip(self.system.bases, sums, strict=True):
            solution[~basis.well_supported(totals, unit)] = np.nan
        return solution


@dataclass(frozen=True, eq=False)
class _Cells:
    """The systems of some cells.

    Attributes
    ----------
    lost
        For each term after the intercept, its columns at the gaps, ``(cells, gaps, size)``.
    sums, unit
        As `Basis.form` takes them.
    column_sums
        The intercept's row of each matrix.
    """

    shared: Iteration
    lost: list[FloatArray]
    sums: list[FloatArray]
    unit: FloatArray
    column_sums: FloatArray

    def take(self, cells: BoolArray) -> "_Cells":
        return replace(
            self,
            lost=[columns[cells] for columns in self.lost],
            sums=[totals[cells] for totals in self.sums],
            unit=self.unit[cells],
            column_sums=self.column_sums[cells],
        )

    @cached_property
    def _forms(self) -> list[Form]:
        pairs = zip(self.shared.system.bases[1:], self.sums[1:], strict=True)
        return [basis.form(totals, self.unit) for basis, totals in pairs]

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row by its cell's matrix."""
        parts = self.shared.system.parts[1:]
        result = self.column_sums * vectors[:, :1]
        result[:, 0] = np.vecdot(self.column_sums, vectors)
        for form, part in zip(self._forms, parts, strict=True):
            result[:, part] += form.apply(vectors[:, part])
        if len(parts) > 1:
            result[:, 1:] += vectors[:, 1:] @ self.shared.between[1:, 1:]
            pairs = zip(parts, self.lost, strict=True)
            effects = [vectors[:, None, part] @ columns.swapaxes(1, 2) for part, columns in pairs]
            total = sum(effects)
            taken = [(total - own) @ lost for own, lost in zip(effects, self.lost, strict=True)]
            result[:, 1:] -= _side_by_side(taken)
        return result


def _conjugate_gradients(cells: _Cells, target: FloatArray) -> FloatArray:
    """Solve each row's system, or leave NaN.

    Lagrange multipliers make a system indefinite, so the steps may break down and their energy
    proves nothing. A row counts as solved only once its preconditioned residual is small, even
    times the *gain*: what the same steps would make of a direction that had lost all its samples,
    less 1 a step. That is the sum of ``1 / r - 1`` over the Ritz values r.
    """
    inverse = cells.shared.system.inverse
    found = np.full(target.shape, np.nan)
    places, is_open = np.arange(len(target)), np.ones(len(target), bool)
    solution, residual, direction = np.zeros_like(target), target, target @ inverse
    gain, stride = np.ones(len(target)), np.ones(len(target))
    energy = np.vecdot(residual, direction)
    bound = _TOLERANCE * np.abs(direction).max(axis=1)
    for _ in range(_MOST_STEPS):
        image = cells.apply(direction)
        length = _ratio(energy, np.vecdot(direction, image))
        solution += length[:, None] * direction
        image *= length[:, None]
        residual = np.subtract(residual, image, out=image)
        correction = residual @ inverse
        energy, previous = np.vecdot(residual, correction), energy
        momentum = _ratio(energy, previous)
        direction *= momentum[:, None]
        direction += correction
        gain, stride = gain + length * stride - 1, 1 + momentum * stride

        error = np.sqrt(np.vecdot(correction, correction)) * np.maximum(np.abs(gain), 1)
        is_open &= np.abs(gain) < _MOST_GAIN
        solved = is_open & (error <= bound)
        found[places[solved]] = solution[solved] + correction[solved]
        is_open &= ~solved
        if not is_open.any():
            break
        if is_open.mean() < _WORTH_DROPPING:
            cells = cells.take(is_open)
            solution, residual, direction = solution[is_open], residual[is_open], direction[is_open]
            energy, bound, gain, stride = np.stack([energy, bound, gain, stride])[:, is_open]
            places, is_open = places[is_open], is_open[is_open]
    return found


def _side_by_side(rows: Sequence[FloatArray]) -> FloatArray:
    """Join the terms' ``(cells, 1, size)`` into ``(cells, sizes)``."""
    return np.concatenate(rows, axis=2)[:, 0]


def _ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    """Divide, with 0 for a cell that has nothing left to solve."""
    return np.asarray(top / np.where(bottom == 0, np.inf, bottom))
