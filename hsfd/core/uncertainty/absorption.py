"""How much of correlated errors a least-squares fit absorbs."""

import numpy as np

from hsfd.core.arrays import FloatArray

_RUNG = 0.2
_MOST_GAIN = 5.0
_SLAB_VALUES = 2**20


class Absorption:
    """What is left of errors once orthonormal columns ``(n, rank)`` have taken their part."""

    def __init__(self, span: FloatArray) -> None:
        self._span = np.ascontiguousarray(span.T)
        lagged = self._span[:, 1:] @ self._span[:, :-1].T
        self._lagged = (lagged + lagged.T) / 2

    def power(self, lags: FloatArray) -> FloatArray:
        """Return the residuals' expected periodogram, given the errors' autocorrelation."""
        span, count = self._span, self._span.shape[1]
        length, step = padded(count), max(_SLAB_VALUES // count, 1)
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
