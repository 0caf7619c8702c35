"""Predictors and weights that differ from cell to cell, laid on the response's domain."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import GOLDEN, BoolArray, FloatArray, IntArray
from hsfd.geometry import Geometry
from hsfd.inputs.faults import MESSAGES, storage_faults
from hsfd.inputs.flags import Extremes
from hsfd.inputs.labels import Layout
from hsfd.inputs.predictors import Predictor, read_predictor
from hsfd.spaces.domain import Domain
from hsfd.streaming.blockwise import extremes
from hsfd.streaming.passes import read_elements
from hsfd.streaming.responses import Responses, open_responses, screen
from hsfd.streaming.scheduling import compute_if_local
from hsfd.terms.term import Term


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns a field's numbers back into a predictor. Times and labels are places in `distinct`."""

    name: str
    attrs: Mapping[str, str] = field(default_factory=dict)
    distinct: Predictor | None = None

    def __call__(self, numbers: np.ndarray) -> Predictor:
        """Read an array of any shape, in C order."""
        numbers = numbers.astype(np.float64, order="C", copy=False).ravel()
        missing = np.isnan(numbers)
        if self.distinct is None:
            return Predictor(self.name, numbers, missing, "number", attrs=self.attrs)
        found = self.distinct.take(np.where(missing, 0, numbers).astype(np.intp))
        return replace(found, missing=missing)


@dataclass(frozen=True, eq=False)
class Field:
    """One number for each sample and each element: ``(n, *outer)``, in memory or in chunks."""

    reader: Reader
    values: Responses
    layout: Layout
    domain: Domain
    source: xr.DataArray | None = None

    @classmethod
    def of(cls, name: str, array: xr.DataArray, layout: Layout, domain: Domain) -> Self:
        """Broadcast an array whose samples are matched already, without reading a large one."""
        for dim, labels in domain.labels.items():
            own = array.indexes.get(dim)
            if own is not None and own.is_unique and len(own) == len(labels):
                order = own.get_indexer(labels)
                is_shuffled = order.min() >= 0 and (np.diff(order) < 0).any()
                array = array.isel({dim: order}) if is_shuffled else array
        domain.require_alike(repr(name), array, layout.dims)
        attrs = {key: str(array.attrs[key]) for key in ("units", "long_name") if key in array.attrs}
        variable, distinct = array.variable.to_base_variable(), None
        if variable.dtype == bool:
            variable, distinct = variable.astype(np.uint8), read_predictor(name, [False, True])
        elif variable.dtype.kind not in "fiu":
            column = read_predictor(name, variable.to_numpy())
            codes, found = pd.factorize(column.values[~column.missing], sort=True)
            numbers = np.full(variable.size, np.nan)
            numbers[~column.missing] = codes
            variable = xr.Variable(variable.dims, numbers.reshape(variable.shape))
            if len(found):
                distinct = replace(column, values=found, missing=np.zeros(len(found), bool))
        if distinct is not None:
            distinct = replace(distinct, attrs=attrs | dict(distinct.attrs))
        outer = domain.outer_sizes
        if variable.ndim < len(sizes := layout.sizes | outer):
            variable = variable.set_dims(sizes)
        values = open_responses(variable, (layout.dims, *outer), Geometry(), domain.measure, 0)
        return cls(Reader(name, attrs, distinct), values, layout, domain, array)

    @property
    def data(self) -> Any:
        """The numbers, with axes of length 1 for those within an element."""
        return self.values.data[(..., *[None] * self.domain.element_ndim)]

    def screened(self) -> Self:
        """Refuse flags such as -999, at once in memory or else when they are read."""
        if self.reader.distinct is not None:
            return self
        sizes = self.layout.sizes | self.domain.outer_sizes
        labels, values = self.layout.labels | self.domain.labels, self.values
        data = screen(values.data, values.storage, repr(self.reader.name), sizes, labels)
        return replace(self, values=replace(values, data=data))

    def require_no_flag(self) -> None:
        """Refuse flags such as -999 now. They would be among the `ranges`, which saves a read."""
        if Extremes.of(self.ranges, self.values.storage).flag(self.values.storage):
            np.asarray(compute_if_local(self.screened().values.data.max()))

    @cached_property
    def ranges(self) -> FloatArray:
        """``(2, elements)``: the least and the greatest number in each, which takes a read."""
        ends = np.asarray(compute_if_local(extremes(self.values.data)))
        ends = ends.reshape(2, -1).astype(np.float64)
        if (codes := storage_faults(ends[..., None]).max(axis=(0, 2))).any():
            place = self.domain.locate(int(codes.argmax()) * self.domain.geometry.size)
            raise ValueError(MESSAGES[codes.max()].format(name=repr(self.reader.name), place=place))
        return ends

    @cached_property
    def distinct(self) -> FloatArray:
        """The numbers that occur, which takes a read."""
        found = np.asarray(compute_if_local(np.unique(self.values.data.ravel())), np.float64)
        return found[~np.isnan(found)]

    def read(self, elements: IntArray) -> FloatArray:
        """Return the whole records of some elements, ``(n, elements, 1)``."""
        return read_elements(self.values, elements)

    def typical(
        self, term: Term | None, eligible: BoolArray | bool, rows: IntArray, element: int | None
    ) -> Predictor:
        """Return a predictor to bind `term` to: of `element`, or the eligible one of median range.

        Its gaps are filled, and the samples at `rows` hold every level that any element has.
        """
        (lower, upper), is_number = self.ranges, self.reader.distinct is None
        if not len(varying := np.flatnonzero(eligible & (upper > lower))):
            raise ValueError(
                f"The predictor {self.reader.name!r} is constant or missing over the samples of "
                "each cell, so its effect cannot be told from the intercept. Drop it from X."
            )
        widths = (upper - lower)[varying]
        median = varying[np.argsort(widths, kind="stable")[len(widths) // 2]]
        record = self.read(np.array([median if element is None else element])).ravel()
        missing = np.isnan(record)
        # The order of the rows follows the response's chunks, and the result must not.
        rank = self.layout.positions(tuple(sorted(self.layout.dims, key=str)))
        order, rows = np.argsort(rank), rows[np.argsort(rank[rows])]
        known = np.zeros(1) if missing.all() else np.sort(record[~missing])
        spread = np.arange(missing.sum()) * GOLDEN % 1
        record[order[missing[order]]] = known[(spread * len(known)).astype(np.intp)]
        if (term is not None and term.is_factor) or self.reader(record[:1]).kind == "label":
            record[rows[: len(self.distinct)]] = self.distinct[: len(rows)]
        elif len(np.unique(record[rows])) < 3:
            # Whether it has more than two values decides its default term.
            some = np.unique(np.append(self.distinct[:2], self.distinct[-1]))[: len(rows)]
            record[rows[: len(some)]] = some
        elif term is not None and is_number and not term.ends_with_data:
            record[rows[:2]] = lower[varying].min(), upper[varying].max()  # to check its bounds
        elif term is not None and is_number and term.continues and not term.scales_with_range:
            # The grid must be fine enough for the given bandwidth in the widest cell.
            stretch, least = widths.max() / np.ptp(record[rows]), record[rows].min()
            record = record if np.isclose(stretch, 1) else least + (record - least) * stretch
        return self.reader(record)
