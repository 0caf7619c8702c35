"""What the linear system needs from a term: its columns, its own block and its evaluation.

An own block is given as a `Form`, a compact description that can be written out or applied.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.factored import FEW_COLUMNS, Factored, Factors, summed, table_of
from hsfd.sbf.forms import EMPTY, Diagonals, Form
from hsfd.sbf.grids import Grid, Levels, interpolation
from hsfd.sbf.tabulation import pool

# With less weight than this in an unpenalised window, in samples, a system is nearly singular.
THIN = 1e-3


class Basis(ABC):
    """One term at a fixed tuning.

    ``values`` is always ``(..., k)``: a row for each sample and a column for each of the term's
    predictors. The own block depends on the samples only through weighted sums of their
    *features*, so the block of a fold or of a cell with gaps comes from a difference of sums.

    Its *columns* Phi enter the estimating equation, and its *evaluation* E gives the fitted values.
    They differ for a plain kernel, which smooths the samples but interpolates its grid.
    """

    @property
    @abstractmethod
    def grids(self) -> tuple[Grid, ...]:
        """The axes of the component."""

    @property
    def points(self) -> int:
        """The number of values of the component."""
        return prod(grid.size for grid in self.grids)

    @property
    def heights(self) -> int:
        """How many leading coefficients determine the component; a plain line's slopes do not."""
        return self.points

    @property
    def shape(self) -> tuple[int, ...]:
        """How the heights are laid out along the axes."""
        others = [grid.size for grid in self.grids[1:]]
        return self.heights // prod(others), *others

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.heights

    @property
    def constant(self) -> FloatArray:
        """The coefficients of the function 1."""
        return np.ones(self.size)

    @property
    def definite(self) -> bool:
        """Whether the own block is positive definite, having no Lagrange multipliers."""
        return True

    @property
    def is_symmetric(self) -> bool:
        """Whether its columns are its `evaluation` too."""
        return False

    def widened(self, factor: float) -> "Basis":
        """Return it on the same grid, with any bandwidth multiplied by `factor`."""
        return self

    @abstractmethod
    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the columns ``(..., size)`` and the features ``(..., f)``."""

    @abstractmethod
    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Define the own block of each system, penalty and centring included.

        `sums` is ``(systems, f)``; `unit` is ``(systems,)``, the mean weight of a sample.
        """

    def block(self, sums: FloatArray, unit: FloatArray) -> FloatArray:
        """Write out the own blocks, ``(systems, size, size)``."""
        return self.form(sums, unit).dense()

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Tell for each system whether it has the samples that the kernel windows need."""
        return np.ones(len(sums), bool)

    def well_supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Tell where the windows have samples to spare, so that an iteration can be trusted."""
        return self.supported(sums, unit * (THIN / EMPTY))

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the matrix ``(..., heights)`` that gives the term's effect at `values`."""
        return interpolation(self.grids, values)

    def readout(self, heights: FloatArray) -> FloatArray:
        """Turn the leading coefficients ``(heights, t)`` into the component ``(points, t)``."""
        return heights

    def unreached(self, column_sums: FloatArray) -> BoolArray:
        """Flag the points that have no sample behind them, given the sums ``(size, ...)``."""
        return np.asarray(column_sums[: self.points] == 0)

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold it compactly at `values` ``(n, k)``, summing under `weights` ``(groups, n)``."""
        if self.size <= FEW_COLUMNS:
            columns, features = self.tabulate(values)
            phi = Factored.dense(columns)
            evaluation = phi if self.is_symmetric else Factored.dense(self.evaluation(values))
            return Factors(phi, evaluation, weights @ np.asarray(features))
        nodes, index, weight = self.nodes(values)
        masses, sums = summed(weights, index, weight, len(nodes)), []

        def tabulated(rows: slice) -> FloatArray:
            columns, features = self.tabulate(nodes[rows])
            sums.append(masses[:, rows] @ features)
            return columns

        phi = Factored(index, weight, (table_of(tabulated, len(nodes), self.size),))
        evaluation = phi if self.is_symmetric else self.factored_evaluation(values, nodes, phi)
        return Factors(phi, evaluation, np.sum(sums, axis=0))

    def nodes(self, values: FloatArray) -> tuple[FloatArray, IntArray, FloatArray]:
        """Return where to tabulate it, and how to mix the samples' rows, as in `Factored`."""
        distinct, index = pool(values)
        return distinct, index[:, None], np.ones((len(index), 1))

    def factored_evaluation(self, values: FloatArray, nodes: FloatArray, phi: Factored) -> Factored:
        """Return E, given the columns at their `nodes`."""
        table = table_of(lambda rows: self.evaluation(nodes[rows]), len(nodes), self.heights)
        return Factored(phi.index, phi.weight, (table,))


@dataclass(frozen=True, eq=False)
class Constant(Basis):
    """The intercept."""

    is_symmetric = True

    @property
    def grids(self) -> tuple[Grid, ...]:
        """No axes."""
        return ()

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a column of ones, twice."""
        return self.evaluation(values), self.evaluation(values)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the total weight."""
        return Diagonals(sums[:, None])

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return a column of ones."""
        return np.ones((*values.shape[:-1], 1))


@dataclass(frozen=True, eq=False)
class Indicators(Basis):
    """One value for each level of a factor."""

    grid: Levels

    is_symmetric = True

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The levels."""
        return (self.grid,)

    @property
    def roughness(self) -> FloatArray:
        """No penalty: levels have no neighbours."""
        return np.zeros((self.size, self.size))

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the indicators, twice."""
        indicators = self.evaluation(values)
        return indicators, indicators

    def factorise(self, values: FloatArray, weights: Any) -> Factors:
        """Hold each sample's level."""
        indicators = Factored(*self.grid.neighbours(values[:, 0]), (self.size,))
        return Factors(indicators, indicators, weights @ indicators.mixing)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the weight of each level on the diagonal, with the centring."""
        return Diagonals(sums[:, None], centring=(sums, sums.sum(axis=1)))
