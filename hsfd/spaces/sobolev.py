"""Smooth curves, compared by their values and their derivatives."""

from dataclasses import dataclass
from numbers import Integral
from typing import ClassVar

import numpy as np
import xarray as xr

from hsfd.core.arrays import FloatArray
from hsfd.core.geometries.sobolev import SobolevGeometry
from hsfd.core.geometry import Geometry
from hsfd.core.measures import trapezoid
from hsfd.spaces.measure import Factor, is_monotonic, positions
from hsfd.spaces.one_dimension import OneDimensionalSpace


@dataclass(frozen=True, repr=False)
class Sobolev(OneDimensionalSpace):
    """Curves under the L2 inner product of values plus that of each derivative up to `order`.

    The coordinate is rescaled to [0, 1], so its units do not tip the balance between the orders.

    Parameters
    ----------
    dim : str
        The dimension along the curve. Without a coordinate its points are evenly spaced.
    order : int
        The highest derivative, taken by divided differences.

    Examples
    --------
    >>> f = xr.DataArray([0.0, 2.0], coords={"hour": [0, 24]})
    >>> float(Sobolev("hour").inner(f, f))
    6.0
    """

    kind: ClassVar[str] = "sobolev"

    order: int = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.order, Integral) or int(self.order) < 0:
            raise ValueError(f"order must be a whole number from 0 up, not {self.order!r}.")
        object.__setattr__(self, "order", int(self.order))

    def factors(self, like: xr.DataArray) -> list[Factor]:
        """Use the trapezoid rule on the rescaled coordinate."""
        return [Factor(xr.Variable((self.dim,), trapezoid(self._grid(like))), "trapezoid")]

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Build the differences on the grid of `like`."""
        grid = self._grid(like)
        return SobolevGeometry(trapezoid(grid), grid, self.order)

    def _grid(self, like: xr.DataArray) -> FloatArray:
        size, needed = like.sizes[self.dim], max(self.order + 1, 2)
        if size < needed:
            raise ValueError(
                f"{self!r} needs at least {needed} points along {self.dim!r}, but there are "
                f"{size}. Lower the order, or use L2."
            )
        if self.dim not in like.coords:
            return np.linspace(0, 1, size)
        located = positions(like, self.dim)
        if located is None or not is_monotonic(located[0]):
            raise ValueError(
                f"{self!r} needs numbers or times along {self.dim!r} that strictly rise or fall. "
                f"Sort with sortby({self.dim!r}), or drop the coordinate for even spacing."
            )
        points = located[0]
        return (points - points.min()) / np.ptp(points)
