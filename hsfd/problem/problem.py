"""A response and its predictors, matched up and ready for passes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.inputs.alignment import Alignment
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import (
    Samples,
    match_field,
    match_groups,
    match_samples,
    match_values,
    refuse_flags,
)
from hsfd.messages import counted, warn
from hsfd.problem.dependence import Units, padding
from hsfd.problem.fields import Field
from hsfd.problem.records import CellModel, Records
from hsfd.spaces.domain import Domain, require_valid
from hsfd.spaces.space import Space
from hsfd.streaming.first_pass import Fault, Summary, first_pass
from hsfd.streaming.passes import read_elements
from hsfd.streaming.responses import Responses, screen
from hsfd.streaming.whole_records import map_records
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.model import Model, named_terms, stated_factors
from hsfd.terms.term import Term
from hsfd.terms.vectors import curve_terms, reduce_curves


@dataclass(frozen=True, eq=False)
class Problem:
    """Everything that a fit starts from.

    Attributes
    ----------
    given_weights
        ``(n,)``, or None if all samples count equally. They may be NaN where a run is padded.
    no_predictor, no_response
        ``(n,)``: why a sample is left out. The second is known only after a pass.
    terms
        The user's ``terms=``.
    fields, cell_weights
        The predictors by cell, and any weights by cell.
    observed
        ``(elements,)``: which may have a response, and so serve as the typical cell.
    """

    domain: Domain
    responses: Responses
    samples: Samples
    given_weights: FloatArray | None
    no_predictor: BoolArray
    no_response: BoolArray
    projections: tuple[PrincipalScores, ...] = ()
    terms: Any = None
    fields: Mapping[str, Field] = field(default_factory=dict)
    cell_weights: Field | None = None
    loss: str = "squared"
    observed: BoolArray | bool = True

    @classmethod
    def of(
        cls,
        da: xr.DataArray,
        X: Any,
        *,
        dim: Any,
        space: Space | str,
        terms: Any,
        weights: Any,
        groups: Any,
        align: Alignment | str,
        loss: str = "squared",
    ) -> Self:
        """Match everything by label, without reading the responses."""
        if not isinstance(loss, str) or loss not in ("squared", "huber"):
            raise ValueError(f"loss must be 'squared' or 'huber', not {loss!r}.")
        functional = curve_terms(terms, X, dim)
        samples = match_samples(da, X, dim=dim, align=align, functional=functional)
        samples, domain = match_groups(da, groups, samples), Domain.of(da, samples.dim, space)
        by_cell = read_cell_weights(da, weights, samples, domain)
        given = None if weights is None or by_cell else _read_weights(da, weights, samples)
        fields = {name: Field.of(name, x, samples, domain) for name, x in samples.fields.items()}
        factors = stated_factors(terms)
        for name in fields:
            if name not in factors:
                fields[name].require_no_flag()
        for name, predictor in samples.predictors.items():
            if name not in factors:
                refuse_flags(predictor, samples, used=True if given is None else given > 0)
        counted_as = np.ones(samples.size) if given is None else np.nan_to_num(given)
        projections, reduced = reduce_curves(terms, samples, counted_as)
        if taken := reduced.keys() & samples.predictors.keys():
            score = min(taken)
            raise ValueError(
                f"X has {score!r}, the name of a score of {score.rpartition('_')[0]!r}. Rename it."
            )
        samples = replace(samples, predictors=samples.predictors | reduced)
        return replace(
            cls.on(domain, da, samples, given),
            projections=projections,
            terms=terms,
            fields=fields,
            cell_weights=by_cell,
            loss=loss,
        )

    @classmethod
    def on(
        cls, domain: Domain, da: xr.DataArray, samples: Samples, weights: FloatArray | None
    ) -> Self:
        """Put a response on a known domain."""
        responses = domain.open(da, samples.dim)
        nothing = np.zeros(samples.size, bool)
        gaps = [predictor.missing for predictor in samples.predictors.values()]
        return cls(domain, responses, samples, weights, np.any([nothing, *gaps], axis=0), nothing)

    @property
    def weights(self) -> FloatArray:
        """``(n,)``: 0 for a sample left out, and 1 on average over the rest."""
        weights = ~(self.no_predictor | self.no_response) * 1.0
        if self.given_weights is not None:
            weights *= np.nan_to_num(self.given_weights / np.nanmax(self.given_weights))
        if not weights.any():
            raise ValueError(
                f"There are too few samples: none of the {self.samples.size} along "
                f"{self.samples.dim!r} has a response, every predictor and a positive weight. "
                "Check the selection, and drop any predictor that is wholly missing."
            )
        return weights / weights[weights > 0].mean()

    @cached_property
    def model(self) -> Model:
        """The terms on the samples in use."""
        predictors = self.samples.predictors
        if self.fields:
            predictors = predictors | self.typical
            order = [*self.samples.names, *predictors]
            predictors = {name: predictors[name] for name in order if name in predictors}
        return Model.bind(self.terms, predictors, self.weights, self.domain)

    @property
    def typical(self) -> dict[str, Predictor]:
        """Each predictor by cell in a typical cell, which is what its term is bound to."""
        rows, named = np.flatnonzero(self.weights), named_terms(self.terms)
        for key in named:
            if isinstance(key, tuple) and self.fields.keys() & key:
                raise ValueError(
                    f"The term for {key!r} cannot take a predictor by cell. Use by=, or multiply "
                    "the two predictors yourself."
                )

        def read(name: str, element: int | None = None) -> Predictor:
            term = self.terms if isinstance(self.terms, Term) else named.get(name)
            return self.fields[name].typical(term, self.observed, rows, element)

        found = {name: read(name) for name in self.fields}
        # A predictor and its neighbour's copy find one record in different cells, and would pass
        # for collinear. All are then taken from the same cell.
        orders = {pd.factorize(x.values[rows], sort=True)[0].tobytes() for x in found.values()}
        if len(orders) < len(found):
            varies = np.all([np.less(*own.ranges) for own in self.fields.values()], axis=0)
            if len(cells := np.flatnonzero(varies & self.observed)):
                return {name: read(name, cells[len(cells) // 2]) for name in self.fields}
        return found

    @property
    def is_by_cell(self) -> bool:
        """Whether its predictors, its weights or its loss give each cell a system of its own."""
        return bool(self.arrays_by_cell) or self.loss != "squared"

    @property
    def arrays_by_cell(self) -> list[Field]:
        """The predictors by cell, and then any weights by cell."""
        return [*self.fields.values(), *filter(None, [self.cell_weights])]

    @cached_property
    def cells(self) -> CellModel:
        """The model, as each cell sees it."""
        readers = {name: field.reader for name, field in self.fields.items()}
        is_large = len(self.model.rows) * math.prod(self.domain.shape) > budgets.UNBINNED_VALUES
        return CellModel(self.model, readers, self.domain.geometry, self.loss == "huber", is_large)

    def records(self, elements: IntArray) -> Records:
        """Read the whole records of some elements."""
        columns = [field.read(elements) for field in self.arrays_by_cell]
        return self.cells.records(read_elements(self.responses, elements), *columns)

    def map_records(self, function: Callable[..., FloatArray], *more: Any, **options: Any) -> Any:
        """Map the `Records` of e elements at a time to ``(rows, e, size)``, over the whole domain.

        The function also gets those elements of any `more` arrays ``(k, *shape)``. The options are
        those of `hsfd.streaming.whole_records.map_records`.
        """
        arrays = self.responses.data, *more, *(field.data for field in self.arrays_by_cell)
        on_tile = partial(_on_records, self.cells, function, len(more))
        return map_records(on_tile, arrays, element_ndim=self.domain.element_ndim, **options)

    @cached_property
    def units(self) -> Units:
        """The units of dependence of the samples in use."""
        return Units.of(self.samples, np.flatnonzero(self.weights))

    @property
    def dates(self) -> Units:
        """The dates of the samples in use, whatever their groups."""
        is_grouped = self.samples.groups is not None
        return Units.in_time(self.samples, self.model.rows) if is_grouped else self.units

    @property
    def _maybe_padding(self) -> BoolArray | None:
        """The samples of an ensemble that lack a predictor or weight, and perhaps a response."""
        lacking = self.no_predictor | np.isnan(
            0 if self.given_weights is None else self.given_weights
        )
        return lacking if len(self.samples.dims) > 1 and lacking.any() else None

    def without(self, samples: IntArray | BoolArray) -> Self:
        """Leave out some more samples."""
        given = self.given_weights
        weights = np.ones(self.samples.size) if given is None else given.copy()
        weights[samples] = 0
        return replace(self, given_weights=weights)

    def first_pass(self, **options: Any) -> Summary:
        """Read the responses once. The options are those of `hsfd.streaming.first_pass`."""
        return first_pass(self.responses, self.weights, probed=self._maybe_padding, **options)

    def checked(self, summary: Summary) -> Self:
        """Refuse the invalid responses that the first pass found, and leave out the empty ones."""
        require_valid(summary, self.domain, _name(self.domain), self.samples)
        empty = (summary.observed_by_sample == 0) & (self.weights > 0)
        if (probed := self._maybe_padding) is not None and summary.present is not None:
            empty |= probed & ~summary.present
            if self.given_weights is not None:
                _refuse_weights(self.given_weights, summary.present, self.samples)
        observed = summary.observed_by_element > 0
        is_same = not empty.any() and (observed.all() or not self.fields)  # and so is the model
        empty |= self.no_response
        return self if is_same else replace(self, no_response=empty, observed=observed)

    def screened(self) -> Self:
        """Refuse flags in responses that are compared with a fit, and so never scanned."""
        responses, domain = self.responses, self.domain
        sizes = self.samples.sizes | dict(zip(domain.dims, domain.shape, strict=True))
        labels = self.samples.labels | domain.labels
        data = screen(responses.data, responses.storage, _name(domain), sizes, labels)
        return replace(self, responses=replace(responses, data=data))

    def warn_of_omissions(self) -> None:
        """Mention, once, the samples left out for missing values, unless they pad a run."""
        used = True if self.given_weights is None else self.given_weights > 0
        used = used & ~padding(self.samples, self.no_response)
        reasons = []
        if count := int(np.sum(self.no_predictor & ~self.no_response & used)):
            names = [repr(p.name) for p in self.samples.predictors.values() if p.missing.any()]
            reasons.append(f"{count:,} with a missing predictor ({', '.join(names)})")
        if empty := int(np.sum(self.no_response & used)):
            reasons.append(f"{empty:,} with no response")
        if reasons:
            total = counted(self.samples.size, "sample")
            warn(f"Left out {count + empty:,} of {total}: {' and '.join(reasons)}.")


def _on_records(
    cells: CellModel, function: Callable[..., FloatArray], count: int, raw: Any, *arrays: Any
) -> FloatArray:
    return function(cells.encoded(raw, *arrays[count:]), *arrays[:count])


def invalid_response(domain: Domain, samples: Samples, fault: Fault) -> ValueError:
    """Return the error for an invalid value of the response."""
    return domain.fault_error(fault, _name(domain), samples)


def _name(domain: Domain) -> str:
    return "The response" if domain.name is None else repr(domain.name)


def undetermined(reason: str) -> ValueError:
    """Return the error for a response in which no cell can be fitted."""
    return ValueError(
        f"No cell of the response has the samples to determine a fit: {reason}. Use fewer terms, "
        "merge rare levels, or put the samples on common cells, as with coarsen or hsbf.smooth."
    )


def read_cell_weights(
    da: xr.DataArray, weights: Any, samples: Samples, domain: Domain
) -> Field | None:
    """Match weights that vary by cell, or return None for any others. NaN counts as 0."""
    if isinstance(weights, xr.DataArray) and weights.dims and {*weights.dims} <= {*domain.dims}:
        raise ValueError(
            f"weights lies along {weights.dims} alone, so it is the same in all samples of a cell. "
            "Give the domain's measure as space=hsfd.L2(weights=...), or weights for each sample."
        )
    if (matched := match_field(da, weights, samples, "weights")) is None:
        return None
    if matched.dtype.kind not in "biuf":
        raise TypeError("weights must be numbers, one for each sample or for each of its cells.")
    found = Field.of("weights", matched, samples, domain)
    if (wrong := found.ranges[0] < 0).any():
        place = domain.locate(int(wrong.argmax()) * domain.geometry.size)
        raise ValueError(f"weights is negative at {place}. Use 0 to leave a value out.")
    if not (found.ranges[1] > 0).any():
        raise ValueError("weights are all zero. Give some samples a positive weight.")
    return found


def _read_weights(da: xr.DataArray, weights: Any, samples: Samples) -> FloatArray:
    column = match_values(da, weights, dim=samples.dim, align=samples.alignment, what="weights")
    if column.kind != "number" and column.values.dtype != bool:
        raise TypeError("weights must be numbers, one for each sample.")
    values = np.where(column.missing, np.nan, column.values)
    _refuse_weights(values, ~column.missing | (len(samples.dims) == 1), samples)
    if not (values > 0).any():
        raise ValueError("weights are all zero. Give some samples a positive weight.")
    return values


def _refuse_weights(weights: FloatArray, needed: BoolArray, samples: Samples) -> None:
    if (wrong := needed & ~(weights >= 0)).any():
        first = int(wrong.argmax())
        raise ValueError(
            f"weights is {weights[first]} at {samples.locate(first)}. Give each sample a "
            "non-negative weight; 0 leaves it out."
        )
