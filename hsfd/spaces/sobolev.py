"""Smooth curves, compared by their values and their derivatives."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.geometry import Geometry, WeightedGeometry
from hsfd.messages import check_count
from hsfd.spaces.measure import Quadrature, is_monotonic, positions, trapezoid
from hsfd.spaces.space import OneDimensionalSpace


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
        check_count("order", self.order, least=0)
        object.__setattr__(self, "order", int(self.order))

    def quadrature(self, like: xr.DataArray) -> list[Quadrature]:
        """Use the trapezoid rule on the rescaled coordinate."""
        return [Quadrature(xr.Variable((self.dim,), trapezoid(self._grid(like))), "trapezoid")]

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


@dataclass(frozen=True, eq=False)
class SobolevGeometry(WeightedGeometry):
    """L2 of the values and of their divided differences up to `order`, on a monotonic `grid`."""

    grid: FloatArray
    order: int

    def embed(self, coordinates: FloatArray) -> FloatArray:
        """Put the weighted values and each order of weighted differences side by side."""
        slopes = [change / np.sqrt(step) for change, step in self._changes(coordinates)]
        return np.concatenate([super().embed(coordinates), *slopes], axis=-1)

    def dot(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Add up the orders one by one, which spares the copies that `embed` makes."""
        result = super().dot(f, g)
        of_f = list(self._changes(f))
        of_g = of_f if g is f else self._changes(g)
        for (df, step), (dg, _) in zip(of_f, of_g, strict=True):
            result += ((df * dg) @ (1 / step))[..., None]
        return result

    @cached_property
    def _steps(self) -> list[FloatArray]:
        """The spacing of each order's points: a difference lives midway between its ends."""
        points, steps = self.grid, []
        for _ in range(self.order):
            steps.append(np.abs(np.diff(points)))
            points = (points[1:] + points[:-1]) / 2
        return steps

    def _changes(self, values: FloatArray) -> Iterator[tuple[FloatArray, FloatArray]]:
        """Yield each order's differences and steps; its derivative is their ratio."""
        for order, step in enumerate(self._steps, start=1):
            change = np.subtract(values[..., 1:], values[..., :-1], dtype=np.float64)
            yield change, step
            if order < self.order:
                values = change / step
