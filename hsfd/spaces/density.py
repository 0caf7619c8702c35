"""Probability densities on a grid."""

from collections.abc import Hashable
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import xarray as xr

from hsfd.geometry import Geometry
from hsfd.inputs import units
from hsfd.spaces.measure import Quadrature, flat_weights, quadrature_from_coords
from hsfd.spaces.simplex import checked_zeros, normalised_geometry
from hsfd.spaces.space import Dims, Space, checked_dims


@dataclass(frozen=True, repr=False)
class Density(Space):
    """Densities in one or more dimensions. Inputs need not integrate to 1.

    Parameters
    ----------
    dim : str or sequence of str
        The dimensions of the grid.
    metric : {"bayes", "euclidean"}
        ``"bayes"`` is the Bayes-Hilbert space (Jeon and Park 2020, section 2.1), which compares
        ratios. ``"euclidean"`` compares the density values, and allows zeros.
    zeros : float, optional
        Under ``"bayes"``, the density value that stands in for zeros once normalised.

    Examples
    --------
    >>> f = xr.DataArray([1.0, 2.0, 3.0], coords={"u": [0, 1, 2]})
    >>> Density("u").scale(1, f).values
    array([0.25, 0.5 , 0.75])
    """

    kind: ClassVar[str] = "density"
    element: ClassVar[str | None] = "density"

    dim: Dims
    _: KW_ONLY
    metric: Literal["bayes", "euclidean"] = "bayes"
    zeros: float | None = None

    def __post_init__(self) -> None:
        dims = checked_dims(self.dim)
        if not dims:
            raise ValueError('Density needs at least one dimension, as in Density("u").')
        object.__setattr__(self, "dim", dims[0] if len(dims) == 1 else dims)
        object.__setattr__(self, "zeros", checked_zeros(self.metric, "bayes", self.zeros))

    @property
    def element_dims(self) -> tuple[Hashable, ...]:
        """The dimensions of the grid."""
        return checked_dims(self.dim)

    def quadrature(self, like: xr.DataArray) -> list[Quadrature]:
        """Measure the grid, however unevenly it is spaced."""
        return quadrature_from_coords(like, self.element_dims, continuous=True)

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Build the metric's geometry on the grid of `like`."""
        weights = flat_weights(self.quadrature(like), like, self.element_dims)
        return normalised_geometry(weights, metric=self.metric, total=1.0, zeros=self.zeros)

    def response_units(self, like: xr.DataArray) -> str | None:
        """Give the reciprocal of the grid's units."""
        return units.power(units.product(*(rule.units for rule in self.quadrature(like))), -1)
