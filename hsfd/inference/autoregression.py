"""Serial correlation between units, as the spectrum of an autoregression (Berk 1974).

It may have one moving-average term, which red noise under white noise needs. Residuals are less
correlated than the errors behind them, most of all beside a trend, so what the fit absorbs at each
frequency is put back, as missing data are in the EM algorithm.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, as_run, split_evenly

_MOVING_AVERAGES = -np.arange(0, 1, 0.05)
# Beyond so many lags, nothing is left of the inverse of any of those.
_MEMORY = 512
_MOST_ITERATIONS, _TOLERANCE = 50, 1e-3


@dataclass(frozen=True, eq=False)
class Autoregression:
    """The errors' autocorrelation in a typical cell.

    Attributes
    ----------
    places
        ``(units,)``: time steps since the first unit, with long breaks shortened.
    spectrum
        ``(frequencies,)``, of unit variance.
    deviations
        ``(parameters, frequencies)``: how its logarithm moves with one standard error of each
        independent parameter, were they estimated from one cell.
    kept
        ``(frequencies,)``: the share of the errors' power that the fit leaves.
    """

    places: IntArray
    spectrum: FloatArray
    deviations: FloatArray
    kept: FloatArray

    @classmethod
    def fit(
        cls,
        steps: IntArray,
        residuals: FloatArray,
        span: FloatArray,
        repeats: float,
        orders: range,
        cells: float,
    ) -> Self | None:
        """Fit the one of `orders` that the criterion of Hannan and Quinn (1979) prefers, if any.

        Parameters
        ----------
        steps : (units,)
        residuals : (units, m)
            0 in gaps. They are worth so many independent `cells`.
        span : (units, rank)
            The orthonormal columns of the fit, each of which stands for so many `repeats`.
        """
        count, gaps = len(steps), np.diff(steps)
        longest = 4 * count // max(int(np.sum(gaps > 1)), 4)  # bounds the transforms' length
        places = np.append(0, gaps.clip(max=longest).cumsum())
        periodogram = _Periodogram(places, residuals, span, repeats)
        kept, length = (1 - periodogram.leverage).clip(_TOLERANCE), _length(places)

        averages = _MOVING_AVERAGES if len(orders) > 1 else np.zeros(1)
        order = min(1, orders[-1])
        whole, ar, ma = periodogram.fit(order, averages)
        variances = _yule_walker(whole, orders[-1], averages, count)[1][:, orders]
        parameters = np.add.outer(averages < 0, orders)
        criterion = count * _mean(kept) * cells * np.log(variances)
        criterion += 2 * parameters * math.log(max(math.log(count), math.e))
        is_moving, chosen = divmod(int(criterion.argmin()), len(orders))
        if not orders[chosen]:
            return None
        if orders[chosen] != order or not is_moving:
            order, averages = orders[chosen], averages if is_moving else np.zeros(1)
            _, ar, ma = periodogram.fit(order, averages)
        spectrum = np.abs(ma / ar) ** 2 / _mean(np.abs(ma / ar) ** 2)

        # Whittle's information, from the frequencies that the fit leaves.
        delays = np.fft.rfft(np.eye(order + 2)[1:], length)
        slopes = 2 * np.vstack([delays[:order] / ar, delays[: min(is_moving, 1)] / ma]).real
        slopes -= _mean(slopes * kept)[:, None] / _mean(kept)
        information = slopes * kept @ slopes.T * count / length
        # A parameter that the record cannot tell is still within 1 of zero.
        root = np.linalg.cholesky(information + np.eye(len(slopes)))
        return cls(places, spectrum, np.linalg.solve(root, slopes), kept)

    @cached_property
    def _lags(self) -> FloatArray:
        return np.fft.irfft(self.spectrum)

    @property
    def autocorrelation(self) -> float:
        """The correlation of neighbours."""
        return float(self._lags[1])

    @cached_property
    def persistence(self) -> float:
        """The coefficient of the AR(1) with the same mean lag: what sets a block's length."""
        lags = self._lags[1 : len(self.spectrum)].clip(0)
        return float(1 - lags.sum() / (lags @ np.arange(1, len(lags) + 1))) if lags[0] > 0 else 0.0

    @cached_property
    def absorbed(self) -> float:
        """How many units' worth of variance the fit takes from such errors."""
        return len(self.places) * float(_mean((1 - self.kept) * self.spectrum))

    def unbiased(self, found: FloatArray) -> FloatArray:
        """Return the AR(1) coefficients whose residuals have the autocorrelations `found`."""
        rhos = np.sin(np.linspace(-1, 1, 17) * np.pi / 2) * most_persistent(len(self.places))
        cosines = _cosines(len(self.kept))
        moments = np.array([self.kept, self.kept * cosines])
        moments[:, [0, -1]] /= 2
        variances, covariances = moments @ _red(rhos, cosines).T
        return np.asarray(np.interp(found, covariances / variances, rhos))

    def inflation(
        self, weights: FloatArray, rhos: FloatArray
    ) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Find the factor by which correlation multiplies the variance of ``errors @ weights``.

        Returns
        -------
        factor, variance : (k,)
            For weights ``(units, k)``, with the variance of its logarithm.
        others : (k, len(rhos))
            The factor under AR(1) errors with the coefficients `rhos`, and residuals as large.
        """
        red = _red(rhos, _cosines(len(self.spectrum)))
        red *= (_mean(self.spectrum * self.kept) / _mean(red * self.kept))[:, None]
        spectra = np.vstack([self.spectrum, red, self.spectrum * self.deviations]).T
        factor, others, moves = np.hsplit(self._averaged(weights, spectra), [1, 1 + len(rhos)])
        return factor[:, 0], np.sum((moves / factor) ** 2, axis=1), others

    def excess(self, weights: FloatArray) -> FloatArray:
        """Return what correlation adds to the variance of ``errors**2 @ weights``, as shares."""
        squares = np.fft.rfft(self._lags**2).real[:, None]
        return (self._averaged(weights, squares)[:, 0] - self._lags[0] ** 2).clip(0)

    def _averaged(self, weights: FloatArray, spectra: FloatArray) -> FloatArray:
        """Average ``(frequencies, s)`` with the power of each of k columns, to ``(k, s)``."""
        spectra = np.c_[np.ones(len(spectra)), spectra]
        spectra[[0, -1]] /= 2
        sums = _power(self.places, weights) @ spectra.astype(weights.dtype) + TINY * spectra.mean(0)
        return np.asarray(sums[:, 1:] / sums[:, :1])

    def correlated(self, columns: FloatArray) -> FloatArray:
        """Multiply ``(units, k)`` by the units' correlation matrix."""
        from scipy.fft import irfft

        product, spectrum = np.empty_like(columns), self.spectrum.astype(columns.dtype)
        for some, transform in _transforms(self.places, columns.T):
            product[:, some] = irfft(transform * spectrum)[:, as_run(self.places)].T
        return product

    def retained(self, span: FloatArray) -> FloatArray:
        """Return each unit's variance after a fit of `span`, over that of uncorrelated errors."""
        red, white = (
            1 + np.vecdot(span, span @ (span.T @ product) - 2 * product)
            for product in (self.correlated(span), span)
        )
        # A unit that is fitted exactly keeps nothing of either.
        return np.asarray((red + _TOLERANCE) / (white + _TOLERANCE), float)


