"""A history of observed responses, found among the rows of ``X``."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from hsfd.arrays import IntArray
from hsfd.forecasting.time_steps import TimeAxis, TimeSteps
from hsfd.inputs import times
from hsfd.inputs.alignment import time_axes
from hsfd.inputs.labels import Layout, as_dims
from hsfd.inputs.samples import Samples, match_samples
from hsfd.inputs.units import require_same_units
from hsfd.problem.dependence import Units, numbered
from hsfd.problem.problem import Problem
from hsfd.results.fit import Fit
from hsfd.results.residuals import flat_responses


class Observed(NamedTuple):
    """Responses ``(n, *shape)`` in flat coordinates, their `rows` of X, and each row's time."""

    responses: Any
    rows: IntArray
    time: TimeSteps


def read_history(fit: Fit, time_axis: TimeAxis, X: Any, history: Any) -> tuple[Samples, Observed]:
    """Read `X`, and match each sample of `history` to one of its rows."""
    if not isinstance(history, xr.DataArray):
        raise TypeError(
            f"history must be a DataArray of observed responses, not {type(history).__name__}."
        )
    domain, trained = fit.domain, as_dims(fit.training.dim)
    _require_same_run(X, history, {*trained, *history.dims} - {*domain.dims})
    samples, history = _broadcast(fit._read(X), history, trained, domain.dims)
    dims = tuple(dim for dim in history.dims if dim not in domain.dims)
    try:
        domain.require_same(history, dims if len(dims) == len(samples.dims) else samples.dims)
    except ValueError as error:
        raise ValueError(f"The history does not lie on the fit's grid. {error}") from error
    require_same_units("The history", domain.units, domain.space.response_units(history))
    own, rows = _matched(history, dims, samples)
    _require_same_labels(own, samples, rows, time_axis.step)
    time = time_axis.place(samples, strict=True)
    if own.size and len(dims) == 1 and not samples.coords and not time.runs.any():
        # X has no stamps of its own, so it follows the history's.
        past, more = time_axis.place(own, strict=True), samples.size - own.size
        steps = np.append(past.steps, past.steps.max() + 1 + np.arange(more))
        time = TimeSteps(np.pad(past.runs, (0, more)), steps, time_axis.periods)
    problem, geometry = Problem.on(domain, history, own, None).screened(), domain.geometry
    stored = problem.responses.data
    is_flat = isinstance(stored, np.ndarray) and geometry.is_plain
    is_valid = is_flat and not geometry.faults(stored[..., None]).any()  # and so needs no copy
    return samples, Observed(stored if is_valid else flat_responses(problem), rows, time)


def _broadcast(
    samples: Samples, history: xr.DataArray, trained: Sequence[Hashable], cells: Sequence[Hashable]
) -> tuple[Samples, xr.DataArray]:
    """Give the rows of X and the history the same sample dimensions."""
    # A sample that was selected by its label is a history too.
    if selected := [d for d in samples.dims if d in history.coords and d not in history.dims]:
        history = history.expand_dims(selected)
    # All variants of the predictors, such as the members of a weather forecast, have one past.
    variants = {d: n for d, n in samples.sizes.items() if d not in (*history.dims, *trained)}
    is_lacking = history.ndim + len(variants) <= len(cells) + len(samples.dims)
    if variants and is_lacking and set(history.dims) & set(samples.dims):
        labels = {dim: samples.coords[dim] for dim in variants if dim in samples.coords}
        history = history.expand_dims(variants).assign_coords(labels)
    # A predictor that all members share holds for each.
    runs = [dim for dim in history.dims if dim in trained and dim not in samples.dims]
    if runs and len(set(history.dims) - set(cells)) > len(samples.dims):
        samples = _for_each_run(samples, Layout.of(history, runs))
    return samples, history


def _require_same_run(X: Any, history: xr.DataArray, dims: set[Hashable]) -> None:
    """Refuse a history with other labels than those that a selection from `X` has left."""
    for source in X.values() if isinstance(X, Mapping) and not isinstance(X, xr.Dataset) else [X]:
        coords = getattr(source, "coords", {})
        for dim in (dims & set(coords) & set(history.coords)) - set(getattr(source, "dims", ())):
            own, labels = coords[dim].values, history[dim].values.ravel()
            if not own.ndim and (others := labels[labels != own]).size:
                raise ValueError(
                    f"X is for {dim}={own.item()!r}, but the history has {others.tolist()[0]!r}. "
                    f"Select the same from both or, if X holds for any {dim}, drop its label with "
                    f"X.drop_vars({dim!r})."
                )


def _matched(
    history: xr.DataArray, dims: tuple[Hashable, ...], samples: Samples
) -> tuple[Samples, IntArray]:
    """Return the history's samples, and the row of X that each has."""
    # Without labels on both, the history is the start of X.
    bare = [dim for dim in samples.dims if dim not in samples.coords or dim not in history.coords]
    numbers = samples.label(np.arange(samples.size))
    dated = {axis.name for axis in time_axes(numbers)} & {axis.name for axis in time_axes(history)}
    bare = [dim for dim in bare if all(numbers[name].dims != (dim,) for name in dated)]
    numbers = numbers.isel({dim: slice(history.sizes.get(dim)) for dim in bare})
    try:
        own = match_samples(history, {"X": numbers}, dim=dims, align=samples.alignment)
    except ValueError as error:
        raise ValueError(
            "X must have a row for every sample of the history, as well as those to forecast. "
            f"{error}"
        ) from error
    rows = own.predictors["X"].values.astype(np.intp)
    if np.bincount(rows).max(initial=0) > 1:
        raise ValueError("Several samples of the history match one row of X. Give each its own.")
    return own, rows


def _require_same_labels(own: Samples, samples: Samples, rows: IntArray, step: float) -> None:
    """Refuse a history that was matched by position, if its labels say that it lies elsewhere."""
    if len(samples.dims) > 1 or (samples.dims[0] in samples.coords and own.dims[0] in own.coords):
        return
    labels = {name: values for name, values in own.coords.items() if values.ndim}
    differing = [
        name
        for name in labels.keys() & samples.coords.keys()
        if samples.coords[name].ndim
        and not labels[name].to_index().equals(samples.coords[name].to_index()[rows])
    ]
    dates = Units.in_time(samples, np.arange(samples.size))
    for name in labels if dates.days is not None else ():
        if times.is_time(labels[name].values) and name not in samples.coords:
            apart = numbered(own)[name] - np.asarray(dates.days)[dates.of_sample[rows]]
            differing += [name] * bool((np.abs(apart) > 0.9 * step).any())
    if differing:
        raise ValueError(
            f"Without an index on both, the history must be the first rows of X, but its "
            f"{differing[0]!r} differs from theirs. Label both, as with set_index, or cut X to "
            "start where the history does."
        )


def _for_each_run(samples: Samples, runs: Layout) -> Samples:
    """Repeat the rows along further dimensions."""
    rows, dims = np.tile(np.arange(samples.size), runs.size), (*runs.dims, *samples.dims)
    return replace(
        samples,
        dim=dims,
        dims=dims,
        shape=(*runs.shape, *samples.shape),
        coords=samples.coords.assign(runs.coords),
        predictors={name: column.take(rows) for name, column in samples.predictors.items()},
    )
