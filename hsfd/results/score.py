"""How well a fit does in each cell, from sums over the samples."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, split_evenly
from hsfd.geometry import Geometry
from hsfd.results.design import Block
from hsfd.results.effects import Effect
from hsfd.results.labelling import along, label_flat
from hsfd.results.residuals import Comparison, Strips, count_and_sum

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
_ROWS, _TILE = 2**12, 2**17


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
    }
    explained = {"explained": 1 - variances[0] / to_explain[2:]}
    by_term = along({"term": xr.Variable("term", list(terms))})
    scores = label_flat(domain, values, along({}), _LONG_NAMES, _UNITS)
    return scores.assign(label_flat(domain, explained, by_term, _LONG_NAMES, _UNITS))


def _sums(
    geometry: Geometry, terms: Sequence[set[str]], block: Block, errors: FloatArray, runs: Strips
) -> FloatArray:
    """Count the errors. Sum and square them, the responses, and the errors without each term."""
    sums = np.zeros((5 + 2 * len(terms), *errors.shape[1:]))
    for observed, fitted in runs:
        np.subtract(observed, geometry.as_predicted(fitted), out=fitted)
        sums[:3] += count_and_sum(fitted)
        # Less the intercept, lest a large mean cost their variance its digits.
        sums[3:5] += count_and_sum(observed - block.coefficients[0] + 0 * fitted)[1:]
    for rows in split_evenly(len(errors), _ROWS):
        design = block.design[rows]
        parts, width = [design.only(names) for names in terms], design.size * geometry.size
        for cells in split_evenly(errors.shape[1], _TILE // width):
            own, columns = errors[rows, cells].copy(), [x[rows, cells] for x in block.columns]
            # All bits are set where there is an error. Unlike a product, this mask also clears NaN.
            mask = -(own == own).astype(np.int64)
            for part, (total, square) in zip(parts, np.split(sums[5:], len(parts)), strict=True):
                without = part.total(block.coefficients[:, cells], columns)
                without += own
                if not mask.all():
                    without.view(np.int64)[:] &= mask
                total[cells] += np.einsum("i...->...", without)
                square[cells] += np.einsum("i...,i...->...", without, without)
    return sums
