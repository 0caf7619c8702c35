"""What the generators share: checks of their options, and random processes."""

from numbers import Integral

import numpy as np

from hsfd.arrays import FloatArray


def check_count(name: str, value: int, *, least: int = 1) -> None:
    """Refuse a size that is not a whole number of at least `least`."""
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}.")


def autoregressive(
    rng: np.random.Generator, shape: tuple[int, ...], persistence: float
) -> FloatArray:
    """Draw stationary AR(1) series of unit variance along the first axis."""
    from scipy.signal import lfilter

    if not -1 < persistence < 1:
        raise ValueError(
            f"persistence is a lag-one autocorrelation and must lie strictly between -1 and 1, "
            f"not {persistence}."
        )
    shocks = rng.standard_normal(shape)
    # The first value keeps its full variance, so that the series needs no burn-in.
    shocks[1:] *= np.sqrt(1 - persistence**2)
    return lfilter([1.0], [1.0, -persistence], shocks, axis=0)


def serial_noise(
    rng: np.random.Generator, n: int, modes: FloatArray, *, noise: float, persistence: float
) -> FloatArray:
    """Mix `modes` (k, *shape) by AR(1) scores into errors (n, *shape) of RMS `noise`."""
    if not 0 <= noise < np.inf:
        raise ValueError(f"noise is a standard deviation and must be 0 or more, not {noise}.")
    scores = autoregressive(rng, (n, len(modes)), persistence)
    size = np.sqrt((modes**2).sum(axis=0).mean())
    return np.tensordot(scores, modes * (noise / size), axes=1)


def bump(x: FloatArray, centre: float, width: float) -> FloatArray:
    """A Gaussian curve of height 1."""
    return np.exp(-0.5 * ((x - centre) / width) ** 2)
