"""Score day-ahead forecasts of load beside one bam a slot, and check draws of climate fields."""

import argparse
import resource
import subprocess
import tempfile
import time
import timeit
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import dask.array
import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter
from scipy.stats import gmean, norm

import hsfd
from benchmarks.markdown import print_table
from benchmarks.tasks.beyond import _ipsl, _warming
from benchmarks.tasks.load import (
    TERMS,
    LoadTask,
    further_load_tasks,
    generated_load_tasks,
    victoria_load,
)

_DECILES = xr.DataArray(np.arange(1, 10) / 10, dims="decile")


def run_bam(task: LoadTask, cache: Path) -> xr.Dataset:
    """Give the peer's ``forecast`` and ``sd`` for the later days. Needs Rscript on the PATH."""
    if not (results := cache / f"{task.name}.csv").exists():
        load, days = task.load, task.X.day
        table = task.X.assign(
            demand=load,
            yesterday=load.shift(day=1),
            latest=load.isel(hour=-1, drop=True).shift(day=1),
            last_week=load.shift(day=7),
            later=days >= days[task.train],
        )
        if "season" in table:
            table = table.assign(season=(days.dt.dayofyear - 1) / 366, trend=days.dt.decimal_year)
        flags = dict.fromkeys(["after_holiday", "year_end", "later"], int)
        table.to_dataframe().dropna().astype(flags).to_csv(cache / "table.csv")
        script = Path(__file__).with_suffix(".R")
        subprocess.run(["Rscript", script, cache / "table.csv", results], check=True)
    return pd.read_csv(results, parse_dates=["day"]).set_index(["day", "hour"]).to_xarray()


def score_load(task: LoadTask, cache: Path) -> dict[str, float]:
    """Forecast each later day from the day before, with default settings."""
    load, X, past = task.load, task.X, task.load[: task.train]
    start = time.process_time()
    model = past.hsbf.fit(X, terms={k: v for k, v in TERMS.items() if k in X}).infer(past, X)
    forecast, seconds = model.forecast(X, load), time.process_time() - start
    bands = [model.prediction_band(X, level, history=load) for level in (0.8, 0.6, 0.4, 0.2, 1e-9)]
    limits = [band.lower for band in bands] + [band.upper for band in bands[-2::-1]]
    band, later, peer = (
        model.prediction_band(X, history=load),
        load[task.train :],
        run_bam(task, cache),
    )
    peaks = model.simulate(X, 500, history=load).max("hour").quantile([0.05, 0.95], "draw")
    inside = (band.lower <= later) & (later <= band.upper)
    heat = X.temperature[task.train :].max("hour")

    def rmse(values: xr.DataArray) -> float:
        return float(np.sqrt(((later - values) ** 2).mean()))

    def pinball(deciles: xr.DataArray) -> float:
        return float(((later - deciles) * (_DECILES - (later < deciles))).mean())

    loss = pinball(xr.concat(limits, "decile"))
    return {
        "RMSE": rmse(forecast),
        "RMSE / bam's": rmse(forecast) / rmse(peer.forecast),
        "Pinball": loss,
        "Pinball / bam's": loss
        / pinball(peer.forecast + peer.sd * _DECILES.copy(data=norm.ppf(_DECILES))),
        "90% band, %": 100 * float(inside.mean()),
        "Hottest days, %": 100 * float(inside[heat >= heat.quantile(0.95)].mean()),
        "Daily peak, %": 100
        * float(((peaks[0] <= later.max("hour")) & (later.max("hour") <= peaks[1])).mean()),
        "Seconds": seconds,
    }


def load_rows(tasks: list[LoadTask], cache: Path) -> Iterator[dict[str, str]]:
    """Give a row for each record, and then the geometric means of the ratios."""
    scores = []
    for task in tasks:
        scores.append(score_load(task, cache))
        yield {"Record": task.name} | {
            k: f"{v:.{3 if '/' in k else 1}f}" for k, v in scores[-1].items()
        }
    if len(scores) > 1:
        means = {k: f"{gmean([s[k] for s in scores]):.3f}" if "/" in k else "" for k in scores[0]}
        yield {"Record": "geometric mean"} | means


def climate_rows() -> Iterator[dict[str, str]]:
    """Fit one IPSL member, and compare draws for the other with its residuals."""
    runs = [(tas, {"warming": _warming(tas)}) for tas in (_ipsl("ssp585", 1), _ipsl("ssp585", 2))]
    for fitted, ((tas, X), (other, X_other)) in enumerate([runs, runs[::-1]], 1):
        model = tas.hsbf.fit(X).infer(tas, X)
        centre = model.fit.predict(X_other)
        found, drawn = _facts(other - centre), _facts(model.simulate(X_other) - centre)
        yield {"Fitted member": str(fitted)} | {
            k: f"{drawn[k]:.3f} / {found[k]:.3f}" for k in found
        }


