"""Generated tasks with a known truth. Another seed draws other data, effects and patterns."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter
from scipy.special import ndtr, softmax

from benchmarks.tasks.errors import aitchison_square, bayes_square
from benchmarks.tasks.task import Kind, Task, every_fourth_block
from hsfd import datasets
from hsfd.datasets.generated import autoregressive, bump, serial_noise

# Effects of a standardised predictor z, varied by a number c in (-1, 1).
_EFFECTS = {
    "null": lambda z, c: 0 * z,
    "linear": lambda z, c: z,
    "smooth": lambda z, c: np.sin(0.9 * z + 1.5 * c),
    "saturating": lambda z, c: np.tanh(1.5 * (z - 0.5 * c)),
    "wiggly": lambda z, c: np.sin((3.5 + c) * z + 3 * c),
    "kinked": lambda z, c: np.maximum(z - 0.5 * c, 0) + 0.5 * np.maximum(0.5 * c - z, 0),
    "peaked": lambda z, c: bump(z, 0.7 * c, 0.3),
}
# Each turns a standard normal variable into a predictor.
_MARGINS = {"normal": lambda z: z, "uniform": ndtr, "long-tailed": lambda z: np.exp(0.8 * z)}
_DOMAINS = {
    "load": {"hour": np.arange(48) / 2},
    "field": {"lat": np.linspace(-55, 55, 12), "lon": np.arange(24) * 15.0},
    "mix": {"fuel": list("abcdef")},
}


@dataclass(frozen=True)
class Recipe:
    """How to draw a task with `n` training samples.

    `noise` is the size of the errors relative to the signal. They are `rough` (independent from
    cell to cell) or of low rank, and `persistence` is their lag-one correlation. `correlation`
    is between predictors, and `memory` is each predictor's own lag-one correlation. A `trend` is
    fitted as a smooth term, so the test samples are then blocks within the record, not its future.
    """

    family: Literal["load", "field", "mix"]
    label: str
    n: int
    effects: tuple[str, ...]
    noise: float
    margin: str = "normal"
    correlation: float = 0.0
    memory: float = 0.0
    persistence: float = 0.0
    rough: bool = False
    seasonal: bool = False
    trend: str | None = None


_SERIAL = {"memory": 0.8, "persistence": 0.7, "seasonal": True}
RECIPES = (
    Recipe("load", "small", 100, ("smooth", "linear"), 0.5, margin="uniform"),
    Recipe("load", "quiet", 400, ("kinked", "wiggly"), 0.15, margin="uniform"),
    Recipe("load", "serial", 730, ("kinked", "smooth", "null"), 0.5, correlation=0.5, **_SERIAL),
    Recipe("load", "long-tailed", 500, ("saturating", "linear"), 0.4, margin="long-tailed"),
    Recipe("load", "large", 3000, ("kinked", "wiggly", "peaked", "null"), 0.3, **_SERIAL),
    Recipe("load", "noisy", 300, ("smooth", "null", "null", "linear"), 2.0, rough=True),
    Recipe("field", "small", 120, ("saturating",), 0.7, memory=0.8, seasonal=True),
    Recipe("field", "rough", 300, ("smooth", "wiggly"), 1.5, rough=True, seasonal=True),
    Recipe("field", "no-trend", 360, ("linear", "null"), 1.0, trend="null", **_SERIAL),
    Recipe("field", "trend", 600, ("kinked",), 0.6, trend="smooth", **_SERIAL),
    Recipe("mix", "correlated", 200, ("smooth", "linear", "saturating"), 0.5, correlation=0.8),
    Recipe("mix", "linear", 150, ("linear", "linear", "null"), 0.8, correlation=0.4),
    Recipe("mix", "long-tailed", 1000, ("smooth", "kinked"), 0.3, "long-tailed", correlation=0.6),
    Recipe("mix", "serial", 2000, ("wiggly", "peaked", "null"), 1.0, **_SERIAL),
)


def generated_tasks(seed: int = 0) -> Iterator[Task]:
    """One task for each recipe, and one for each of the package's realistic generators."""
    for recipe in RECIPES:
        yield draw(recipe, seed)

    data = datasets.load_curves(1095, seed=seed)
    X = data[["temperature", "weekday", "holiday"]].assign(season=data.day)
    kinds = dict(zip(X, ["smooth", "categorical", "categorical", "year"], strict=True))
    yield Task("load_curves", data.demand, X, kinds, [_after(730, 1095)], truth=data.true_mean)

    data = datasets.field(480, seed=seed)
    X = data[["index"]].assign(season=data.time, trend=data.time)
    kinds = {"index": "smooth", "season": "year", "trend": "linear"}
    yield Task("field", data.sst, X, kinds, [_after(360, 480)], truth=data.true_mean)

    data = datasets.generation_mix(4000, seed=seed)
    X = data[["demand", "wind_speed"]].assign(hour=data.time, trend=data.time)
    kinds = {"demand": "smooth", "wind_speed": "smooth", "hour": "day", "trend": "smooth"}
    weeks = [every_fourth_block(4000, 168)]
    yield Task("generation_mix", data.share, X, kinds, weeks, "shares", truth=data.true_mean)

    yield national_load(seed)


