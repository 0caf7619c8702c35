"""Terms that depend on a second predictor: a curve per level, or a varying coefficient."""

from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from hsfd.core.arrays import BoolArray, FloatArray
from hsfd.core.bases.basis import Basis
from hsfd.core.bases.forms import EMPTY, Constrained, Form, Interleaved, Moments
from hsfd.core.grids import Grid, Levels, interpolation, row_products


@dataclass(frozen=True, eq=False)
class PerLevel(Basis):
    """A copy of `inner` for each level of a factor.

    Averaged over the predictor values of all samples, every level's curve has the same mean. The
    factor's own term then compares levels at equal values, which is direct standardisation.
    The `flat` levels hold one value of the inner predictor, and their curves are zero.
    """

    inner: Basis
    factor: Levels
    flat: tuple[int, ...] = ()

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The inner axis, then the levels."""
        return (*self.inner.grids, self.factor)

    @property
    def levels(self) -> int:
        """The number of leading coefficients that determine the component."""
        return self.inner.levels * self.factor.size

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.inner.size * self.factor.size

    def _spread(self, table: FloatArray, values: FloatArray) -> FloatArray:
        indicators = interpolation([self.factor], values[..., 1:])
        indicators[..., list(self.flat)] = 0
        return row_products(table, indicators)

    def _by_level(self, sums: FloatArray, unit: FloatArray) -> tuple[FloatArray, FloatArray]:
        count = self.factor.size
        split = sums.reshape(len(sums), -1, count).swapaxes(1, 2)
        if self.flat:
            # Their columns are zero, so any block that can be inverted gives them a curve of zero.
            split = split.copy()
            everywhere = self.inner.grids[0].points[:, None]
            split[:, list(self.flat)] = self.inner.tabulate(everywhere)[1].sum(axis=0)
        return split.reshape(len(sums) * count, -1), np.repeat(unit, count)

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the inner columns and features, each split by level."""
        columns, features = self.inner.tabulate(values)
        return self._spread(columns, values), self._spread(features, values)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the levels' inner blocks, interleaved, with one centring for them all."""
        own = cast(Moments, self.inner.form(*self._by_level(sums, unit)))
        columns, weights = cast(tuple[FloatArray, FloatArray], own.centring)
        shape = len(sums), self.factor.size, -1
        blocks = Interleaved(replace(own, centring=None), self.factor.size)
        return Constrained(blocks, self._centring(columns.reshape(shape), weights.reshape(shape)))

    def _centring(self, column_sums: FloatArray, weights: FloatArray) -> FloatArray:
        """Return a constraint for each level: equal standardised means, and (2.5) overall."""
        varies = weights > EMPTY
        varies[:, list(self.flat)] = False
        own_mean = column_sums / np.maximum(weights, EMPTY)
        shares = weights * varies / np.maximum(np.sum(weights * varies, 1, keepdims=True), EMPTY)
        excess = varies * (np.sum(shares * own_mean, 1, keepdims=True) - own_mean)
        rows = (own_mean + excess)[..., None] * np.eye(self.factor.size)[:, None]
        rows -= varies[..., None] * (shares * excess).mT[:, None]
        return rows.reshape(*weights.shape[:2], -1) * np.sqrt(np.maximum(weights, 0))

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check the windows of every level."""
        return np.all(self.inner.supported(*self._by_level(sums, unit)).reshape(len(sums), -1), 1)

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the inner evaluation, split by level."""
        return self._spread(self.inner.evaluation(values), values)

    def readout(self, levels: FloatArray) -> FloatArray:
        """Read out each level's curve."""
        return self.inner.readout(levels.reshape(self.inner.levels, -1)).reshape(self.points, -1)


@dataclass(frozen=True, eq=False)
class Varying(Basis):
    """`inner` as the coefficient of a number z, whose typical size is `scale`."""

    inner: Basis
    scale: float

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The inner axis."""
        return self.inner.grids

    @property
    def levels(self) -> int:
        """The number of leading coefficients that determine the component."""
        return self.inner.levels

    @property
    def size(self) -> int:
        """The number of coefficients."""
        return self.inner.size

    def _inner_sums(self, sums: FloatArray, unit: FloatArray) -> tuple[FloatArray, FloatArray]:
        # A sample counts for z squared, and the penalty is in units of one sample.
        mean_square = np.maximum(sums[:, -2], EMPTY) / np.maximum(sums[:, -1], EMPTY)
        return sums[:, :-2], unit * mean_square

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the inner columns times z, and the inner features times z squared."""
        columns, features = self.inner.tabulate(values)
        z = values[..., 1:] / self.scale
        return columns * z, np.concatenate([features * z**2, z**2, np.ones_like(z)], axis=-1)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the inner block of the reweighted samples."""
        return self.inner.form(*self._inner_sums(sums, unit))

    def supported(self, sums: FloatArray, unit: FloatArray) -> BoolArray:
        """Check the inner windows."""
        return self.inner.supported(*self._inner_sums(sums, unit))

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the inner evaluation times z."""
        return self.inner.evaluation(values) * (values[..., 1:] / self.scale)

    def readout(self, levels: FloatArray) -> FloatArray:
        """Return the coefficient per unit of z."""
        return self.inner.readout(levels) / self.scale
