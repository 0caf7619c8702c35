"""From a fit and its training data to an `Inference`, in two passes."""

import math
from numbers import Integral
from typing import Any

import numpy as np
import xarray as xr

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.dependence import Timeline
from hsfd.inference.inference import Inference
from hsfd.inference.noise import Bins, Noise, Residuals
from hsfd.inference.prediction import Forecaster, Picked
from hsfd.inference.record import Record, not_training_data
from hsfd.inference.series import Gaps, SeriesEstimator
from hsfd.inference.undersmoothing import UndersmoothedFit
from hsfd.inputs import times
from hsfd.messages import check_count, counted, warn
from hsfd.results.fit import Fit
from hsfd.streaming.regression import RegressionSums, read_residuals, read_sums
from hsfd.streaming.scheduling import single_threaded_blas

MOST_DRAWS = 1_000_000

_SAMPLED_CELLS = 256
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
    """Read the training data twice, and keep what any band, contrast or test needs.

    Parameters
    ----------
    fit, da, X
        A fit, and the response and predictors that it was trained on.
    block
        How far the errors' correlation is estimated freely, as a number of samples or a duration.
        1 declares them independent. By default it follows the residuals.
    draws, seed
        The number of random draws behind simultaneous bands, and their seed.
    progress
        Whether to show a progress bar; by default only for long passes.
    """
    check_count("draws", draws, 1, MOST_DRAWS)
    check_count("seed", seed, least=0)
    record = Record.of(fit, da, X)
    length = _block_length(block, record.timeline)
    if not isinstance(fit.coefficients, np.ndarray):
        fit = fit.compute()
    with single_threaded_blas():
        record, series, gaps, coefficients = _fit_series(fit, record, progress)
        binnings = [Bins.of(*pair) for pair in zip(series.terms, record.values, strict=True)]
        bins = [binning.at(x) for binning, x in zip(binnings, record.values, strict=True)]
        residuals, picked = _read_residuals(fit, record, series, gaps, coefficients, bins, progress)
        is_serial = record.timeline.is_serial
        noise = Noise.of(
            series, gaps, bins, residuals, coefficients, block=length, is_serial=is_serial
        )
        pilot = UndersmoothedFit.unpenalised(series, gaps, noise, coefficients)
        forecaster = Forecaster(
            fit, record.predictors, record.weights, binnings, noise, picked, length, seed
        )
        return Inference(fit, pilot, pilot.undersmoothed(), forecaster, draws, seed)


def _fit_series(
    fit: Fit, record: Record, progress: bool | None
) -> tuple[Record, SeriesEstimator, Gaps, FloatArray]:
    """Make the first pass, which also shows the samples that have no response."""
    series = SeriesEstimator.of(record.modes(fit), record.values, record.weights)
    weighted = record.spread(series.columns * series.columns[:, :1])
    sums = read_sums(record.responses, record.spread(record.weights), weighted, progress=progress)
    answered = np.unpackbits(np.bitwise_and.reduce(sums.patterns))[record.rows] == 0
    record, series = record.keep(answered), SeriesEstimator(series.terms, series.columns[answered])
    record.require_same_predictors(fit)
    count, rank = series.span.shape
    if count < rank + _LEAST_FREEDOM:
        raise ValueError(
            f"There are too few samples to estimate the noise: {count} in use, and these terms "
            f"need at least {rank + _LEAST_FREEDOM}. Give more samples, or fewer terms or levels."
        )
    gaps = _find_gaps(fit, record, sums, rank)
    _require_same_mean(fit, record, gaps, sums)
    return record, series, gaps, series.solve(sums.products, gaps)