def national_load(seed: int) -> Task:
    """Five years of half-hourly load: heating and cooling, dips at Christmas, and a recession."""
    rng, days = np.random.default_rng([seed, 5]), pd.date_range("2015", "2019-12-31")
    size, day, hour = len(days), days.day_of_year.to_numpy(), np.arange(48) / 2
    summer, age = -np.cos(2 * np.pi * (day - 15) / 365.25), np.linspace(0, 1, size)
    temperature = 12 + 8 * summer + 3.5 * autoregressive(rng, (size,), 0.8)
    wind, holiday = rng.gamma(4, 1.2, size), np.isin(day, [1, 121, 195, 305, 359])
    dips = bump(day, 361, 5) + bump(day, -4, 5) + 0.7 * bump(day, 224, 9)
    effects = [
        0.025 * (14 - temperature).clip(0) + 0.015 * (temperature - 21).clip(0),
        -0.12 * dips,
        0.05 * summer,
        0.004 * wind,
        -0.12 * (days.day_of_week >= 5) - 0.1 * holiday,
        -0.05 * ndtr((age - rng.uniform(0.3, 0.7)) / 0.02),
    ]
    profiles = 1 + 0.3 * patterns(rng, len(effects), hour.shape)
    signal = 1 + 0.2 * bump(hour, 19, 3) + np.column_stack(effects) @ profiles
    modes = (patterns(rng, 8, hour.shape).T / np.arange(1, 9)).T
    errors = serial_noise(rng, size, modes, noise=0.015, persistence=0.6)

    columns = {"temperature": temperature, "wind": wind, "season": days, "trend": days}
    columns |= {"weekday": days.day_name().to_numpy(str), "holiday": holiday}
    X = xr.Dataset({name: ("time", values) for name, values in columns.items()}, {"time": days})
    kinds = dict(zip(X, ["smooth", "smooth", "year", "smooth", *2 * ["categorical"]], strict=True))
    truth = xr.DataArray(signal, {"time": days, "hour": hour}, name="load")
    return Task("load-national", truth + errors, X, kinds, [np.arange(size) % 61 > 53], truth=truth)


def simulation_task(d: int, n: int, seed: int) -> Task:
    """One replication of the paper's additive scenario, with its 100 test samples."""
    data = datasets.densities("additive", n + 100, d, seed)
    kinds = dict.fromkeys(data.predictor.values.tolist(), "smooth")
    X, held_out = data[list(kinds)], [_after(n, n + 100)]
    name = f"densities-d{d}-n{n}"
    return Task(name, data.density, X, kinds, held_out, "density", bayes_square, data.true_mean)


