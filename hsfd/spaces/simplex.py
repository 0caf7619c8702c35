"""Compositions, the shares of a whole, and their geometries, which densities have too."""

import math
from dataclasses import KW_ONLY, dataclass
from numbers import Real
from typing import ClassVar, Literal

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.geometry import Geometry, Transform, WeightedGeometry
from hsfd.inputs.faults import largest, mass_faults
from hsfd.spaces.measure import Quadrature, counting
from hsfd.spaces.space import OneDimensionalSpace

# Logs within this bound can be exponentiated, summed and divided by one another in float64.
_SAFE_LOG = 300.0

# exp() of anything much lower is 0, which is outside the space.
_LOWEST_LOG = -690.0


@dataclass(frozen=True, repr=False)
class Simplex(OneDimensionalSpace):
    """Compositions. Inputs may be counts or amounts, and need not sum to `total`.

    Parameters
    ----------
    dim : str
        The dimension of the parts.
    total : float
        What the parts of a result sum to.
    metric : {"aitchison", "euclidean"}
        ``"aitchison"`` compares ratios of parts (Jeon and Park 2020, section 2.1).
        ``"euclidean"`` compares the shares, and allows zeros.
    zeros : float, optional
        Under ``"aitchison"``, the share out of `total` that stands in for zeros.

    Examples
    --------
    >>> f = xr.DataArray([1, 3], dims="fuel")
    >>> Simplex("fuel").add(f, f).values
    array([0.1, 0.9])
    """

    kind: ClassVar[str] = "simplex"
    element: ClassVar[str | None] = "composition"

    _: KW_ONLY
    total: float = 1
    metric: Literal["aitchison", "euclidean"] = "aitchison"
    zeros: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "total", positive_number("total", self.total))
        object.__setattr__(self, "zeros", checked_zeros(self.metric, "aitchison", self.zeros))
        if self.zeros is not None and self.zeros >= self.total:
            raise ValueError(f"zeros={self.zeros} must be a small share of total={self.total}.")

    def quadrature(self, like: xr.DataArray) -> list[Quadrature]:
        """Count the parts, whatever their labels."""
        return [counting(self.dim, like.sizes[self.dim])]

    def geometry(self, like: xr.DataArray) -> Geometry:
        """Build the metric's geometry for the parts of `like`."""
        weights = np.ones(like.sizes[self.dim])
        return normalised_geometry(weights, metric=self.metric, total=self.total, zeros=self.zeros)

    def response_units(self, like: xr.DataArray) -> str | None:
        """Give the units of a share, for the totals that have any."""
        return {1.0: "1", 100.0: "%"}.get(self.total)


def positive_number(name: str, value: object) -> float:
    """Read an option that must be a positive, finite number."""
    if isinstance(value, bool) or not isinstance(value, Real):
        raise TypeError(f"{name} must be a positive number, not {value!r}.")
    if not 0 < float(value) < math.inf:
        raise ValueError(f"{name} must be positive and finite, not {value!r}.")
    return float(value)


def checked_zeros(metric: str, log_ratio_metric: str, zeros: float | None) -> float | None:
    """Check the metric, and return the replacement for zeros as a plain number."""
    if metric not in (log_ratio_metric, "euclidean"):
        raise ValueError(f'metric must be "{log_ratio_metric}" or "euclidean", not {metric!r}.')
    if zeros is not None and metric == "euclidean":
        raise ValueError('metric="euclidean" takes zeros as they are. Leave out zeros=.')
    return None if zeros is None else positive_number("zeros", zeros)


def normalised_geometry(
    weights: FloatArray, *, metric: str, total: float, zeros: float | None
) -> Geometry:
    """Build the geometry of elements that integrate to `total` under `weights`."""
    if metric == "euclidean":
        return SharesGeometry(weights, total)
    return LogRatioGeometry(weights, total, zeros)


