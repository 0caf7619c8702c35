"""Straight lines."""

from dataclasses import dataclass, field

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.inputs.predictors import Predictor
from hsfd.sbf.basis import Basis
from hsfd.sbf.forms import Diagonals, Form
from hsfd.sbf.grids import Grid, Line, row_products
from hsfd.terms.continuous import ContinuousTerm
from hsfd.terms.scales import continuous_scale
from hsfd.terms.series import CosineModes, Modes
from hsfd.terms.support import Support
from hsfd.terms.term import BoundTerm, Margin, Tuning, no_choice, varied

_SHOWN_POINTS = 21


@dataclass(frozen=True, repr=False)
class Linear(ContinuousTerm):
    """One slope. Its component is the effect over the observed range, and it continues beyond.

    Parameters
    ----------
    by
        Another predictor. A factor gives a line for each level; a number z gives z a coefficient
        that changes linearly with this predictor.

    Examples
    --------
    >>> Linear(by="region")
    Linear(by='region')
    """

    by: str | None = None

    kind = "linear"
    is_parametric = True
    holds_at_edge = False

    def margin(self, predictor: Predictor) -> Margin:
        """Encode numbers or times."""
        scale = continuous_scale(predictor)
        values = varied(scale.name, scale.encode(predictor))
        return Margin(scale, values, Support.line(values, None, even=False))

    def bind_alone(self, predictor: Predictor, *, centred: bool) -> BoundTerm:
        """Meet the training samples."""
        margin = self.margin(predictor)
        grid = Line(_SHOWN_POINTS, float(margin.values.min()), float(margin.values.max()))
        basis = Slope(grid, centred)
        candidates = no_choice(basis)
        return BoundTerm(predictor.name, self, (margin,), candidates, candidates, basis)

    def modes(self, grid: Grid, x: FloatArray, tuning: Tuning) -> Modes:
        """Return the constant and the line."""
        return CosineModes(grid, 2)


@dataclass(frozen=True, eq=False)
class Slope(Basis):
    """A straight line, solved for at its two ends and shown on `grid`."""

    grid: Line = field(compare=False)
    centred: bool = True

    is_symmetric = True

    @property
    def grids(self) -> tuple[Grid, ...]:
        """The one axis of the component."""
        return (self.grid,)

    @property
    def heights(self) -> int:
        """The two ends."""
        return 2

    def tabulate(self, values: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return the weights of the two ends, and their products."""
        columns = self.evaluation(values)
        return columns, row_products(columns, columns)

    def form(self, sums: FloatArray, unit: FloatArray) -> Form:
        """Return the least-squares block, with the centring."""
        centring = (sums[:, :2] + sums[:, 2:], sums.sum(axis=1)) if self.centred else None
        return Diagonals(sums[:, [0, 1, 3], None], centring=centring)

    def evaluation(self, values: FloatArray) -> FloatArray:
        """Return the weights of the two ends."""
        along = (values[..., :1] - self.grid.lower) / (self.grid.upper - self.grid.lower)
        return np.concatenate([1 - along, along], axis=-1)

    def readout(self, heights: FloatArray) -> FloatArray:
        """Draw the line through the two ends."""
        return self.evaluation(self.grid.points[:, None]) @ heights
