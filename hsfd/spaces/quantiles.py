"""Distributions on the line, given by their quantile functions."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.core.geometries.wasserstein import WassersteinGeometry
from hsfd.core.geometry import Geometry
from hsfd.core.measures import trapezoid
from hsfd.spaces.measure import Factor, counting, flat_weights, is_monotonic, positions
from hsfd.spaces.one_dimension import OneDimensionalSpace


@dataclass(frozen=True, repr=False)
class Quantiles(OneDimensionalSpace):
    """Quantile functions under the 2-Wasserstein distance, over the range of levels given.

    Parameters
    ----------
    dim : str
        The dimension whose coordinate holds the levels, in any order.

    Examples
    --------
    >>> f = xr.DataArray([1.0, 2.0, 7.0], dims="draw").quantile([0, 0.5, 1])
    >>> float(Quantiles("quantile").distance(f, f + 3))
    3.0
    """

    kind: ClassVar[str] = "quantiles"

    def factors(self, like: xr.DataArray) -> list[Factor]:
        """Use the trapezoid rule on the levels."""
        levels = self._levels(like)
        if levels.size == 1 or self.dim not in like.coords:
            return [counting(self.dim, levels.size)]
        return [Factor(xr.Variable((self.dim,), trapezoid(levels)), "trapezoid")]

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Build the geometry on the levels of `like`."""
        weights = flat_weights(self.factors(like), like, self.element_dims)
        return WassersteinGeometry(weights, np.argsort(self._levels(like)))

    def extent(self, geometry: Geometry) -> float:
        """Give the measure of the levels, so that a shift by 1 is an error of 1."""
        ones = np.ones(geometry.size)
        return geometry.dot(ones, ones).item()

    def _levels(self, like: xr.DataArray) -> FloatArray:
        if self.dim not in like.coords:
            return np.linspace(0, 1, like.sizes[self.dim])
        located = positions(like, self.dim)
        if located is None or not is_monotonic(np.sort(located[0])):
            raise ValueError(
                f"{self!r} needs distinct numeric levels along {self.dim!r}. Assign them, as in "
                f"da.assign_coords({self.dim}=[0.1, 0.5, 0.9])."
            )
        return located[0]
