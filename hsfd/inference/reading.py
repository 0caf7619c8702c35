"""From a fit and its training data to an `Inference`, in two passes."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.forecasting.forecaster import Forecaster
from hsfd.forecasting.modes import unbroken_length
from hsfd.forecasting.training_errors import (
    TrainingErrors,
    rank_edges,
    ranks,
    refitted,
    refitted_by_cell,
    rows_to_keep,
)
from hsfd.inference.area import AreaErrors
from hsfd.inference.by_cell import CellSeries, by_cell, typical_values
from hsfd.inference.errors import Binned, Errors, Residuals, sampled_cells
from hsfd.inference.inference import Inference
from hsfd.inference.sandwich import LEAST_UNITS, too_few
from hsfd.inference.series import Gaps, SeriesEstimator
from hsfd.inference.series_fit import CellDesigns, SeriesFit
from hsfd.inference.training import TrainingSamples, not_training_data
from hsfd.inputs import times
from hsfd.messages import check_count, counted, warn
from hsfd.problem.dependence import DEFAULT_FOLDS, Units
from hsfd.problem.problem import Problem
from hsfd.results.fit import Fit
from hsfd.streaming.regression import read_residuals, read_sums
from hsfd.streaming.scheduling import single_threaded_blas
from hsfd.terms.bins import Bins

MOST_DRAWS = 1_000_000

# Of a large field, the sums of only some units are kept, in stretches spread over the record.
_STRETCH, _LEAST_STRETCHES = 32, 4

_LEAST_FREEDOM = 2

_SINGLE = float(np.finfo(np.float32).eps)


def infer(
    fit: Fit,
    da: xr.DataArray,
    X: Any,
    *,
    block: Any = None,
    draws: int = 999,
    seed: int = 0,
    progress: bool | None = None,
) -> Inference:
    """Read the training data twice, and keep what any band or test needs; see `Fit.infer`."""
    check_count("draws", draws, 1, MOST_DRAWS)
    check_count("seed", seed, least=0)
    read = _read_by_cell if fit.training.by_cell else _read_shared
    with single_threaded_blas():
        found = read(fit, da, X, block, progress)
        series, gaps, units, length = found.series, found.gaps, found.record.units, found.block
        errors = Errors.of(
            series, gaps, units, found.bins, found.residuals, found.coefficients, length
        )
    errors = replace(errors, runs=found.record.time.runs)
    if units.count < LEAST_UNITS:
        warn(f"Limits and p-values are NaN: {too_few(units)}")
    by_bin = {} if found.designs else {"variances": errors.variances, "counts": errors.counts}
    kept = found.for_forecasts(
        time_axis=found.record.time_axis,
        time=found.record.time,
        folds=_block_folds(errors, length, seed),
        **by_bin,
    )
    pilot = SeriesFit(series, gaps, errors, found.coefficients, found.designs)
    in_areas = AreaErrors.of(found.residuals, errors, length)
    return Inference(found.fit, pilot, Forecaster(found.fit, kept), in_areas, draws, seed)


class _Reading(NamedTuple):
    """What the passes find. `for_forecasts` holds their part of the `TrainingErrors`."""

    fit: Fit
    record: TrainingSamples
    block: int | None
    series: SeriesEstimator
    gaps: Gaps
    coefficients: FloatArray
    bins: Binned
    residuals: Residuals
    for_forecasts: Callable[..., TrainingErrors]
    designs: CellDesigns | None = None


def _read_shared(fit: Fit, da: xr.DataArray, X: Any, block: Any, progress: bool | None) -> _Reading:
    """Fit the series to all cells in one pass, and sum up its residuals in another."""
    record = TrainingSamples.of(fit, da, X)
    length = _block_length(block, record.units)
    fit = fit if isinstance(fit.coefficients, np.ndarray) else fit.compute()
    record, series, gaps, coefficients, picks = _fit_series(fit, record, progress)
    bins = Binned(list(map(Bins.of, series.terms, record.values)), record.values)
    rows = rows_to_keep(record.time, record.responses)
    slots = _slots(record.units, coefficients.shape[1])
    sums = read_residuals(
        record.responses,
        record.all_weights,
        _spread(record, series),
        coefficients,
        record.spread(bins.stacked),
        record.spread(slots),
        picks,
        record.rows[rows],
        progress=progress,
    )
    cells, some = sampled_cells(picks, fit.domain.geometry.size)
    responses = sums.picked[record.rows].reshape(len(record.rows), -1)
    sample = responses[:, some] * np.sqrt(record.weights)[:, None]
    sample -= series.columns @ coefficients[:, cells[some]]
    residuals = Residuals(sums.squares, sums.kept_squares, sums.sums, slots, sample, cells[some])
    kept = partial(
        TrainingErrors,
        values=record.values,
        binnings=bins.binnings,
        cells=cells,
        held_out=responses,
        rows=rows,
        errors=sums.fields,
        pending=partial(refitted, fit, record.predictors, record.weights),
    )
    return _Reading(fit, record, length, series, gaps, coefficients, bins, residuals, kept)


def _read_by_cell(
    fit: Fit, da: xr.DataArray, X: Any, block: Any, progress: bool | None
) -> _Reading:
    """Do the same for a fit in which each cell has its own system, from whole records."""
    fit, size = fit.compute(), fit.domain.geometry.size
    problem, record, picks = _training_by_cell(fit, da, X, progress)
    length, records = _block_length(block, record.units), problem.records(picks)
    record = replace(record, values=typical_values(fit.effects, record.values, records))
    series = record.series(fit)
    _require_freedom(series)
    binnings = list(map(Bins.of, series.terms, record.values))
    rows = rows_to_keep(record.time, record.responses)
    slots = _slots(record.units, fit.coefficients[0].size)
    source = CellSeries(
        problem.cells, fit.effects, series, binnings, record.units, length, slots, rows
    )
    found, residuals, designs = source.read(problem, fit.coefficients, picks, records, progress)
    patterns = np.unique(found["gaps"].astype(np.uint8), axis=0, return_inverse=True)
    gaps = _find_gaps(fit, np.arange(len(record.rows)), *patterns, series.rank)
    some = gaps.pattern_of[residuals.sampled] >= 0
    residuals = replace(
        residuals, sample=residuals.sample[:, some], sampled=residuals.sampled[some]
    )

    shared = [term for term, effect in enumerate(fit.effects) if not effect.by_cell]
    own = [by_cell(found[f"values of {e.name}"]).repeat(size, 1) for e in fit.effects if e.by_cell]
    fields = np.where(gaps.pattern_of >= 0, by_cell(found["errors"]), np.nan)
    cells = sampled_cells(picks, size)[0]
    edges = [rank_edges(x[:, cells][~np.isnan(fields[:, cells])]) for x in own]
    kept = partial(
        TrainingErrors,
        values=[record.values[term] for term in shared] or [np.zeros((len(record.rows), 1))],
        binnings=[binnings[term] for term in shared] or [Bins((np.zeros(1),))],
        cells=cells,
        held_out=np.empty(0),
        rows=rows,
        errors=fields,
        edges=edges,
        ranks=list(map(ranks, edges, own)),
        pending=partial(refitted_by_cell, problem.cells, records),
    )
    read = gaps, by_cell(found["coefficients"]), source.bins, residuals
    return _Reading(fit, record, length, series, *read, kept, designs)


def _training_by_cell(
    fit: Fit, da: xr.DataArray, X: Any, progress: bool | None
) -> tuple[Problem, TrainingSamples, IntArray]:
    """Bind the fit's terms again. Also give the typical cell, and some well-observed elements."""
    problem = replace(fit._match_training(da, X), terms=fit.terms)
    summary = problem.first_pass(progress=progress)
    observed = summary.observed_by_element
    problem = problem.checked(summary)
    _require_same_range(fit, summary.value_range)
    model, values = problem.model, [term.values for term in problem.model.terms]
    record = TrainingSamples(
        problem.samples, problem.responses, model.rows, model.weights, values, {}, problem.units
    )
    record.require_same_predictors(fit)
    fitted = ~np.isnan(fit.coefficients[0].reshape(len(observed), -1)[:, 0])
    return problem, record, _well_observed(observed * fitted, len(model.rows), fit)


