"""Checks on the options that kernel terms share."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from hsfd.core.kernels import KERNELS
from hsfd.terms.scales import Scale

DEFAULT_PENALTY = 1.0
MOST_GRID_POINTS = 2000
MOST_CANDIDATES = 2000


def frozen(value: Any) -> Any:
    """Return a sequence as a tuple, and anything else as it is, with plain Python numbers."""
    if isinstance(value, list | tuple):
        return tuple(frozen(item) for item in value)
    if np.ndim(value) > 0:
        return frozen(list(np.asarray(value)))
    if hasattr(value, "__array__"):
        item = np.asarray(value)[()]
        return item if np.asarray(item).dtype.kind in "mMO" else item.item()
    return value


def check_kernel(kernel: str, penalty: float | None) -> None:
    """Refuse an unknown kernel or a negative penalty."""
    if kernel not in KERNELS:
        raise ValueError(f"Unknown kernel {kernel!r}. Use one of {', '.join(map(repr, KERNELS))}.")
    if penalty is not None and not (isinstance(penalty, Real) and 0 <= penalty <= 1e6):
        raise ValueError(f"penalty must be None, or at least 0 and at most 1e6, not {penalty!r}.")


def check_grid(points: Any) -> None:
    """Refuse a number of grid points that is not usable."""
    if not isinstance(points, Integral):
        raise TypeError(f"grid must be a whole number of points, such as 41, not {points!r}.")
    if not 2 <= int(points) <= MOST_GRID_POINTS:
        raise ValueError(f"grid must have 2 to {MOST_GRID_POINTS:,} points, not {points:,}.")


def check_bandwidths(values: tuple[Any, ...]) -> None:
    """Refuse what cannot be a bandwidth in any units."""
    if not 1 <= len(values) <= MOST_CANDIDATES:
        raise ValueError(f"Give 1 to {MOST_CANDIDATES:,} bandwidths, not {len(values):,}.")
    for value in values:
        if isinstance(value, int | float) and not 0 < value < math.inf:
            raise ValueError(f"A bandwidth must be positive and finite, not {value!r}.")


def read_bandwidth(scale: Scale, value: Any) -> float:
    """Return a bandwidth on the predictor's numeric scale."""
    bandwidth = scale.length(value)
    check_bandwidths((bandwidth,))
    return bandwidth


def rounded_up(value: float) -> str:
    """Return a number just above `value`, to four digits."""
    step = 10.0 ** (math.floor(math.log10(value)) - 3)
    return f"{(math.floor(value / step * (1 + 1e-6)) + 1) * step:.4g}"
