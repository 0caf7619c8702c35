"""The whole records of some cells: their responses, and their own predictors and weights.

The terms are bound to a typical cell. Every other cell's range of a predictor is mapped onto that
cell's, so one grid and one basis serve them all.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, cast

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.geometry import Geometry
from hsfd.problem.fields import Reader
from hsfd.sbf.grids import Circle, Line
from hsfd.terms.model import Model
from hsfd.terms.term import BoundTerm


@dataclass(frozen=True, eq=False)
class Records:
    """The samples in use of e elements.

    Attributes
    ----------
    responses
        ``(e, n, size)`` flat coordinates, and 0 in a gap.
    weights
        ``(e, n)``, from 0 in a gap to 1. They multiply the model's.
    values, ranges
        For each term by cell, its predictors ``(e, n, k)`` on the typical cell's range, and the
        first one's own range ``(e, 2)`` if it was mapped.
    """

    responses: FloatArray
    weights: FloatArray
    values: Mapping[str, FloatArray]
    ranges: Mapping[str, FloatArray]

    def __len__(self) -> int:
        """Count the elements."""
        return len(self.weights)

    def __getitem__(self, cells: Any) -> Self:
        """Take some elements."""
        values, ranges = ({k: v[cells] for k, v in d.items()} for d in (self.values, self.ranges))
        return type(self)(self.responses[cells], self.weights[cells], values, ranges)

    def varying(self, name: str) -> BoolArray:
        """Tell which of a term's predictors vary over each element's samples, ``(e, k)``."""
        values = np.where(self.weights[..., None] > 0, self.values[name], np.nan)
        return np.asarray(np.fmin.reduce(values, axis=1) < np.fmax.reduce(values, axis=1))

    def widening(self, term: BoundTerm) -> FloatArray | None:
        """Return what mapping each range does to a bandwidth that is in the predictor's units."""
        if term.name not in self.ranges or term.spec.scales_with_range:
            return None
        line, widths = cast(Line, term.margins[0].outline), np.diff(self.ranges[term.name])[:, 0]
        return (line.upper - line.lower) / np.where(widths > 0, widths, line.upper - line.lower)


@dataclass(frozen=True, eq=False)
class CellModel:
    """A model, and how to read its records. It holds no data, so a task can carry it."""

    model: Model
    readers: Mapping[str, Reader]
    geometry: Geometry
    is_robust: bool
    is_large: bool

    def fields_of(self, term: BoundTerm) -> tuple[str, ...]:
        """Name a term's predictors that are by cell."""
        return tuple(m.scale.name for m in term.margins if m.scale.name in self.readers)

    def has_own_range(self, term: BoundTerm) -> bool:
        """Tell whether each cell has a grid of its own for a term."""
        first = term.margins[0]
        is_line = isinstance(first.outline, Line) and term.spec.ends_with_data
        return is_line and first.scale.name in self.readers

    @cached_property
    def own(self) -> list[BoundTerm]:
        """The terms by cell."""
        return [term for term in self.model.terms if self.fields_of(term)]

    @cached_property
    def shared(self) -> Model:
        """The model of the other terms."""
        return replace(self.model, terms=[t for t in self.model.terms if t not in self.own])

    @property
    def parameters(self) -> int:
        """The number that a cell's samples must exceed."""
        return self.model.null_space.parameters

    def encoded(self, responses: np.ndarray, *columns: np.ndarray) -> Records:
        """Do as `records` does, with responses as they are stored."""
        with np.errstate(all="ignore"):  # a sample that is left out may be invalid
            return self.records(self.geometry.encode(responses.astype(np.float64)), *columns)

    def records(self, flat: FloatArray, *columns: np.ndarray) -> Records:
        """Take flat coordinates ``(all samples, e, size)``, each field, and then any weights."""
        rows, count = self.model.rows, flat.shape[1]
        responses = flat[rows].swapaxes(0, 1).astype(np.float64, order="C")
        numbers = [column[rows, :, 0].T.astype(np.float64, order="C") for column in columns]
        pairs = zip(self.readers.items(), numbers, strict=False)
        predictors = {name: read(x) for (name, read), x in pairs}
        observed = ~np.isnan(responses[..., 0])
        for predictor in predictors.values():
            observed &= ~predictor.missing.reshape(observed.shape)
        weights = observed * (np.nan_to_num(numbers[-1]) if numbers[len(predictors) :] else 1.0)
        weights /= weights.max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
        gaps = weights == 0
        responses[gaps] = 0

        values, ranges = {}, {}
        for term in self.own:
            stacked = np.empty((count, len(rows), len(term.margins)))
            for x, margin in zip(np.moveaxis(stacked, -1, 0), term.margins, strict=True):
                found, outline = predictors.get(margin.scale.name), margin.outline
                x[:] = margin.scale.encode(found).reshape(x.shape) if found else margin.values
                if isinstance(outline, Circle):
                    x[:] = outline.lower + (x - outline.lower) % outline.span
                if margin is term.margins[0] and isinstance(outline, Line):
                    if self.has_own_range(term):
                        x[gaps] = np.nan
                        ends = np.c_[np.fmin.reduce(x, axis=1), np.fmax.reduce(x, axis=1)]
                        x[:], ranges[term.name] = outline.mapped(x, *np.hsplit(ends, 2)), ends
                    x.clip(outline.lower, outline.upper, out=x)
                x[gaps] = margin.values[0]
            values[term.name] = stacked
        return Records(responses, weights, values, ranges)