def _area_mean(field: xr.DataArray) -> xr.DataArray:
    return field.weighted(np.cos(np.deg2rad(field.lat))).mean(("lat", "lon"))


def _facts(errors: xr.DataArray) -> dict[str, float]:
    tropics = _area_mean(errors.where(abs(errors.lat) < 23.5))
    return {
        "Spread, K": float(np.sqrt(_area_mean(errors.var("time")).mean())),
        "Spread of the tropical mean, K": float(np.sqrt(tropics.var("time").mean())),
        "Lag-1 correlation": float(
            _area_mean(xr.corr(errors, errors.shift(time=1), "time")).mean()
        ),
    }


def speed_rows() -> Iterator[dict[str, str]]:
    """Time `forecast` in units of `residuals`, after each kind of history."""
    _fit(*(small := _red_record((200, 4)))).infer(*small).forecast(*small[::-1])  # for the imports
    for shape in (1096, 48), (20_000,), (20_000, 48), (2000, 300), (600, 50, 100):
        da, X = _red_record(shape)
        model, row = _fit(da, X).infer(da, X), {"Response": " x ".join(map(str, shape))}
        histories = {
            "First call": da,
            "Whole": da,
            "Ends 14 steps early": da[:-14],
            "5% gaps": da.where(np.random.default_rng(1).random(shape) > 0.05),
            "In ten chunks": da.chunk(time=len(da) // 10),
        }
        for name, history in histories.items():
            rounds = 1 if name == "First call" else 5
            seconds = _seconds(_computed, model.forecast, X, history, rounds=rounds)
            yardstick = _seconds(_computed, model.fit.residuals, history, X, rounds=5)
            row[name] = f"{1e3 * seconds:.1f} ms ({seconds / yardstick:.1f})"
        yield row


def _computed(function: Callable[..., xr.DataArray], *arguments: object) -> xr.DataArray:
    return function(*arguments).load()


def century_rows() -> Iterator[dict[str, str]]:
    """Stream 100 draws of a 1-degree monthly century, 62 GB, to a store that drops them."""

    class Sink:
        def __setitem__(self, place: object, values: object) -> None:
            pass

    months, rng = pd.date_range("2000", periods=1200, freq="MS"), dask.array.random.default_rng(0)
    noise = rng.standard_normal((1200, 180, 360), chunks=(60, -1, -1), dtype=np.float32)
    da = xr.DataArray(noise, {"time": months}, ("time", "lat", "lon"))
    X = xr.Dataset({"x": ("time", np.linspace(0, 3, 1200)), "season": da.time})
    draws = _fit(da, X).infer(da, X).simulate(X, 100)
    seconds = _seconds(draws.data.store, Sink(), rounds=1)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    yield {"CPU seconds": f"{seconds:.0f}", "Peak memory of the process, GB": f"{peak:.2f}"}


def _red_record(shape: tuple[int, ...]) -> tuple[xr.DataArray, xr.Dataset]:
    rng, stamps = np.random.default_rng(0), pd.date_range("1970", periods=shape[0])
    X = xr.Dataset({"x": ("time", rng.uniform(size=shape[0]))}, {"time": stamps})
    noise = lfilter([1], [1, -0.7], rng.normal(size=shape), axis=0)
    da = xr.DataArray(noise, dims=("time", "a", "b")[: len(shape)]) + np.sin(6 * X.x)
    return da, X.assign(season=X.time)


def _fit(da: xr.DataArray, X: xr.Dataset) -> hsfd.Fit:
    return da.hsbf.fit(X, terms={"season": TERMS["season"]})


def _seconds(function: Callable[..., object], *arguments: object, rounds: int = 3) -> float:
    return min(
        timeit.repeat(
            partial(function, *arguments), timer=time.process_time, repeat=rounds, number=1
        )
    )


def main() -> None:
    """Print the tables. The real records need HSFD_DATA."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["victoria", "load", "climate", "speed"])
    parser.add_argument("--cache", type=Path, help="a folder that keeps the peer's results")
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".* outside ")
    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or Path(folder)
        if "victoria" in options.parts:
            print_table("Victoria, 2014", load_rows([victoria_load()], cache))
        if "load" in options.parts:
            tasks = [*further_load_tasks(), *generated_load_tasks()]
            print_table("Other load records", load_rows(tasks, cache))
    if "climate" in options.parts:
        print_table("Draws / residuals of the other IPSL member", climate_rows())
    if "speed" in options.parts:
        print_table("Speed", speed_rows())
    if "century" in options.parts:
        print_table("A century of draws", century_rows())


if __name__ == "__main__":
    main()
