"""Forecasts, prediction bands and draws: a centre, a spread, and the shapes of held-out errors."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, as_run, split_evenly
from hsfd.forecasting.autoregression import HilbertAR, Plan, freshness
from hsfd.forecasting.history import Observed, read_history
from hsfd.forecasting.paths import Paths
from hsfd.forecasting.spread import Spread
from hsfd.forecasting.training_errors import TrainingErrors, own_predictor, ranks, shared_values
from hsfd.geometry import Geometry
from hsfd.inputs.samples import Samples
from hsfd.messages import check_count
from hsfd.results.design import Block, Design
from hsfd.results.effects import within_grid
from hsfd.results.fit import Fit
from hsfd.results.labelling import (
    chunks_by_axis,
    chunks_by_name,
    for_predictors,
    label_along_samples,
)
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.domain import Domain
from hsfd.spaces.elements import map_elements
from hsfd.streaming.draws import draw, read_cells, rows_in_a_chunk, whole_columns
from hsfd.streaming.expansion import map_slabs, product
from hsfd.streaming.scheduling import compute_if_local, single_threaded_blas


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A fit and its training errors, from which all else follows on first use."""

    fit: Fit
    kept: TrainingErrors
    _elements: dict[int, FloatArray] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the errors, as a file holds them, and not the model that would refit."""
        return type(self), (self.fit, self.training)

    @cached_property
    def ar(self) -> HilbertAR:
        """How errors carry over. It takes no refit."""
        return HilbertAR.of(self.kept.in_sample(self.fit), self.kept.time[self.kept.rows])

    @cached_property
    def training(self) -> TrainingErrors:
        """The training errors, held-out ones included."""
        with single_threaded_blas():
            kept = self.kept.pending(self.kept) if self.kept.pending else self.kept
            return replace(kept, errors=self.ar.modes.errors, pending=None)

    @cached_property
    def spread(self) -> Spread:
        """How large they are."""
        return Spread.of(self.training, self.ar)

    def forecast(self, X: Any, history: Any, lead: int, rule: Extrapolation) -> xr.DataArray:
        """Return the prediction plus the error to expect, for each row of `X`."""
        with single_threaded_blas():
            rows = Rows.of(self, X, *self._read(X, history, lead), lead, rule)
        return rows.label(rows.estimate, rows.domain.name, f"forecast {rows.domain.subject}")

    def band(
        self, X: Any, level: float, history: Any, lead: int, rule: Extrapolation
    ) -> xr.Dataset:
        """Return the forecast and its limits for each row of `X`."""
        with single_threaded_blas():
            rows = Rows.of(self, X, *self._read(X, history, lead), lead, rule)
            errors, scales = list(map(self._some_elements, rows.leads)), rows.scales()
        words, domain = "prediction" if history is None else "forecast", rows.domain
        variables = {"estimate": rows.label(rows.estimate, "estimate", words)}
        for name, probability in (("lower", (1 - level) / 2), ("upper", (1 + level) / 2)):
            limit = partial(_limit, domain.geometry, errors, probability)
            values = _by_row(limit, domain, rows.lead_of, rows.centres, scales)
            variables[name] = rows.label(values, name, f"{name} limit")
        like = variables["estimate"].coords
        return xr.Dataset({k: own.variable for k, own in variables.items()}, like, {"level": level})

    def simulate(
        self, X: Any, draws: int, history: Any, lead: int, seed: int, rule: Any, chunks: Any
    ) -> xr.DataArray:
        """Return whole responses along ``draw`` for each row of `X`."""
        check_count("draws", draws)
        check_count("seed", seed, least=0)
        domain, (samples, observed) = self.fit.domain, self._read(X, history, lead)
        if "draw" in (dims := (*samples.dims, *domain.order)) or "draw" in domain.coords:
            raise ValueError("The data have a dimension or coordinate named 'draw'. Rename it.")
        named, cells = chunks_by_name(chunks, ("draw", *dims)), math.prod(domain.shape)
        together = (named := dict(named)).pop("draw", None) if isinstance(named, Mapping) else named
        by_axis = chunks_by_axis(named, domain, samples)
        is_large = 8 * draws * samples.size * cells > budgets.EAGER_BYTES
        if is_large or self.fit.training.chunked or named is not None:
            by_axis = {} if by_axis in (None, "auto") else by_axis
            if isinstance(by_axis, dict):
                by_axis = {0: rows_in_a_chunk(draws, cells)} | by_axis
        with single_threaded_blas():
            rows = Rows.of(self, X, samples, observed, lead, rule, by_axis)
            time = observed.time if observed else self.kept.time_axis.place(samples)
            values = draw(
                rows.centres,
                rows.scales(),
                [self.spread.complete(lead).reshape(-1, *domain.shape) for lead in rows.leads],
                rows.lead_of,
                Paths.of(self.ar, time, draws, seed),
                None if type(domain.geometry) is Geometry else domain.geometry.project_cells,
                draws=draws,
                together=together,
                element_ndim=domain.element_ndim,
            )
        labelled = rows.label(values, domain.name, f"simulated {domain.subject}", draws=draws)
        return labelled.chunk(named) if isinstance(named, dict) and named else labelled

    def _read(self, X: Any, history: Any, lead: int) -> tuple[Samples, Observed | None]:
        check_count("lead", lead)
        if history is None:
            return self.fit._read(X), None
        return read_history(self.fit, self.kept.time_axis, X, history)

    def _some_elements(self, lead: int) -> FloatArray:
        """Return the shapes of some whole elements at a lead, ``(count, size)``; sorted if 1."""
        if lead not in self._elements:
            size, cells = self.fit.domain.geometry.size, self.training.cells
            elements = cells.reshape(-1, size)[:: math.ceil(len(cells) / budgets.SAMPLED_CELLS)]
            shapes = self.spread.at(lead).shapes.take(elements, axis=1)
            # Constant cells would only pull the quantiles of the others towards zero.
            varies = (np.abs(shapes) > 0).any(axis=(0, 2))
            shapes = shapes.compress(varies | ~varies.any(), axis=1).reshape(-1, size)
            shapes = shapes[~np.isnan(shapes).any(axis=1)]
            spaced = np.linspace(0, len(shapes) - 1, min(len(shapes), budgets.QUANTILE_ERRORS))
            self._elements[lead] = np.sort(shapes, 0) if size == 1 else shapes[spaced.astype(int)]
        return self._elements[lead]


@dataclass(frozen=True, eq=False)
class Rows:
    """The m rows to forecast, and the `domain` that labels them.

    Attributes
    ----------
    centres
        ``(m, *shape)``: the forecasts, in flat coordinates.
    plan, known
        What a history tells of them, if anything, and the rows that it has.
    """

    forecaster: Forecaster
    domain: Domain
    samples: Samples
    design: Design
    centres: Any
    plan: Plan | None
    known: IntArray

    @classmethod
    def of(
        cls,
        forecaster: Forecaster,
        X: Any,
        samples: Samples,
        observed: Observed | None,
        lead: int,
        rule: Extrapolation,
        chunks: Any = None,
    ) -> Self:
        """Predict, and add the errors to expect after those of a history."""
        fit, plan, known = forecaster.fit, None, np.arange(0)
        design, domain = fit._design(samples, rule), for_predictors(fit.domain, X)
        is_lazy = fit.training.chunked or chunks is not None
        if observed is None:
            centres = design.flat(chunks=chunks, lazy=is_lazy)
            return cls(forecaster, domain, samples, design, centres, plan, known)
        # A history is read at the call in any case, so what fits into memory is done at once.
        shape = samples.size, *domain.shape
        is_lazy |= observed.is_chunked or not all(
            isinstance(array, np.ndarray) for array in design.columns
        )
        if is_lazy and 8 * math.prod(shape) > budgets.EAGER_BYTES:
            centres = design.flat(chunks=whole_columns(shape))
        else:
            observed, centres = observed.loaded(), np.asarray(compute_if_local(design.flat()))
        known, every = observed.rows, np.arange(samples.size)
        centres, plan = forecaster.ar.forecast(
            centres, observed.time, observed.responses, known, every, lead
        )
        known = known[plan.history.rows]
        if is_lazy:
            centres = _by_row(_same, domain, every, centres, chunks=chunks, lazy=True)
        return cls(forecaster, domain, samples, design, centres, plan, known)

    @property
    def estimate(self) -> Any:
        """The forecasts as responses."""
        if type(geometry := self.domain.geometry) is Geometry:
            return self.centres
        return map_elements(geometry.project, self.centres, element_ndim=self.domain.element_ndim)

    @cached_property
    def leads(self) -> list[int]:
        """The leads at which the rows are forecast; 0 stands for no history."""
        if not (self.plan and self.plan.parts):
            return [0]
        leads = [part.operator.lead for part in self.plan.parts]
        return leads + [0] * (len(self.plan.rows) < self.samples.size)

    @cached_property
    def lead_of(self) -> IntArray:
        """``(m,)``: each row's place in `leads`."""
        places = np.full(self.samples.size, len(self.leads) - 1)
        for place, part in enumerate(self.plan.parts if self.plan else ()):
            places[part.rows] = place
        return places

    def scales(self) -> Any:
        """Return what the shapes of the errors are multiplied by, ``(m, *shape)``."""
        fit, kept, spread = self.forecaster.fit, self.forecaster.kept, self.forecaster.spread
        values = shared_values(fit, self.samples.predictors, self.samples.size)
        bins = np.hstack([own.at(x) for own, x in zip(kept.binnings, values, strict=True)])
        calibrations, chunks = (
            list(map(spread.at, self.leads)),
            getattr(self.centres, "chunks", None),
        )
        sizes = np.array([own.sizes(bins) for own in calibrations])[self.lead_of, range(len(bins))]
        factors, by_cell = np.sqrt(self.design.evaluation.inflation)[:, None], []
        if any(effect.by_cell or effect.own_ends for effect in fit.effects):
            by_cell = [self.design.map(partial(_factors, kept.edges, spread.curves), chunks=chunks)]
        else:
            sizes *= factors[:, 0]
        if self.plan and self.plan.parts:
            factors = read_cells(by_cell[0], spread.ar.modes.picked) if by_cell else factors
            known = as_run(self.known)
            excess = spread.recent(self.plan.history, bins[known], factors[known])
            for part in self.plan.parts:
                sizes[part.rows] *= 1 + freshness(part.operator.lead) * excess[part.origins.latest]
        return map_slabs(
            _scales,
            np.column_stack([self.lead_of, spread.shares(bins) * sizes[:, None] ** 2]),
            np.vstack([spread.variances, *(own.factors for own in calibrations)]).reshape(
                -1, *self.domain.shape
            ),
            *by_cell,
            element_ndim=self.domain.element_ndim,
            chunks=chunks,
        )

    def label(self, values: Any, name: Any, long_name: str, **options: Any) -> xr.DataArray:
        """Put values ``(m, *shape)`` on the rows' and the domain's labels."""
        return label_along_samples(
            self.domain, values, self.samples, name=name, long_name=long_name, **options
        )


