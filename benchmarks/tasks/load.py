"""Load records by day and slot, each with the predictors that a utility would use."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr
from scipy.signal import lfilter

import hsfd
from benchmarks.tasks.real import _ontario_table, path

TERMS = {"season": hsfd.Periodic("year"), "trend": hsfd.Linear()}


@dataclass(frozen=True, eq=False)
class LoadTask:
    """Load and predictors by (day, hour). The first `train` days are fitted, the rest forecast."""

    name: str
    load: xr.DataArray
    X: xr.Dataset
    train: int

    @classmethod
    def of(cls, name: str, table: pd.DataFrame, start: str) -> "LoadTask":
        """Arrange demand, temperature and holiday, on a local clock, to be tested from `start`."""
        for hours in (3, 24):
            mean = table.temperature.ewm(halflife=pd.Timedelta(hours=hours) / _step(table)).mean()
            table = table.assign(**{f"smoothed{hours}": mean})
        clock = table.index.tz_localize(None)
        table = table.assign(day=clock.normalize(), hour=clock.hour + clock.minute / 60)
        X = xr.Dataset(
            {
                name: table.pivot_table(name, "day", "hour").interpolate(axis="columns")
                for name in ("demand", "temperature", "smoothed3", "smoothed24")
            }
        )
        holiday = table.groupby("day").holiday.max() > 0
        days = holiday.index
        X = X.assign(
            daytype=("day", np.where(holiday, "holiday", days.strftime("%a")).astype(str)),
            after_holiday=("day", holiday.shift(fill_value=False).to_numpy(bool)),
            year_end=("day", (days + pd.Timedelta(days=8)).dayofyear <= 11),
            season=X.day,
            trend=X.day,
        )
        return cls(name, X.demand, X.drop_vars("demand"), int(np.sum(days < start)))


def victoria_load(name: str = "victoria", start: str = "2014", end: str = "2014") -> LoadTask:
    """Half-hourly demand on the Melbourne clock, from 2012."""
    table = xr.load_dataset(path("victoria/vic_elec.nc")).to_dataframe()
    table = table.tz_localize("UTC").tz_convert("Australia/Melbourne")
    return LoadTask.of(name, table[:end], start)


def further_load_tasks() -> Iterator[LoadTask]:
    """Real records that leave out Victoria's 2014."""
    yield victoria_load("victoria-2013", "2013", "2013")
    yield victoria_load("victoria-late-2013", "2013-07", "2013")
    load, weather = _ontario_table("load"), _ontario_table("temperature")
    holidays = ["01-01", "02-15", "03-25", "05-23", "07-01", "08-01", "09-05", "10-10", "12-26"]
    table = pd.DataFrame({"demand": load.OntDemand, "temperature": weather.Temperature})
    table = table.interpolate().assign(holiday=table.index.strftime("%m-%d").isin(holidays))
    ontario = LoadTask.of("ontario", table[:"2016-12-22"], "2016-09")
    # Eight months show neither a season nor a trend.
    yield LoadTask("ontario", ontario.load, ontario.X.drop_vars(list(TERMS)), ontario.train)


def generated_load_tasks() -> Iterator[LoadTask]:
    """Three years of hourly load each, with a different trouble."""
    yield _generated("steady", 0)
    yield _generated("drifting", 1, drift=0.004)
    yield _generated("shifted", 2, shift=-0.1)
    yield _generated("solar", 3, solar=0.2)
    yield _generated("hot", 4, cooling=0.003)
    yield _generated("noisy", 5, noise=0.03)


def _generated(
    name: str,
    seed: int,
    *,
    drift: float = 0.001,
    shift: float = 0.0,
    solar: float = 0.03,
    cooling: float = 0.001,
    noise: float = 0.008,
) -> LoadTask:
    rng, times = np.random.default_rng(seed), pd.date_range("2017", "2019-12-31T23", freq="h")
    hour, age = times.hour.to_numpy(), np.linspace(0, 1, len(times))

    def red(hours: float) -> np.ndarray:
        rho = np.exp(-1 / hours)
        return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=len(times)))

    def bump(centre: float, width: float) -> np.ndarray:
        return np.exp(-(((hour - centre) / width) ** 2))

    summer = -np.cos(2 * np.pi * (times.dayofyear.to_numpy() - 15) / 365.25)
    temperature = 13 + 9 * summer + 7 * bump(15, 5) + 3.5 * red(60)
    felt = pd.Series(temperature + red(20)).ewm(halflife=rng.uniform(2, 8)).mean().to_numpy()
    holiday = np.isin(times.dayofyear, [1, 359, 360, *rng.integers(30, 330, 7)])
    working = (times.dayofweek < 5) & ~holiday
    shape = 0.7 + 0.2 * bump(19 + summer, 2.5) + (0.1 + 0.2 * working) * bump(12, 5)
    weather = 0.012 * (14 - felt).clip(0) + cooling * (felt - 19).clip(0) ** 2
    habits = 0.01 * (red(300) * bump(8, 2) + red(300) * bump(20, 3) + red(1500) * ~working)
    level = drift * rng.normal(size=len(times)).cumsum() / np.sqrt(24) + shift * (age > 0.8)
    demand = shape * (1 + weather) * np.exp(level + habits + 0.015 * red(30) + noise * red(2))
    demand -= solar * (0.5 + age / 2) * bump(12.5, 3) * (1 + 0.4 * summer) / (1 + np.exp(red(15)))
    table = {"demand": 1000 * demand, "temperature": temperature, "holiday": holiday}
    return LoadTask.of(name, pd.DataFrame(table, times), "2019")


def _step(table: pd.DataFrame) -> pd.Timedelta:
    return table.index[1] - table.index[0]
