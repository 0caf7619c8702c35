"""Large models with a known truth, beside mgcv's ``bam(discrete=TRUE)``."""

import multiprocessing
import os
import subprocess
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr
from threadpoolctl import threadpool_limits

import hsfd
from benchmarks.speed.timing import Row, Run, Work, duration, fastest, figure, peak_bytes, verdict

_SCRIPT = Path(__file__).with_name("bam.R")
_CYCLES = "list(hour = c(0, 24), day = c(0, 365))"


@dataclass(frozen=True)
class Case:
    """Predictors, the true mean ``(n, columns)``, and the model for each side.

    It has no `formula` where ``bam`` is not run, mostly as it would take minutes.
    """

    X: pd.DataFrame
    truth: np.ndarray
    noise: float
    terms: dict = field(default_factory=dict)
    formula: str | None = None
    knots: str = "NULL"

    def response(self, seed: int) -> xr.DataArray:
        """The truth plus noise."""
        noise = np.random.default_rng([seed, 1]).normal(0, self.noise, self.truth.shape)
        return xr.DataArray(self.truth + noise, dims=("sample", "column"))


def _calendar(rng: np.random.Generator, n: int) -> pd.DataFrame:
    days, hour = np.divmod(np.arange(n), 24)
    temperature = 15 + 8 * np.sin(days % 365 / 58) + rng.normal(0, 3, n)
    weekday = np.array(["mon", "tue", "wed", "thu", "fri", "sat", "sun"])[days % 7]
    return pd.DataFrame({"hour": hour, "day": days % 365, "temp": temperature, "weekday": weekday})


def hourly(rng: np.random.Generator, n: int) -> Case:
    """Two curves by weekday and two interactions, of which the truth has one."""
    X = _calendar(rng, n)
    cycle = np.sin(np.pi * X.hour / 12) * (2 + np.cos(X.day / 58.1)) + np.sin(np.pi * X.hour / 4)
    truth = (cycle + (X.temp - 18) ** 2 / 50).to_numpy()
    terms = {
        "hour": hsfd.Periodic(24, by="weekday"),
        "day": hsfd.Periodic(365),
        "temp": hsfd.Smooth(by="weekday"),
        ("hour", "day"): hsfd.Interaction(),
        ("hour", "temp"): hsfd.Interaction(),
    }
    formula = (
        "weekday + s(hour, by=weekday, bs='cc', k=20) + s(day, bs='cc', k=20) + s(temp, by=weekday)"
        " + ti(hour, day, bs='cc', k=8) + ti(hour, temp, bs=c('cc', 'cr'), k=8)"
    )
    return Case(X, np.tile(truth[:, None], 5), 0.3, terms, formula, _CYCLES)


def demand(rng: np.random.Generator, n: int) -> Case:
    """Load with two peaks that move at weekends, and cooling that acts in the afternoon."""
    X = _calendar(rng, n).assign(wind=rng.gamma(3, 2, n))
    weekend, season = X.weekday.isin(["sat", "sun"]), np.cos(2 * np.pi * X.day / 365)

    def peak(at: object, sharpness: float) -> pd.Series:
        return np.exp(sharpness * (np.cos(np.pi * (X.hour - at) / 12) - 1))

    def column(morning: float, evening: float, cooling: float) -> pd.Series:
        daily = (2 - weekend) * peak(morning + 2 * weekend, 5) + (2 + season) * peak(evening, 4)
        weather = np.logaddexp(0, (X.temp - 20) / 2) * (0.2 + cooling * peak(15, 1.5))
        return daily + weather + np.logaddexp(0, (12 - X.temp) / 2) / 3 + np.sqrt(X.wind) / 4

    truth = np.column_stack([column(*rng.uniform([7, 17, 0.2], [9, 20, 0.5])) for _ in range(3)])
    terms = {
        "hour": hsfd.Periodic(24, by="weekday"),
        "day": hsfd.Periodic(365),
        ("hour", "day"): hsfd.Interaction(),
        ("hour", "temp"): hsfd.Interaction(),
    }
    formula = (
        "weekday + s(hour, by=weekday, bs='cc', k=20) + s(day, bs='cc', k=20) + s(temp) + s(wind)"
        " + ti(hour, day, bs='cc', k=8) + ti(hour, temp, bs=c('cc', 'cr'), k=8)"
    )
    return Case(X, truth, 0.5, terms, formula, _CYCLES)


