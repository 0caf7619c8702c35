"""Tasks on the public data in the folder that HSFD_DATA names."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

from benchmarks.tasks.errors import aitchison_square, integrated_square
from benchmarks.tasks.task import Kind, Task, every_fourth_block
from hsfd import datasets

_CALENDAR: dict[str, Kind] = {"season": "year", "weekday": "categorical"}


def target_tasks() -> Iterator[Task]:
    """The four real tasks for which the project has set a goal."""
    yield replace(victoria("victoria", test_year=2014), goal=257)
    yield replace(hadisst("hadisst", trend="smooth"), goal=0.45)
    yield replace(electricity(), goal=315)
    yield replace(election(), goal=0.82)


def further_tasks() -> Iterator[Task]:
    """Other real tasks, which guard against tuning the defaults to the first four."""
    yield victoria("victoria-2012", test_year=2012)
    yield victoria("victoria-2013", test_year=2013)
    yield victoria("victoria-min-max", test_year=2014, temperatures=("min", "max"))
    yield hadisst("hadisst-linear", trend="linear")
    yield hadisst("hadisst-two-indices", trend="linear", indices=("Nino12anom", "Nino4anom"))
    yield from ontario()
    yield air_temperature()
    yield ostia()


def electricity() -> Task:
    """Leave-one-out on the Korean curves, smoothed onto 277 points as the paper does."""
    data = datasets.electricity()
    hours, grid = np.linspace(0, 1, 24), np.linspace(0, 1, 277)
    kernel = np.exp(-0.5 * ((hours[:, None] - grid) / ((1 / 24 + 0.002) / 2)) ** 2)
    curves = xr.DataArray(
        data.consumption.values @ (kernel / kernel.sum(axis=0)),
        coords={"month": data.month, "t": grid},
        name="consumption",
    )
    kinds: dict[str, Kind] = {"temperature": "smooth", "cloudiness": "smooth"}
    each_month = list(np.eye(len(curves), dtype=bool))
    X = data[list(kinds)]
    return Task("electricity", curves, X, kinds, each_month, metric=integrated_square, components=8)


def election() -> Task:
    """Five shuffles of ten folds on the Korean vote shares."""
    data = datasets.election()
    X = data[["age", "education", "housing_price", "insurance_premium"]]
    labels = [np.random.default_rng(seed).permutation(len(data.share)) % 10 for seed in range(5)]
    folds = [label == fold for label in labels for fold in range(10)]
    kinds = dict.fromkeys(X, "smooth")
    return Task("election", data.share, X, kinds, folds, "simplex", aitchison_square)


def victoria(name: str, *, test_year: int, temperatures: tuple[str, ...] = ("mean",)) -> Task:
    """Half-hourly demand on the Melbourne clock, against daily statistics of temperature."""
    table = xr.load_dataset(path("victoria/vic_elec.nc")).to_dataframe()
    clock = table.index.tz_localize("UTC").tz_convert("Australia/Melbourne").tz_localize(None)
    table = table.assign(day=clock.normalize(), hour=clock.hour + clock.minute / 60)
    curves = table.pivot_table("demand", "day", "hour").interpolate(axis="columns")
    by_day = table.groupby("day")
    daily = by_day.temperature.agg(list(temperatures)).add_suffix("_temperature")
    X = _with_calendar(daily.assign(holiday=by_day.holiday.max() > 0).to_xarray(), "day")
    kinds = dict.fromkeys(daily, "smooth") | _CALENDAR | {"holiday": "categorical"}
    return Task(name, xr.DataArray(curves), X, kinds, [X.day.dt.year.values == test_year])


def hadisst(name: str, *, trend: Kind, indices: tuple[str, ...] = ("Nino34anom",)) -> Task:
    """Tropical sea-surface temperature from 2015 on, against Nino indices, season and time."""
    sst = xr.load_dataset(path("hadisst/HadISST_sst_5x5.nc")).sst.sel(time=slice(None, "2021-04"))
    X = _nino(sst.time, indices).assign(season=sst.time, trend=sst.time)
    kinds = dict.fromkeys(indices, "smooth") | {"season": "year", "trend": trend}
    return Task(name, sst, X, kinds, [sst.time.dt.year.values >= 2015])


def ostia() -> Task:
    """The last year of a short record of equatorial sea-surface temperature on a fine grid."""
    sst = xr.load_dataset(path("ukmo/ostia_monthly.nc")).surface_temperature
    sst = sst.reset_coords(drop=True)
    X = _nino(sst.time, ("Nino34anom",)).assign(season=sst.time)
    last_year = np.arange(len(sst)) >= len(sst) - 12
    return Task("ostia", sst, X, {"Nino34anom": "smooth", "season": "year"}, [last_year])


def air_temperature() -> Task:
    """Warming over North America under the A1B scenario, on a 360-day calendar."""
    air = xr.load_dataset(path("ukmo/A1B_north_america.nc")).air_temperature
    air = air.reset_coords(drop=True)
    X = xr.Dataset({"trend": air.time})
    return Task("a1b", air, X, {"trend": "smooth"}, [every_fourth_block(len(air), 10)])


def ontario() -> Iterator[Task]:
    """Daily load curves, and the hourly and daily fuel mix, in every fourth week of 2016."""
    load, output, weather = (_ontario_table(name) for name in ("load", "prod", "temperature"))
    hourly = pd.DataFrame({"demand": load.OntDemand, "temperature": weather.Temperature})
    hourly = hourly.interpolate()
    daily = hourly.resample("D").mean().rename_axis("day").to_xarray()
    daily = _with_calendar(daily, "day")
    weeks = every_fourth_block(daily.sizes["day"], 7)

    curves = xr.DataArray(
        load.OntDemand.to_numpy(float).reshape(-1, 24), {"day": daily.day, "hour": np.arange(24)}
    )
    kinds: dict[str, Kind] = {"temperature": "smooth", **_CALENDAR}
    yield Task("ontario-load", curves, daily[list(kinds)], kinds, [weeks])

    output = output.rename_axis(columns="fuel")
    shares = xr.DataArray(output.div(output.sum(axis="columns"), axis="index"))
    X = hourly.to_xarray().assign(hour=shares.time, season=shares.time)
    kinds = {"demand": "smooth", "temperature": "smooth", "hour": "day", "season": "year"}
    yield Task("ontario-mix-hourly", shares, X, kinds, [weeks.repeat(24)], "shares")

    # Solar and biofuel are zero for whole days, which a log-ratio metric does not allow.
    by_day = output.drop(columns=["SOLAR", "BIOFUEL"]).resample("D").sum()
    totals = xr.DataArray(by_day.rename_axis("day"))
    kinds = {"demand": "smooth", "temperature": "smooth", "season": "year"}
    X = daily[list(kinds)]
    yield Task("ontario-mix-daily", totals, X, kinds, [weeks], "simplex", aitchison_square)


def path(name: str) -> Path:
    return Path(os.environ["HSFD_DATA"]) / name


def _with_calendar(X: xr.Dataset, dim: str) -> xr.Dataset:
    return X.assign(season=X[dim], weekday=X[dim].dt.strftime("%a"))


def _nino(times: xr.DataArray, indices: tuple[str, ...]) -> xr.Dataset:
    """The indices in the month of each time; their own stamps are at the start of the month."""
    table = pd.read_csv(path("hadisst/enso_data.csv"), index_col="datetime")
    rows = table.loc[times.dt.strftime("%Y-%m-01").values, list(indices)]
    return rows.set_index(times.to_index()).to_xarray()


def _ontario_table(name: str) -> pd.DataFrame:
    table = pd.read_csv(path(f"ontario/{name}2016.csv"))
    days = pd.to_datetime(table.pop("date"), format="%d/%m/%Y")
    return table.set_index((days + pd.to_timedelta(table.pop("hour") - 1, "h")).rename("time"))
