"""The joint effect of two predictors beyond their main effects."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray
from hsfd.core.bases.basis import THIN, Basis
from hsfd.core.bases.forms import EMPTY, Bordered, Form, Moments
from hsfd.core.bases.local import Local
from hsfd.core.bases.parametric import Indicators
from hsfd.core.grids import Grid, row_products

# Gives empty cells a say in the margins, so that rows without data stay determined. It is
# a fraction of the average cell's weight.
_PRIOR_WEIGHT = 1e-8


@dataclass(frozen=True, eq=False)
class TwoWay(Basis):
    """Products of two local constant kernels or factors, with both margins held at zero.

    Unlike (2.5) these constraints change the fit, so they need Lagrange multipliers. Those are
    the trailing coefficients, and their columns are zero.
    """

    first: Local | Indicators
    second: Local | Indicators

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The two axes."""
        return (self.first.grid, self.second.grid)

    @property
    def size(self) -> int:
        """The grid's points, and a multiplier for each margin but one, which is implied."""
        return self.points + self.first.size + self.second.size - 1

    @property
    def definite(self) -> bool:
        """The multipliers make the block indefinite."""
        return False

    @cached_property
    def _margins(self) -> FloatArray:
        rows, columns = self.first.size, self.second.size
        by_row = np.repeat(np.eye(rows), columns, axis=1)
        return np.vstack([by_row, np.tile(np.eye(columns), rows)[1:]])

    @cached_property
    def _roughness(self) -> FloatArray:
        first, second = self.first, self.second
        along_first = np.kron(first.roughness, np.eye(second.size) * _cell_size(second))
        along_second = np.kron(np.eye(first.size) * _cell_size(first), second.roughness)
        return along_first + along_second

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the product kernel, with zero columns for the multipliers."""
        kernel = row_products(
            self.first.tabulate(values[..., :1])[0], self.second.tabulate(values[..., 1:])[0]
        )
        padding = np.zeros((*kernel.shape[:-1], self.size - self.points))
        return np.concatenate([kernel, padding], axis=-1), kernel

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the diagonal block bordered by the constraints."""
        masses = sums + _PRIOR_WEIGHT * sums.mean(axis=1, keepdims=True)
        return Bordered(Moments(masses[:, None], (unit, self._roughness)), self._margins, masses)

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check Condition S, unless there is a penalty or no kernel."""
        margins = (self.first, self.second)
        if not any(isinstance(margin, Local) and margin.penalty == 0 for margin in margins):
            return super().supported(sums, unit)
        return np.min(sums, axis=1) > EMPTY * unit

    def well_supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Two factors have no penalty, so only the prior weight holds an empty combination."""
        if isinstance(self.first, Local) or isinstance(self.second, Local):
            return super().well_supported(sums, unit)
        return np.min(sums, axis=1) > THIN * unit


def _cell_size(margin: Local | Indicators) -> float:
    """Return a grid step in bandwidths, which keeps the penalty independent of the grid."""
    return margin.grid.step / margin.bandwidth if isinstance(margin, Local) else 1.0
