"""The solved system as a linear map of the responses: the weights of equation (2.8)."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.edges import Ranking
from hsfd.sbf.estimating_equation import MOST_DENSE, Implicit, System


@dataclass(frozen=True, eq=False)
class Estimator:
    """The fit as a linear map of the responses: ``after @ (operator @ Y)``.

    Attributes
    ----------
    operator
        ``(k, n)`` over all samples, dense or sparse.
    after
        ``(rows, k)``, or None for the identity.
    """

    operator: Any
    after: Any

    @classmethod
    def of(
        cls, system: System, solution: Any, used: IntArray, shape: tuple[int, ...]
    ) -> "Estimator":
        """Map responses of `shape` to ``solution @ Phi' W Y``; the system has those `used`.

        The `solution` is that of `System.solution`, or None for the identity.
        """
        count, narrow = shape[0], math.prod(shape[1:]) <= budgets.NARROW_CELLS
        rows = len(solution) if isinstance(solution, np.ndarray) else system.size
        is_heavy = rows * count > budgets.MOST_WEIGHTS
        if isinstance(solution, Implicit) or (is_heavy and (narrow or system.size > MOST_DENSE)):
            from scipy.sparse import eye_array

            outer, inner = system.pooled_columns
            if len(used) < count:
                inner = inner @ eye_array(count, format="csr")[used]
            if isinstance(solution, Implicit):
                return cls(inner, replace(solution, before=outer))
            return cls(inner, outer if solution is None else solution @ outer)
        # With fewer cells than coefficients it is cheaper to sum first, and solve afterwards.
        sums_first = math.prod(shape) <= min(count * system.size, budgets.PROMOTE_BYTES // 4)
        before, after = (None, solution) if sums_first else (solution, None)
        weights = system.sample_weights(before)
        if len(used) == count:
            return cls(weights, after)
        operator = np.zeros((len(weights), count))
        operator[:, used] = weights
        return cls(operator, after)

    def complete(self, products: FloatArray) -> FloatArray:
        """Turn ``operator @ Y``, of any trailing shape, into the estimate."""
        if self.after is None:
            return products
        flat: FloatArray = self.after @ products.reshape(len(products), -1)
        return flat.reshape(-1, *products.shape[1:])


@dataclass(frozen=True, eq=False)
class Completion:
    """Finishes the estimate of some cells inside a task, without carrying the operator there.

    Attributes
    ----------
    after
        As in `Estimator`.
    solver
        Solves each cell on its own samples. Without one, a cell with a gap is NaN.
    reads_out
        Whether to turn the solver's heights into components.
    rankings
        Of the curves whose range in each cell follows the solver's result, in two rows each.
    """

    after: Any
    solver: CellSolver | None = None
    reads_out: bool = False
    rankings: Sequence[Ranking] = ()

    def __call__(self, products: FloatArray, missing_bits: np.ndarray) -> FloatArray:
        """Take ``operator @ Y``, ``(k, cells)``, and the gaps packed along samples."""
        values = products if self.after is None else self.after @ products
        if self.solver is None:
            return np.where(missing_bits.any(axis=0), np.nan, values)
        heights = self.solver(values, missing_bits)
        fitted = ~np.isnan(heights[0])
        ends, bits = np.full((len(self.rankings), 2, len(fitted)), np.nan), missing_bits[:, fitted]
        for own, ranking in zip(ends, self.rankings, strict=True):
            own[:, fitted] = ranking.ends(bits)
        return np.vstack(
            [self.solver.system.readout(heights) if self.reads_out else heights, *ends]
        )