def _read_residuals(
    fit: Fit,
    record: Record,
    series: SeriesEstimator,
    gaps: Gaps,
    coefficients: FloatArray,
    bins: list[FloatArray],
    progress: bool | None,
) -> tuple[Residuals, Picked]:
    """Make the second pass, which sums over every cell and keeps a few whole."""
    picks, size = _pick_elements(fit, gaps), fit.domain.geometry.size
    roots = series.columns[:, :1]
    sums = read_residuals(
        record.responses,
        record.spread(record.weights),
        record.spread(series.columns / roots),
        coefficients,
        record.spread(np.hstack(bins)),
        picks,
        progress=progress,
    )
    cells = (picks[:, None] * size + np.arange(size)).ravel()
    responses = sums.picked[record.rows].reshape(len(record.rows), -1)
    whole = responses * roots - series.columns @ coefficients[:, cells]
    some = np.random.default_rng(0).permutation(len(cells))[:_SAMPLED_CELLS]
    residuals = Residuals(sums.squares, sums.lagged, whole[:, some], cells[some])
    return residuals, Picked(cells, responses, whole)


def _find_gaps(fit: Fit, record: Record, sums: RegressionSums, rank: int) -> Gaps:
    """Group the cells by their gaps, without those that have no fit or too few samples."""
    pattern_of = sums.pattern_of.repeat(fit.domain.geometry.size)
    unfitted: BoolArray = np.isnan(fit.coefficients[0]).ravel()
    pattern_of[unfitted] = -1
    observed = Gaps(sums.patterns, pattern_of, record.rows).observed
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
    return Gaps(sums.patterns, pattern_of, record.rows)


def _require_same_mean(fit: Fit, record: Record, gaps: Gaps, sums: RegressionSums) -> None:
    """Compare the mean response with the intercept, which is that unless a coefficient varies."""
    weight = gaps.totals(record.weights[:, None])[0]
    means = sums.products[0] / weight
    differs = ~np.isfinite(means)
    if all(effect.multiplier is None for effect in fit.effects):
        with np.errstate(invalid="ignore", over="ignore"):
            spread = np.sqrt(np.maximum(sums.squares / weight - means**2, 0))
        # Either copy of the data may be float32. Its values are rounded in their last digits, and
        # a fit's long sums of their deviations may keep only half.
        slack = 8 * _SINGLE * np.abs(means) + math.sqrt(_SINGLE) * spread
        size = fit.domain.geometry.size  # the coordinates of an element share their rounding
        slack = slack.reshape(-1, size).max(axis=1).repeat(size)
        differs |= np.abs(means - fit.coefficients[0].ravel()) > slack
    if len(wrong := np.flatnonzero(differs & (gaps.pattern_of >= 0))):
        place = f" at {fit.domain.locate(wrong[0])}" if fit.domain.dims else ""
        raise not_training_data(f"the mean response differs{place}")


def _pick_elements(fit: Fit, gaps: Gaps) -> IntArray:
    """Choose well-observed elements, whose residuals show what all cells have in common."""
    size, observed = fit.domain.geometry.size, gaps.observed
    eligible = np.flatnonzero(observed[::size] >= observed.max() / 2)
    wanted = max(min(_SAMPLED_CELLS, budgets.RESIDUAL_VALUES // len(gaps.rows)) // size, 1)
    return np.sort(np.random.default_rng(0).permutation(eligible)[:wanted])


def _block_length(block: Any, timeline: Timeline) -> int | None:
    """Return `block` as a number of samples."""
    count = len(timeline.order)
    if block is None:
        return None
    if isinstance(block, Integral | float) and not isinstance(block, np.timedelta64):
        check_count("block", block, 1, count)
        return int(block)
    try:
        days = times.duration_in_days(block)
    except (TypeError, ValueError) as error:
        message = f"block must be a number of samples or a duration such as '14D', not {block!r}."
        raise ValueError(message) from error
    if timeline.days is None:
        raise ValueError(
            f"block={block!r} is a duration, but the samples have no dates. Give their dimension "
            "a time coordinate, or give a number of samples."
        )
    if not 0 < days <= np.ptp(timeline.days):
        raise ValueError(f"block must be positive and within the record's length, not {block!r}.")
    within = np.searchsorted(timeline.days, timeline.days + days * (1 - 1e-9)) - np.arange(count)
    return int(np.median(within[: count // 2 + 1]))