class _Periodogram:
    """The residuals' power at each frequency, and the share of the errors' that the fit took."""

    def __init__(
        self, places: IntArray, residuals: FloatArray, span: FloatArray, repeats: float
    ) -> None:
        seen = residuals != 0
        seen = seen[:, :1] if seen.all() else seen
        pairs = np.fft.irfft(_power(places, seen.astype(float)).sum(axis=0))
        self.count, self.pairs, self.repeats = len(places), pairs / pairs[0], repeats
        self.power = _power(places, residuals).sum(axis=0) / np.vdot(residuals, residuals)
        # Sorted from slow to fast, the fit's columns take all but uncorrelated parts of the errors.
        neighbours = span[1:].T @ span[:-1]
        self.columns = _power(places, (np.linalg.eigh(neighbours + neighbours.T)[1].T @ span.T).T)
        if repeats > 1:
            from scipy.ndimage import uniform_filter1d

            # A column that stands for several has their power on average over near frequencies.
            width = 2 * round(repeats * float(np.vdot(span, span)) / span.shape[1]) + 1
            uniform_filter1d(self.columns, width, output=self.columns, mode="mirror")
        self.leverage = (self.columns.sum(axis=0, dtype=float) * repeats / self.count).clip(0, 1)
        self.within_units = 1 - self._means(np.ones(len(self.power)))

    def fit(self, order: int, averages: FloatArray) -> tuple[FloatArray, np.ndarray, np.ndarray]:
        """Return the errors' periodogram, and the AR and MA transfer functions that suit it."""
        whole, delay = self.power, np.exp(-1j * np.linspace(0, np.pi, len(self.power)))
        for _ in range(_MOST_ITERATIONS):
            filters, variances = _yule_walker(whole, order, averages, self.count)
            best = variances[:, -1].argmin()
            ar, ma = np.fft.rfft(filters[best], len(self.pairs)), 1 + averages[best] * delay
            earlier, whole = whole, self._restored(variances[best, -1] * np.abs(ma / ar) ** 2)
            if abs(whole[0] - earlier[0]) < _TOLERANCE * whole[0]:
                break
        return whole, ar, ma

    def _means(self, spectrum: FloatArray) -> FloatArray:
        """Average each column's power times a spectrum over the frequencies."""
        both_sides = np.r_[spectrum[0], 2 * spectrum[1:-1], spectrum[-1]] / (2 * len(spectrum) - 2)
        return np.asarray(self.columns @ both_sides.astype(self.columns.dtype), float)

    def _restored(self, spectrum: FloatArray) -> FloatArray:
        """Add to the power what the fit and the gaps take from errors with this spectrum."""
        lags = np.fft.irfft(spectrum)
        expected = np.fft.rfft(lags * self.pairs).real - 2 * self.leverage * spectrum
        taken = (self._means(spectrum) + self.within_units * lags[0]) * self.repeats
        expected += taken.astype(self.columns.dtype) @ self.columns / self.count
        # That is approximate, and under a sharp peak would go negative and feed the peak.
        expected = expected.clip(0)
        # Where power leaks in instead, it is scaled down, and so stays positive.
        return spectrum + (self.power - expected) * spectrum / expected.clip(spectrum)


