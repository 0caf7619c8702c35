"""Tasks in which each cell of the response has predictors of its own."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

from benchmarks.tasks.task import Kind, Task
from hsfd import datasets

_LOAD: dict[str, Kind] = {
    **dict.fromkeys(["temperature", "recent", "smoothed"], "smooth"),
    **dict.fromkeys(["daytype", "after_holiday", "year_end"], "categorical"),
    "season": "year",
    "trend": "linear",
}


def load_task(name: str, table: pd.DataFrame, first_test_year: int) -> Task:
    """Fold ``demand``, ``temperature`` and ``holiday``, on a local clock, into a task by slot."""
    clock, steps = table.index, pd.Timedelta("1h") / (table.index[1] - table.index[0])
    table = table.assign(
        recent=table.temperature.ewm(halflife=3 * steps).mean(),
        smoothed=table.temperature.ewm(halflife=24 * steps).mean(),
        day=clock.normalize(),
        hour=clock.hour + clock.minute / 60,
    )
    curves = {
        name: xr.DataArray(table.pivot_table(name, "day", "hour").interpolate(axis="columns"))
        for name in ("demand", "temperature", "recent", "smoothed")
    }
    demand = curves.pop("demand")
    day, holiday = demand.day, table.groupby("day").holiday.max().to_xarray() > 0
    date = 100 * day.dt.month + day.dt.day
    X = xr.Dataset(curves).assign(
        daytype=day.dt.strftime("%a").where(~holiday, "holiday"),
        after_holiday=holiday.shift(day=1, fill_value=False),
        year_end=(date >= 1224) | (date <= 103),
        season=day,
        trend=day,
    )
    return Task(name, demand, X, _LOAD, [day.dt.year.values >= first_test_year])


def victoria() -> Task:
    """Half-hourly demand on the Melbourne clock, tested on 2014."""
    table = datasets.victoria().to_dataframe()
    table.index = table.index.tz_localize("UTC").tz_convert("Australia/Melbourne").tz_localize(None)
    return replace(load_task("victoria", table, 2014), goal=202)


def ontario() -> Task:
    """Hourly demand in 2016, with each fourth week held out in turn."""
    data = datasets.ontario()
    holidays = ["01-01", "02-15", "03-25", "05-23", "07-01", "08-01", "09-05", "10-10", "12-26"]
    table = data[["demand", "temperature"]].to_dataframe().interpolate()
    task = load_task(
        "ontario", table.assign(holiday=table.index.strftime("%m-%d").isin(holidays)), 0
    )
    kinds = {name: kind for name, kind in _LOAD.items() if name != "trend"}  # one year has no trend
    week = np.arange(len(task.response)) // 7
    return replace(
        task, X=task.X[list(kinds)], kinds=kinds, held_out=[week % 4 == k for k in range(4)]
    )


def generated_load(seed: int) -> Task:
    """Hourly demand in a random climate, from buildings with a random thermal inertia."""
    rng = np.random.default_rng(seed)
    years = rng.integers(2, 5)
    clock = pd.date_range("2015", str(2016 + years), freq="h", inclusive="left")
    hour, angle = clock.hour.values, 2 * np.pi * clock.dayofyear.values / 365.25

    def noise(hours: float) -> np.ndarray:
        return _persistent(rng.normal(size=len(clock)), np.exp(-1 / hours))

    def ramp(x: np.ndarray) -> np.ndarray:
        return sharpness * np.logaddexp(0, x / sharpness)

    def peak(at: float, width: float) -> np.ndarray:
        return np.exp(-0.5 * ((hour - at) / width) ** 2)

    daily = (4 + 1.5 * noise(24)) * np.cos(2 * np.pi * (hour - 15) / 24)
    temperature = rng.uniform(8, 20) - rng.uniform(5, 13) * np.cos(angle) + daily + 3.5 * noise(60)
    felt = pd.Series(temperature).ewm(halflife=rng.uniform(1, 8)).mean().values
    stored = pd.Series(temperature).ewm(halflife=rng.uniform(15, 50)).mean().values
    holiday = np.isin(clock.dayofyear, [1, 359, *rng.integers(20, 340, 7)])
    working, sharpness = (clock.dayofweek < 5) & ~holiday, rng.uniform(0.7, 3)
    habits = 0.2 * peak(13, 5) * (1 + working) + 0.1 * peak(19 - 1.5 * np.cos(angle), 2)
    cooling = rng.uniform(0.005, 0.035) * ramp(0.7 * felt + 0.3 * stored - 20) * (0.5 + peak(16, 5))
    heating = rng.uniform(0.003, 0.02) * ramp(14 - 0.4 * felt - 0.6 * stored)
    slow = rng.normal(0, 0.015) * np.arange(len(clock)) / 8766 + 0.02 * np.cos(2 * angle + seed)
    errors = rng.uniform(0.3, 1.5) * (0.015 * noise(8) + 0.015 * noise(100) + 0.005 * noise(1000))
    demand = 3000 * (1 + habits + cooling + heating + slow) * (1 + errors)
    table = pd.DataFrame({"demand": demand, "temperature": temperature, "holiday": holiday}, clock)
    return load_task(f"load-{seed}", table, 2015 + years)


def generated_field(name: str, samples: int, cells: int, bend: float, seed: int = 0) -> Task:
    """Each cell answers to its own anomaly, along a line plus a `bend`, an index and the season."""
    rng = np.random.default_rng(seed)
    time = xr.DataArray(pd.date_range("1900", periods=samples * 5 // 4, freq="MS"), dims="time")
    own, noise = _persistent(rng.normal(size=(2, cells, len(time))), 0.4).mT
    index, angle = _persistent(rng.normal(size=len(time)), 0.8), time.dt.month.values * np.pi / 6
    slope, curve, reach, phase = rng.normal(size=(4, cells))
    truth = slope * own + bend * curve * np.tanh(2 * own) + np.cos(angle[:, None] + phase)
    truth += 0.5 * reach * (index + bend * index**2 / 4)[:, None]
    local = rng.normal(280, 10, cells) + rng.uniform(0.3, 5, cells) * own
    dims = ("time", "cell")
    X = xr.Dataset(
        {"local": (dims, local), "index": ("time", index), "season": time}, {"time": time}
    )
    kinds: dict[str, Kind] = {"local": "smooth", "index": "smooth", "season": "year"}
    response = xr.DataArray(truth + noise, {"time": time}, dims)
    held_out = [np.arange(len(time)) >= samples]
    return Task(name, response, X, kinds, held_out, truth=response.copy(data=truth))


def tasks(*, real: bool) -> Iterator[Task]:
    """All of them; the `real` ones need HSFD_DATA."""
    yield from (victoria(), ontario()) if real else ()
    yield from map(generated_load, range(8))
    yield generated_field("field-straight", 200, 60, bend=0)
    yield generated_field("field-bent", 400, 60, bend=1)


def _persistent(shocks: np.ndarray, rho: float) -> np.ndarray:
    """An AR(1) of unit variance along the last axis."""
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], shocks)
