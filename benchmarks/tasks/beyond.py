"""Tasks whose test samples lie beyond the training range of a predictor."""

import zlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.tasks import real
from benchmarks.tasks.errors import cell_areas
from benchmarks.tasks.generated import RECIPES, draw, patterns
from benchmarks.tasks.task import Task
from hsfd import datasets
from hsfd.datasets.generated import autoregressive, serial_noise

# Paths through a time t that runs from 0 to 1 in training, and on to 1.4.
_PATHS = {
    "none": lambda t: 0 * t,
    "steady": lambda t: t,
    "accelerating": lambda t: t**3,
    "late": lambda t: 2.5 * np.maximum(t - 0.6, 0),
    "levelling": lambda t: np.tanh(2.5 * t),
}


def target_tasks() -> Iterator[Task]:
    """The six real tasks for which the project has set a goal."""
    mild, hot = _ipsl("ssp126", 1), _ipsl("ssp585", 2)
    yield replace(_other_run("ipsl-scenario", mild, hot, 2071), goal=1.0)
    yield replace(_future("ipsl-2050", hot, "warming", 2050), goal=0.85)
    victoria = real.victoria("victoria", test_year=2014)
    yield replace(_tail(victoria, "mean_temperature", "high"), goal=540)
    yield replace(_tail(victoria, "mean_temperature", "low"), goal=215)
    sst = real.hadisst("hadisst", trend="smooth")
    yield replace(_from_year(sst, 2010), goal=0.46)
    yield replace(sst, name="hadisst-el-nino", held_out=[sst.X.Nino34anom.values >= 1.3], goal=0.42)


def further_tasks() -> Iterator[Task]:
    """Other splits of the real data: by load, by field, and by time."""
    peaks = real.victoria("victoria-max", test_year=2014, temperatures=("max",))
    load, _, mix = real.ontario()
    for side in ("high", "low"):
        yield _tail(peaks, "max_temperature", side, 0.05)
        yield _tail(load, "temperature", side)
        yield _tail(mix, "demand", side)
    both = real.victoria("victoria-min-max", test_year=2014, temperatures=("min", "max"))
    yield _tail(_where(both, both.X.day.dt.year == 2013), "max_temperature", "high", 0.15)
    yield _tail(_without(replace(load, name="ontario-plain"), "season"), "temperature", "high", 0.2)
    yield _from_year(_with_trend(peaks), 2014)

    sst = real.hadisst("hadisst", trend="smooth")
    coastal = real.hadisst("hadisst-coastal", trend="linear", indices=("Nino12anom",))
    yield _tail(sst, "Nino34anom", "low")
    yield _tail(coastal, "Nino12anom", "high")
    yield _tail(real.ostia(), "Nino34anom", "high", 0.2)
    yield from (_from_year(sst, year) for year in (2003, 2017))

    air = real.air_temperature().response
    runs = {"a1b": air, "ipsl-hot": _ipsl("ssp585", 1), "canesm": _by_month("CanESM2_1950-2100")}
    for name, run in runs.items():
        for predictor in ("warming", "trend"):
            for year in (2000, 2050):
                yield _future(f"{name}-{predictor}-{year}", run, predictor, year, year + 60)
    yield _future("ipsl-mild-trend-2070", _ipsl("ssp126", 1), "trend", 2070)
    yield _future("ipsl-past-trend-1970", _ipsl("ssp585", 2), "trend", 1970, 2015)
    yield _future("stations-trend-1990", _by_month("ahccd_1950-2013"), "trend", 1990)


def generated_tasks(seed: int = 0) -> Iterator[Task]:
    """The tails of generated predictors, and the future of generated fields."""
    data = datasets.load_curves(730, seed=seed)
    X = data[["temperature", "weekday", "holiday"]].assign(season=data.day)
    kinds = dict(zip(X, ["smooth", "categorical", "categorical", "year"], strict=True))
    for side in ("high", "low"):
        yield _tail(Task("load_curves", data.demand, X, kinds, []), "temperature", side)
    for number, recipe in enumerate(recipe for recipe in RECIPES if recipe.n <= 500):
        if not recipe.rough and not recipe.trend:
            yield _tail(draw(recipe, seed), "x1", ("high", "low")[(number + seed) % 2])
    for path in _PATHS:
        yield _drifting_field(path, "trend", seed)
    for path in ("steady", "accelerating"):
        yield _drifting_field(path, "warming", seed)