def _require_freedom(series: SeriesEstimator) -> None:
    count, rank = len(series.columns), series.rank
    if count < rank + _LEAST_FREEDOM:
        raise ValueError(
            f"There are too few samples to estimate the noise: {count} in use, and these terms "
            f"need at least {rank + _LEAST_FREEDOM}. Give more samples, or fewer terms or levels."
        )


def _fit_series(
    fit: Fit, record: TrainingSamples, progress: bool | None
) -> tuple[TrainingSamples, SeriesEstimator, Gaps, FloatArray, IntArray]:
    """Make the first pass, which also shows the samples that have no response."""
    series = record.series(fit)
    columns = _spread(record, series)
    sums = read_sums(record.responses, record.all_weights, columns, progress=progress)
    answered = np.unpackbits(np.bitwise_and.reduce(sums.patterns))[record.rows] == 0
    if not answered.all():
        record, series = record.keep(answered), replace(series, columns=series.columns[answered])
    record.require_same_predictors(fit)
    _require_freedom(series)
    gaps = _find_gaps(fit, record.rows, sums.patterns, sums.pattern_of, series.rank)
    weight = gaps.totals(record.weights[:, None])[0]
    with np.errstate(invalid="ignore", over="ignore"):
        means = sums.products[0] / weight
        spread = np.sqrt(np.maximum(sums.squares / weight - means**2, 0))
    _require_same_mean(fit, gaps, means, spread)
    _require_same_range(fit, sums.value_range)
    size, varies = fit.domain.geometry.size, spread > _SINGLE * np.abs(means)
    observed = gaps.observed[::size] * (varies.reshape(-1, size).any(axis=1) | ~varies.any())
    picks = _well_observed(observed, len(record.rows), fit)
    return record, series, gaps, series.solve(sums.products, gaps), picks


