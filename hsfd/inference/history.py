"""A history of observed responses, found among the rows of ``X``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from hsfd.arrays import IntArray, as_run
from hsfd.inference.timeline import Clock, Timeline
from hsfd.inputs.alignment import Samples, match_samples
from hsfd.inputs.attributes import require_same_units
from hsfd.problem import Problem
from hsfd.results.fit import Fit
from hsfd.results.residuals import flat_responses


@dataclass(frozen=True, eq=False)
class Observed:
    """Responses ``(n, *shape)`` in flat coordinates, their `rows` of X, and all rows' timeline."""

    responses: Any
    rows: IntArray
    timeline: Timeline

    @property
    def is_chunked(self) -> bool:
        """Whether the responses are lazy."""
        return not isinstance(self.responses, np.ndarray)

    def errors(self, predictions: Any) -> Any:
        """Subtract the predictions for all rows of X."""
        return self.responses - predictions[as_run(self.rows)]


def read_history(fit: Fit, clock: Clock, X: Any, history: Any) -> tuple[Samples, Observed]:
    """Read `X`, and match each sample of `history` to one of its rows."""
    if not isinstance(history, xr.DataArray):
        raise TypeError(
            f"history must be a DataArray of observed responses, not {type(history).__name__}."
        )
    domain, samples = fit.domain, fit._read(X)
    # A sample that was selected by its label is a history too.
    history = history.expand_dims(
        [d for d in samples.dims if d in history.coords and d not in history.dims]
    )
    dims = tuple(dim for dim in history.dims if dim not in domain.dims)
    try:
        domain.arrange(history, dims if len(dims) == len(samples.dims) else samples.dims)
    except ValueError as error:
        raise ValueError(f"The history does not lie on the fit's grid. {error}") from error
    require_same_units("The history", domain.units, domain.space.response_units(history))
    numbers = samples.label(np.arange(samples.size))
    # Without labels on both, the history is the start of X.
    bare = [dim for dim in samples.dims if dim not in samples.coords or dim not in history.coords]
    numbers = numbers.isel({dim: slice(history.sizes.get(dim)) for dim in bare})
    try:
        own = match_samples(history, {"X": numbers}, dim=dims, align=samples.alignment)
    except ValueError as error:
        raise ValueError(
            f"X must have a row for every sample of the history, as well as those to forecast. "
            f"{error}"
        ) from error
    rows, problem = (
        own.predictors["X"].values.astype(np.intp),
        Problem.on(domain, history, own, None),
    )
    if len(np.unique(rows)) < len(rows):
        raise ValueError("Several samples of the history match one row of X. Give each its own.")
    past = clock.place(own, strict=True) if own.size and not samples.coords else None
    timeline = clock.place(samples, strict=True) if samples.size else Timeline(rows, rows)
    if past is not None and len(dims) == 1 and not timeline.runs.any():
        # X has no stamps of its own, so it follows the history's.
        steps = np.append(past.steps, past.steps.max() + 1 + np.arange(samples.size - own.size))
        timeline = Timeline(np.pad(past.runs, (0, samples.size - own.size)), steps, clock.periods)
    return samples, Observed(flat_responses(problem.screened()), rows, timeline)
