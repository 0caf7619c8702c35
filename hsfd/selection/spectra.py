"""How much detail each cell's response has along each predictor, and at which scales.

It is the spectrum of an additive series fit, after two sweeps of backfitting on binned values. That
is far cheaper than a fit of the model, and shows which cells would want the same bandwidths.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, split_evenly
from hsfd.problem import CellModel, Records
from hsfd.sbf.grids import Continuum, Levels, Line
from hsfd.sbf.robust import LENIENCE, huber_weights
from hsfd.sbf.tabulation import summation
from hsfd.terms.term import Margin

_BINS, _SWEEPS = 64, 2

# A series has up to so many functions, and all together leave this many samples for each.
_LONGEST, _SAMPLES_A_FUNCTION = 24, 4

# Of a cell's total weight. It settles what its empty bins leave open.
_RIDGE = 1e-8


@dataclass(frozen=True, eq=False)
class Spectra:
    """Maps records to each element's count of samples, its noise, and its energy in each band.

    Noise and energies are mean squares. A predictor's bands are its line, and then octaves.
    """

    cells: CellModel

    @cached_property
    def _margins(self) -> dict[str, tuple[Margin, str, int]]:
        """Each predictor that can be binned, with a term that has it and its place there."""
        return {
            margin.scale.name: (margin, term.name, place)
            for term in reversed(self.cells.model.terms)
            for place, margin in enumerate(term.margins)
            if isinstance(margin.outline, Continuum | Levels)
        }

    def _series(self, margin: Margin) -> FloatArray:
        """Return ``(bins, functions)``: a constant, and then a line and cosines, or the levels."""
        if isinstance(margin.outline, Levels):
            return np.tri(margin.outline.size)
        affordable = len(margin.values) // (_SAMPLES_A_FUNCTION * len(self._margins))
        x, length = np.linspace(0, 1, _BINS)[:, None], np.clip(affordable, 3, _LONGEST)
        return np.hstack([x**0, x, np.cos(np.pi * x * np.arange(2, length))])

    @cached_property
    def _shared(self) -> tuple[FloatArray, IntArray]:
        """The shared predictors' series, orthonormal in their order, and each function's band."""
        weights = self.cells.model.weights[:, None]
        blocks: list[FloatArray] = [np.ones_like(weights)]
        bands: list[IntArray] = [np.zeros(1, np.intp)]
        for name, (margin, *_) in self._margins.items():
            if name not in self.cells.readers:
                blocks.append(self._series(margin)[margin.outline.bin(margin.values, _BINS), 1:])
                bands.append(bands[-1][-1] + _octaves(blocks[-1].shape[1]))
        columns = np.hstack(blocks)
        gram = columns.T @ (columns * weights) / len(weights)
        return columns @ _whitening(gram).T, np.concatenate(bands)

    def _own(self) -> list[tuple[Margin, str, int]]:
        return [found for name, found in self._margins.items() if name in self.cells.readers]

    @property
    def rows(self) -> int:
        """How many numbers it gives for an element."""
        own = (_octaves(self._series(margin).shape[1] - 1)[-1] for margin, *_ in self._own())
        return int(2 + self._shared[1][-1] + sum(own))

    def __call__(self, records: Records) -> FloatArray:
        """Return ``(rows, e, size)``, the same throughout an element."""
        runs = split_evenly(len(records), budgets.STRIP_VALUES // records.responses[0].size)
        found = np.hstack([self._of(records[run]) for run in runs])
        return found[..., None].repeat(self.cells.geometry.size, axis=2)

    def _of(self, records: Records) -> FloatArray:
        model, observed = self.cells.model, records.weights > 0
        counts = np.count_nonzero(observed, axis=1)
        # Weights that stay below the model's own keep a step along the shared series stable.
        usual = records.weights.sum(axis=1).clip(TINY) / counts.clip(1)
        weights = (records.weights / usual[:, None]).clip(max=1) * (model.weights / len(model.rows))
        totals = weights.sum(axis=1).clip(TINY)
        residuals = self.cells.geometry.embed(records.responses)
        residuals = residuals - weights[:, None] @ residuals / totals[:, None, None]
        own = []
        for margin, term, place in self._own():
            x, outline = records.values[term][..., place], margin.outline
            if place and isinstance(outline, Line):  # a numeric by= is not mapped yet
                x = outline.mapped(x, x.min(axis=1, keepdims=True), x.max(axis=1, keepdims=True))
            own.append(_OwnSeries(self._series(margin), outline.bin(x, _BINS), weights))

        def outlying() -> FloatArray | float:
            """Return the part of the residuals that Huber's loss would pull in."""
            if not self.cells.is_robust:
                return 0.0
            sizes = np.sqrt(np.vecdot(residuals, residuals) * weights)
            return residuals * (1 - LENIENCE * huber_weights(sizes, observed)).clip(0)[..., None]

        columns, bands = self._shared
        scores: FloatArray = np.zeros(())
        for _ in range(_SWEEPS):
            residuals -= (excess := outlying())
            step = np.tensordot(residuals * weights[..., None], columns, (1, 0))
            residuals -= np.tensordot(step, columns, (2, 1)).mT
            scores = scores + step.mT
            for series in own:
                residuals -= series.refit(residuals)
            residuals += excess
        residuals -= outlying()
        spectra = [_by_band(scores, bands)]
        spectra += [_by_band(s.scores, np.r_[0, _octaves(s.scores.shape[1] - 1)]) for s in own]
        noise = np.vecdot(np.vecdot(residuals, residuals), weights)
        return np.vstack([counts, np.vstack([noise, *spectra]) / totals])


class _OwnSeries:
    """A series along a predictor by cell, orthonormal in each cell, and its scores so far."""

    def __init__(self, series: FloatArray, bins: IntArray, weights: FloatArray) -> None:
        self._series, (cells, _), count = series, weights.shape, len(series)
        self._slots = (bins + count * np.arange(cells)[:, None]).ravel()
        self._summation = summation(self._slots, weights.ravel(), cells * count)
        masses = np.bincount(self._slots, weights.ravel(), cells * count).reshape(cells, 1, count)
        self._whiten = _whitening((series.T * masses) @ series)
        self.scores: FloatArray = np.zeros(())

    def refit(self, residuals: FloatArray) -> FloatArray:
        """Add the fit of `residuals` ``(e, n, s)`` to the scores, and return it."""
        width = residuals.shape[2]
        sums = (self._summation @ residuals.reshape(-1, width)).reshape(len(residuals), -1, width)
        step = self._whiten @ (self._series.T @ sums)
        self.scores = self.scores + step
        fitted = self._series @ (self._whiten.mT @ step)
        return fitted.reshape(-1, width).take(self._slots, axis=0).reshape(residuals.shape)


def _whitening(gram: FloatArray) -> FloatArray:
    """Return the lower triangle that makes functions orthonormal, or 0 if they add nothing."""
    ridge = (_RIDGE * gram[..., :1, :1] + TINY) * np.eye(gram.shape[-1])
    return np.linalg.inv(np.linalg.cholesky(gram + ridge))


def _octaves(count: int) -> IntArray:
    """Number the bands of so many functions: 1, 2, 2, 3, 3, 3, 3, 4 and so on."""
    return np.frexp(np.arange(1, count + 1))[1]


def _by_band(scores: FloatArray, bands: IntArray) -> FloatArray:
    """Sum the squares of ``(e, functions, s)`` into ``(bands, e)``, without the constant's."""
    return (np.arange(1, bands[-1] + 1)[:, None] == bands) @ np.vecdot(scores, scores).T
