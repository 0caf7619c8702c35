"""How well a fit does in each cell, from sums over the samples."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, split_evenly
from hsfd.geometry import Geometry
from hsfd.results.design import Block, Design
from hsfd.results.effects import Effect
from hsfd.results.labelling import along, label_flat
from hsfd.results.residuals import Comparison, Missing, Strips

_LONG_NAMES = {
    "count": "number of samples with a response and a prediction",
    "bias": "mean of predicted minus observed",
    "rmse": "root mean squared error",
    "r2": "coefficient of determination",
    "explained": "share of the variance that the other terms leave",
}
_UNITS = {"count": "1", "r2": "1", "explained": "1"}
# A variance below this share of the mean square is rounding error.
_ROUNDING = 1e-12
# A sparse product is slow on shorter rows.
_FEWEST_CELLS = 64


def score(compared: Comparison, terms: Mapping[str, Sequence[Effect]]) -> xr.Dataset:
    """Compare the responses with their predictions, whole and without each term."""
    domain = compared.domain
    if "term" in domain.dims:
        raise ValueError("'term' names a dimension of the response. Rename it and refit.")
    if not compared.design.size:
        raise ValueError("The response has no samples to score. Check the selection.")
    names = [{effect.name for effect in effects} for effects in terms.values()]
    sums = compared.summed(partial(_sums, domain.geometry, names), rows=5 + 2 * len(terms))
    counts, totals, squares = sums[0], sums[1::2], sums[2::2]

    known = np.where(counts > 0, counts, np.nan)
    means, squares = totals / known, squares / known
    variances = squares - means**2
    # Of a response that never varies, there is nothing to explain.
    varies = variances > _ROUNDING * squares
    to_explain = np.where(varies & varies[1], variances, np.nan)
    values = {
        "count": counts.astype(np.int64),
        "bias": -means[0],
        "rmse": np.sqrt(squares[0]),
        "r2": 1 - squares[0] / to_explain[1],
        "explained": 1 - variances[0] / to_explain[2:],
    }
    by_term = along({"term": xr.Variable("term", list(terms))})
    return label_flat(domain, values, by_term, _LONG_NAMES, _UNITS, single=list(values)[:-1])


def _sums(
    geometry: Geometry, terms: Sequence[set[str]], block: Block, errors: FloatArray, runs: Strips
) -> FloatArray:
    """Count the errors. Sum and square them, the responses, and the errors without each term.

    `errors` holds the block's predictions, until each of the `runs` has been compared.
    """
    sums = np.zeros((5 + 2 * len(terms), *errors.shape[1:]))
    for observed, fitted in runs:
        gaps = Missing(np.subtract(observed, geometry.as_predicted(fitted), out=fitted))
        sums[0] += gaps.counts
        sums[1:3] += _moments(gaps.cleared(fitted.copy()))
        # Less the intercept, lest a large mean cost their variance its digits.
        sums[3:5] += _moments(gaps.cleared(observed - block.coefficients[0]))

    design, coefficients = block.design[:], block.coefficients
    by_term = sums[5:].reshape(len(terms), 2, *errors.shape[1:])
    parts = [(design.only(names), own) for names, own in zip(terms, by_term, strict=True)]
    is_complete = errors.size > budgets.STRIP_VALUES and np.isin(sums[0], (0, len(errors))).all()
    shared = [(term, own) for term, own in parts if not term.own]
    if is_complete:
        for term, own in shared:
            own += sums[1:3] + np.where(sums[0], _by_points(term, coefficients, errors), 0)
    else:
        width = max(budgets.STRIP_VALUES // max(errors[:, 0].size, 1), _FEWEST_CELLS)
        for cells in split_evenly(errors.shape[1], width):
            tile = Missing(errors[:, cells].copy())
            for term, own in shared:
                own[:, cells] += _plus(tile, term.over_whole_range(coefficients[:, cells]))
    # That leaves the terms by cell, and the rows beyond the range of a cell with gaps.
    for term, own in parts:
        if term.own:
            own += _plus(Missing(errors), term.total(coefficients, block.columns))
        elif len(rows := term.overhanging(coefficients, errors)):
            some, tile = term[rows], Missing(errors[rows])
            own += _plus(tile, some.total(coefficients, ()))
            own -= _plus(tile, some.over_whole_range(coefficients))
    return sums


def _plus(errors: Missing, effect: FloatArray) -> FloatArray:
    """Return the `_moments` of errors plus an effect, which is written over."""
    effect += errors.values
    return _moments(errors.cleared(effect))


def _moments(values: FloatArray) -> FloatArray:
    return np.array([np.einsum("i...->...", values), np.einsum("i...,i...->...", values, values)])


def _by_points(term: Design, coefficients: FloatArray, errors: FloatArray) -> FloatArray:
    """Return what an effect Bc adds to the `_moments` of errors e: 1'Bc, and c'(B'Bc + 2B'e).

    The effect is never formed, so this takes a single pass.
    """
    b, c = term.evaluation.matrix, term.of_shared(coefficients).reshape(-1, errors[0].size)
    products = (b.T @ b) @ c + 2 * (b.T @ errors.reshape(len(errors), -1))
    added = b.sum(axis=0) @ c, np.einsum("ij,ij->j", c, products)
    return np.reshape(added, (2, *errors.shape[1:]))
