"""Forecasts, prediction bands and draws: a centre, a spread, and the shapes of held-out errors."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray, split_evenly
from hsfd.forecasting.autoregression import ForecastPlan, HilbertAR
from hsfd.forecasting.by_cell import own_values, ranks
from hsfd.forecasting.history import Observed, read_history
from hsfd.forecasting.spread import Spread, recent_factor
from hsfd.forecasting.time_steps import TimeSteps
from hsfd.forecasting.training_errors import TrainingErrors, shared_values, unbroken_length
from hsfd.geometry import Geometry
from hsfd.inputs.samples import Samples
from hsfd.messages import check_count
from hsfd.results.fit import Fit
from hsfd.results.labelling import chunks_by_axis, chunks_by_name, label_along_samples
from hsfd.sbf.evaluation import Evaluation, Extrapolation, Query
from hsfd.spaces.elements import apply, map_elements
from hsfd.streaming.draws import add_by_cell, draw, read_cells, rows_in_a_chunk
from hsfd.streaming.expansion import expand, in_chunks
from hsfd.streaming.scheduling import single_threaded_blas

_ROW = "_row"


@dataclass(frozen=True, eq=False)
class Forecaster:
    """A fit and its training errors, from which all else follows on first use."""

    fit: Fit
    kept: TrainingErrors

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the errors, as a file holds them, and not the model that would refit."""
        return type(self), (self.fit, self.training)

    @cached_property
    def training(self) -> TrainingErrors:
        """The training errors."""
        with single_threaded_blas():
            return self.kept.pending(self.kept) if self.kept.pending else self.kept

    @cached_property
    def ar(self) -> HilbertAR:
        """How errors carry over."""
        return HilbertAR.of(self.training.errors, self.training.time[self.training.rows])

    @cached_property
    def spread(self) -> Spread:
        """How large they are."""
        return Spread.of(self.training, self.ar)

    def forecast(self, X: Any, history: Any, lead: int, rule: Extrapolation) -> xr.DataArray:
        """Return the prediction plus the error to expect, for each row of `X`."""
        with single_threaded_blas():
            rows = Rows.of(self, *self._read(X, history, lead), lead, rule)
        return rows.label(rows.estimate, self.fit.domain.name, f"forecast {rows.subject}")

    def band(
        self, X: Any, level: float, history: Any, lead: int, rule: Extrapolation
    ) -> xr.Dataset:
        """Return the forecast and its limits for each row of `X`."""
        domain = self.fit.domain
        with single_threaded_blas():
            rows = Rows.of(self, *self._read(X, history, lead), lead, rule)
            errors = [self._elements(lead) for lead in rows.leads]
            scales = rows.scales
        words = "prediction" if history is None else "forecast"
        variables = {"estimate": rows.label(rows.estimate, "estimate", words)}
        for name, probability in (("lower", (1 - level) / 2), ("upper", (1 + level) / 2)):
            limit = Limit(domain.geometry, errors, probability)
            values = rows.by_lead(limit, rows.centres, scales)
            variables[name] = rows.label(values, name, f"{name} limit")
        return xr.Dataset(variables, attrs={"level": level})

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
            # Forecasts from a history in memory are quicker made at once, even for lazy draws.
            held = observed and not (observed.is_chunked or self.fit.training.chunked)
            at_once = held and 8 * samples.size * cells <= budgets.EAGER_BYTES
            rows = Rows.of(self, samples, observed, lead, rule, None if at_once else by_axis)
            if at_once and by_axis is not None and isinstance(rows.centres, np.ndarray):
                rows = replace(rows, centres=in_chunks(rows.centres, domain.element_ndim, by_axis))
            shapes = [self.spread.complete(lead) for lead in rows.leads]
            paths = Paths.of(self.ar, rows.time, rows.lead_of, draws, seed)
            values = draw(
                rows.centres,
                rows.scales,
                (np.vstack(shapes) if shapes[1:] else shapes[0]).reshape(-1, *domain.shape),
                paths,
                domain.geometry.project_cells,
                draws,
                together=together,
            )
        labelled = rows.label(values, domain.name, f"simulated {rows.subject}", draws=draws)
        return labelled.chunk(named) if isinstance(named, dict) and named else labelled

    def _read(self, X: Any, history: Any, lead: int) -> tuple[Samples, Observed | None]:
        check_count("lead", lead)
        if history is None:
            return self.fit._read(X), None
        return read_history(self.fit, self.kept.time_axis, X, history)

    def _elements(self, lead: int) -> FloatArray:
        """Return the shapes of some whole elements at a lead, ``(count, size)``."""
        size, cells = self.fit.domain.geometry.size, self.training.cells
        elements = cells.reshape(-1, size)[:: math.ceil(len(cells) / budgets.SAMPLED_CELLS)]
        shapes = self.spread.at(lead).shapes[:, elements]
        # Constant cells would only pull the quantiles of the others towards zero.
        varies = (np.abs(shapes) > 0).any(axis=(0, 2))
        shapes = shapes[:, varies | ~varies.any()].reshape(-1, size)
        return shapes[~np.isnan(shapes).any(axis=1)]


