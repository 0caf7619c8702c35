"""What the errors of all cells have in common, and how that fills their gaps.

It is worked out from some picked cells, so that the rest can go strip by strip.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, BoolArray, FloatArray, IntArray, split_evenly
from hsfd.streaming.draws import strips

_PICKED = 128

# Up to the first number of modes count if needed to hold this share of the variance, and up to the
# second if they stand out. Only the first are kriged, as each row with gaps solves a system.
_MODES, _MOST_MODES, _EXPLAINED = 12, 32, 0.995

# Of the mean spread. A cell that has hardly varied must not sway the others when it does.
_LEAST_SCALE = 0.03

# In root mean squares. Errors are clipped there, so that one outage does not hide all memory.
_LARGEST_ERROR = 5

# What the joins between blocks may take from a lag-1 autocorrelation.
_LOST_CORRELATION = 0.02


@dataclass(frozen=True, eq=False)
class Modes:
    """The principal components of standardised training errors.

    Attributes
    ----------
    errors
        ``(n, cells)`` in flat coordinates with NaN in gaps, run by run in time order, clipped.
    scales, rho
        ``(cells,)``: the spread, NaN without errors, and the lag-1 autocorrelation.
    picked, vectors, variances
        m of the cells, their k leading modes ``(m, k)``, and the variances along all m modes.
    """

    errors: FloatArray
    scales: FloatArray
    rho: FloatArray
    picked: IntArray
    vectors: FloatArray
    variances: FloatArray

    @classmethod
    def of(cls, errors: FloatArray, keys: IntArray) -> Self:
        """Take the errors, and the `TimeSteps.keys` of their rows."""
        breaks = np.flatnonzero(np.diff(keys) != 1)
        counts, pairs = np.full((2, errors.shape[1]), len(errors)) - [[0], [1 + len(breaks)]]
        squares, products = np.empty((2, errors.shape[1]))
        for cells in strips(errors):
            values = errors[:, cells].astype(np.float64, copy=False)
            if not (seen := values == values).all():
                values, both = np.where(seen, values, 0), np.delete(seen[1:] & seen[:-1], breaks, 0)
                counts[cells], pairs[cells] = seen.sum(axis=0), both.sum(axis=0)
            squares[cells] = _dot(values, values) / counts[cells].clip(1)
            lagged = _dot(values[1:], values[:-1]) - _dot(values[breaks + 1], values[breaks])
            products[cells] = lagged / pairs[cells].clip(1)
        rho = (products / (squares + TINY)).clip(-0.99, 0.99)
        scales = np.sqrt(np.where(counts > 0, squares, np.nan))
        least = _LEAST_SCALE * np.nanmean(scales) + TINY
        picked = np.flatnonzero(counts > 0)
        if len(picked) > _PICKED:
            weights = counts[picked] * np.minimum(scales[picked], least) + TINY
            rng = np.random.default_rng(0)
            picked = np.sort(rng.choice(picked, _PICKED, False, weights / weights.sum()))
        scales = np.maximum(scales, least)
        limits = (_LARGEST_ERROR * scales).astype(errors.dtype)
        errors = errors.clip(-limits, limits)
        sample = zero_gaps(errors.take(picked, axis=1) / scales[picked])
        variances, vectors = np.linalg.eigh(sample.T @ sample / len(sample))
        variances, vectors = variances[::-1], vectors[:, ::-1]
        enough = 1 + np.searchsorted(variances.cumsum(), _EXPLAINED * variances.sum())
        most = np.clip(
            np.sum(variances > max(4 * variances[len(picked) // 2], 0.5)), _MODES, _MOST_MODES
        )
        count = min(enough, most, max(len(sample) // 4, 1))
        return cls(errors, scales, rho, picked, vectors[:, :count].copy(), variances)

    @property
    def independent_cells(self) -> float:
        """How many independent cells the picked ones are worth: tr(C)^2 / tr(C^2)."""
        return max(float(self.variances.sum() ** 2 / (self.variances @ self.variances + TINY)), 1)

    @cached_property
    def unbroken_length(self) -> int:
        """The `unbroken_length` of the picked cells."""
        return unbroken_length(self.rho[self.picked])

    @cached_property
    def weights(self) -> FloatArray:
        """``(m, k)``: what turns errors of the picked cells into scores."""
        return self.vectors / self.scales[self.picked, None]

    def carried(
        self, errors: FloatArray, keys: IntArray, cells: IntArray
    ) -> tuple[FloatArray, IntArray]:
        """Fill each gap in ``(n, t)`` from its cell's last error, as an AR(1).

        Also give the gaps' flat places. A cell without training errors becomes 0.
        """
        unknown = np.isnan(self.scales[cells])
        if not (unknown.any() or np.isnan(np.ones(len(errors)) @ errors).any()):
            return errors.astype(np.float64, copy=False), np.arange(0)
        errors = errors.astype(np.float64, order="C")
        errors[:, unknown] = 0
        columns, rows = np.divmod(by_cell := np.flatnonzero(np.isnan(errors).T), len(errors))
        is_first = (np.diff(by_cell, prepend=-1) > 1) | (rows == 0)
        last = rows[is_first][is_first.cumsum() - 1] - 1
        decay = self.rho[cells].clip(0)[columns] ** np.abs(keys[rows] - keys[last])
        places = rows * len(cells) + columns
        errors.put(places, np.where(last < 0, 0, decay * errors.take(last * len(cells) + columns)))
        return errors, places

    @cached_property
    def _signal(self) -> tuple[int, float]:
        """How many modes are worth kriging, and the variance along the others."""
        count = min(self.vectors.shape[1], _MODES)
        noise = max(self.variances[count:].sum() / max(len(self.picked) - count, 1), 1e-4)
        return int(np.sum(self.variances[:count] > 2 * noise)), noise

    def kriged(self, sample: FloatArray, gaps: BoolArray) -> FloatArray:
        """Return the expected leading scores of the picked cells ``(n, m)``, 0 in their `gaps`."""
        count, noise = self._signal
        vectors = self.vectors[:, :count]
        whole = np.diag(1 + noise / (self.variances[:count] - noise))
        scores = sample @ self.weights[:, :count]
        products = (vectors[:, :, None] * vectors[:, None]).reshape(len(vectors), -1)
        gappy = np.flatnonzero(gaps.any(axis=1)) if count else np.arange(0)
        for part in split_evenly(len(gappy), budgets.STRIP_VALUES // (count**2 or 1)):
            rows = gappy[part]
            gram = whole - (gaps[rows] @ products).reshape(-1, count, count)
            scores[rows] = np.linalg.solve(gram, scores[rows, :, None])[..., 0]
        return scores

    @cached_property
    def loadings(self) -> FloatArray:
        """The regression of every cell's error on the scores that `kriged` gives."""
        scores = zero_gaps(self.errors[:, self.picked]) @ self.weights[:, : self._signal[0]]
        weights = (scores / self.variances[: scores.shape[1]].clip(1e-4) / len(scores)).T
        return np.hstack([weights @ zero_gaps(self.errors[:, cut]) for cut in strips(self.errors)])

    def completed(self, values: FloatArray) -> FloatArray:
        """Fill the gaps in standardised errors ``(n, cells)``, and keep their spread.

        A gap is kriged from the rest of its row, and borrows what kriging misses from another row
        of its cell, scaled to make up the cell's variance.
        """
        if not (gaps := np.isnan(values) & ~np.isnan(self.scales)).any():
            return values
        sample, filled = values[:, self.picked] * self.scales[self.picked], values.copy()
        scores = self.kriged(zero_gaps(sample), np.isnan(sample))
        for cut in strips(values):
            part, missing = zero_gaps(values[:, cut]), gaps[:, cut]
            counts = np.sum(~missing, axis=0).clip(1)
            guess = scores @ (self.loadings[:, cut] / self.scales[cut])
            others = (np.arange(len(part))[:, None] + len(part) // 2) % counts
            rows = np.take_along_axis(np.argsort(missing, axis=0, kind="stable"), others, axis=0)
            missed = np.take_along_axis(part - guess, rows, axis=0)
            explained = _dot(guess, guess * missing) / missing.sum(axis=0).clip(1)
            lacking = (_dot(part, part) / counts - explained).clip(0)
            missed *= np.sqrt(lacking * len(part) / (_dot(missed, missed) + TINY))
            np.copyto(filled[:, cut], guess + missed, where=missing)
        return filled


def unbroken_length(rho: FloatArray) -> int:
    """Return how long blocks must be, for their joins to spare most cells' autocorrelations."""
    return max(math.ceil(np.quantile(np.abs(rho), 0.9) / _LOST_CORRELATION), 1)


def zero_gaps(values: FloatArray) -> FloatArray:
    """Put 0 for NaN, without a copy if there is none."""
    return np.where(gaps, 0, values) if (gaps := np.isnan(values)).any() else values


def _dot(a: FloatArray, b: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("tc,tc->c", a, b))
