"""Landmarks: a grid in a metric space, drawn from the samples, and interpolation between them.

Interpolation is ordinary kriging with a linear variogram (Cressie 1993). It needs nothing but
distances, has no constant to tune, and on a line joins neighbouring points by straight segments.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.grids import ROUNDING, VectorGrid

# A value is interpolated from this many landmarks, which screen off the others.
_NEIGHBOURS = 16

# The data reach twice as far from a landmark as this many other samples lie.
_NEAR_SAMPLES = 5

# This many samples stand for a long record while candidates are compared.
_STAND_INS = 2048


@dataclass(frozen=True, eq=False)
class Landmarks(VectorGrid):
    """Some of the samples, each the farthest from those before it (Gonzalez 1985).

    So any first few are spread evenly over the data, as a grid is over an interval.

    Attributes
    ----------
    places
        ``(size, k)``: Euclidean coordinates or, if `on_sphere`, latitude and longitude in degrees.
    radii
        ``(size,)``: how near every sample is to one of the landmarks up to each.
    sparsity
        ``(size,)``: how far from each the fifth nearest sample lies.
    """

    places: FloatArray
    radii: FloatArray
    sparsity: FloatArray
    on_sphere: bool

    @classmethod
    def among(cls, values: FloatArray, most: int, *, on_sphere: bool) -> Self:
        """Draw at most so many, whatever the order of the samples ``(n, k)``."""
        from scipy.spatial.distance import cdist

        values = np.unique(values, axis=0)
        points = _embedded(values, on_sphere)
        pick = int(cdist(points.mean(axis=0, keepdims=True), points).argmax())
        nearest, rank = np.full(len(points), np.inf), min(_NEAR_SAMPLES, len(points) // 10 + 1)
        picks, radii, sparsity = [], [], []
        for _ in range(most):
            distances = cdist(points[[pick]], points)[0]
            np.minimum(nearest, distances, out=nearest)
            picks.append(pick)
            pick = int(nearest.argmax())
            radii.append(nearest[pick])
            sparsity.append(np.partition(distances, min(rank, len(points) - 1))[: rank + 1].max())
            if radii[-1] <= 10 * ROUNDING * radii[0]:
                break
        return cls(len(picks), values[picks], np.array(radii), np.array(sparsity), on_sphere)

    def first(self, count: int) -> Self:
        """Keep the first few."""
        kept = {name: getattr(self, name)[:count] for name in ("places", "radii", "sparsity")}
        return replace(self, size=min(count, self.size), **kept)

    @cached_property
    def points(self) -> FloatArray:
        """The places."""
        return self.places

    @cached_property
    def quadrature(self) -> FloatArray:
        """The landmarks' weights in an integral: equal, or on a line those of Lebesgue measure."""
        if self.places.shape[1] > 1:
            return np.ones(self.size)
        order = self.places[:, 0].argsort()
        x = np.pad(self.places[order, 0], 1, "edge")
        return (x[2:] - x[:-2])[order.argsort()]

    def distances(self, x: FloatArray) -> FloatArray:
        """Return the distances ``(..., size)`` to the landmarks; on a sphere, degrees of arc."""
        chords = self._chords(x)
        if self.on_sphere:
            return np.asarray(2 * np.degrees(np.arcsin(np.minimum(np.radians(chords) / 2, 1))))
        return chords

    def width(self, values: FloatArray) -> float:
        """Return the distance across the samples, or across their bulk if some lie far out."""
        distinct = np.unique(values, axis=0)
        distances = self.distances(distinct[:: len(distinct) // _STAND_INS + 1])
        holding_half = np.median(distances, axis=0).min()
        return float(min(self.distances(self.places[0]).max(), 8 * holding_half))

    def neighbours(self, x: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return the nearest landmarks, and their kriging weights."""
        count = min(_NEIGHBOURS, self.size)
        chords, index = self._nearest(x.reshape(-1, x.shape[-1]), count)
        weights, step = np.empty_like(chords), budgets.CACHE_VALUES // count**2
        for start in range(0, len(index), step):
            rows = slice(start, start + step)
            among = np.pad(index[rows], [(0, 0), (0, 1)], constant_values=self.size)
            wanted = np.pad(chords[rows] / self.radii[0], [(0, 0), (0, 1)], constant_values=1)
            systems = self._kriging[among[:, :, None], among[:, None, :]]
            weights[rows] = np.linalg.solve(systems, wanted[..., None])[:, :-1, 0]
        return index.reshape(*x.shape[:-1], count), weights.reshape(*x.shape[:-1], count)

    def held(self, values: FloatArray) -> FloatArray:
        """Move the rows that lie beyond the data to their nearest landmark."""
        chords, index = self._nearest(values, min(_NEAR_SAMPLES, self.size))
        reach = 2 * np.maximum(self.sparsity[index], self.radii[-1])
        return np.where(
            (chords > reach).all(axis=1, keepdims=True), self.places[index[:, 0]], values
        )

    def bin(self, x: FloatArray, count: int) -> IntArray:
        """Give each sample the nearest of an even spread of them."""
        from scipy.spatial import KDTree

        if len(x) <= _STAND_INS:
            return super().bin(x, count)
        spread = np.lexsort(x.T[::-1])[np.linspace(0, len(x) - 1, _STAND_INS).astype(np.intp)]
        points = _embedded(x, self.on_sphere)
        return np.asarray(spread[KDTree(points[spread]).query(points)[1]])

    @cached_property
    def roughness(self) -> FloatArray:
        """The energy that kriging minimises. On a line it is the integral of the squared slope."""
        return -2 / self.radii[0] * np.linalg.inv(self._kriging)[:-1, :-1]

    @cached_property
    def _kriging(self) -> FloatArray:
        """The distances between the landmarks, bordered so that the weights add up to 1."""
        # Arcs in place of chords would make it singular, given two pairs of antipodes.
        matrix = np.pad(self._chords(self.places) / self.radii[0], (0, 1), constant_values=1)
        matrix[-1, -1] = 0
        return matrix

    @cached_property
    def _tree(self) -> Any:
        from scipy.spatial import KDTree

        return KDTree(_embedded(self.places, self.on_sphere))

    def _nearest(self, x: FloatArray, count: int) -> tuple[FloatArray, IntArray]:
        chords, index = self._tree.query(_embedded(x, self.on_sphere), range(1, count + 1))
        return chords, index

    def _chords(self, x: FloatArray) -> FloatArray:
        from scipy.spatial.distance import cdist

        points = _embedded(x.reshape(-1, x.shape[-1]), self.on_sphere)
        return np.asarray(cdist(points, self._tree.data).reshape(*x.shape[:-1], self.size))


def _embedded(x: FloatArray, on_sphere: bool) -> FloatArray:
    """Return Euclidean coordinates; on a sphere, such that short chords are degrees."""
    if not on_sphere:
        return x
    lat, lon = np.radians(x.T)
    return np.degrees(np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
