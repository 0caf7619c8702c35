"""Fits of cells with gaps: each is the fit on the samples observed in that cell."""

from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray, IntArray
from hsfd.core.identifiability import singular
from hsfd.core.system import System

_BATCH_VALUES = 2**21


@dataclass(frozen=True, eq=False)
class GapSolver:
    """Solves every cell of a tile with the system of its own samples.

    Attributes
    ----------
    system
        The system of all samples in use.
    skeleton
        That of the terms' unpenalised parts, which says whether some samples determine a fit.
    rows
        Where the system's samples stand among all samples.
    """

    system: System
    skeleton: System
    rows: IntArray

    def __call__(self, moments: FloatArray, missing_bits: np.ndarray) -> FloatArray:
        """Return the levels ``(levels, t)``, NaN for a cell that its samples do not determine.

        `moments` is ``Phi' W Y`` with gaps as 0; `missing_bits` is the gaps, packed along samples.
        """
        patterns, pattern_of = np.unique(missing_bits, axis=1, return_inverse=True)
        pattern_of = pattern_of.ravel()
        cells_of = np.split(np.argsort(pattern_of), np.cumsum(np.bincount(pattern_of))[:-1])
        levels = np.full((len(self.system.levels), moments.shape[1]), np.nan)
        whole, skeleton = _Tabulated(self.system), _Tabulated(self.skeleton)
        size, count = len(self.system.matrix), len(self.rows)
        batch = max(_BATCH_VALUES // (size * max(size, count)), 1)
        for first in range(0, patterns.shape[1], batch):
            missing = np.unpackbits(patterns[:, first : first + batch], axis=0)[self.rows].T == 1
            enough = np.flatnonzero((~missing).sum(axis=1) > parameters(self.skeleton))
            if not len(enough):
                continue
            matrices, supported = whole.without(missing[enough])
            supported &= ~singular(skeleton.without(missing[enough])[0])
            for pattern, matrix in zip(first + enough[supported], matrices[supported], strict=True):
                cells = cells_of[pattern]
                levels[:, cells] = np.linalg.solve(matrix, moments[:, cells])[self.system.levels]
        return levels


def parameters(skeleton: System) -> int:
    """Count the free parameters of a least-squares system, which the samples must outnumber."""
    return 1 + sum(basis.size - 1 for basis in skeleton.bases[1:])


class _Tabulated:
    """A system with its columns and features at hand."""

    def __init__(self, system: System) -> None:
        self._system = system
        pairs = zip(system.bases, system.design.values, strict=True)
        columns, self._features = zip(*(basis.tabulate(x) for basis, x in pairs), strict=True)
        self._columns = np.hstack(columns) * np.sqrt(system.design.weights)[:, None]

    def without(self, missing: BoolArray) -> tuple[FloatArray, BoolArray]:
        """Return the matrix of each pattern ``(patterns, n)``, and if its windows are filled."""
        system = self._system
        order = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
        removed = self._columns[order] * np.take_along_axis(missing, order, axis=1)[..., None]
        matrices = system.matrix - removed.swapaxes(1, 2) @ removed
        weights = ~missing * system.design.weights
        unit = weights.sum(axis=1) / (~missing).sum(axis=1)
        supported = np.ones(len(missing), bool)
        for basis, part, features in zip(system.bases, system.parts, self._features, strict=True):
            sums = weights @ features
            matrices[:, part, part] = basis.block(sums, unit)
            supported &= basis.supported(sums, unit)
        return matrices, supported


def fill_gaps(system: System, responses: FloatArray, rounds: int = 4) -> FloatArray:
    """Fill the NaN in ``(n, t)`` from a provisional fit, for choosing bandwidths only."""
    missing = np.isnan(responses)
    filled = np.where(missing, np.nanmean(responses, axis=0), responses)
    for _ in range(rounds):
        np.copyto(filled, system.fitted(filled), where=missing)
    return filled
