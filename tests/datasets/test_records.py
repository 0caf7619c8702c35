"""The real records, against their files read by hand."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

from hsfd import datasets

pytestmark = pytest.mark.realdata


def test_victoria_folds_into_local_days(data_dir):
    data, table = datasets.victoria(), pd.read_csv(data_dir / "victoria/vic_electricity.csv")
    curves = data.demand.hsbf.to_curves("day", tz="Australia/Melbourne")
    assert curves.shape == (1096, 48)
    assert_allclose(curves.sel(day="2013-07-01"), table.Demand[table.Date == "2013-07-01"])
    assert data.holiday.dtype == bool


def test_ontario_starts_each_hour_and_has_no_sun_at_midnight(data_dir):
    data = datasets.ontario()
    assert data.time[0] == np.datetime64("2016-01-01") and data.sizes["time"] == 366 * 24
    assert int(data.temperature.isnull().sum()) == 51
    solar = data.generation.sel(fuel="solar").groupby("time.hour").mean()
    assert solar[0] < 1 and int(solar.idxmax()) in (11, 12)


def test_the_nino_index_is_matched_to_its_own_month(data_dir):
    data = datasets.hadisst()
    box = data.sst.sel(lat=slice(-5, 5), lon=slice(190, 240)).mean(("lat", "lon"))
    anomaly = box.groupby("time.month") - box.groupby("time.month").mean()
    by_lag = [float(xr.corr(anomaly, data.nino34.shift(time=lag))) for lag in (-1, 0, 1)]
    assert by_lag[1] == max(by_lag) > 0.97


def test_ipsl_runs_are_anomalies_with_their_warming(data_dir):
    data = datasets.ipsl()
    assert data.tas.shape == (2, 2, 251, 20, 20)
    assert data.warming.notnull().all("time").values.tolist() == [[True, False], [True, True]]
    run = data.sel(scenario="ssp585", member="r2i1p1f1")
    assert_allclose(run.tas[:51].mean("time"), 0, atol=1e-10)
    by_year = np.average(run.tas.mean("lon"), axis=1, weights=np.cos(np.radians(run.lat)))
    assert_allclose(run.warming[200], by_year[190:211].mean())


def test_the_stations_and_their_model_share_units(data_dir):
    observed, modelled = datasets.canada(), datasets.canada(modelled=True).sel(time=slice("2013"))
    assert observed.tasmax.shape == modelled.tasmax.shape == (64 * 365, 3)
    assert abs(float(observed.tasmax.mean() - modelled.tasmax.mean())) < 10
    assert 0.5 < float(observed.pr.mean() / modelled.pr.mean()) < 2