@dataclass(frozen=True, eq=False)
class Rows:
    """The m rows to forecast.

    Attributes
    ----------
    centres
        ``(m, *shape)``: the forecasts, in flat coordinates.
    plan, known
        What a history tells of them, and the rows that it has.
    """

    forecaster: Forecaster
    samples: Samples
    centres: Any
    plan: ForecastPlan | None = None
    known: IntArray | None = None

    @classmethod
    def of(
        cls,
        forecaster: Forecaster,
        samples: Samples,
        observed: Observed | None,
        lead: int,
        rule: Extrapolation,
        chunks: Any = None,
    ) -> Self:
        """Predict, and add the errors to expect after those of a history."""
        fit = forecaster.fit
        lazy = fit.training.chunked or (observed is not None and observed.is_chunked)
        centres = fit._flat(samples, rule, chunks, lazy=lazy)
        rows = cls(forecaster, samples, centres)
        if observed is None:
            return rows
        ar, errors = forecaster.ar, observed.errors(centres)
        [sample] = read_cells([errors], ar.picked)
        if not (seen := ~np.isnan(sample).all(axis=1)).any():
            return rows
        known, errors = observed.rows[seen], errors if seen.all() else errors[seen]
        history = ar.history(sample[seen], observed.time[known])
        plan = history.plan(observed.time, lead)
        if plan.parts:
            centres = add_by_cell(centres, plan.rows, plan, errors)
        return replace(rows, centres=centres, plan=plan, known=known)

    @property
    def subject(self) -> str:
        """What the response is called."""
        return self.forecaster.fit.domain.subject

    @property
    def estimate(self) -> Any:
        """The forecasts as responses."""
        domain = self.forecaster.fit.domain
        return map_elements(domain.geometry.project, self.centres, element_ndim=domain.element_ndim)

    @property
    def time(self) -> TimeSteps:
        """The rows' runs and steps."""
        return self.forecaster.kept.time_axis.place(self.samples)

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

    @cached_property
    def scales(self) -> Any:
        """``(m, *shape)``: what the shapes of the errors are multiplied by."""
        from scipy.sparse import csr_array

        fit, spread, count = self.forecaster.fit, self.forecaster.spread, self.samples.size
        kept, values = self.forecaster.kept, shared_values(fit, self.samples.predictors, count)
        bins = [own.at(x) for own, x in zip(kept.binnings, values, strict=True)]
        own = list(own_values(fit, self.samples, self.centres))
        calibrations = [spread.at(lead) for lead in self.leads]
        sizes = np.array([each.sizes(bins) for each in calibrations])[
            self.lead_of, np.arange(count)
        ]
        sizes *= self._recent(bins, own)

        shares, width = (
            csr_array(spread.shares(bins) * sizes[:, None] ** 2).tocoo(),
            len(spread.variances),
        )
        places = shares.row, shares.col + width * self.lead_of[shares.row]
        weights = csr_array((shares.data, places), (count, width * len(calibrations)))
        variances = np.vstack([spread.variances * each.factors**2 for each in calibrations])
        scales = self._expand(weights, variances.reshape(-1, *fit.domain.shape))
        scales *= self._inflation()
        scales **= 0.5
        for term, (edges, x) in enumerate(zip(kept.edges, own, strict=True)):
            curves = np.array([each.curves[term] for each in calibrations])
            scales *= self.by_lead(partial(_on_curves, curves, edges), x)
        return scales

    def by_lead(self, function: Callable[..., FloatArray], *arrays: Any) -> Any:
        """Map the elements of arrays ``(m, *shape)``, and then each row's place in `leads`."""
        domain = self.forecaster.fit.domain
        variables = [xr.Variable((_ROW, *domain.dims), array) for array in arrays]
        leads = xr.Variable([_ROW], self.lead_of)
        return apply(function, *variables, leads, element_dims=domain.space.element_dims).data

    @cached_property
    def _design(self) -> Evaluation:
        """The shared terms at the rows, of which the prediction has warned already."""
        effects, predictors = self.forecaster.fit._shared_effects, self.samples.predictors
        queries = [effect.query(effect.encode(predictors)) for effect in effects]
        return Evaluation.of([Query.intercept(self.samples.size), *queries])

    def _expand(self, design: Any, coefficients: FloatArray) -> Any:
        ndim, chunks = (
            self.forecaster.fit.domain.element_ndim,
            getattr(self.centres, "chunks", None),
        )
        return expand(design, coefficients, element_ndim=ndim, chunks=chunks)

    def _inflation(self) -> Any:
        """Return the factor by which the variance grows with the distance from the data."""
        fit, shared = self.forecaster.fit, self.forecaster.fit._shared_effects
        inflation = self._design.inflation.reshape(-1, *[1] * len(fit.domain.dims))
        if any(effect.own_ends for effect in shared):
            parts = slice(1), *map(fit._rows_of, shared), *map(fit._ends_of, shared)
            inflation = self._expand(self._design.inflation_by_cell(), fit._take(*parts))
        return sum(own_values(fit, self.samples, self.centres, inflation=True), inflation)

    def _recent(self, bins: list[FloatArray], own: list[Any]) -> FloatArray:
        """``(m,)``: what the size of the history's recent errors multiplies the spread by."""
        factors, forecaster, known = np.ones(self.samples.size), self.forecaster, self.known
        if self.plan and self.plan.parts:
            picked = read_cells(own, forecaster.ar.picked)
            excess = forecaster.spread.recent(
                self.plan.history,
                [shares[known] for shares in bins],
                [
                    ranks(edges, x[known])
                    for edges, x in zip(forecaster.kept.edges, picked, strict=True)
                ],
                self._design.inflation[known],
            )
            for part in self.plan.parts:
                factors[part.rows] = recent_factor(excess[part.origins.latest], part.operator.lead)
        return factors

    def label(self, values: Any, name: Any, long_name: str, **options: Any) -> xr.DataArray:
        """Put values ``(m, *shape)`` on the rows' and the domain's labels."""
        domain = self.forecaster.fit.domain
        return label_along_samples(
            domain, values, self.samples, name=name, long_name=long_name, **options
        )


