"""A response and its predictors, matched up and ready for passes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.dependence import Units, padding
from hsfd.inputs.alignment import Alignment, Samples, match_groups, match_samples, match_values
from hsfd.messages import counted, warn
from hsfd.spaces import Domain, Space
from hsfd.spaces.validity import refuse_flags, require_valid
from hsfd.streaming.first_pass import Fault, Summary
from hsfd.streaming.responses import Responses, screen
from hsfd.terms.categorical import Categorical
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.model import Model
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
    """

    domain: Domain
    responses: Responses
    samples: Samples
    given_weights: FloatArray | None
    no_predictor: BoolArray
    no_response: BoolArray
    projections: tuple[PrincipalScores, ...] = ()
    terms: Any = None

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
    ) -> Self:
        """Match everything by label, without reading the responses."""
        functional = curve_terms(terms, X, dim)
        samples = match_samples(da, X, dim=dim, align=align, functional=functional)
        if samples.alignment.scope == "none":
            warn(
                "stamps='end' changes nothing, as it holds for time axes with bounds and none has "
                "any. Mark each axis that it should hold for: da.time.attrs['stamps'] = 'end'."
            )
        samples, domain = match_groups(da, groups, samples), Domain.of(da, samples.dim, space)
        given = None if weights is None else _read_weights(da, weights, samples)
        for name, predictor in samples.predictors.items():
            if not (isinstance(terms, Mapping) and isinstance(terms.get(name), Categorical)):
                refuse_flags(predictor, samples, used=True if given is None else given > 0)
        counted_as = np.ones(samples.size) if given is None else np.nan_to_num(given)
        projections, reduced = reduce_curves(terms, samples, counted_as)
        if taken := reduced.keys() & samples.predictors.keys():
            score = min(taken)
            raise ValueError(
                f"X has {score!r}, the name of a score of {score.rpartition('_')[0]!r}. Rename it."
            )
        samples = replace(samples, predictors=samples.predictors | reduced)
        return replace(cls.on(domain, da, samples, given), projections=projections, terms=terms)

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
        return Model.bind(self.terms, self.samples.predictors, self.weights, self.domain)

    @cached_property
    def units(self) -> Units:
        """The units of dependence of the samples in use."""
        return Units.of(self.samples, np.flatnonzero(self.weights))

    @property
    def maybe_padding(self) -> BoolArray | None:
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

    def checked(self, summary: Summary) -> Self:
        """Refuse the invalid responses that the first pass found, and leave out the empty ones."""
        require_valid(summary, self.domain, _name(self.domain), self.samples)
        empty = (summary.observed_by_sample == 0) & (self.weights > 0)
        if (probed := self.maybe_padding) is not None and summary.present is not None:
            empty |= probed & ~summary.present
            if self.given_weights is not None:
                _refuse_weights(self.given_weights, summary.present, self.samples)
        return replace(self, no_response=empty) if empty.any() else self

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


def invalid_response(domain: Domain, samples: Samples, fault: Fault) -> ValueError:
    """Return the error for an invalid value of the response."""
    return domain.fault_error(fault, _name(domain), samples)


def _name(domain: Domain) -> str:
    return "The response" if domain.name is None else repr(domain.name)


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
