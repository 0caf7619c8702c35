"""Kinds of design whose truth is known, for judging the default choice of bandwidths."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.random import Generator
from scipy.signal import lfilter
from scipy.special import ndtr

Effect = Callable[[np.ndarray], np.ndarray]


class Draw(NamedTuple):
    """Responses (n, cells), and predictors and truth at those samples and at n fresh ones."""

    X: np.ndarray
    truth: np.ndarray
    response: np.ndarray
    weights: np.ndarray


def uniform(rng: Generator, n: int, d: int) -> np.ndarray:
    """Independent and uniform on [0, 1]."""
    return rng.random((n, d))


def _normal(rng: Generator, n: int, d: int) -> np.ndarray:
    return rng.normal(size=(n, d))


def _lognormal(rng: Generator, n: int, d: int) -> np.ndarray:
    return rng.lognormal(size=(n, d))


def _student(rng: Generator, n: int, d: int) -> np.ndarray:
    return rng.standard_t(3, (n, d))


def _clusters(rng: Generator, n: int, d: int) -> np.ndarray:
    return rng.choice([0, 15, 60], (n, d)) + rng.normal(size=(n, d))


def _doses(rng: Generator, n: int, d: int) -> np.ndarray:
    return rng.choice([0, 0.5, 2, 5, 20, 50, 200], (n, d))


def _rain(rng: Generator, n: int, d: int) -> np.ndarray:
    return (rng.random((n, d)) < 0.25) * rng.gamma(0.7, 8, (n, d))


def _correlated(rng: Generator, n: int, d: int) -> np.ndarray:
    """Uniform margins, from normal ones with a correlation of 0.9."""
    return ndtr(0.9**0.5 * rng.normal(size=(n, 1)) + 0.1**0.5 * rng.normal(size=(n, d)))


def _time(rng: Generator, n: int, d: int) -> np.ndarray:
    """Time, then slow indices."""
    return np.column_stack([np.linspace(0, 1, n), _red(rng, 0.9, n, d - 1)])


def _seasons(rng: Generator, n: int, d: int) -> np.ndarray:
    """The time of year, and a temperature that follows it."""
    season = np.arange(n) / 365 % 1
    return np.column_stack([season, np.cos(2 * np.pi * season) + 0.4 * _red(rng, 0.7, n, 1)[:, 0]])


def _red(rng: Generator, rho: float, n: int, columns: int) -> np.ndarray:
    """AR(1) series of variance 1."""
    shocks = rng.normal(size=(n + 100, columns))
    return np.asarray(lfilter([(1 - rho**2) ** 0.5], [1, -rho], shocks, axis=0))[100:]


@dataclass(frozen=True)
class Design:
    """A sum of `effects`, one for each predictor, plus noise of standard deviation `noise`.

    With several `cells`, each effect has a smooth pattern over the first `affected` of them.
    `spread` gives the noise's relative size from the first predictor, and `rho` is its serial
    correlation, with `white` noise on top. `weights` are "precision" (of the noise) or "survey"
    (unrelated to it). The first two predictors may have a `joint` effect.
    """

    name: str
    n: int
    effects: Sequence[Effect]
    noise: float
    predictors: Callable[[Generator, int, int], np.ndarray] = uniform
    periodic: bool = False
    cells: int = 1
    affected: int | None = None
    rho: float = 0.0
    white: float = 0.0
    spread: Effect = np.ones_like
    weights: str | None = None
    joint: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None
    draws: int = 30

    @property
    def kinds(self) -> list[str]:
        """The kind of each term; only the first may be periodic, with a period of 1."""
        return ["periodic" if self.periodic else "smooth"] + ["smooth"] * (len(self.effects) - 1)

    def sample(self, seed: int) -> Iterator[Draw]:
        """Give the draws of a seed."""
        rng = np.random.default_rng([seed, crc32(self.name.encode())])
        return (self._draw(rng) for _ in range(self.draws))

    def _draw(self, rng: Generator) -> Draw:
        X, fresh = (self.predictors(rng, self.n, len(self.effects)) for _ in range(2))
        X = np.vstack([X, fresh.clip(X.min(axis=0), X.max(axis=0))])
        effects = np.column_stack([f(x) for f, x in zip(self.effects, X.T, strict=True)])
        truth = effects @ self._patterns(rng)
        if self.joint:
            truth += self.joint(X[:, :1], X[:, 1:2])
        weights = rng.lognormal(size=self.n) if self.weights else np.ones(self.n)
        size = self.noise * self.spread(X[: self.n, 0])
        if self.weights == "precision":
            size = size / np.sqrt(weights)
        noise = size[:, None] * _red(rng, self.rho, self.n, self.cells)
        if self.white:
            noise += self.white * rng.normal(size=noise.shape)
        return Draw(X, truth, truth[: self.n] + noise, weights)

    def _patterns(self, rng: Generator) -> np.ndarray:
        if self.cells == 1:
            return np.ones((len(self.effects), 1))
        place, affected = np.arange(self.cells), self.affected or self.cells
        waves = np.sin(2 * np.pi * (place / affected + rng.random((len(self.effects), 1))))
        return (1 + waves) * (place < affected)


def _wave(x: np.ndarray) -> np.ndarray:
    return np.sin(2 * np.pi * x)


def _bowl(x: np.ndarray) -> np.ndarray:
    return 4 * (x - 0.4) ** 2


def _bump(x: np.ndarray) -> np.ndarray:
    return 2 * np.exp(-(((x - 0.6) / 0.07) ** 2))


def _kink(x: np.ndarray) -> np.ndarray:
    return 4 * np.abs(x - 0.35)


def _step(x: np.ndarray) -> np.ndarray:
    return 1.5 * (x > 0.55)


def _ripple(x: np.ndarray) -> np.ndarray:
    return np.sin(22 * x)


def _peaked_cycle(x: np.ndarray) -> np.ndarray:
    return np.exp(1.5 * np.cos(2 * np.pi * x)) / 2


def _holidays(x: np.ndarray) -> np.ndarray:
    return np.cos(2 * np.pi * x) - 1.5 * np.exp(-(((x - 0.8) / 0.025) ** 2))


def _slope_by_season(season: np.ndarray, x: np.ndarray) -> np.ndarray:
    return 3 * (x - 0.5) * _wave(season)


def _hill(x: np.ndarray, z: np.ndarray) -> np.ndarray:
    return 2 * np.exp(-((x - 0.6) ** 2 + (z - 0.4) ** 2) / 0.1)


_line, _none = np.positive, np.zeros_like

DESIGNS = [
    Design("15 samples", 15, [_bowl], 0.3),
    Design("30 samples, two terms", 30, [_wave, _line], 0.4),
    Design("100 samples, three terms", 100, [_wave, _bowl, _line], 0.5),
    Design("2,000 samples", 2000, [_wave, _bump, _line], 1.0, draws=15),
    Design("20,000 samples", 20_000, [_wave, _kink], 1.0, draws=6),
    Design("straight lines", 200, [_line, _line], 0.5),
    Design("idle predictors", 300, [_wave, *[_none] * 5], 0.7, draws=15),
    Design("weak effect", 200, [_wave], 2.5),
    Design("little noise", 400, [_wave, _bowl], 0.03),
    Design("kink", 500, [_kink], 0.3),
    Design("step", 500, [_step], 0.3),
    Design("ripple", 400, [_ripple], 0.5),
    Design("cycle", 400, [_peaked_cycle, _line], 0.5, periodic=True),
    Design("normal predictors", 400, [np.tanh, np.square], 0.5, _normal),
    Design("skewed, effect in the bulk", 500, [np.log], 0.4, _lognormal),
    Design("skewed, effect in the tail", 500, [lambda x: np.hypot(x, 4) / 2], 0.4, _lognormal),
    Design("heavy tails", 500, [np.arctan, _line], 0.4, _student),
    Design("clusters", 400, [lambda x: np.cos(1.5 * x)], 0.4, _clusters),
    Design("doses", 200, [lambda x: 3 * x / (x + 3)], 0.4, _doses),
    Design("zero-inflated", 800, [lambda x: np.maximum(x - 10, 0) / 4], 0.4, _rain),
    Design("zero-inflated, root", 800, [np.sqrt], 0.5, _rain),
    Design("correlated predictors", 400, [_wave, _bowl, _none], 0.5, _correlated),
    Design("correlated, curves", 400, [_kink, _wave], 0.5, _correlated, cells=8, draws=10),
    Design("product", 600, [np.tanh, _line], 0.5, _normal, joint=np.multiply, draws=15),
    Design("slope by season", 600, [_wave, _bowl], 0.5, periodic=True, joint=_slope_by_season),
    Design("hill", 600, [_line, _bowl], 0.3, joint=_hill, draws=15),
    Design("precision weights", 300, [_wave, _bowl], 0.5, weights="precision"),
    Design("survey weights", 300, [_wave, _bowl], 0.5, weights="survey"),
    Design("noisy tail", 500, [np.tanh], 0.4, _normal, spread=lambda x: np.exp(x / 2)),
    Design("curves", 150, [_wave, _bowl], 1.0, cells=12, draws=10),
    Design("slope in few cells", 200, [_line], 0.5, cells=300, affected=4, draws=5),
    Design("wave in few cells", 200, [_wave], 0.5, cells=300, affected=10, draws=5),
    Design("sorted, white noise", 300, [_ripple], 0.3, _time),
    Design("sorted, little noise", 200, [lambda x: _bump(x) + x], 0.03, _time),
    Design("trend, red noise", 300, [_bowl], 0.5, _time, rho=0.7),
    Design("wavy trend, red noise", 600, [lambda x: np.sin(12 * x)], 0.5, _time, rho=0.5),
    Design("trend and index, field", 240, [_bowl, np.tanh], 1, _time, cells=10, rho=0.8, draws=10),
    Design("seasons, red noise", 1095, [_peaked_cycle, np.abs], 0.5, _seasons, True, rho=0.7),
    Design("sharp season, red noise", 730, [_holidays, np.abs], 0.4, _seasons, True, rho=0.5),
    Design("trend, slow and white noise", 400, [_bowl], 0.3, _time, rho=0.9, white=0.5),
]
