"""The paper's settings, with the details that only the authors' scripts give."""

import time
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

import hsfd
from hsfd.compare.neighbours import MARGIN
from hsfd.sbf.grids import Line
from hsfd.terms.support import smallest_bandwidth

FOLDS = 10
TEST_SAMPLES = 100


def shuffled(count: int, seed: int) -> np.ndarray:
    """Give each sample its fold, as ``cv=FOLDS`` does."""
    return np.random.default_rng(seed).permutation(count) % FOLDS


@dataclass(frozen=True)
class Study:
    """Data, and the paper's candidate bandwidths for them.

    Attributes
    ----------
    bounds
        Each predictor's support, which the paper scales to [0, 1].
    candidates, span
        How many bandwidths are tried for a predictor, and their range on that scale.
    """

    response: xr.DataArray
    X: dict[str, np.ndarray]
    space: hsfd.Space
    bounds: dict[str, tuple[float, float]]
    candidates: int
    span: float

    def __len__(self) -> int:
        return len(self.response)

    def predictors(self, rows: Any) -> dict[str, np.ndarray]:
        """The predictors of some samples."""
        return {name: x[rows] for name, x in self.X.items()}

    def paper_options(self, rows: Any, seed: int) -> dict[str, Any]:
        """The options that make `fit` the paper's estimator on the samples at `rows`."""
        folds = shuffled(len(self.response[rows]), seed)
        terms = {name: self._term(name, x, folds) for name, x in self.predictors(rows).items()}
        return {"terms": terms, "cv": folds}

    def _term(self, name: str, x: np.ndarray, folds: np.ndarray) -> hsfd.Smooth:
        """Start just above the bandwidth that leaves a window empty in some fold."""
        lower, upper = bounds = self.bounds[name]
        support = Line(2, lower, upper)
        least = max(
            smallest_bandwidth(support, x[folds != fold], 1, anywhere=True) for fold in range(FOLDS)
        )
        steps = MARGIN + np.linspace(0, self.span, self.candidates)
        return hsfd.Smooth(least + (upper - lower) * steps, degree=0, penalty=0, bounds=bounds)

    def fit(self, rows: Any, **options: Any) -> tuple[hsfd.Fit, float]:
        """Fit the samples at `rows`, and give the CPU seconds of that one call."""
        response, X = self.response[rows], self.predictors(rows)
        start = time.process_time()
        fit = response.hsbf.fit(X, space=self.space, **options)
        return fit, time.process_time() - start

    def errors(self, rows: Any, predicted: hsfd.Fit | np.ndarray) -> np.ndarray:
        """The squared distances of the samples at `rows` from a fit or from predictions."""
        observed = self.response[rows]
        if isinstance(predicted, hsfd.Fit):
            # By default the support is the training range, beyond which a few test samples lie.
            with warnings.catch_warnings(action="ignore", category=UserWarning):
                predicted = predicted.predict(self.predictors(rows)).values
        return self.space.distance(observed, observed.copy(data=predicted)).values ** 2

    def yardstick_errors(self, method: str, folds: Any, seed: int) -> np.ndarray:
        """Every sample's out-of-fold error, under a method of `cross_validate`."""
        terms = {name: hsfd.Smooth(bounds=bounds) for name, bounds in self.bounds.items()}
        options = {"space": self.space, "terms": terms, "cv": FOLDS, "seed": seed}
        return self.response.hsbf.cross_validate(
            self.X, folds, method=method, progress=False, **options
        ).error.values


def simulation(scenario: str, d: int, n: int, seed: int) -> Study:
    """Section 5.2: `n` samples to train on, followed by the test samples."""
    data = hsfd.datasets.densities(scenario, n + TEST_SAMPLES, d, seed)
    X = {name: data[name].values for name in data.predictor.values.tolist()}
    return Study(data.density, X, hsfd.Density("u"), dict.fromkeys(X, (0.0, 1.0)), 21, 0.2)


def electricity() -> Study:
    """Section 5.3: the day is mapped to [0, 1], and each curve is smoothed onto 277 points."""
    data = hsfd.datasets.electricity()
    curves = data.consumption.assign_coords(hour=np.linspace(0, 1, 24))
    bandwidths = 1 / 24 + 0.002 + np.linspace(0, 0.1, 101)
    smoothed = curves.hsbf.smooth("hour", grid=277, bandwidth=bandwidths)
    return _observed(smoothed, data.drop_vars("consumption"), hsfd.L2("hour"), 101, 0.5)


def election() -> Study:
    """Section 5.4."""
    data = hsfd.datasets.election()
    return _observed(data.share, data.drop_vars("share"), hsfd.Simplex("candidate"), 41, 0.2)


def _observed(
    response: xr.DataArray, predictors: xr.Dataset, space: hsfd.Space, candidates: int, span: float
) -> Study:
    X = {str(name): x.values for name, x in predictors.items()}
    bounds = {name: (x.min(), x.max()) for name, x in X.items()}
    return Study(response, X, space, bounds, candidates, span)
