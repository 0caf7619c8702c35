"""Conjugate gradients for many cells at once, each with gaps or weights of its own.

The method is that of Hestenes and Stiefel (1952), with the full system's inverse as the
preconditioner. No cell's matrix is formed: what a cell's shortfall takes from the blocks between
terms is applied through the columns of those samples.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.sbf.downdating import Shares
from hsfd.sbf.estimating_equation import System
from hsfd.sbf.forms import Form

_MOST_STEPS = 40

# Past this gain, the rounding of a residual would show in the solution.
_MOST_GAIN = 2000

VECTORS = 16
"""About how many an iteration holds for each cell."""


def iterate(
    shares: Shares, moments: FloatArray, shortfall: np.ndarray, tolerance: float
) -> FloatArray:
    """Solve for ``(cells, size)``, giving NaN in the cells that are too hard."""
    cells = _Cells.of(shares, shortfall)
    # Without its mean and scale, a pressure is solved as accurately as an anomaly.
    mean = moments[:, :1] / cells.column_sums[:, :1]
    target = moments - mean * cells.column_sums
    scale = np.abs(target).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    with np.errstate(all="ignore"):
        solution = _conjugate_gradients(cells, target / scale, tolerance) * scale
    solution[:, :1] += mean
    for basis, totals in zip(shares.system.bases, cells.sums, strict=True):
        solution[~basis.well_supported(totals, cells.unit)] = np.nan
    return solution


@dataclass(frozen=True, eq=False)
class _Cells:
    """The systems of some cells.

    Attributes
    ----------
    columns, shortfall
        As in `Lost`.
    sums, unit
        As `Basis.form` takes them.
    """

    system: System
    columns: FloatArray
    shortfall: FloatArray
    sums: list[FloatArray]
    unit: FloatArray

    @classmethod
    def of(cls, shares: Shares, shortfall: np.ndarray) -> Self:
        columns, amounts, sums = shares.lost(shortfall)
        return cls(shares.system, columns, amounts, *shares.remaining(sums, shortfall))

    @cached_property
    def column_sums(self) -> FloatArray:
        """The intercept's row of each matrix."""
        lost = (self.shortfall * self.columns[..., None, :, 0]) @ self.columns
        return self.system.matrix[0] - lost.reshape(len(lost), -1)

    @cached_property
    def _forms(self) -> list[Form]:
        pairs = zip(self.system.bases[1:], self.sums[1:], strict=True)
        return [basis.form(totals, self.unit) for basis, totals in pairs]

    def apply(self, vectors: FloatArray) -> FloatArray:
        """Multiply each row by its cell's matrix."""
        matrix, parts = self.system.matrix, self.system.parts[1:]
        result = self.column_sums * vectors[:, :1]
        result[:, 0] = np.vecdot(self.column_sums, vectors)
        images = [f.apply(vectors[:, part]) for f, part in zip(self._forms, parts, strict=True)]
        if len(parts) > 1:
            lost = [self.columns[..., part] for part in parts]
            rows = vectors.reshape(*self.shortfall.shape[:-1], -1)
            effects = [rows[..., part] @ own.mT for part, own in zip(parts, lost, strict=True)]
            total = sum(effects[1:], effects[0])
            for image, part, own, effect in zip(images, parts, lost, effects, strict=True):
                effect -= total
                effect *= self.shortfall
                image += (effect @ own).reshape(image.shape)
                for others in (slice(1, part.start), slice(part.stop, len(matrix))):
                    if others.start < others.stop:
                        image += vectors[:, others] @ matrix[others, part]
        for image, part in zip(images, parts, strict=True):
            result[:, part] += image
        return result


def _conjugate_gradients(cells: _Cells, target: FloatArray, tolerance: float) -> FloatArray:
    """Solve each row's system, or leave NaN.

    Lagrange multipliers make a system indefinite, so the steps may break down and their energy
    proves nothing. A row counts as solved only once its preconditioned residual is small, even
    times the *gain*: what the same steps would make of a direction that had lost all its samples,
    less 1 a step. That is the sum of ``1 / r - 1`` over the Ritz values r.
    """
    found = np.full(target.shape, np.nan)
    inverse, is_open = cells.system.inverse, np.ones(len(target), bool)
    solution, residual, direction = np.zeros_like(target), target, target @ inverse
    gain, stride = np.ones(len(target)), np.ones(len(target))
    energy = np.vecdot(residual, direction)
    bound = tolerance * np.abs(direction).max(axis=1)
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
        found[solved] = solution[solved] + correction[solved]
        is_open &= ~solved
        if not is_open.any():
            break
    return found


def _ratio(top: FloatArray, bottom: FloatArray) -> FloatArray:
    """Divide, with 0 for a cell that has nothing left to solve."""
    return np.asarray(top / np.where(bottom == 0, np.inf, bottom))
