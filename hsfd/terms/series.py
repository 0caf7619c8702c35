"""A term's basis for inference: a short series of modes, ordered from smooth to rough.

Least squares on such a series (a series estimator, Newey 1997) has next to no smoothing bias,
whatever bandwidth the fit chose.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import ClassVar

import numpy as np
from numpy.polynomial.chebyshev import chebvander

from hsfd.arrays import BoolArray, FloatArray
from hsfd.sbf.grids import Circle, Continuum, Grid, Levels, row_products

_MOST_MODES = 160
_SAMPLES_PER_TREND_MODE = 20


@dataclass(frozen=True, eq=False)
class Modes(ABC):
    """`count` functions of one predictor, of which the first is the constant."""

    grid: Grid
    count: int

    has_line: ClassVar[bool] = False
    """Whether the second is a straight line."""

    @property
    @abstractmethod
    def frequencies(self) -> FloatArray:
        """How fast each mode oscillates: below 1 for those that are never shrunk."""

    @abstractmethod
    def at(self, x: FloatArray) -> FloatArray:
        """Evaluate the modes, ``(len(x), count)``."""


class LevelModes(Modes):
    """The constant, and an indicator of each level but the first."""

    @property
    def frequencies(self) -> FloatArray:
        """Zero: levels have no order."""
        return np.zeros(self.count)

    def at(self, x: FloatArray) -> FloatArray:
        """Evaluate the indicators."""
        index = np.arange(self.count)
        return ((x[:, None] == index) | (index == 0)).astype(float)


class FourierModes(Modes):
    """Sines and cosines on a cycle."""

    grid: Circle

    @property
    def frequencies(self) -> FloatArray:
        """Turns in one cycle."""
        return np.ceil(np.arange(self.count) / 2)

    def at(self, x: FloatArray) -> FloatArray:
        """Evaluate the waves."""
        # Powers are far quicker than sines. Each of these holds a sine and then a cosine.
        turn = np.exp(-2j * np.pi * (x - self.grid.lower) / self.grid.span)
        waves = 1j * np.vander(turn, self.count // 2 + 1, increasing=True)
        return waves.view(float)[:, 1 : self.count + 1]


class CosineModes(Modes):
    """A line, a parabola and cosines, made orthonormal (Eubank and Speckman 1990).

    The two polynomials free the slopes at the ends, where every cosine is flat.
    """

    has_line = True

    @property
    def frequencies(self) -> FloatArray:
        """Half turns over the range, roughly."""
        return (np.arange(self.count) - 0.5).clip(0)

    def at(self, x: FloatArray) -> FloatArray:
        """Evaluate the orthonormal modes."""
        return self._raw(x) @ self._orthonormaliser

    def _raw(self, x: FloatArray) -> FloatArray:
        points = self.grid.points
        along = np.interp(x, points, np.linspace(0, 1, len(points)))
        line = (x - points[0]) / (points[-1] - points[0])
        cosines = chebvander(np.cos(np.pi * along), max(self.count - 3, 0)).T  # by a recurrence
        return np.vstack([cosines[0], line, along**2, cosines[1:]])[: self.count].T

    @cached_property
    def _orthonormaliser(self) -> FloatArray:
        points, fine = self.grid.points, 8 * self.count
        places = (np.arange(fine) + 0.5) / fine * (len(points) - 1)
        raw = self._raw(np.interp(places, np.arange(len(points)), points))
        return np.linalg.inv(np.linalg.qr(raw / math.sqrt(fine), mode="r"))


@dataclass(frozen=True, eq=False)
class TermSeries:
    """Products of the modes of a term's axes.

    Attributes
    ----------
    is_joint
        Whether it is an interaction, centred along both axes, and not a curve for each level.
    scale
        The typical size of a numeric ``by``, which is the last column of the term's values.
    centred
        False for a varying coefficient that holds its own mean.
    """

    axes: tuple[Modes, ...]
    is_joint: bool = False
    scale: float | None = None
    centred: bool = True

    def _combine(self, operation: np.ufunc, by_axis: Sequence[np.ndarray]) -> np.ndarray:
        return np.ravel(reduce(operation.outer, by_axis))

    @property
    def size(self) -> int:
        """The number of modes."""
        return math.prod(axis.count for axis in self.axes)

    @cached_property
    def anchors(self) -> BoolArray:
        """The modes that centring determines, because other terms hold them."""
        held = [self.centred, self.is_joint]
        constant = [(np.arange(a.count) == 0) & h for a, h in zip(self.axes, held, strict=False)]
        return self._combine(np.logical_or, constant)

    @cached_property
    def frequencies(self) -> FloatArray:
        """How fast each mode oscillates."""
        return self._combine(np.hypot, [axis.frequencies for axis in self.axes])

    @cached_property
    def roughness(self) -> FloatArray:
        """Each mode's squared curvature; 0 for those that are never shrunk, such as a line."""
        free = self.anchors | (self.frequencies < 1) & (not self.is_joint)
        return np.where(free, 0, self.frequencies**4)

    @property
    def can_bend(self) -> bool:
        """Whether it is a straight line plus further modes, so that linearity can be tested."""
        return self.axes[0].has_line and not self.is_joint and bool(self.roughness.any())

    def centring(self, products: FloatArray) -> FloatArray:
        """Turn the anchors' inner products with the modes into the constraints that centre them."""
        if self.is_joint or len(self.axes) == 1:
            return products
        # Each level's difference from the first averages zero over all samples, as in `PerLevel`.
        count = self.axes[1].count
        constraints = np.kron(products[..., :1, ::count], np.eye(count))
        constraints[..., 0, :] = products[..., 0, :]
        return constraints

    def columns(self, values: FloatArray) -> FloatArray:
        """Evaluate the modes at the samples, ``(n, size)``."""
        modes = reduce(row_products, [a.at(a.grid.own(values, k)) for k, a in enumerate(self.axes)])
        return modes if self.scale is None else modes * (values[:, -1:] / self.scale)

    @cached_property
    def readout(self) -> FloatArray:
        """The modes on the component's grid, ``(points, size)``."""
        modes = reduce(np.kron, [axis.at(axis.grid.points) for axis in self.axes])
        return modes / (self.scale or 1)


CONSTANT = TermSeries((LevelModes(Levels(1), 1),), centred=False)


def kernel_modes(grid: Continuum, x: FloatArray, wanted: float) -> Modes:
    """Return about `wanted` modes that suit the grid, and no more than `x` has values."""
    distinct = len(np.unique(x))
    if isinstance(grid, Circle):
        return FourierModes(grid, min(round(wanted) | 1, distinct))  # the waves come in pairs
    return CosineModes(grid, min(round(wanted), distinct))


def series_length(x: FloatArray, windows: float) -> float:
    """Return how many modes a curve needs whose range holds so many bandwidths."""
    most: float = _MOST_MODES
    if (np.diff(x) >= 0).all() or (np.diff(x) <= 0).all():
        # A flexible trend would absorb the very frequencies that show the autocorrelation.
        most = min(len(x) / _SAMPLES_PER_TREND_MODE, most)
    return max(2.3 * len(x) ** 0.25, min(1.5 * windows + 2, most))
