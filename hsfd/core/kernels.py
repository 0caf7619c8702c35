"""Baseline kernels on [-1, 1], up to a constant that the normalisation removes."""

from collections.abc import Callable

import numpy as np

from hsfd.core.arrays import FloatArray


def epanechnikov(u: FloatArray) -> FloatArray:
    """Return ``1 - u**2`` inside the window and 0 outside."""
    return np.maximum(1.0 - u * u, 0.0)


def biweight(u: FloatArray) -> FloatArray:
    """Return ``(1 - u**2)**2`` inside the window and 0 outside."""
    return np.square(epanechnikov(u))


def triangular(u: FloatArray) -> FloatArray:
    """Return ``1 - |u|`` inside the window and 0 outside."""
    return np.maximum(1.0 - np.abs(u), 0.0)


KERNELS: dict[str, Callable[[FloatArray], FloatArray]] = {
    kernel.__name__: kernel for kernel in (epanechnikov, biweight, triangular)
}
