"""What densities and compositions share: a total, a choice of metric, and zeros."""

import math
from numbers import Real

from hsfd.core.arrays import FloatArray
from hsfd.core.geometries.log_ratio import LogRatioGeometry
from hsfd.core.geometries.shares import SharesGeometry
from hsfd.core.geometry import Geometry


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
