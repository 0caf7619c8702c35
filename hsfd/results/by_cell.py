"""A term at values that differ from cell to cell."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self, cast

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.inputs.faults import MESSAGES, storage_faults
from hsfd.inputs.units import require_same_units
from hsfd.problem.fields import Field, Reader
from hsfd.results.effects import Effect
from hsfd.sbf.evaluation import Extrapolation
from hsfd.sbf.grids import Line, stencil
from hsfd.spaces.domain import Domain
from hsfd.terms.scales import Scale


class Column(NamedTuple):
    """A predictor in every element, ``(m, *outer, 1, ...)``, and what encodes any part of it."""

    data: Any
    encode: Callable[[np.ndarray], FloatArray] = np.ravel

    @classmethod
    def of(cls, scale: Scale, field: Field) -> Self:
        """Take a predictor by cell, refusing other units than in training, and flags."""
        stated = field.reader.attrs.get("units")
        require_same_units(repr(scale.name), scale.attrs.get("units"), stated)
        return cls(field.screened().data, partial(_encode, scale, field.reader))

    @classmethod
    def repeated(cls, values: FloatArray, domain: Domain) -> Self:
        """Broadcast encoded values ``(m, 1 or elements)`` without a copy."""
        every = np.broadcast_to(values, (len(values), len(domain.measure)))
        shape = len(values), *domain.outer_sizes.values(), *[1] * domain.element_ndim
        return cls(every.reshape(shape))


def _encode(scale: Scale, reader: Reader, numbers: np.ndarray) -> FloatArray:
    predictor = reader(numbers)
    if predictor.kind == "number" and (code := storage_faults(predictor.values[:, None]).max()):
        raise ValueError(MESSAGES[code].format(name=repr(scale.name), place="some cell"))
    return scale.encode(predictor)


class OwnTerm(NamedTuple):
    """A term by cell, with the encoder of each of its columns by the column's number.

    Its component and its cells' ranges are the `rows` and the `ends` of the coefficients.
    """

    effect: Effect
    encoders: Mapping[int, Callable[[np.ndarray], FloatArray]]
    rows: slice
    ends: slice

    def values(self, coefficients: FloatArray, columns: Sequence[np.ndarray]) -> FloatArray:
        """Return its predictors ``(m, e, k)`` in a block, on the typical cell's range."""
        return _mapped(self.effect, self._encoded(columns), coefficients[self.ends, :, 0])

    def stencil(
        self, coefficients: FloatArray, columns: Sequence[np.ndarray], extrapolate: Extrapolation
    ) -> tuple[Any, BoolArray]:
        """Return its `own_stencil` in a block."""
        ends = coefficients[self.ends, :, 0]
        return own_stencil(self.effect, self._encoded(columns), ends, extrapolate)

    def _encoded(self, columns: Sequence[np.ndarray]) -> FloatArray:
        encoded = [encode(columns[k]) for k, encode in self.encoders.items()]
        return np.stack(encoded, axis=-1).reshape(*columns[0].shape[:2], len(encoded))


def _mapped(effect: Effect, values: FloatArray, ends: FloatArray) -> FloatArray:
    if effect.own_range:
        values = values.copy()
        values[..., 0] = cast(Line, effect.axes[0].grid).mapped(values[..., 0], *ends)
    return values


def own_stencil(
    effect: Effect, values: FloatArray, ends: FloatArray, extrapolate: Extrapolation
) -> tuple[Any, BoolArray]:
    """Return what evaluates a component at ``values (m, e, k)``, and which of them lie outside.

    That is a CSR matrix from ``(points, e)`` to ``(m, e)``, both flattened. `ends` is
    ``(effect.own_ends, e)``: the ranges that the cells have, if any.
    """
    from scipy.sparse import csr_array

    rows, count, _ = values.shape
    query = effect.query(_mapped(effect, values, ends).reshape(rows * count, -1))
    cell = np.tile(np.arange(count), rows)[:, None]
    if query.edges and query.own_ends:  # a shared predictor, whose range the gaps have cut short
        own = ends.reshape(-1, 2, count)[query.curves, :, cell[:, 0]].T
        query = replace(query, ends=np.where(np.isnan(own), query.edges.ends[:, query.curves], own))
    index, weight = stencil(query.grids, query.values if extrapolate == "linear" else query.held)
    outside = query.outside()
    weight *= np.where(outside & (extrapolate == "nan"), np.nan, query.scale)[:, None]
    shape, starts = (len(index), effect.points * count), np.arange(len(index) + 1) * index.shape[1]
    matrix = csr_array((weight.ravel(), (index * count + cell).ravel(), starts), shape=shape)
    if extrapolate == "auto" and query.edges and outside.any():
        beyond = query.continuation().tocoo()
        places = beyond.row, beyond.col * count + cell[beyond.row, 0]
        matrix += csr_array((beyond.data, places), shape=shape)
    return matrix, outside.reshape(rows, count)
