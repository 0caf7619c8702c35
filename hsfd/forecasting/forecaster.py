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
from hsfd.forecasting.autoregression import NO_HISTORY, HilbertAR, Plan
from hsfd.forecasting.history import Observed, read_history
from hsfd.forecasting.limits import limit, some_elements
from hsfd.forecasting.modes import Modes
from hsfd.forecasting.paths import Paths
from hsfd.forecasting.spread import Spread
from hsfd.forecasting.training_errors import TrainingErrors, own_predictor, ranks, shared_values
from hsfd.forecasting.variances import Binned, in_bins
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
    _elements: dict[range, FloatArray] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the errors, as a file holds them, and not the model that would refit."""
        return type(self), (self.fit, self.training)

    @cached_property
    def _in_sample(self) -> FloatArray:
        return self.kept.in_sample(self.fit)

    @cached_property
    def ar(self) -> HilbertAR:
        """How errors carry over. It takes no refit."""
        time = self.kept.time[self.kept.rows]
        return HilbertAR(Modes.of(self._in_sample, time.keys), time)

    @cached_property
    def training(self) -> TrainingErrors:
        """The training errors, held-out ones included."""
        with single_threaded_blas():
            kept = self.kept.pending(self.kept) if self.kept.pending else self.kept
            return replace(kept, errors=self._in_sample, pending=None)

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
            at = partial(limit, domain.geometry, errors, probability)
            values = _by_row(at, domain, rows.lead_of, rows.centres, scales)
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
        dims, cells = (*samples.dims, *domain.order), math.prod(domain.shape)
        if "draw" in dims or "draw" in domain.coords:
            raise ValueError("The data have a dimension or coordinate named 'draw'. Rename it.")
        named = together = chunks_by_name(chunks, ("draw", *dims))
        if isinstance(named, Mapping):
            named = dict(named)
            together = named.pop("draw", None)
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
                [self.spread.at(lead).completed.reshape(-1, *domain.shape) for lead in rows.leads],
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

    def _some_elements(self, lead: range) -> FloatArray:
        if lead not in self._elements:
            shapes, size = self.spread.at(lead).shapes, self.fit.domain.geometry.size
            self._elements[lead] = some_elements(shapes, self.training.cells, size)
        return self._elements[lead]


@dataclass(frozen=True, eq=False)
class Rows:
    """The m rows to forecast, and the `domain` that labels them.

    Attributes
    ----------
    centres
        ``(m, *shape)``: the forecasts, in flat coordinates.
    plan, known
        The forecasts from a history, if there is one, and the rows that it has.
    """

    forecaster: Forecaster
    domain: Domain
    samples: Samples
    design: Design
    centres: Any
    plan: Plan | None = None
    known: Any = None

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
        fit, every = forecaster.fit, np.arange(samples.size)
        design, domain = fit._design(samples, rule), for_predictors(fit.domain, X)
        rows = partial(cls, forecaster, domain, samples, design)
        is_lazy = fit.training.chunked or chunks is not None
        if observed is None:
            return rows(design.flat(chunks=chunks, lazy=is_lazy))
        (responses, known, time), shape = observed, (samples.size, *domain.shape)
        is_lazy |= not all(isinstance(own, np.ndarray) for own in (responses, *design.columns))
        if is_lazy and 8 * math.prod(shape) > budgets.EAGER_BYTES:
            centres = design.flat(chunks=whole_columns(shape))
        else:  # a history is read at the call in any case, so all the work is done at once
            responses = np.asarray(compute_if_local(responses))
            centres = np.asarray(compute_if_local(design.flat()))
        centres, plan = forecaster.ar.forecast(centres, time, responses, known, every, lead)
        if is_lazy:
            centres = _by_row(lambda _, own: own, domain, every, centres, chunks=chunks, lazy=True)
        return rows(centres, plan, known)

    @property
    def estimate(self) -> Any:
        """The forecasts as responses."""
        if type(geometry := self.domain.geometry) is Geometry:
            return self.centres
        return map_elements(geometry.project, self.centres, element_ndim=self.domain.element_ndim)

    @cached_property
    def lead_of(self) -> IntArray:
        """``(m,)``: each row's place in `leads`."""
        parts = self.plan.parts if self.plan else []
        places = np.full(self.samples.size, len(parts))
        for place, part in enumerate(parts):
            places[part.rows] = place
        return places

    @cached_property
    def leads(self) -> list[range]:
        """The leads at which any rows are forecast."""
        leads = [part.operator.leads for part in self.plan.parts] if self.plan else []
        return [*leads, NO_HISTORY][: self.lead_of.max(initial=0) + 1]

    def scales(self) -> Any:
        """Return what the shapes of the errors are multiplied by, ``(m, *shape)``."""
        fit, kept, spread = self.forecaster.fit, self.forecaster.kept, self.forecaster.spread
        values = shared_values(fit, self.samples.predictors, self.samples.size)
        rows = Binned.of(in_bins(kept.binnings, values), spread.term)
        calibrations, chunks = (
            list(map(spread.at, self.leads)),
            getattr(self.centres, "chunks", None),
        )
        size = np.array([own.sizes(rows) for own in calibrations])
        size = size[self.lead_of, np.arange(self.samples.size)]
        factors, by_cell = np.sqrt(self.design.evaluation.inflation)[:, None], []
        if any(effect.by_cell or effect.own_ends for effect in fit.effects):
            by_cell = [self.design.map(partial(_factors, kept.edges, spread.curves), chunks=chunks)]
        else:
            size *= factors[:, 0]
        if self.plan and self.plan.parts:
            factors = read_cells(by_cell[0], spread.ar.modes.picked) if by_cell else factors
            known = as_run(self.known[self.plan.history.rows])
            size[self.plan.rows] *= spread.recent(self.plan, rows.take(known), factors[known])
        left = [own.factors for own in calibrations]
        table = np.vstack([spread.variances, *left]).reshape(-1, *self.domain.shape)
        function, ndim = partial(_scales, self.lead_of, size), self.domain.element_ndim
        return map_slabs(function, rows.shares, table, *by_cell, element_ndim=ndim, chunks=chunks)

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


def _scales(
    leads: IntArray, sizes: FloatArray, shares: Any, origin: Any, table: FloatArray, *by_cell: Any
) -> FloatArray:
    """Return a block of `Rows.scales`. The `table` has the variances and each lead's factors."""
    (count, bins), flat = shares.shape, table.reshape(len(table), -1)
    leads, sizes = leads[origin[0] :][:count], sizes[origin[0] :][:count, None]
    if bins == 1:
        scales = (np.sqrt(flat[0]) * flat[1:])[leads]
    else:
        scales = shares @ flat[:bins]
        for run in split_evenly(count, budgets.STRIP_VALUES // flat.shape[1]):
            np.multiply(np.sqrt(scales[run]), flat[bins + leads[run]], out=scales[run])
    scales *= sizes
    return math.prod(by_cell, start=scales.reshape(count, *table.shape[1:]))
