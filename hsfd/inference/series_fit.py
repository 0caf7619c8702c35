"""The series fitted to every cell, with or without a penalty, and its standard errors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, split_evenly
from hsfd.inference.blocks import Arrow
from hsfd.inference.errors import Errors
from hsfd.inference.sandwich import Sandwich
from hsfd.inference.series import Gaps, SeriesEstimator, Solver


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates ``(k, cells)`` with their standard errors and Student's degrees of freedom."""

    value: FloatArray
    stderr: FloatArray
    df: FloatArray

    def pvalues(self) -> FloatArray:
        """Return the two-sided p-values."""
        from scipy.special import stdtr

        # What is zero by construction has a statistic of 0.
        return np.asarray(2 * stdtr(self.df, -np.abs(self.value) / self.stderr.clip(TINY)))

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
class CellDesigns:
    """What is kept of elements that each have a design of their own.

    Attributes
    ----------
    grams
        ``(elements, modes + 1, modes)``: the modes' inner products in its upper triangle, and below
        that the covariance of their products with the errors, in the working model.
    typical
        ``(modes, modes)``: that covariance in the typical cell.
    present
        ``(elements, modes)``: 0 for a term whose predictor is constant there.
    """

    grams: FloatArray
    typical: FloatArray
    present: FloatArray

    @staticmethod
    def packed(gram: FloatArray, meat: FloatArray) -> FloatArray:
        """Put two symmetric matrices for each element into `grams`."""
        below, above = [(0, 0), (0, 1), (0, 0)], [(0, 0), (1, 0), (0, 0)]
        return np.pad(np.triu(gram), below) + np.pad(np.tril(meat), above)

    def unpacked(self, elements: IntArray) -> list[Arrow]:
        """Return those two for some elements."""
        halves = self.grams[elements, :-1], self.grams[elements, 1:].mT
        return [Arrow.of(np.triu(half) + np.triu(half, 1).mT) for half in halves]


