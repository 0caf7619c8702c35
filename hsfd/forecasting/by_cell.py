"""What predictors by cell add to the spread of errors: a curve along each, and extrapolation."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.inputs.samples import Samples
from hsfd.results.design import Block
from hsfd.results.effects import Effect, within_grid
from hsfd.results.fit import Fit

RANKS = 64


def own_values(fit: Fit, samples: Samples, like: Any, *, inflation: bool = False) -> Iterator[Any]:
    """For each term by cell, yield its predictor on a typical cell's range, laid out as `like`.

    With `inflation`, yield the share that extrapolation adds to the variance instead.
    """
    for effect in fit.effects:
        if effect.by_cell:
            design = fit._design(samples, "auto", [effect])
            chunks = getattr(like, "chunks", None)
            yield design.map(partial(_in_block, effect, inflation), chunks=chunks)


def _in_block(effect: Effect, inflation: bool, block: Block) -> FloatArray:
    grid = block.design.own[effect.name].values(block.coefficients, block.columns)
    values = grid.reshape(-1, grid.shape[2])
    found = (
        effect.query(values).inflation
        if inflation
        else own_predictor(effect, within_grid(effect, values))
    )
    shape = *grid.shape[:2], block.coefficients.shape[2]
    return np.broadcast_to(found.reshape(*grid.shape[:2], 1), shape)


def own_predictor(effect: Effect, values: FloatArray) -> FloatArray:
    """Take the first predictor by cell from those of a term, ``(..., k)``."""
    return values[..., effect.predictors.index(effect.by_cell[0])]


def rank_edges(values: FloatArray) -> FloatArray:
    """Return the values that cut a sample into at most `RANKS` equal parts."""
    return np.unique(np.quantile(values, np.arange(RANKS) / RANKS, method="lower"))[1:]


def ranks(edges: FloatArray, values: FloatArray) -> np.ndarray:
    """Number the part that each value lies in."""
    return np.searchsorted(edges, values, side="right").astype(np.uint8)