def _waves(rng: np.random.Generator, x: np.ndarray, which: np.ndarray) -> np.ndarray:
    """A random wave over the unit interval for each value of `which`."""
    size, frequency, phase = rng.uniform([0, 1, 0], [1, 9, 7], (which.max() + 1, 3)).T[:, which]
    return size * np.sin(frequency * x + phase)


def many_terms(count: int, rng: np.random.Generator, n: int) -> Case:
    """So many smooth terms, of predictors that share a tenth of their variance."""
    x = 0.75 * rng.uniform(size=(n, count)) + 0.25 * rng.uniform(size=(n, 1))
    X = pd.DataFrame(x).add_prefix("x")
    truth = _waves(rng, x, np.arange(count)).sum(axis=1, keepdims=True)
    return Case(X, truth, 1.0, formula=" + ".join(f"s({name}, bs='cr')" for name in X))


def _stations(levels: int, rng: np.random.Generator, n: int) -> tuple[pd.DataFrame, np.ndarray]:
    station = rng.permutation(n) % levels
    X = pd.DataFrame(rng.uniform(size=(n, 2)), columns=["x", "z"])
    return X.assign(station=[f"s{each}" for each in station]), station


def by_levels(levels: int, rng: np.random.Generator, n: int) -> Case:
    """A curve for each station, and one for all."""
    X, station = _stations(levels, rng, n)
    truth = _waves(rng, X.x, station) + np.sin(5 * X.z) + rng.normal(size=levels)[station]
    formula = "station + s(x, by=station, bs='cr') + s(z, bs='cr')" if levels <= 100 else None
    return Case(X, truth.to_numpy()[:, None], 0.5, {"x": hsfd.Smooth(by="station")}, formula)


def factor(levels: int, rng: np.random.Generator, n: int) -> Case:
    """A constant for each station, and two curves for all."""
    X, station = _stations(levels, rng, n)
    truth = np.sin(7 * X.x) + np.sin(5 * X.z) + rng.normal(size=levels)[station]
    return Case(X, truth.to_numpy()[:, None], 0.5)


def columns(count: int, rng: np.random.Generator, n: int) -> Case:
    """Three smooth terms, whose size varies over so many columns."""
    case = many_terms(3, rng, n)
    return Case(case.X, case.truth * np.linspace(1, 2, count), case.noise)


CASES: dict[str, tuple[Callable[[np.random.Generator, int], Case], int]] = {
    "hourly": (hourly, 17_520),
    "demand": (demand, 26_280),
    "30 terms": (partial(many_terms, 30), 2000),
    "60 terms": (partial(many_terms, 60), 5000),
    "by 50 levels": (partial(by_levels, 50), 10_000),
    "by 200 levels": (partial(by_levels, 200), 40_000),
    "1,500 stations": (partial(factor, 1500), 45_000),
    "3 terms, one column": (partial(columns, 1), 100_000),
    "3 terms, 5,000 columns": (partial(columns, 5000), 1000),
}

# What grows, its sizes, and the case at a size.
_GROWTH: dict[str, tuple[list[int], Callable[[int, np.random.Generator], Case]]] = {
    "A factor's levels, 20 samples each": ([1000, 4000], lambda k, rng: factor(k, rng, 20 * k)),
    "The levels of a `by=`, 100 samples each": (
        [200, 800],
        lambda k, rng: by_levels(k, rng, 100 * k),
    ),
    "Terms, at 5,000 samples": ([30, 120], lambda k, rng: many_terms(k, rng, 5000)),
    "Samples, with 30 terms": ([10_000, 40_000], lambda k, rng: many_terms(30, rng, k)),
    "Columns, at 1,000 samples": ([5000, 20_000], lambda k, rng: columns(k, rng, 1000)),
}