def _by_row(
    function: Callable[..., FloatArray],
    domain: Domain,
    rows: IntArray,
    *arrays: Any,
    **options: Any,
) -> Any:
    """Map a number for each row, and blocks of arrays ``(m, *shape)`` with whole elements."""
    return map_slabs(
        lambda rows, _, __, *blocks: function(rows, *blocks),
        rows,
        np.empty((0, *domain.shape)),
        *arrays,
        element_ndim=domain.element_ndim,
        **options,
    )


def _same(_: IntArray, values: FloatArray) -> FloatArray:
    return values


def _factors(edges: Sequence[FloatArray], curves: Sequence[FloatArray], block: Block) -> FloatArray:
    """Return what each value's distance from the data, and its own predictors, do to its spread."""
    design, factors = block.design, np.ones(1)
    inflation = product(design.evaluation.inflation_by_cell(), design.of_shared(block.coefficients))
    for term, own, curve in zip(design.own.values(), edges, curves, strict=True):
        values = term.values(block.coefficients, block.columns)
        shape, values = (*values.shape[:2], 1), values.reshape(-1, values.shape[2])
        inflation += term.effect.query(values).inflation.reshape(shape)
        x = own_predictor(term.effect, within_grid(term.effect, values))
        factors = factors * curve[ranks(own, x)].reshape(shape)
    return np.asarray(np.sqrt(inflation) * factors)


