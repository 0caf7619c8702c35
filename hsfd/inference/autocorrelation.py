"""Serial correlation of the noise: an AR(1) for each cell, times a remainder that all share.

That is prewhitening followed by a flat-topped lag window. Residuals are less correlated than the
errors behind them, so both parts are corrected by what the fit is expected to absorb.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray

_NODES = 7

_STEP = 0.01

# A noisy remainder must not make any frequency look free of noise.
_LEAST_POWER = 0.2

_CORRECTIONS = 2

# The share of the lag window that is not tapered.
_FLAT = 0.25

_PRESUMED_DEVIATIONS = 3.0

_RUNG = 0.2

_MOST_GAIN = 5.0


@dataclass(frozen=True, eq=False)
class Autocorrelation:
    """How the errors of neighbouring samples are correlated.

    Attributes
    ----------
    rho, rho_variance
        ``(cells,)``: the AR(1) coefficient, and the variance of its estimate.
    typical
        Its mean over the cells.
    remainder
        The tapered autocorrelation of the prewhitened errors, at lags 1 to ``block - 1``.
    remainder_variance
        The variance of each of those before tapering.
    absorbed
        ``(cells,)``: the residuals' variance over what it would be without correlation.
    """

    rho: FloatArray
    rho_variance: FloatArray
    typical: float
    remainder: FloatArray
    remainder_variance: float
    absorbed: FloatArray

    @classmethod
    def none(cls, cells: int) -> Self:
        """Describe independent errors."""
        return cls(np.zeros(cells), np.zeros(cells), 0.0, np.zeros(0), 0.0, np.ones(cells))

    @property
    def block(self) -> int:
        """The length of the lag window; 1 for independent errors."""
        return len(self.remainder) + 1

    @property
    def square_inflation(self) -> FloatArray:
        """``(cells,)``: by how much correlation raises the variance of a mean square."""
        return (1 + self.rho**2) / (1 - self.rho**2)

    @cached_property
    def _nodes(self) -> FloatArray:
        low, high = np.arctanh([self.rho.min(), self.rho.max()])
        return np.linspace(low, high + 1e-9, _NODES if high - low > 0.1 else 2)

    def shares(self, cells: IntArray) -> FloatArray:
        """Return the weights ``(nodes, cells)`` that interpolate `Inflation.logs` to cells."""
        index = np.arange(len(self._nodes))
        place = np.interp(np.arctanh(self.rho[cells]), self._nodes, index)
        return np.clip(1 - np.abs(place - index[:, None]), 0, None)

    def covariance(self, weights: FloatArray) -> FloatArray:
        """Return the covariance of ``weights (k, n) @ errors`` in a typical cell."""
        length = padded(weights.shape[1])
        transform = np.fft.rfft(weights, length)
        spectrum = _spectrum(self.typical, self.remainder, length) * _halves(length) / length
        transform *= np.sqrt(spectrum)
        parts = np.ascontiguousarray(transform).view(np.float64)
        return parts @ parts.T

    def inflation(self, weights: FloatArray) -> "Inflation":
        """Find what correlation does to the variance of the sums ``weights (k, n) @ errors``."""
        if self.block == 1:
            nothing = np.zeros(len(weights))
            return Inflation(np.zeros((len(weights), len(self._nodes))), nothing, nothing)
        length = padded(weights.shape[1])
        power = np.abs(np.fft.rfft(weights, length)) ** 2 + np.finfo(float).tiny
        power /= (power @ _halves(length))[:, None]
        rho = np.tanh(np.r_[self._nodes, np.arctanh(self.typical) + np.array([_STEP, 0])])
        spectra = _spectrum(rho, self.remainder, length)
        logs = np.log(power @ (spectra * _halves(length)).T)
        slope = (logs[:, -2] - logs[:, -1]) / (rho[-2] - rho[-1])
        # A sample that overstates rho also overstates the variance, so the two errors add up.
        sensitivity = slope * (slope + 4 * self.typical / (1 - self.typical**2))
        # The AR(1) has already taken up lag 1.
        filtered = np.fft.irfft(power * spectra[-1], length)
        lags = filtered[:, 2 : self.block] / filtered[:, :1] * _taper(self.block)[1:]
        lag_variance = 4 * np.sum(lags**2, axis=1) * self.remainder_variance
        return Inflation(logs[:, :-2], sensitivity.clip(0), lag_variance)


@dataclass(frozen=True, eq=False)
class Inflation:
    """The factor by which correlation multiplies the variance of k sums.

    Attributes
    ----------
    logs
        ``(k, nodes)``: its logarithm at some values of rho.
    sensitivity, lag_variance
        ``(k,)``: that logarithm has the variance ``sensitivity * rho_variance + lag_variance``.
    """

    logs: FloatArray
    sensitivity: FloatArray
    lag_variance: FloatArray


def estimate_memory(
    span: FloatArray,
    lag_one: FloatArray,
    pairs: FloatArray,
    sample: FloatArray,
    sampled: IntArray,
    *,
    independent_cells: float,
    block: int | None,
    is_serial: bool,
) -> Autocorrelation:
    """Estimate the correlation of errors from residuals.

    Parameters
    ----------
    span : (n, rank)
        Orthonormal columns that the residuals are orthogonal to.
    lag_one, pairs : (cells,)
        The residuals' lag-1 autocorrelation, and how many pairs it rests on; 0 if unknown.
    sample : (n, m)
        Standardised residuals, 0 in gaps, of the cells `sampled`.
    independent_cells
        How many independent cells those are worth.
    block
        The lag window, or None to choose.
    is_serial
        Whether the order of the samples is known to be time. If not, it takes clear evidence.
    """
    count, known = len(span), pairs > 0
    if block == 1 or not known[sampled].any():
        return Autocorrelation.none(len(pairs))
    absorption = Absorption(span)
    observed = np.average(lag_one, weights=pairs)
    common_variance = (1 - observed**2) / (pairs[known].mean() * independent_cells)
    if block is None and not is_serial:
        neutral = absorption.expect(0.0)[0]
        if abs(observed - neutral) < _PRESUMED_DEVIATIONS * common_variance**0.5:
            return Autocorrelation.none(len(pairs))

    # Cells differ from the mean only by as much as their own noise cannot explain.
    own_variance = (1 - observed**2) / np.maximum(pairs, 1e-9)
    spread = np.average((lag_one - observed) ** 2, weights=pairs) - own_variance[known].mean() * (
        1 - 1 / independent_cells
    )
    trust = max(spread, 0) / (max(spread, 0) + own_variance + 1e-12)
    shrunk = observed + trust * (lag_one - observed)
    variance = trust * own_variance + (1 - trust) ** 2 * common_variance

    rho, gain, absorbed = absorption.invert(np.r_[observed, shrunk])
    typical, rho = float(rho[0]), rho[1:]

    length = padded(count)
    power = np.abs(np.fft.rfft(sample.T, length)) ** 2 / _ar_spectrum(rho[sampled], length)
    found = _autocorrelation(power.sum(axis=0))

    def unexplained(remainder: FloatArray) -> FloatArray:
        lags = _autocorrelation(_spectrum(typical, remainder, length))[:count]
        expected = absorption.power(lags) / _ar_spectrum(typical, length)
        return (found - _autocorrelation(expected))[1:count]

    excess = unexplained(np.zeros(0))
    excess_variance = 1 / (pairs[sampled].mean() * independent_cells)
    block = min(block or _choose_block(excess, excess_variance), count)
    estimate = excess[: block - 1]
    # The fit absorbs part of the remainder too.
    for _ in range(_CORRECTIONS if block > 2 else 0):
        tapered = estimate * _taper(block)
        estimate = tapered + unexplained(tapered)[: block - 1]
    variance *= gain[1:] ** 2
    return Autocorrelation(
        rho, variance, typical, estimate * _taper(block), excess_variance, absorbed[1:]
    )


def _choose_block(excess: FloatArray, variance: float) -> int:
    """Double the window for as long as any longer one would find clearly more correlation."""
    lengths = 2 ** np.arange(1, max(int(math.log2(len(excess) / 4)), 1) + 1)
    tapers = np.clip(1 - np.arange(1, lengths[-1]) / lengths[:, None], 0, None)
    factors = 1 + 2 * tapers @ excess[: lengths[-1] - 1]
    for place, length in enumerate(lengths[:-1]):
        errors = 2 * np.sqrt(variance * np.sum((tapers[place:] - tapers[place]) ** 2, axis=1))
        slack = (2.5 * errors + 0.05) * max(factors[place], 1)
        if np.all(np.abs(factors[place:] - factors[place]) <= slack):
            # The test stops short, as it overlooks the last weak lags.
            return int(2 * length if place else length)
    return int(lengths[-1])


def _taper(block: int) -> FloatArray:
    return np.minimum((1 - np.arange(1, block) / block) / (1 - _FLAT), 1)


def _halves(length: int) -> FloatArray:
    """Count how often each frequency of a real FFT stands in the full one."""
    return np.r_[1, np.full(length // 2 - 1, 2.0), 1]


def _ar_spectrum(rho: FloatArray | float, length: int) -> FloatArray:
    column = np.asarray(rho)[..., None]
    cosines = np.cos(2 * np.pi * np.fft.rfftfreq(length))
    return (1 - column**2) / (1 + column**2 - 2 * column * cosines)


def _spectrum(rho: FloatArray | float, remainder: FloatArray, length: int) -> FloatArray:
    """Return spectra of unit variance, at the frequencies of a real FFT of `length`."""
    window = 1 + 2 * np.fft.rfft(np.r_[0, remainder], length).real
    spectra = _ar_spectrum(rho, length) * window.clip(_LEAST_POWER)
    return spectra / (spectra @ _halves(length) / length)[..., None]


def _autocorrelation(power: FloatArray) -> FloatArray:
    sums = np.fft.irfft(power)
    return sums / sums[0]


class Absorption:
    """What is left of errors once orthonormal columns ``(n, rank)`` have taken their part."""

    def __init__(self, span: FloatArray) -> None:
        self._span = np.ascontiguousarray(span.T)
        lagged = self._span[:, 1:] @ self._span[:, :-1].T
        self._lagged = (lagged + lagged.T) / 2

    def power(self, lags: FloatArray) -> FloatArray:
        """Return the residuals' expected periodogram, given the errors' autocorrelation."""
        span, count = self._span, self._span.shape[1]
        length, step = padded(count), max(budgets.WORK_VALUES // count, 1)
        power = 2 * np.fft.rfft(lags * np.arange(count, 0, -1), length).real - count
        spectrum = 2 * np.fft.rfft(lags, length).real - 1
        for rows in np.split(span, range(step, len(span), step)):
            transform = np.fft.rfft(rows, length)
            spread = np.fft.irfft(transform * spectrum, length)[:, :count]
            lost = np.fft.rfft(2 * spread - (spread @ span.T) @ span, length)
            power -= np.einsum("kf,kf->f", lost, transform.conj()).real
        return power

    def expect(self, rho: float) -> tuple[float, float]:
        """Return the lag-1 autocorrelation of an AR(1)'s residuals, and their mean square."""
        from scipy.linalg import solveh_banded

        span, (rank, count) = self._span, self._span.shape
        # The inverse of an AR(1)'s correlation matrix is tridiagonal.
        bands = np.stack([np.full(count, -rho), np.r_[1, np.full(count - 2, 1 + rho**2), 1]])
        spread = solveh_banded(bands / (1 - rho**2), span.T, check_finite=False).T
        fitted = spread @ span.T
        crossed = np.einsum("kt,kt->", spread[:, 1:], span[:, :-1])
        crossed += np.einsum("kt,kt->", spread[:, :-1], span[:, 1:])
        squares = count - np.trace(fitted)
        products = (count - 1) * rho - crossed + np.vdot(fitted, self._lagged)
        return products / squares, squares / (count - rank)

    def invert(self, observed: FloatArray) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return the rho behind each lag-1 autocorrelation, its slope in that, and `absorbed`."""
        limit = np.arctanh(max(1 - 4 / self._span.shape[1], 0.5))
        places = [np.clip(np.arctanh(observed.min()) - _RUNG / 2, -limit, limit - _RUNG)]
        table = [self.expect(np.tanh(places[0]))]
        while len(table) < 2 or (table[-1][0] < observed.max() and places[-1] < limit):
            places.append(min(places[-1] + _RUNG, limit))
            table.append(self.expect(np.tanh(places[-1])))
        lags, squares = np.array(table).T
        lags = np.maximum.accumulate(lags)
        found = np.interp(np.arctanh(observed), np.arctanh(lags), places)
        slopes = np.diff(np.tanh(places)) / np.diff(lags).clip(1e-9)
        gain = np.interp(observed, (lags[1:] + lags[:-1]) / 2, slopes.clip(1, _MOST_GAIN))
        return np.tanh(found), gain, np.interp(found, places, squares)


def padded(count: int) -> int:
    """Return a quick, even FFT length at which `count` samples do not wrap around."""
    from scipy.fft import next_fast_len

    return 2 * int(next_fast_len(count, real=True))