@dataclass(frozen=True, eq=False)
class SeriesFit:
    """A series fit to every cell.

    *Functionals* ``(k, modes)`` are linear maps of its coefficients. With `designs` they may be
    ``(elements, k, modes)``.

    Attributes
    ----------
    coefficients
        ``(modes, cells)``: those of the unpenalised fit, which are sufficient for any other.
    designs
        If they differ by more than gaps. `series` is then that of a typical cell.
    penalty, prior
        ``(free, 1)``: each free mode's penalty and its likely variance, in units of the noise's.
    """

    series: SeriesEstimator
    gaps: Gaps
    errors: Errors
    coefficients: FloatArray
    designs: CellDesigns | None = None
    penalty: FloatArray | float = 0.0
    prior: FloatArray | float = 0.0

    def estimates(self, term: int, functionals: FloatArray) -> Iterator[tuple[IntArray, Estimates]]:
        """Yield the functionals' estimates for some cells at a time, with the errors along `term`.

        The standard errors include the bias that is left, as far as the prior expects it.
        """
        series, usual = self.series, typical(functionals)
        parts = split_evenly(len(usual), budgets.CACHE_VALUES // len(series.columns))
        sandwich = Sandwich.joined(self.errors, term, (self.weights(usual[some]) for some in parts))
        share: FloatArray | float = 1.0
        if self.designs:  # the sandwich holds the typical cell's dependence, and each adds its own
            rows = self._rows(series.whole, usual)[1]
            white, dependent = (self._errors(each, rows) for each in (series.whole, self.typical))
            share = white / dependent.clip(TINY)
        for solver, batch, own in self.solvers(functionals):
            centred, rows = self._rows(solver, own)
            operator, white = (centred - rows * self.penalty).mT, self._errors(solver, rows) * share
            for cells, coefficients in self.strips(batch, series.free, len(usual)):
                variance, df = sandwich.at(cells)
                variance *= white.repeat(len(cells) // len(batch), axis=1)
                value = np.hstack(list(operator @ coefficients))
                yield cells, Estimates(value, np.sqrt(variance), df)

    @cached_property
    def typical(self) -> Solver:
        """The typical cell's equations, with errors as dependent as those of `designs` are."""
        whole = self.series.whole
        return replace(whole, meat=Arrow.of(self.designs.typical)) if self.designs else whole

    def solvers(self, functionals: FloatArray) -> Iterator[tuple[Solver, IntArray, FloatArray]]:
        """Yield the equations of p designs, with their cells ``(p, c)`` and their functionals."""
        count, modes = functionals.shape[-2:]
        if self.designs is None:
            yield from ((*each, functionals) for each in self.series.solvers(self.gaps, count))
            return
        cells = np.arange(self.coefficients.shape[1]).reshape(len(self.designs.present), -1)
        fitted = np.flatnonzero(self.gaps.pattern_of[cells[:, 0]] >= 0)
        for some in split_evenly(len(fitted), budgets.CACHE_VALUES // (modes * max(modes, count))):
            elements = fitted[some]
            own = functionals[elements] if functionals.ndim > 2 else functionals
            solver = self.series.solver(*self.designs.unpacked(elements))
            yield solver, cells[elements], own * self.designs.present[elements, None]

    def strips(
        self, batch: IntArray, modes: IntArray, outputs: int = 0
    ) -> Iterator[tuple[IntArray, FloatArray]]:
        """Yield some of the cells ``(p, c)`` at a time, and coefficients ``(p, modes, c)``."""
        most = budgets.CACHE_VALUES // (len(batch) * max(len(modes), outputs))
        for some in split_evenly(batch.shape[1], most):
            yield batch[:, some].ravel(), self.coefficients[modes[:, None], batch[:, None, some]]

    def weights(self, functionals: FloatArray) -> FloatArray:
        """Return the samples' weights ``(n, k)`` in the functionals, for a cell without gaps."""
        whole = self.series.whole
        return self.series.columns @ whole.completed(self._rows(whole, functionals)[1])

    def error_weights(
        self, solver: Solver, functionals: FloatArray, samples: IntArray
    ) -> FloatArray:
        """Return some samples' weights ``(samples, p, k)``, enlarged to stand for bias too."""
        centred, rows = self._rows(solver, functionals)
        variance = np.sum(rows * (centred - rows * self.penalty), axis=-2, keepdims=True)
        bias = np.sum((rows * self.penalty) ** 2 * self.prior, axis=-2, keepdims=True)
        rows = np.moveaxis(solver.completed(rows * np.sqrt(1 + bias / variance.clip(TINY))), -2, 0)
        weights = self.series.columns[samples] @ rows.reshape(len(rows), -1)
        return weights.reshape(len(samples), -1, len(functionals))

    def error_factor(self, functionals: FloatArray) -> FloatArray:
        """Return a factor ``(k, r)`` of the errors' covariance under white noise, bias included."""
        whole = self.series.whole
        return self._factor(whole, self._rows(whole, functionals)[1]).T

    def _rows(self, solver: Solver, functionals: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return functionals ``(free, k)`` of the free coefficients, and of the moments."""
        centred = self.series.centred(solver, functionals)
        is_whole = solver is self.series.whole
        gram = self._whole[0] if is_whole else solver.gram.plus(self.penalty)
        return centred, gram.solve(centred)

    def _errors(self, solver: Solver, rows: FloatArray) -> FloatArray:
        """Return the mean square errors ``(k, p)`` of some `_rows`, in p designs."""
        factor = self._factor(solver, rows)
        return np.einsum("...mk,...mk->k...", factor, factor).reshape(rows.shape[-1], -1)

    def _factor(self, solver: Solver, rows: FloatArray) -> FloatArray:
        is_whole = solver is self.series.whole
        noise = self._whole[1] if is_whole else solver.noise.plus(self.penalty**2 * self.prior)
        return noise.factor(rows)

    @cached_property
    def _whole(self) -> tuple[Arrow, Arrow]:
        gram = self.series.whole.gram
        return gram.plus(self.penalty), gram.plus(self.penalty**2 * self.prior)


def typical(functionals: FloatArray) -> FloatArray:
    """Return ``(k, modes)``: of functionals that differ between elements, those of median size."""
    if functionals.ndim == 2:
        return functionals
    sizes = np.nan_to_num(np.abs(functionals).sum(axis=(1, 2)))
    order = np.argsort(sizes)[min(np.count_nonzero(sizes == 0), len(sizes) - 1) :]
    return np.nan_to_num(functionals[order[len(order) // 2]])