def draw(name: str, run: Run) -> Case:
    """The case of this name, at the run's seed and size."""
    make, samples = CASES[name]
    return make(np.random.default_rng(run.seed), round(samples * run.scale))


def against_bam(run: Run) -> Iterator[Row]:
    """A tuned fit: its time, its error against the truth, and its process's peak memory."""
    for name in filter(run.wants, CASES):
        # A process forked from this one would start with its peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            seconds, error, peak = pool.submit(_fit, name, run).result()
        case = draw(name, run)
        row = {"Model": name, "Samples": f"{len(case.X):,}", "hsfd": duration(seconds)}
        row |= {"bam": "", "Times faster": "", "Error": figure(error), "Over bam's": ""}
        met = peak < 1e9
        if case.formula:
            theirs, their_error = _bam(case, run)
            row["bam"], row["Times faster"] = duration(theirs), figure(theirs / seconds)
            row["Over bam's"] = figure(error / their_error)
            met &= seconds <= theirs and error <= 1.3 * their_error
        yield row | {"Peak MB": figure(peak / 1e6), "Met": verdict(met)}


def inference(run: Run) -> Iterator[Row]:
    """`infer` with every test, against the fit. Memory is the most that each call allocates."""
    for name in filter(run.wants, CASES):
        case = draw(name, run)
        fit = _fitter(case, run)
        works = fit, partial(_test, fit(), case.response(run.seed), case.X)
        seconds, sizes = fastest(*works), [_allocated(work) for work in works]
        yield {
            "Model": name,
            "infer and test": duration(seconds[1]),
            "Over the fit's time": figure(seconds[1] / seconds[0]),
            "MB": figure(sizes[1] / 1e6),
            "Over the fit's memory": figure(sizes[1] / sizes[0]),
            "Met": verdict(seconds[1] <= 3 * seconds[0] and sizes[1] <= 2 * sizes[0]),
        }


def growth(run: Run) -> Iterator[Row]:
    """A fit's time and allocated memory, as one size of its model grows fourfold."""
    for name in filter(run.wants, _GROWTH):
        sizes, make = _GROWTH[name]
        cases = [make(size, np.random.default_rng(run.seed)) for size in sizes]
        fits = [_fitter(case, run) for case in cases]
        seconds, memory = fastest(*fits, fewest=2), list(map(_allocated, fits))
        yield {
            "Grows": name,
            "Sizes": " to ".join(f"{size:,}" for size in sizes),
            "Time": " to ".join(map(duration, seconds)),
            "Time grows by": figure(seconds[1] / seconds[0]),
            "Memory grows by": figure(memory[1] / memory[0]),
        }


def _fitter(case: Case, run: Run) -> Callable[[], hsfd.Fit]:
    return partial(case.response(run.seed).hsbf.fit, case.X, dim="sample", terms=case.terms)


def _test(fit: hsfd.Fit, y: xr.DataArray, X: pd.DataFrame) -> None:
    fit.infer(y, X).test()


def _allocated(work: Work) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def _error(case: Case, fitted: np.ndarray) -> float:
    return float(np.sqrt(np.mean((fitted.reshape(case.truth.shape) - case.truth) ** 2)))


def _fit(name: str, run: Run) -> tuple[float, float, int]:
    case = draw(name, run)
    fit = _fitter(case, run)
    with threadpool_limits(1):
        error = _error(case, fit().predict(case.X).values)
        return fastest(fit, budget=1)[0], error, peak_bytes()


def _bam(case: Case, run: Run) -> tuple[float, float]:
    case.X.to_csv(run.folder / "X", index=False)
    case.response(run.seed).values.tofile(run.folder / "Y")
    command = ["Rscript", _SCRIPT, run.folder, case.formula, case.knots]
    subprocess.run(command, check=True, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"})
    results = np.fromfile(run.folder / "results")
    return float(results[0]), _error(case, results[1:])