@dataclass(frozen=True, eq=False)
class LogRatioGeometry(WeightedGeometry):
    """Positive functions up to a constant factor, whose flat coordinates are centred logs.

    The work is in float64, because centring cancels the leading digits of the logs.
    """

    transform: ClassVar[Transform | None] = Transform("centred log", "centred log-ratio", "clr")

    total: float = 1.0
    zeros: float | None = None

    def lift(self, vectors: FloatArray) -> FloatArray:
        """Take logs."""
        return np.log(self._without_zeros(vectors), dtype=np.float64)

    def flatten(self, vectors: FloatArray) -> FloatArray:
        """Take centred logs."""
        return self._centre(self.lift(vectors))

    def decode(self, coordinates: FloatArray) -> FloatArray:
        """Exponentiate and normalise."""
        # The maximum of each short row is slow to find, so shift only when it is needed.
        if largest(coordinates) > _SAFE_LOG:
            shifted = coordinates - coordinates.max(axis=-1, keepdims=True)
            coordinates = np.maximum(shifted, _LOWEST_LOG)
        return self._normalise(np.exp(coordinates, dtype=np.float64))

    def as_predicted(self, coordinates: FloatArray) -> FloatArray:
        """Change nothing, since any centred logs are those of a valid response."""
        return coordinates

    def add(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Multiply and normalise."""
        values = self._directly(np.multiply, f, self._without_zeros(g))
        return super().add(f, g) if values is None else values

    def subtract(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Divide and normalise."""
        values = self._directly(np.divide, f, self._without_zeros(g))
        return super().subtract(f, g) if values is None else values

    def scale(self, f: FloatArray, c: FloatArray) -> FloatArray:
        """Raise to a power and normalise."""
        values = self._directly(np.power, f, c)
        return super().scale(f, c) if values is None else values

    def squared_distance(self, f: FloatArray, g: FloatArray) -> FloatArray:
        """Centre the difference of the logs, rather than each."""
        return self.square(self._centre(self.lift(f) - self.lift(g)))

    def vector_faults(self, vectors: FloatArray) -> IntArray:
        """Refuse negative values, and zeros unless there is a value to replace them."""
        return mass_faults(vectors, self.weights, allow_zeros=self.zeros is not None)

    def _directly(self, ufunc: np.ufunc, f: FloatArray, other: FloatArray) -> FloatArray | None:
        """Work on the values, which is faster than on their logs; None if that overflows."""
        try:
            with np.errstate(over="raise", under="raise"):
                return self._normalise(ufunc(self._without_zeros(f), other, dtype=np.float64))
        except FloatingPointError:
            return None

    def _centre(self, logs: FloatArray) -> FloatArray:
        """Subtract each element's mean, in place."""
        logs -= self.integral(logs) / self.weights.sum()
        return logs

    def _normalise(self, values: FloatArray) -> FloatArray:
        """Scale each element to the total, in place."""
        values *= self.total / self.integral(values)
        return values

    def _without_zeros(self, values: FloatArray) -> FloatArray:
        if self.zeros is None:
            return values
        # Scaling the replacement up equals normalising the element and then replacing.
        return np.where(values == 0, self.integral(values) * (self.zeros / self.total), values)


@dataclass(frozen=True, eq=False)
class SharesGeometry(WeightedGeometry):
    """Plain vectors, of which the responses are those >= 0 that integrate to `total`."""

    total: float = 1.0

    def encode(self, values: FloatArray) -> FloatArray:
        """Normalise."""
        return values * (self.total / self.integral(values))

    def project(self, coordinates: FloatArray) -> FloatArray:
        """Find the nearest response in the weighted norm, exactly.

        It is ``max(x - level, 0)`` for the level that gives the right integral. Each set of
        the k largest values proposes a level; none is too high and the true support's is
        right, so the answer is the highest.
        """
        # A shift leaves the answer unchanged, and keeps `total` from being lost to rounding.
        x = np.subtract(coordinates, coordinates.max(axis=-1, keepdims=True), dtype=np.float64)
        order = np.argsort(-x, axis=-1)
        weights = self.weights[order]
        mass = np.cumsum(weights * np.take_along_axis(x, order, axis=-1), axis=-1)
        level = ((mass - self.total) / np.cumsum(weights, axis=-1)).max(axis=-1, keepdims=True)
        return np.maximum(x - level, 0)

    def faults(self, values: FloatArray) -> IntArray:
        """Refuse negative values and elements with nothing to normalise."""
        return mass_faults(values, self.weights, allow_zeros=True)
