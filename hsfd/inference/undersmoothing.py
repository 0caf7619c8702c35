"""The undersmoothed fit on which bands are centred, and its standard errors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.inference.estimates import Estimates
from hsfd.inference.noise import Noise
from hsfd.inference.series import Gaps, SeriesEstimator, Solver

# The prior variance of the reference, over the one that fits best. Squared bias falls as its
# inverse, while the standard error of a curve rises only as its sixteenth root.
_UNDERSMOOTHING = 8.0

# Any roughness whose log-likelihood is within this of the best might be the true one. A
# simultaneous band must hold even where bias is greatest, so it allows for more.
_PLAUSIBLE = {"pointwise": 0.75, "simultaneous": 2.5}


_CANDIDATES = 96


@dataclass(frozen=True, eq=False)
class UndersmoothedFit:
    """A penalised series fit to every cell.

    Attributes
    ----------
    coefficients
        ``(modes, cells)``: those of the unpenalised fit, which are sufficient for any other.
    penalty, prior
        For each free mode, its penalty and its likely variance, in units of the noise's.
    """

    series: SeriesEstimator
    gaps: Gaps
    noise: Noise
    coefficients: FloatArray
    penalty: FloatArray
    prior: FloatArray

    @classmethod
    def unpenalised(
        cls, series: SeriesEstimator, gaps: Gaps, noise: Noise, coefficients: FloatArray
    ) -> Self:
        """Leave all modes free, so that nothing depends on a choice of smoothness."""
        nothing = np.zeros(len(series.free))
        return cls(series, gaps, noise, coefficients, nothing, nothing)

    def estimates(self, term: int, functionals: FloatArray) -> Iterator[tuple[IntArray, Estimates]]:
        """Yield, for some cells at a time, ``functionals (k, modes) @ coefficients``.

        The standard errors include the bias that is left, as far as the prior expects it.
        """
        series, whole = self.series, self.series.whole
        combinations = self._combinations(whole, term, functionals) @ whole.completion.T
        exposure = self.noise.exposure(term, series.columns, combinations)
        count = len(functionals)
        for solver, batch in series.solvers(self.gaps, count):
            rows = self._combinations(solver, term, functionals)
            spread = rows @ solver.matrix(self._shrinkage_variance)
            error = np.einsum("pkf,pkf->kp", spread, rows).clip(0)
            operator = rows @ solver.matrix()
            step = max(budgets.CACHE_VALUES // error.size, 1)
            for cells in np.split(batch, range(step, batch.shape[1], step), axis=1):
                value = operator @ self.coefficients[:, cells][series.free].swapaxes(0, 1)
                variance, freedom = self.noise.level(exposure, cells.ravel())
                stderr = np.sqrt(variance * error.repeat(cells.shape[1], axis=1))
                value = value.swapaxes(0, 1).reshape(count, -1)
                yield cells.ravel(), Estimates(value, stderr, freedom)

    def error_factor(self, term: int, functionals: FloatArray) -> FloatArray:
        """Return a factor ``(k, r)`` of the estimates' covariance in a typical cell."""
        whole, noise = self.series.whole, self.noise
        rows = self._combinations(whole, term, functionals)
        # The functionals span few dimensions, however many there are.
        left, values, right = np.linalg.svd(rows, full_matrices=False)
        kept = values >= 1e-12 * values[0]
        weights = right[kept] @ whole.completion.T @ self.series.columns.T
        spread = noise.covariance(term, weights)
        bias = right[kept] * (self._shrinkage_variance + whole.ridge) @ right[kept].T
        variances, vectors = np.linalg.eigh(spread + bias)
        return (left * values)[:, kept] @ (vectors * np.sqrt(variances.clip(0)))

    def components(self, term: int, *, rough: bool) -> tuple[FloatArray, FloatArray]:
        """Split a term's unpenalised fit into uncorrelated parts of unit variance.

        Returns
        -------
        functionals : (k, modes of term)
        signal : (k,)
            How much of a smooth function each is expected to hold, in descending order.
        """
        series, modes = self.series, self.series.terms[term]
        chosen = np.flatnonzero(modes.roughness > 0 if rough else ~modes.anchors)
        places = np.searchsorted(series.free, series.parts[term].start + chosen)
        spread = modes.frequencies[chosen].clip(0.5) ** -2.0
        root = np.linalg.inv(np.linalg.qr(series.covariance_root[:, places]).R.T)
        vectors, values, _ = np.linalg.svd(root * spread)
        functionals = np.zeros((len(chosen), modes.size))
        functionals[:, chosen] = vectors.T @ root
        return functionals, values**2

    def undersmoothed(self) -> dict[str, Self]:
        """Penalise each term much less than the best fit would, for each kind of band."""
        series = self.series
        prior, penalties = np.zeros(len(series.roughness)), np.zeros((2, len(series.roughness)))
        for term, (modes, part) in enumerate(zip(series.terms, series.parts, strict=True)):
            if (rough := modes.roughness > 0).any():
                likely, generous = self._prior_scales(term)
                penalties[:, part] = modes.roughness / generous[:, None]
                prior[part][rough] = likely / modes.roughness[rough]
        return {
            kind: replace(self, penalty=penalty[series.free], prior=prior[series.free])
            for kind, penalty in zip(_PLAUSIBLE, penalties, strict=True)
        }

    def _prior_scales(self, term: int) -> tuple[float, FloatArray]:
        """Return the prior variance of greatest marginal likelihood, and the generous ones."""
        functionals, signal = self.components(term, rough=True)
        least = signal[signal > 1e-12 * signal[0]][-1]
        scales = np.geomspace(1e-2 / signal[0], 1e6 / least, _CANDIDATES)
        variances = 1 + np.outer(scales, signal)
        tolerated = math.log(len(self.noise.noisy)) + 1
        total, needed, count = np.zeros(len(scales)), 0, 0
        for cells, found in self.estimates(term, functionals):
            fit = -0.5 * ((1 / variances) @ found.ratio**2 + np.log(variances).sum(axis=1)[:, None])
            total += fit @ self.noise.noisy[cells]
            count += int(self.noise.noisy[cells].sum())
            # A few cells with a strong effect must not be smoothed as the many without are.
            needed = max(needed, int(np.argmax(fit >= fit.max(axis=0) - tolerated, axis=0).max()))
        likely = scales[max(int(total.argmax()), needed)]
        plausible = [
            scales[total >= total.max() - drop * count][-1] for drop in _PLAUSIBLE.values()
        ]
        return likely, np.maximum(_UNDERSMOOTHING * likely, plausible)

    def _combinations(self, solver: Solver, term: int, functionals: FloatArray) -> FloatArray:
        """Return the rows that turn the free modes' moments into the estimates."""
        spans_all = functionals.shape[1] == len(self.series.roughness)
        modes = slice(None) if spans_all else self.series.parts[term]
        centred = functionals @ solver.completion[..., modes, :]
        return solver.solve(centred.mT, self.penalty).mT

    @property
    def _shrinkage_variance(self) -> FloatArray:
        """What the penalty's bias adds to the variance of each free mode's moment."""
        return self.penalty**2 * self.prior
