"""Simulated records whose errors are unequal, heavy-tailed, serial or shared, for calibration."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.signal import lfilter
from scipy.special import ndtr

Rng = np.random.Generator
Noise = Callable[..., np.ndarray]
"""Draws standard normal noise of the shape ``(*shape, cells)``, independent along `shape`."""


@dataclass(frozen=True)
class Rows:
    """Three predictors ``(n, 3)``, of which the last has no effect, and errors ``(n, cells)``."""

    predictors: np.ndarray
    errors: np.ndarray
    days: np.ndarray | None = None
    groups: np.ndarray | None = None


def autoregression(noise: np.ndarray, rho: float) -> np.ndarray:
    """Turn independent rows into a stationary AR(1) of the same variance."""
    innovations = np.concatenate([noise[:1], noise[1:] * np.sqrt(1 - rho**2)])
    return lfilter([1], [1, -rho], innovations, axis=0)


def uniform(rng: Rng, *shape: int, rho: float = 0.0) -> np.ndarray:
    """Uniform predictors along the last axis, with a correlation of about 0.3 between them."""
    scores = 0.7**0.5 * rng.normal(size=shape) + 0.3**0.5 * rng.normal(size=(*shape[:-1], 1))
    return ndtr(autoregression(scores, rho))


def daily(fault: str, n: int, rng: Rng, noise: Noise) -> Rows:
    """One run of `n` days."""
    X, errors = uniform(rng, n, 3, rho=0.8 * (fault == "AR(1)")), noise(n)
    if fault == "unequal":
        errors *= (0.3 + X[:, 0] + 0.4 * X[:, 2])[:, None]
    if fault == "heavy-tailed":  # Student's t with 3 degrees of freedom
        errors /= np.sqrt(rng.chisquare(3, (n, 1)))
    return Rows(X, autoregression(errors, 0.6) if fault == "AR(1)" else errors, np.arange(n))


def members(shared: float, n: int, rng: Rng, noise: Noise) -> Rows:
    """Five members, one after another, with one predictor each, one in common, and a trend."""
    X = uniform(rng, n, 5, 3, rho=0.8)
    X[..., 0], X[..., 2] = X[:, :1, 0], np.linspace(0, 1, n)[:, None] ** 2
    errors = autoregression(noise(n, 5), 0.6) + shared * autoregression(noise(n, 1), 0.3)
    X, errors = (np.concatenate(values.swapaxes(0, 1)) for values in (X, errors))
    return Rows(X, errors / np.hypot(1, shared), np.tile(np.arange(n), 5))


def panel(shuffled: bool, n: int, rng: Rng, noise: Noise) -> Rows:
    """Eight sites with their own predictors, which start and end at random around a long break."""
    X = uniform(rng, n, 8, 3, rho=0.8)
    errors = (autoregression(noise(n, 8), 0.6) + autoregression(noise(n, 1), 0.3)) / 2**0.5
    first, last = rng.uniform(-0.2, 0.4, 8) * n, rng.uniform(0.6, 1.2, 8) * n
    site, day = np.nonzero((first[:, None] <= np.arange(n)) & (np.arange(n) < last[:, None]))
    rows = np.flatnonzero(abs(day / n - 0.5) > 0.1)
    rows = rng.permutation(rows) if shuffled else rows
    return Rows(X[day, site][rows], errors[day, site][rows], day[rows])


def offsets(n: int, rng: Rng, noise: Noise) -> Rows:
    """Twelve sites, one after another, with offsets in the errors and in the last predictor."""
    X = uniform(rng, n, 12, 3, rho=0.8)
    X[..., 2] = (X[..., 2] + rng.uniform(size=12)) / 2
    errors = (autoregression(noise(n, 12), 0.6) + noise(12)) / 2**0.5
    X, errors = (np.concatenate(values.swapaxes(0, 1)) for values in (X, errors))
    return Rows(X, errors, np.tile(np.arange(n), 12))


def trend(least: float, most: float, n: int, rng: Rng, noise: Noise) -> Rows:
    """One run with a trend, whose cells have AR(1) coefficients from `least` to `most`."""
    X, cells = uniform(rng, n, 3), noise(n).T
    X[:, 2] = np.linspace(0, 1, n)
    errors = map(autoregression, cells, np.linspace(least, most, len(cells)))
    return Rows(X, np.column_stack(list(errors)), np.arange(n))


def grouped(n: int, rng: Rng, noise: Noise) -> Rows:
    """`n` groups of 1 to about 20 samples, with the last predictor constant in each."""
    groups = np.arange(n).repeat(np.ceil(rng.lognormal(1.6, 0.7, n)).astype(int))
    X = uniform(rng, len(groups), 3)
    X[:, 2] = rng.uniform(size=n)[groups]
    return Rows(X, (noise(n)[groups] + noise(len(groups))) / 2**0.5, groups=groups)


def tail(predictor: str, n: int, rng: Rng, noise: Noise) -> Rows:
    """Independent samples, whose noise grows in the tail of the last predictor."""
    X = uniform(rng, n, 3)
    if predictor == "normal":
        X[:, 2] = rng.normal(size=n)
    elif predictor == "zero-inflated":
        X[:, 2] = (rng.uniform(size=n) > 0.7) * rng.gamma(0.6, 1, n)
    else:
        X[:, 2] = rng.lognormal(size=n) / 2
    spread = np.exp(X[:, 2] / 3) if predictor == "normal" else 1 + X[:, 2] / 2
    return Rows(X, noise(n) * spread[:, None])


FAULTS = ("independent", "unequal", "heavy-tailed", "AR(1)")
DESIGNS: dict[str, Callable[[int, Rng, Noise], Rows]] = {
    **{fault: partial(daily, fault) for fault in FAULTS},
    "members, own noise": partial(members, 0),
    "members, shared noise": partial(members, 2),
    "ragged panel": partial(panel, False),
    "shuffled panel": partial(panel, True),
    "groups": grouped,
    **{f"{x} tail": partial(tail, x) for x in ("normal", "zero-inflated", "lognormal")},
    "sites with offsets": offsets,
    "short trend": partial(trend, 0.4, 0.4),
    "mixed persistence": partial(trend, 0, 0.9),
}
"""Each is called with the number of units: dates, groups or samples."""