def _scales(rows: FloatArray, _: Any, table: FloatArray, *by_cell: FloatArray) -> FloatArray:
    """Take each row's lead and weights, and a `table` of variances and then each lead's factors."""
    leads, weights, flat = rows[:, 0].astype(np.intp), rows[:, 1:], table.reshape(len(table), -1)
    variances, factors = np.split(flat, [weights.shape[1]])
    if len(variances) == 1:
        scales = (np.sqrt(variances) * factors)[leads]
        scales *= np.sqrt(weights)
    else:
        scales = weights @ variances
        for run in split_evenly(len(rows), budgets.STRIP_VALUES // flat.shape[1]):
            np.multiply(np.sqrt(scales[run]), factors[leads[run]], out=scales[run])
    return math.prod(by_cell, start=scales.reshape(len(rows), *table.shape[1:]))


def _limit(
    geometry: Geometry,
    errors: Sequence[FloatArray],
    probability: float,
    leads: IntArray,
    centres: FloatArray,
    scales: FloatArray,
) -> FloatArray:
    """Return a quantile of each value of the valid responses, given `_some_elements` by lead."""

    def quantile(ordered: FloatArray) -> FloatArray:
        # With this plotting position, a new exchangeable value falls below with that probability.
        below, share = divmod(max(probability * (len(ordered) + 1) - 1, 0), 1)
        lower, upper = ordered[np.minimum([int(below), int(below) + 1], len(ordered) - 1)]
        return np.asarray(lower + share * (upper - lower))

    if (size := geometry.size) == 1:  # an increasing map of a quantile is the quantile of the map
        limits = scales * np.array(list(map(quantile, errors)))[leads].reshape(
            -1, *[1] * (scales.ndim - 1)
        )
        limits += centres
        return geometry.project_cells(limits)
    limits, leads = (
        np.full(centres.shape, np.nan),
        leads.repeat(math.prod(centres.shape[1:]) // size),
    )
    centres, scales = centres.reshape(-1, size), scales.reshape(-1, size)
    known = ~np.isnan(centres + scales).any(axis=1)
    for lead, own in enumerate(errors):
        found = np.flatnonzero(known & (leads == lead))
        for part in split_evenly(len(found), budgets.CACHE_VALUES // own.size):
            outcomes = geometry.project(centres[found[part]] + scales[found[part]] * own[:, None])
            limits.reshape(-1, size)[found[part]] = quantile(np.sort(outcomes, axis=0))
    return limits