def _on_curves(
    curves: FloatArray, edges: FloatArray, x: FloatArray, leads: FloatArray
) -> FloatArray:
    return np.asarray(curves[leads.astype(np.intp), ranks(edges, x)])


@dataclass(frozen=True, eq=False)
class Paths:
    """Which training row each draw takes for each of m rows: a circular block bootstrap.

    It is that of Politis and Romano (1992). It depends on the seed alone, and so not on chunks.

    Attributes
    ----------
    starts, phases
        ``(draws, blocks)``: where each block starts among the `count` training rows; and
        ``(draws,)``, how far into its first block each draw is.
    steps, offsets, first
        ``(m,)``: the rows' places along one axis, their run's offset among the training rows, and
        where their lead's shapes begin.
    """

    count: int
    length: int
    starts: IntArray
    phases: IntArray
    steps: IntArray
    offsets: IntArray
    first: IntArray

    @classmethod
    def of(cls, ar: HilbertAR, rows: TimeSteps, lead_of: IntArray, draws: int, seed: int) -> Self:
        """Draw the blocks."""
        count, (runs, sizes) = len(ar.time), np.unique_counts(ar.time.runs)
        length = min(unbroken_length(ar.rho[ar.picked]), max(count // len(runs) // 4, 1))
        # Runs that were trained on the same dates draw the same dates, and so share their weather.
        aligned = len(np.unique(ar.time.steps)) == sizes.min()
        streams, offsets = np.divmod(rows.runs, len(runs) if aligned else 1)
        distinct, place = np.unique_inverse(TimeSteps(streams, rows.steps).keys)
        steps = np.append(0, np.diff(distinct).clip(max=length).cumsum())
        uniform = np.random.default_rng(seed).random((draws, steps[-1] // length + 3), np.float32)
        starts, phases = (uniform[:, 1:] * count).astype(np.int32), uniform[:, 0] * length
        layout = steps[place], offsets * sizes.min(), lead_of * count
        return cls(count, length, starts, phases.astype(np.intp), *layout)

    def __call__(self, draws: IntArray, rows: IntArray) -> IntArray:
        """Return the training row for each pair, ``(draws, rows)``."""
        blocks, within = np.divmod(self.phases[draws, None] + self.steps[rows], self.length)
        taken = self.starts[draws[:, None], blocks] + within + self.offsets[rows]
        return np.asarray(taken % self.count + self.first[rows])


@dataclass(frozen=True, eq=False)
class Limit:
    """One end of a prediction band, as a function of predictions, their scales and their leads.

    Attributes
    ----------
    errors
        For each lead, ``(count, size)``: the shapes of whole elements.
    """

    geometry: Geometry
    errors: list[FloatArray]
    probability: float

    def __call__(
        self, predictions: FloatArray, scales: FloatArray, leads: FloatArray
    ) -> FloatArray:
        """Return the quantile of each value of the valid responses around ``(..., size)``."""
        size = self.geometry.size
        if size == 1:  # an increasing map of a quantile is the quantile of the map
            quantiles = np.concatenate([self._quantile(own, 0) for own in self.errors])
            chosen = quantiles[leads.astype(np.intp)]
            return self.geometry.project(predictions + scales * chosen)
        centres, spreads = predictions.reshape(-1, 1, size), scales.reshape(-1, 1, size)
        limits, known = (
            np.full((len(centres), size), np.nan),
            ~np.isnan(centres + spreads).any((1, 2)),
        )
        leads = np.broadcast_to(leads[..., 0], predictions.shape[:-1]).ravel()
        for lead, own in enumerate(self.errors):
            count = min(len(own), budgets.QUANTILE_ERRORS)
            errors = own[np.linspace(0, len(own) - 1, count).astype(int)]
            found = np.flatnonzero(known & (leads == lead))
            for part in split_evenly(len(found), budgets.BATCH_VALUES // errors.size):
                outcomes = self.geometry.project(
                    centres[found[part]] + spreads[found[part]] * errors
                )
                limits[found[part]] = self._quantile(outcomes, 1)
        return limits.reshape(predictions.shape)

    def _quantile(self, values: FloatArray, axis: int) -> FloatArray:
        # With this plotting position, a new exchangeable value falls below with that probability.
        return np.asarray(np.quantile(values, self.probability, axis=axis, method="weibull"))
