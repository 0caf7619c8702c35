"""What a prediction task is, and how hsfd is run on one."""

import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import xarray as xr

import hsfd
from benchmarks.tasks.errors import rmse

# "year" and "day" are periodic terms in a time. "shares" is the simplex with the Euclidean metric.
Kind = Literal["smooth", "linear", "categorical", "year", "day"]
SpaceName = Literal["l2", "density", "simplex", "shares"]


class Split(NamedTuple):
    """The samples to fit, and those to predict."""

    train: xr.DataArray
    X_train: xr.Dataset
    test: xr.DataArray
    X_test: xr.Dataset


class Outcome(NamedTuple):
    """A method's predictions (test samples, *domain) by split, and mean CPU seconds for a fit."""

    predictions: list[np.ndarray]
    seconds: float


@dataclass(frozen=True, eq=False)
class Task:
    """A response (sample, *domain), its predictors, and which samples each split holds out.

    `held_out` has a boolean mask over the samples for each split; the rest are fitted. `truth` is
    the response without its noise, where that is known. `goal` is the error that hsfd aims for.
    `components` fixes how many principal components mgcv is given.
    """

    name: str
    response: xr.DataArray
    X: xr.Dataset
    kinds: Mapping[str, Kind]
    held_out: Sequence[np.ndarray]
    space: SpaceName = "l2"
    metric: Callable[[xr.DataArray, xr.DataArray], float] = rmse
    truth: xr.DataArray | None = None
    goal: float | None = None
    components: int | None = None

    def splits(self) -> Iterator[Split]:
        """Give the training and test data of each split."""
        dim = self.response.dims[0]
        for mask in self.held_out:
            train, test = {dim: ~mask}, {dim: mask}
            yield Split(self.response[train], self.X[train], self.response[test], self.X[test])

    def fit_options(self) -> dict[str, Any]:
        """The space and the kinds of term as arguments of `fit`, with nothing tuned."""
        terms = {
            "smooth": hsfd.Smooth(),
            "linear": hsfd.Linear(),
            "categorical": hsfd.Categorical(),
            "year": hsfd.Periodic("year"),
            "day": hsfd.Periodic("day"),
        }
        shares = hsfd.Simplex(self.response.dims[-1], metric="euclidean")
        return {
            "space": shares if self.space == "shares" else self.space,
            "terms": {name: terms[kind] for name, kind in self.kinds.items()},
        }

    def run_hsfd(self, **options: Any) -> Outcome:
        """Fit and predict each split; `options` replace the default arguments of `fit`."""
        options = self.fit_options() | options
        predictions, seconds = [], []
        for split in self.splits():
            start = time.process_time()
            fit = split.train.hsbf.fit(split.X_train, **options)
            seconds.append(time.process_time() - start)
            # Test samples often lie outside the training range, which predict warns of.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                predictions.append(fit.predict(split.X_test).transpose(*self.response.dims).values)
        return Outcome(predictions, float(np.mean(seconds)))

    def error(self, outcome: Outcome, *, against_truth: bool = False) -> float:
        """The error over all held-out samples, against the observations or the noise-free truth."""
        rows = np.concatenate([np.flatnonzero(mask) for mask in self.held_out])
        observed = self.truth if against_truth else self.response
        if observed is None:
            raise ValueError(f"The truth of {self.name} is not known.")
        observed = observed[rows]
        return self.metric(observed, observed.copy(data=np.concatenate(outcome.predictions)))

    def error_ratio(self, error: float, yardstick: float) -> float:
        """Compare two errors as root mean squares, whether or not the metric is a square."""
        return error / yardstick if self.metric is rmse else (error / yardstick) ** 0.5


def every_fourth_block(n: int, length: int) -> np.ndarray:
    """Hold out a quarter of `n` samples in runs of `length`, never the first run."""
    return np.arange(n) // length % 4 == 2
