"""Terms without a kernel, whose own block is that of least squares."""

from dataclasses import dataclass

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.bases.basis import Basis
from hsfd.core.bases.forms import Form, Moments
from hsfd.core.grids import Grid, Levels, Line, row_products


@dataclass(frozen=True, eq=False)
class Constant(Basis):
    """The intercept."""

    @property
    def grids(self) -> tuple[Grid, ...]:
        """No axes."""
        return ()

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a column of ones, twice."""
        return self.evaluation(values), self.evaluation(values)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the total weight."""
        return Moments(sums[:, None])

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return a column of ones."""
        return np.ones((*values.shape[:-1], 1))


@dataclass(frozen=True, eq=False)
class Indicators(Basis):
    """One value for each level of a factor."""

    grid: Levels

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

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the weight of each level on the diagonal, with the centring."""
        return Moments(sums[:, None], centring=(sums, sums.sum(axis=1)))


@dataclass(frozen=True, eq=False)
class Slope(Basis):
    """A straight line, solved for at its two ends and shown on `grid`."""

    grid: Line
    centred: bool = True

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The one axis of the component."""
        return (self.grid,)

    @property
    def levels(self) -> int:
        """The two ends."""
        return 2

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the weights of the two ends, and their products."""
        columns = self.evaluation(values)
        return columns, row_products(columns, columns)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the least-squares block, with the centring."""
        centring = (sums[:, :2] + sums[:, 2:], sums.sum(axis=1)) if self.centred else None
        return Moments(sums[:, [0, 1, 3], None], centring=centring)

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the weights of the two ends."""
        return self.grid.resized(2).neighbours(values[..., 0])[1]

    def readout(self, levels: FloatArray) -> FloatArray:
        """Draw the line through the two ends."""
        return self.evaluation(self.grid.points[:, None]) @ levels
