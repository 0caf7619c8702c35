"""The limits of a prediction band: quantiles of the responses that the errors' shapes give."""

import math
from collections.abc import Sequence

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly
from hsfd.geometry import Geometry


def some_elements(shapes: FloatArray, cells: IntArray, size: int) -> FloatArray:
    """Pool the `shapes` of whole elements among some cells: ``(count, size)``, sorted if 1."""
    elements = cells.reshape(-1, size)[:: math.ceil(len(cells) / budgets.SAMPLED_CELLS)]
    shapes = shapes.take(elements, axis=1)
    # Constant cells would only pull the quantiles of the others towards zero.
    varies = (np.abs(shapes) > 0).any(axis=(0, 2))
    shapes = shapes.compress(varies | ~varies.any(), axis=1).reshape(-1, size)
    shapes = shapes[~np.isnan(shapes).any(axis=1)]
    spaced = np.linspace(0, len(shapes) - 1, min(len(shapes), budgets.QUANTILE_ERRORS))
    return np.sort(shapes, axis=0) if size == 1 else shapes[spaced.astype(int)]


def limit(
    geometry: Geometry,
    errors: Sequence[FloatArray],
    probability: float,
    leads: IntArray,
    centres: FloatArray,
    scales: FloatArray,
) -> FloatArray:
    """Return a quantile of each value ``(m, *shape)``, given `some_elements` at each lead."""

    def quantile(ordered: FloatArray) -> FloatArray:
        # With this plotting position, a new exchangeable value falls below with that probability.
        below, share = divmod(max(probability * (len(ordered) + 1) - 1, 0), 1)
        lower, upper = ordered[np.minimum([int(below), int(below) + 1], len(ordered) - 1)]
        return np.asarray(lower + share * (upper - lower))

    shape, size = centres.shape, geometry.size
    if size == 1:  # an increasing map of a quantile is the quantile of the map
        limits = (scales.T * np.concatenate(list(map(quantile, errors)))[leads]).T
        return geometry.project_cells(np.add(limits, centres, out=limits))
    centres, scales = centres.reshape(-1, size), scales.reshape(-1, size)
    limits, known = np.full(centres.shape, np.nan), ~np.isnan(centres + scales).any(axis=1)
    for lead, own in enumerate(errors):
        found = np.flatnonzero(known & (leads == lead).repeat(math.prod(shape[1:]) // size))
        for part in split_evenly(len(found), budgets.CACHE_VALUES // own.size):
            outcomes = geometry.project(centres[found[part]] + scales[found[part]] * own[:, None])
            limits[found[part]] = quantile(np.sort(outcomes, axis=0))
    return limits.reshape(shape)
