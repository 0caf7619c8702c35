"""What predictors by cell add to the spread of errors: a curve along each, and extrapolation."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.inputs.samples import Samples
from hsfd.problem.fields import Reader
from hsfd.results.by_cell import open_fields
from hsfd.results.effects import Effect, within_grid
from hsfd.results.fit import Fit
from hsfd.sbf.grids import Line
from hsfd.streaming.whole_records import map_blocks

RANKS = 64


@dataclass(frozen=True, eq=False)
class _Block:
    """Evaluates a term's predictor by cell, or with `inflation` what it adds to the variance."""

    effect: Effect
    readers: Mapping[str, Reader]
    inflation: bool

    def __call__(self, like: FloatArray, *blocks: np.ndarray) -> FloatArray:
        effect, (*columns, ends) = self.effect, blocks
        pairs = zip(self.readers.items(), columns, strict=True)
        values = effect.encode({name: read(column) for (name, read), column in pairs})
        grid = values.reshape(*like.shape[:2], len(effect.scales))
        if effect.own_range:
            grid[..., 0] = cast(Line, effect.axes[0].grid).mapped(grid[..., 0], *ends[:2, :, 0])
        found = (
            effect.query(values).inflation
            if self.inflation
            else own_predictor(effect, within_grid(effect, values))
        )
        return np.broadcast_to(found.reshape(*like.shape[:2], 1), like.shape)


def own_values(fit: Fit, samples: Samples, like: Any, *, inflation: bool = False) -> Iterator[Any]:
    """For each term by cell, yield its predictor on a typical cell's range, laid out as `like`.

    With `inflation`, yield the share that extrapolation adds to the variance instead.
    """
    for effect in fit.effects:
        if effect.by_cell:
            fields = open_fields([effect], samples, fit.domain)
            block = _Block(effect, {name: own.reader for name, own in fields.items()}, inflation)
            arrays = like, *(own.data for own in fields.values())
            ends = fit._take(fit._ends_of(effect), slice(1))
            yield map_blocks(block, arrays, ends, element_ndim=fit.domain.element_ndim)


def own_predictor(effect: Effect, values: FloatArray) -> FloatArray:
    """Take the first predictor by cell from those of a term, ``(..., k)``."""
    return values[..., effect.predictors.index(effect.by_cell[0])]


def rank_edges(values: FloatArray) -> FloatArray:
    """Return the values that cut a sample into at most `RANKS` equal parts."""
    return np.unique(np.quantile(values, np.arange(RANKS) / RANKS, method="lower"))[1:]


def ranks(edges: FloatArray, values: FloatArray) -> np.ndarray:
    """Number the part that each value lies in."""
    return np.searchsorted(edges, values, side="right").astype(np.uint8)
