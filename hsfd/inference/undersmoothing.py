"""The undersmoothed fit on which bands are centred (Hall 1992), and its standard errors."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, as_run
from hsfd.inference.errors import Errors
from hsfd.inference.sandwich import Sandwich
from hsfd.inference.series import Gaps, SeriesEstimator, Solver

# The prior variance of the undersmoothed fit, over the one that fits best. Squared bias falls as
# its inverse, while the standard error of a curve rises only as its sixteenth root.
_UNDERSMOOTHING = 8.0
# Any roughness whose log-likelihood is within this of the best might be the true one. A
# simultaneous band must hold even where bias is greatest, so it allows for more.
_PLAUSIBLE = {"pointwise": 0.75, "simultaneous": 2.5}


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates ``(k, cells)`` with their standard errors and Student's degrees of freedom."""

    value: FloatArray
    stderr: FloatArray
    df: FloatArray

    @property
    def ratio(self) -> FloatArray:
        """The t statistics; 0 for what is zero by construction."""
        return self.value / self.stderr.clip(TINY)

    def pvalues(self) -> FloatArray:
        """Return the two-sided p-values."""
        from scipy.special import stdtr

        return np.asarray(2 * stdtr(self.df, -np.abs(self.ratio)))

    def limits(
        self, tail: float, lowest: FloatArray, highest: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return limits that each err at the rate `tail`, and reach the given values at least."""
        from scipy.special import stdtrit

        # Quantiles are too slow to compute for every cell, and their logarithm is smooth in 1 / df.
        table = np.linspace(1 / self.df.max(), 1 / self.df.min(), 64)
        logs = np.interp(1 / self.df, table, np.log(-stdtrit(1 / table, tail)))
        reach = self.stderr * np.exp(logs)
        return np.minimum(self.value - reach, lowest), np.maximum(self.value + reach, highest)


@dataclass(frozen=True, eq=False)
class UndersmoothedFit:
    """A penalised series fit to every cell.

    *Functionals* ``(k, modes)`` are linear maps of one term's coefficients, or of all.

    Attributes
    ----------
    coefficients
        ``(modes, cells)``: those of the unpenalised fit, which are sufficient for any other.
    penalty, prior
        For each free mode, its penalty and its likely variance, in units of the noise's.
    """

    series: SeriesEstimator
    gaps: Gaps
    errors: Errors
    coefficients: FloatArray
    penalty: FloatArray | float = 0.0
    prior: FloatArray | float = 0.0

    def estimates(self, term: int, functionals: FloatArray) -> Iterator[tuple[IntArray, Estimates]]:
        """Yield the functionals' estimates for some cells at a time, with the errors along `term`.

        The standard errors include the bias that is left, as far as the prior expects it.
        """
        step = max(budgets.CACHE_VALUES // len(self.series.columns), 1)
        sandwich = Sandwich.joined(
            Sandwich.of(self.errors, term, self.weights(term, some))
            for some in np.split(functionals, range(step, len(functionals), step))
        )
        for cells, value, white in self.solutions(term, functionals):
            variance, df = sandwich.at(cells)
            yield cells, Estimates(value, np.sqrt(variance * white), df)

    def solutions(
        self, term: int, functionals: FloatArray
    ) -> Iterator[tuple[IntArray, FloatArray, FloatArray]]:
        """Yield cells, the functionals there, and their mean square errors under white noise."""
        count, free = len(functionals), self.series.free
        for solver, batch in self.series.solvers(self.gaps, count):
            centred, rows = self._rows(solver, term, functionals)
            operator = centred - rows * self.penalty
            error = np.vecdot(rows, operator + rows * self.penalty**2 * self.prior)
            error = error.reshape(-1, count).T.clip(0)
            step = max(budgets.CACHE_VALUES // error.size, 1)
            for cells in np.split(batch, range(step, batch.shape[1], step), axis=1):
                value = operator @ self.coefficients[:, cells][free].swapaxes(0, 1)
                value = value.swapaxes(0, 1).reshape(count, -1)
                yield cells.ravel(), value, error.repeat(cells.shape[1], axis=1)

    def weights(self, term: int, functionals: FloatArray) -> FloatArray:
        """Return the samples' weights ``(n, k)`` in the functionals, for a cell without gaps."""
        whole = self.series.whole
        centred, rows = self._rows(whole, term, functionals)
        if np.any(self.penalty):
            return self.series.columns @ (whole.completion @ rows.T)
        used = as_run(np.flatnonzero(centred.any(axis=0)))
        return self.series.influence[used].T @ centred[:, used].T

    def error_weights(
        self, solver: Solver, term: int, functionals: FloatArray, samples: IntArray
    ) -> FloatArray:
        """Return some samples' weights ``(..., samples, k)``, enlarged to stand for bias too."""
        centred, rows = self._rows(solver, term, functionals)
        variance = np.vecdot(rows, centred - rows * self.penalty).clip(TINY)
        rows *= np.sqrt(1 + np.sum(rows**2 * self.penalty**2 * self.prior, -1) / variance)[
            ..., None
        ]
        return self.series.columns[samples] @ (solver.completion @ rows.mT)

    def error_factor(self, term: int, functionals: FloatArray) -> FloatArray:
        """Return a factor ``(k, r)`` of the errors' covariance under white noise, bias included."""
        whole = self.series.whole
        root = np.linalg.cholesky(whole.matrix(self.penalty**2 * self.prior))
        return self._rows(whole, term, functionals)[1] @ root

    def components(self, term: int, *, rough: bool) -> tuple[FloatArray, FloatArray]:
        """Split a term's unpenalised fit into parts of unit variance (Demmler and Reinsch 1975).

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

    @cached_property
    def undersmoothed(self) -> dict[str, Self]:
        """For each kind of band, the fit with much less penalty than the best one would have."""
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
        # From a penalty that leaves nothing to one that takes nothing.
        least = signal[signal > 1e-12 * signal[0]][-1]
        scales = np.geomspace(1e-2 / signal[0], 1e6 / least, 96)
        variances = 1 + np.outer(scales, signal)
        tolerated = math.log(len(self.errors.noisy)) + 1
        total, needed, count = np.zeros(len(scales)), 0, 0
        for cells, found in self.estimates(term, functionals):
            squares = np.nan_to_num(found.ratio) ** 2
            fit = -0.5 * ((1 / variances) @ squares + np.log(variances).sum(axis=1)[:, None])
            total += fit @ self.errors.noisy[cells]
            count += int(self.errors.noisy[cells].sum())
            # A few cells with a strong effect must not be smoothed as the many without are.
            needed = max(needed, int(np.argmax(fit >= fit.max(axis=0) - tolerated, axis=0).max()))
        likely = scales[max(int(total.argmax()), needed)]
        plausible = [
            scales[total >= total.max() - drop * count][-1] for drop in _PLAUSIBLE.values()
        ]
        return likely, np.maximum(_UNDERSMOOTHING * likely, plausible)

    def _rows(
        self, solver: Solver, term: int, functionals: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Return the functionals on the free modes, and as maps of those modes' moments."""
        spans_all = functionals.shape[1] == len(self.series.roughness)
        modes = slice(None) if spans_all else self.series.parts[term]
        centred = functionals @ solver.completion[..., modes, :]
        if solver is not self.series.whole:
            return centred, solver.solve(centred.mT, self.penalty).mT
        used = centred.any(axis=0)
        return centred, centred[:, used] @ self._inverse[used]

    @cached_property
    def _inverse(self) -> FloatArray:
        if not np.any(self.penalty):
            return self.series.covariance_root.T @ self.series.covariance_root
        return np.linalg.inv(self.series.whole.matrix(self.penalty))