def _yule_walker(
    periodogram: FloatArray, order: int, averages: FloatArray, count: int
) -> tuple[FloatArray, FloatArray]:
    """For each moving average, return the whitening filter and the variance left at each order.

    That is infinite where the moving average outweighs the autoregression. Such a model has a notch
    at the lowest frequencies, and would pass off what a fitted trend took as never there.
    """
    if len(periodogram) > 2 * (reach := order + _MEMORY):
        periodogram = np.fft.hfft(np.fft.irfft(periodogram)[: reach + 1])[: reach + 1]
    undone = periodogram * _red(-averages, _cosines(len(periodogram)))
    covariances, theta = np.fft.irfft(undone)[:, : order + 1], averages[:, None]
    filters, variances = np.zeros_like(covariances), covariances.copy()
    filters[:, 0], gains = 1, np.ones_like(variances)
    for lag in range(1, order + 1):  # Levinson's recursion
        partial = np.vecdot(filters[:, :lag], covariances[:, lag:0:-1]) / variances[:, lag - 1]
        partial = partial.clip(-most_persistent(count), most_persistent(count))
        filters[:, : lag + 1] -= partial[:, None] * filters[:, lag::-1]
        variances[:, lag] = variances[:, lag - 1] * (1 - partial**2)
        gains[:, lag] = gains[:, lag - 1] * (1 - partial)
    return filters, np.where((theta < 0) & (gains > 1 + theta), np.inf, variances)


def _cosines(frequencies: int) -> FloatArray:
    return np.cos(np.linspace(0, np.pi, frequencies))


def _red(rhos: FloatArray, cosines: FloatArray) -> FloatArray:
    """Return the spectra ``(rhos, frequencies)`` of AR(1) errors with innovations of variance 1."""
    return 1 / (np.outer(-2 * rhos, cosines) + 1 + rhos[:, None] ** 2)


def most_persistent(count: int) -> float:
    """Return the AR(1) coefficient whose time scale is a quarter of a record; more is a trend."""
    return count / (count + 4)


def _length(places: IntArray) -> int:
    """Return a quick, even FFT length at which the record does not wrap around."""
    from scipy.fft import next_fast_len

    return 2 * int(next_fast_len(int(places[-1]) + 1, real=True))


def _transforms(places: IntArray, rows: FloatArray) -> Iterator[tuple[slice, np.ndarray]]:
    """Transform rows with zeros in breaks, a few at a time so that they stay in the cache."""
    from scipy.fft import rfft

    length, taken = _length(places), as_run(places)
    for some in split_evenly(len(rows), budgets.STRIP_VALUES * 4 // length):
        series = np.zeros((len(rows[some]), length), rows.dtype)
        series[:, taken] = rows[some]
        yield some, rfft(series, overwrite_x=True)


def _power(places: IntArray, columns: FloatArray) -> FloatArray:
    """Return the squared transform of each column, ``(columns, frequencies)``."""
    power = np.empty((columns.shape[1], _length(places) // 2 + 1), columns.dtype)
    for some, transform in _transforms(places, columns.T):
        power[some] = transform.real**2 + transform.imag**2
    return power


def _mean(spectra: FloatArray) -> FloatArray:
    return np.asarray(np.trapezoid(spectra) / (spectra.shape[-1] - 1))
