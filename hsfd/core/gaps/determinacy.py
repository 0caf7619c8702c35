"""Whether the samples left in a cell determine its fit."""

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray, IntArray
from hsfd.core.gaps.shares import Shares
from hsfd.core.system import System

_PLENTY = 0.1


def parameters(skeleton: System) -> int:
    """Count the free parameters of a least-squares system, which the samples must outnumber."""
    return 1 + sum(basis.size - 1 for basis in skeleton.bases[1:])


class Information:
    """The least share of a least-squares system that survives some gaps, in any direction.

    It is 0 where the other samples do not determine the system. A share of 0.1 or more may be
    given as a lower bound.
    """

    def __init__(self, skeleton: System, samples: IntArray) -> None:
        self._shares = Shares(skeleton, samples)
        self._whiten = np.linalg.inv(np.linalg.cholesky(skeleton.matrix))
        self._leverages = None
        if self._shares.table is not None:
            whitened = self._shares.table[0] @ self._whiten.T
            self._leverages = np.vecdot(whitened, whitened).astype(np.float32)

    def __call__(self, missing: BoolArray) -> FloatArray:
        """Return the share for each pattern of gaps."""
        kept = np.zeros(len(missing))
        # The lost part's trace bounds its eigenvalues, which settles most patterns.
        if self._leverages is not None:
            kept[:] = 1 - missing @ self._leverages
        doubtful = np.flatnonzero(kept < _PLENTY)
        for batch in self._shares.batches(np.count_nonzero(missing[doubtful], axis=1)):
            patterns = doubtful[batch]
            lost = self._whiten @ self._shares.lost(missing[patterns])[0] @ self._whiten.T
            # So does its Frobenius norm, more tightly.
            largest = np.linalg.norm(lost, axis=(1, 2))
            close = largest > 1 - _PLENTY
            largest[close] = np.linalg.eigvalsh(lost[close])[:, -1]
            kept[patterns] = 1 - largest
        return kept
