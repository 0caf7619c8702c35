"""Section 4 by simulation: the rate, the limiting variance, independence and the oracle.

The response lies in R^4 with noise of mean squared norm 1. Every component is ``sin(2 pi x)``
times one unit vector, so that the noise does not vanish beside the signal and the problem does
not get easier with d. The predictors are uniform and correlated.
"""

from collections.abc import Sequence

import numpy as np
import xarray as xr
from scipy.stats import sem
from tqdm import tqdm

import hsfd
from benchmarks.markdown import mean_and_error, table

_DIRECTION = np.full(4, 0.5)
_TILT = 0.9
# Within [2h, 1 - 2h] from n = 400 on.
_INTERIOR = np.linspace(0.3, 0.7, 9)
_GRID = 61
# The integral of the squared Epanechnikov kernel.
_ROUGHNESS = 3 / 5


def tables(replications: int, sizes: Sequence[int]) -> dict[str, str]:
    """Tabulate the first two components' errors at each size, and the slopes through them."""
    rows, rates = [], []
    for d in (2, 8):
        squares = []
        for n in tqdm(sizes, f"Theory, d = {d}", leave=False, disable=None):
            ours, oracle = np.stack([errors(d, n, seed) for seed in range(replications)], axis=1)
            rows.append({"d": d, "n": n} | _describe(ours, oracle, n))
            squares.append(_mean_square(ours))
        rates.append({"d": d, "Theorem 4.1": -0.8, "slope": _slope(sizes, np.array(squares))})
    return {"theory": table(rows), "rates": table(rates)}


def bandwidth(n: int) -> float:
    """A bandwidth of the order that condition (C5) asks for."""
    return 0.45 * n**-0.2


def predictors(rng: np.random.Generator, n: int, d: int) -> np.ndarray:
    """Draw uniform predictors of which each pair has the density ``1 + a^2 (2x - 1)(2y - 1)``."""
    # All of a sample's predictors share a random sign, and have the density 1 + tilt (2x - 1).
    tilt = rng.choice([-_TILT, _TILT], size=(n, 1))
    return (tilt - 1 + np.sqrt((1 - tilt) ** 2 + 4 * tilt * rng.uniform(size=(n, d)))) / (2 * tilt)


def errors(d: int, n: int, seed: int) -> np.ndarray:
    """Give the errors of B-SBF and of the oracle, ``(2, components, points, 4)``."""
    rng = np.random.default_rng([d, n, seed])
    X, noise = predictors(rng, n, d), rng.normal(scale=0.5, size=(n, 4))
    effects = _component(X)
    ours = _interior_errors(X, effects.sum(axis=1) + noise)
    oracle = [_interior_errors(X[:, [j]], effects[:, j] + noise)[0] for j in range(2)]
    return np.array([ours, oracle])


def _component(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * x)[..., None] * _DIRECTION


def _interior_errors(X: np.ndarray, responses: np.ndarray) -> list[np.ndarray]:
    columns = {f"x{j}": x for j, x in enumerate(X.T)}
    term = hsfd.Smooth(bandwidth(len(X)), degree=0, penalty=0, grid=_GRID, bounds=(0, 1))
    fit = xr.DataArray(responses, dims=("sample", "axis")).hsbf.fit(columns, terms=term)
    return [
        fit.components[name].sel({name: _INTERIOR}, method="nearest").values - _component(_INTERIOR)
        for name in list(columns)[:2]
    ]


def _mean_square(errors: np.ndarray) -> np.ndarray:
    return np.square(errors).sum(axis=3).mean(axis=(1, 2))


def _describe(ours: np.ndarray, oracle: np.ndarray, n: int) -> dict[str, str]:
    """Summarise errors ``(replications, components, points, 4)``."""
    count, limit = len(ours), _ROUGHNESS / (n * bandwidth(n))
    random, oracle_random = (
        (each - each.mean(axis=0)) * np.sqrt(count / (count - 1)) for each in (ours, oracle)
    )
    variance = _mean_square(random)
    # Both components at 0.3, the interior point where the predictors depend most on each other.
    covariance = np.sum(random[:, 0, 0] * random[:, 1, 0], axis=1)
    return {
        "error x 1000": mean_and_error(1000 * _mean_square(ours), 3),
        "oracle's error x 1000": mean_and_error(1000 * _mean_square(oracle), 3),
        "variance / limit": mean_and_error(variance / limit, 2),
        "oracle's variance / limit": mean_and_error(_mean_square(oracle_random) / limit, 2),
        "correlation": mean_and_error(covariance / _mean_square(random[:, :, :1]).mean(), 2),
    }


def _slope(sizes: Sequence[int], squares: np.ndarray) -> str:
    """Regress the log of the mean of `squares` ``(sizes, replications)`` on log n."""
    centred = np.log(sizes) - np.log(sizes).mean()
    weights, means = centred / (centred @ centred), squares.mean(axis=1)
    error = np.linalg.norm(weights * sem(squares, axis=1) / means)
    return f"{weights @ np.log(means):.3f} ({error:.3f})"