def _tail(task: Task, predictor: str, side: str, share: float = 0.1) -> Task:
    x = task.X[predictor].values * (1 if side == "high" else -1)
    return replace(task, name=f"{task.name}-{side}", held_out=[x > np.quantile(x, 1 - share)])


def _from_year(task: Task, year: int) -> Task:
    later = task.X.trend.dt.year.values >= year
    return replace(task, name=f"{task.name}-{year}", held_out=[later])


def _where(task: Task, kept: xr.DataArray) -> Task:
    return replace(task, response=task.response[kept.values], X=task.X[{kept.dims[0]: kept.values}])


def _without(task: Task, predictor: str) -> Task:
    kinds = {name: kind for name, kind in task.kinds.items() if name != predictor}
    return replace(task, X=task.X[list(kinds)], kinds=kinds)


def _with_trend(task: Task) -> Task:
    X = task.X.assign(trend=task.X[task.response.dims[0]])
    return replace(task, X=X, kinds={**task.kinds, "trend": "smooth"})


def _ipsl(scenario: str, member: int) -> xr.DataArray:
    """The historical run and then the scenario, less the mean of 1850 to 1900."""
    files = [
        real.path(f"cmip6/tas_ann_IPSL-CM6A-LR_{part}_r{member}i1p1f1_g025.nc")
        for part in ("historical", scenario)
    ]
    run = xr.concat([xr.load_dataset(file).tas.reset_coords(drop=True) for file in files], "time")
    return run - run.sel(time=slice("1850", "1900")).mean("time")


def _by_month(name: str) -> xr.DataArray:
    """Each year's monthly means of the daily maximum at three Canadian stations."""
    daily = xr.load_dataset(real.path(f"canada/{name}.nc")).tasmax.transpose("time", ...)
    days = daily.values.reshape(-1, 365, 3)[:, :360].reshape(-1, 12, 30, 3)
    months = xr.DataArray(days, dims=("time", "month", "day", "station")).mean("day")
    return months.fillna(months.mean("time")).assign_coords(time=daily.time.values[182::365])


def _warming(run: xr.DataArray) -> xr.DataArray:
    """The area mean, under a centred running mean of 21 years."""
    mean = run.weighted(cell_areas(run)).mean(run.dims[1:])
    return mean.rolling(time=21, center=True, min_periods=1).mean()


def _future(name: str, run: xr.DataArray, predictor: str, start: int, stop: int = 2101) -> Task:
    X = xr.Dataset({predictor: _warming(run) if predictor == "warming" else run.time})
    years = run.time.dt.year.values
    kept = {"time": years < stop}
    return Task(name, run[kept], X[kept], {predictor: "smooth"}, [years[years < stop] >= start])


def _other_run(name: str, train: xr.DataArray, test: xr.DataArray, start: int) -> Task:
    late = test.time.dt.year.values >= start
    X = xr.concat([_warming(train), _warming(test)[late]], "time").to_dataset(name="warming")
    response = xr.concat([train, test[late]], "time")
    return Task(name, response, X, {"warming": "smooth"}, [np.arange(len(response)) >= len(train)])


def _drifting_field(path: str, predictor: str, seed: int) -> Task:
    """A pattern that grows along a path, under yearly and decadal noise, for 120 years and 48."""
    name = f"{predictor}-{path}"
    rng = np.random.default_rng([seed, zlib.crc32(name.encode())])
    t, shape = np.arange(168) / 120, (6, 12)
    size = rng.uniform(1, 4) * _PATHS[path](t)
    main, second = patterns(rng, 2, shape)
    signal = np.multiply.outer(size, 1 + 0.4 * main) + np.multiply.outer(size**2, 0.03 * second)
    modes = (patterns(rng, 8, shape).T / np.arange(1, 9)).T
    yearly = serial_noise(rng, len(t), modes, noise=0.5, persistence=0.2)
    decadal = np.multiply.outer(0.2 * autoregressive(rng, t.shape, 0.9), 0.5 + modes[1])
    times = pd.date_range("1900", periods=len(t), freq="YS")
    run = xr.DataArray(signal + yearly + decadal, {"time": times}, ("time", "y", "x"))
    return _future(name, run, predictor, 2020)
