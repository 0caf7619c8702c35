"""Straight lines."""

from dataclasses import dataclass

from hsfd.core.arrays import FloatArray
from hsfd.core.bases import Slope
from hsfd.core.grids import Grid, Line
from hsfd.core.search import Tuning
from hsfd.core.supports import Support
from hsfd.inputs import Predictor
from hsfd.terms.continuous import ContinuousTerm
from hsfd.terms.scales import continuous_scale
from hsfd.terms.series import (
    CosineModes,
    Modes,
)
from hsfd.terms.term import BoundTerm, Margin, fixed_menu, varied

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
        menu = fixed_menu(basis)
        return BoundTerm(predictor.name, self, (margin,), menu, menu, basis)

    def modes(self, grid: Grid, x: FloatArray, tuning: Tuning) -> Modes:
        """Return the constant and the line."""
        return CosineModes(grid, 2)
