"""The Sobolev geometry of curves on a grid."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.geometries.weighted import WeightedGeometry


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
