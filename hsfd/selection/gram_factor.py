"""Narrow matrices that stand in for the responses when choosing bandwidths."""

from dataclasses import replace

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.problem import Problem
from hsfd.sbf.system import System
from hsfd.selection.search import pilot_system
from hsfd.streaming.first_pass import Summary
from hsfd.streaming.passes import read_elements
from hsfd.terms.model import Model

_ROUNDING = 1e-14

_ROUNDS = 4

_SKETCH_WIDTH = 128


_MOST_STAND_IN_CELLS = 512


def centre(factor: FloatArray, weights: FloatArray) -> FloatArray:
    """Subtract the weighted mean row."""
    mean = weights @ factor / weights.sum()
    is_centred = mean @ mean * len(factor) <= _ROUNDING**2 * np.vdot(factor, factor)
    return factor if is_centred else factor - mean


def narrow(centred: FloatArray, width: int | None = None) -> FloatArray:
    """Return the principal-component scores, which have the same Gram matrix.

    With `width`, the leading half of the columns are kept and the rest are summed into the other
    half. They are orthogonal, so this keeps their total variance, and with it the noise that a
    narrow bandwidth must pay for.
    """
    wide = centred.shape[1] > len(centred)
    variances, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    rank = max(int(np.sum(variances > _ROUNDING * variances[-1])), 1)
    variances, vectors = variances[::-1][:rank], vectors[:, ::-1][:, :rank]
    source = None if wide else centred
    if wide:
        vectors = vectors * np.sqrt(np.abs(variances))
    if width is not None and rank > width:
        # Eigenvectors have arbitrary signs, and the sums must not depend on rounding.
        pattern = np.cos(np.arange(len(centred)) ** 2.0)
        signs = np.sign((pattern if source is None else pattern @ source) @ vectors)
        kept, column = width // 2, np.arange(rank)
        target = np.where(column < kept, column, kept + (column - kept) % (width - kept))
        vectors = (vectors * signs) @ (target[:, None] == np.arange(width))
    return vectors if source is None else source @ vectors


def fill_gaps(system: System, responses: FloatArray) -> FloatArray:
    """Fill the NaN in ``(n, t)`` from a provisional fit, for choosing bandwidths only.

    Filled values have no noise, which would favour narrow bandwidths and lower the CV error. The
    observed residuals of each column are enlarged to make up for that.
    """
    missing = np.isnan(responses)
    fitted = np.nanmean(responses, axis=0)
    for _ in range(_ROUNDS):
        fitted = system.fitted(np.where(missing, fitted, responses))
    residuals = np.where(missing, 0, responses - fitted)
    return np.asarray(fitted + residuals / np.sqrt(1 - missing.mean(axis=0)))


def factor_width(samples: int, *, exact: bool) -> int:
    """Return how wide a factor may be. If `exact`, only very large responses get sketched."""
    width = int(np.clip(budgets.FACTOR_VALUES // samples, 32, _SKETCH_WIDTH))
    return max(width, budgets.EXACT_FACTOR_VALUES // samples) if exact else width


def gram_factor(summary: Summary, model: Model) -> FloatArray:
    """Return rows with the inner products of the model's samples, or nearly so."""
    if summary.stand_ins is not None:
        values = summary.stand_ins[model.rows]
        return fill_gaps(pilot_system(model), values[:, ~np.isnan(values).all(axis=0)])
    factor = np.asarray(summary.factor)
    return factor if len(model.rows) == len(factor) else factor[model.rows]


def read_stand_ins(problem: Problem, summary: Summary) -> Summary:
    """Read some elements to stand in for a domain with gaps, whose sketch would be biased."""
    domain, observed = problem.domain, summary.observed_by_element
    # A mostly filled element would only echo the provisional fit.
    eligible = np.flatnonzero((observed >= observed.max() / 2) & (domain.measure > 0))
    cells = min(_MOST_STAND_IN_CELLS, budgets.FACTOR_VALUES // 4 // problem.samples.size)
    count = min(len(eligible), max(cells // domain.geometry.size, 1))
    chosen = np.sort(np.random.default_rng(0).choice(eligible, count, replace=False))
    values = read_elements(problem.responses, chosen)
    measure = domain.measure[chosen]
    measure = measure * domain.measure[observed > 0].sum() / measure.sum()
    # Samples that the fit ignores are read too, and their values may be invalid.
    values[problem.weights == 0] = np.nan
    embedded = domain.geometry.embed(values) * np.sqrt(measure)[:, None]
    return replace(summary, stand_ins=embedded.reshape(len(values), -1))