def _spread(record: TrainingSamples, series: SeriesEstimator) -> list[Any]:
    columns = record.spread(series.columns)
    return [columns.shared, columns.local.sparse]


def _slots(units: Units, cells: int) -> IntArray:
    """Number the samples of the units to keep or, if they are too many, those units; else -1."""
    stretches = max(budgets.KEPT_VALUES // (_STRETCH * cells), _LEAST_STRETCHES)
    kept = np.ones(len(units.of_sample), bool)
    if stretches * _STRETCH < units.count:
        starts = np.linspace(0, units.count - _STRETCH, stretches).astype(int)
        kept = np.isin(units.of_sample, np.add.outer(starts, np.arange(_STRETCH)))
    labels, slots = units.of_sample[kept], np.full(len(kept), -1)
    if len(labels) * cells <= budgets.TABLE_VALUES:
        labels = labels * len(labels) + np.arange(len(labels))
    slots[kept] = np.unique(labels, return_inverse=True)[1]
    return slots


def _find_gaps(fit: Fit, rows: IntArray, bits: np.ndarray, pattern_of: IntArray, rank: int) -> Gaps:
    """Group the cells by their gaps, without those that have no fit or too few samples."""
    pattern_of = pattern_of.repeat(fit.domain.geometry.size)
    unfitted: BoolArray = np.isnan(fit.coefficients[0]).ravel()
    pattern_of[unfitted] = -1
    observed = Gaps(bits, pattern_of, rows).observed
    if len(empty := np.flatnonzero((observed == 0) & ~unfitted)):
        raise not_training_data(f"nothing is observed at {fit.domain.locate(empty[0])}")
    pattern_of[observed < rank + _LEAST_FREEDOM] = -1
    if (pattern_of < 0).all():
        raise ValueError(
            f"No cell has the {rank + _LEAST_FREEDOM} observed samples that are needed to "
            "estimate the noise. Give more samples, or fewer terms or levels."
        )
    if sparse := int(np.sum((pattern_of < 0) & ~unfitted)):
        warn(
            f"Limits and p-values are NaN in {counted(sparse, 'cell')} observed in fewer than "
            f"{rank + _LEAST_FREEDOM} samples, too few to estimate the noise."
        )
    return Gaps(bits, pattern_of, rows)


def _require_same_mean(fit: Fit, gaps: Gaps, means: FloatArray, spread: FloatArray) -> None:
    """Compare the mean response with the intercept, which is that unless a coefficient varies."""
    differs = ~np.isfinite(means)
    if all(effect.multiplier is None for effect in fit.effects):
        # Either copy of the data may be float32. Its values are rounded in their last digits, and
        # a fit's long sums of their deviations may keep only half.
        slack = 8 * _SINGLE * np.abs(means) + math.sqrt(_SINGLE) * spread
        size = fit.domain.geometry.size  # the coordinates of an element share their rounding
        slack = slack.reshape(-1, size).max(axis=1).repeat(size)
        differs |= np.abs(means - fit.coefficients[0].ravel()) > slack
    if len(wrong := np.flatnonzero(differs & (gaps.pattern_of >= 0))):
        place = f" at {fit.domain.locate(wrong[0])}" if fit.domain.dims else ""
        raise not_training_data(f"the mean response differs{place}")


def _require_same_range(fit: Fit, found: tuple[float, float]) -> None:
    """Compare the extremes, which tell apart even standardised anomalies."""
    known = fit.training.value_range
    if known and np.abs(np.subtract(found, known)).max() > 8 * _SINGLE * np.abs(known).max():
        words = "from {:.6g} to {:.6g}".format
        raise not_training_data(f"its responses ran {words(*known)}, and these {words(*found)}")


def _well_observed(observed: IntArray, samples: int, fit: Fit) -> IntArray:
    """Choose among elements with so many `observed` samples, to show what all have in common."""
    cells = min(budgets.SAMPLED_CELLS, budgets.RESIDUAL_VALUES // samples)
    eligible = np.random.default_rng(0).permutation(np.flatnonzero(observed >= observed.max() / 2))
    return np.sort(eligible[: max(cells // fit.domain.geometry.size, 1)])


def _block_length(block: Any, units: Units) -> int | None:
    """Return `block` as a number of units."""
    if block is None:
        return None
    if isinstance(block, Integral | float) and not isinstance(block, np.timedelta64):
        check_count("block", block, 1, len(units.of_sample))
        return int(block)
    try:
        days = times.duration_in_days(block)
    except (TypeError, ValueError) as error:
        message = f"block must be a number of samples or a duration such as '14D', not {block!r}."
        raise ValueError(message) from error
    if units.days is None:
        raise ValueError(
            f"block={block!r} is a duration, but the samples have no dates. Give their dimension "
            "a time coordinate, or give a number of samples."
        )
    if not 0 < days <= np.ptp(units.days):
        raise ValueError(f"block must be positive and within the record's length, not {block!r}.")
    within = np.searchsorted(units.days, units.days + days * (1 - 1e-9)) - np.arange(units.count)
    return int(np.median(within[: units.count // 2 + 1]))


def _block_folds(errors: Errors, block: int | None, seed: int) -> IntArray:
    """Deal blocks into folds: of the given length, or one that keeps the autocorrelation."""
    units, length = errors.units, 1
    if errors.serial:
        own = unbroken_length(errors.rho[errors.sampled])
        length = max(units.block_length(errors.serial.persistence), own)
    return units.folds(max(min(block or length, units.count // DEFAULT_FOLDS), 1), seed)