def draw(recipe: Recipe, seed: int) -> Task:
    """Draw the predictors, a random pattern over the domain for each effect, and the errors."""
    name = f"{recipe.family}-{recipe.label}"
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    size = recipe.n * 4 // 3 if recipe.trend else recipe.n + max(500, recipe.n // 2)
    held_out = every_fourth_block(size, 12) if recipe.trend else _after(recipe.n, size)
    X, kinds, scores = _predictors(recipe, size, rng)

    domain = _DOMAINS[recipe.family]
    shape = tuple(len(values) for values in domain.values())
    signal = np.tensordot(scores, patterns(rng, scores.shape[1], shape), axes=1)
    signal /= np.sqrt(signal.var(axis=0).mean())
    options = {"noise": recipe.noise, "persistence": recipe.persistence}
    if recipe.rough:
        errors = recipe.noise * autoregressive(rng, signal.shape, recipe.persistence)
    else:
        modes = (patterns(rng, 8, shape).T / np.arange(1, 9)).T
        errors = serial_noise(rng, size, modes, **options)

    truth = xr.DataArray(signal, {**X.coords, **domain}, dims=(*X.dims, *domain), name="response")
    if recipe.family == "field":
        truth = truth.where(patterns(rng, 1, shape)[0] < 0.8)
    if recipe.family != "mix":
        return Task(name, truth + errors, X, kinds, [held_out], truth=truth)
    shares, truth = (truth.copy(data=softmax(logs, axis=1)) for logs in (signal + errors, signal))
    return Task(name, shares, X, kinds, [held_out], "simplex", aitchison_square, truth)


def _predictors(
    recipe: Recipe, size: int, rng: np.random.Generator
) -> tuple[xr.Dataset, dict[str, Kind], np.ndarray]:
    """The predictors, their kinds, and the scores (size, k) that each multiply one pattern."""
    times = pd.date_range("1950", periods=size, freq="MS" if recipe.family == "field" else "D")
    normal = autoregressive(rng, (size, len(recipe.effects) + 1), recipe.memory).T
    normal = np.sqrt(recipe.correlation) * normal[0] + np.sqrt(1 - recipe.correlation) * normal[1:]
    columns = {f"x{j}": _MARGINS[recipe.margin](z) for j, z in enumerate(normal, start=1)}
    kinds: dict[str, Kind] = dict.fromkeys(columns, "smooth")
    effects = list(zip(recipe.effects, columns.values(), strict=True))
    if recipe.trend:
        columns["trend"], kinds["trend"] = times, "smooth"
        effects.append((recipe.trend, np.arange(size)))

    # Two variants of each effect, so that its shape changes over the domain.
    scores = [
        weight * _standardise(_EFFECTS[effect](_standardise(x), rng.uniform(-1, 1)))
        for effect, x in effects
        for weight in (rng.uniform(0.5, 1), 0.3)
    ]
    if recipe.seasonal:
        columns["season"], kinds["season"] = times, "year"
        angle = 2 * np.pi * times.day_of_year.to_numpy() / 365.25
        scores += [np.cos(k * angle + rng.uniform(0, 7)) / k**1.5 for k in (1, 1, 2, 3)]
    if recipe.seasonal and recipe.family == "load":
        columns["weekday"], kinds["weekday"] = times.day_name().to_numpy(str), "categorical"
        scores += [1.0 * (times.day_of_week == day) for day in (5, 6)]

    # Independent samples get no time axis, as a user's would not.
    is_series = recipe.seasonal or recipe.persistence or recipe.trend
    dim, labels = ("time", times) if is_series else ("sample", np.arange(size))
    X = xr.Dataset({name: (dim, values) for name, values in columns.items()}, {dim: labels})
    return X, kinds, np.column_stack(scores)


def patterns(rng: np.random.Generator, count: int, shape: tuple[int, ...]) -> np.ndarray:
    """Random patterns (count, *shape) of RMS 1, smooth on the scale of a sixteenth of each axis."""
    white = rng.standard_normal((count, *shape))
    smooth = gaussian_filter(white, (0, *np.divide(shape, 16)), mode="wrap")
    return smooth / np.sqrt((smooth**2).mean(axis=tuple(range(1, smooth.ndim)), keepdims=True))


def _standardise(values: np.ndarray) -> np.ndarray:
    return (values - values.mean()) / (values.std() or 1)


def _after(n: int, size: int) -> np.ndarray:
    return np.arange(size) >= n
