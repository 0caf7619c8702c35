"""Kernel density estimates on an interval, from linearly binned samples.

Counts in bins add over chunks of samples, and everything else is computed from them.
"""

from __future__ import annotations

import numpy as np

from hsfd.core.arrays import FloatArray

# The share of each density that is spread evenly. A Gaussian tail falls without limit on the log
# scale, so that otherwise the places with no data would decide a log-ratio fit.
FLOOR_SHARE = 0.005

_BINS_PER_STEP = 4
_FEWEST_BINS, _MOST_BINS = 256, 2**16

# The boundary correction takes half its effect where this many samples are near.
_SAMPLES_FOR_A_SLOPE = 10.0


def bins_for(grid: FloatArray) -> FloatArray:
    """Evenly spaced bin centres that span an ascending grid and are finer than it."""
    steps = round((grid[-1] - grid[0]) / np.diff(grid).min())
    count = min(max(_BINS_PER_STEP * steps, _FEWEST_BINS), _MOST_BINS)
    return np.linspace(grid[0], grid[-1], count + 1)


def bin_samples(samples: np.ndarray, *, bins: FloatArray) -> FloatArray:
    """Share each of (k, n) samples between its two nearest bins, giving (k, bins) counts.

    NaN and samples outside the bins are not counted.
    """
    inside = (samples >= bins[0]) & (samples <= bins[-1])
    position = (np.where(inside, samples, bins[0]) - bins[0]) * ((bins.size - 1) / np.ptp(bins))
    left = np.minimum(position.astype(np.intp), bins.size - 2)
    right_share = np.minimum(position - left, 1.0)
    flat = (left + bins.size * np.arange(len(samples))[:, None]).ravel()
    size = len(samples) * bins.size
    counts = np.bincount(flat, (inside - right_share).ravel(), size)
    counts += np.bincount(flat + 1, right_share.ravel(), size)
    return np.asarray(counts, dtype=np.float64).reshape(len(samples), bins.size)


def densities_from_counts(
    counts: FloatArray, *, bins: FloatArray, grid: FloatArray, bandwidth: float | None
) -> FloatArray:
    """Positive densities (k, grid) with trapezoid integral 1; NaN for rows without counts.

    `bandwidth` is the standard deviation of the Gaussian kernel, by default each row's own.
    """
    result = np.full((len(counts), grid.size), np.nan)
    filled = counts.any(axis=1)
    if not filled.any():
        return result
    counts = counts[filled]
    width = np.ptp(bins) / (bins.size - 1)
    if bandwidth is None:
        # A peak narrower than the grid's step could fall between its points.
        spread = np.maximum(_rule_of_thumb(counts), np.median(np.diff(grid)) / width)[:, None]
    else:
        spread = np.array([[bandwidth / width]])
    heights = _corrected_heights(counts, (grid - grid[0]) / width, np.maximum(spread, 0.5))
    heights /= np.expand_dims(np.trapezoid(heights, grid), 1)
    result[filled] = (1 - FLOOR_SHARE) * heights + FLOOR_SHARE / np.ptp(grid)
    return result


def _rule_of_thumb(counts: FloatArray) -> FloatArray:
    """Silverman's bandwidth for each row, in bins."""
    sizes = counts.sum(axis=1)
    shares = counts / sizes[:, None]
    centres = np.arange(counts.shape[1])
    deviation = np.sqrt(np.maximum(shares @ centres**2 - (shares @ centres) ** 2, 0.0))
    cumulative = shares.cumsum(axis=1)
    # The margin keeps rounding from moving a quartile that falls exactly between two samples.
    quartile_range = ((cumulative > 0.25 + 1e-9) & (cumulative < 0.75 - 1e-9)).sum(axis=1)
    scale = np.where(quartile_range > 0, np.minimum(deviation, quartile_range / 1.34), deviation)
    return 0.9 * scale * sizes**-0.2


def _corrected_heights(counts: FloatArray, places: FloatArray, spread: FloatArray) -> FloatArray:
    """Unnormalised densities at `places`, for kernels of deviation `spread`; both are in bins.

    Dividing by the kernel's mass inside the interval leaves a bias where the density has a slope
    at the boundary. The local linear estimate has none but can be negative, so it enters through
    an exponent, which keeps the first estimate positive.
    """
    from scipy.special import ndtr

    level, tilt = _kernel_sums(counts, places, spread)
    level = np.maximum(level, 1e-12)  # below this is the rounding of the transform
    low, high = -places / spread, (counts.shape[1] - 1 - places) / spread
    at_low, at_high = (np.exp(-0.5 * end**2) / np.sqrt(2 * np.pi) for end in (low, high))
    mass = ndtr(high) - ndtr(low)
    mean = (at_low - at_high) / mass
    variance = np.maximum(1 + (low * at_low - high * at_high) / mass - mean**2, 1e-6)
    excess = mean * (mean - tilt / level) / variance  # local linear over local constant, less 1
    # The most extreme sample lies on the boundary, and alone it is no evidence of a slope.
    evidence = level / (level + _SAMPLES_FOR_A_SLOPE)
    return level / mass * np.exp(evidence * excess)


def _kernel_sums(counts: FloatArray, places: FloatArray, spread: FloatArray) -> list[FloatArray]:
    """Sums of exp(-z^2 / 2) and z exp(-z^2 / 2) over samples, z = (sample - place) / spread."""
    from scipy import fft

    size = counts.shape[1]
    length = fft.next_fast_len(2 * size - 1, real=True)
    z = -fft.fftfreq(length, 1 / length) / spread
    # Past 30 deviations the kernel is nothing, and exp is slow on subnormal results.
    kernel = np.exp(-0.5 * np.minimum(z**2, 900.0))
    spectrum = fft.rfft(counts, length)
    left = np.minimum(places.astype(np.intp), size - 2)
    share = places - left
    on_bins = (fft.irfft(spectrum * fft.rfft(each), length) for each in (kernel, z * kernel))
    return [sums[:, left] * (1 - share) + sums[:, left + 1] * share for sums in on_bins]
