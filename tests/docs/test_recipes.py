"""From a raw public file to a saved figure and a saved fit, as a newcomer would write it.

Each recipe has at most 12 lines, counting the imports that it needs. The checks read only what
it saved, and expect what is known about the place.
"""

import contextlib
import inspect

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import xarray as xr

import hsfd


def victoria(folder):
    raw = xr.load_dataset(folder / "victoria/vic_elec.nc")
    curves = raw.map(lambda series: series.hsbf.to_curves(tz="Australia/Melbourne"))
    X = {"temperature": curves.temperature.mean("hour"), "holiday": curves.holiday.max("hour") > 0}
    X |= {"season": curves.day, "weekday": curves.day.dt.strftime("%a")}
    fit = curves.demand.hsbf.fit(X, terms={"season": hsfd.Periodic("year")})
    fit.plot().savefig("figure.png")
    fit.to_netcdf("fit.nc")


def hadisst(folder):
    sst = xr.load_dataset(folder / "hadisst/HadISST_sst_5x5.nc").sst.sel(time=slice("2021-04"))
    nino = pd.read_csv(folder / "hadisst/enso_data.csv", index_col="datetime", parse_dates=True)
    X = {"enso": nino.Nino34anom, "season": sst.time, "trend": sst.time}
    terms = {"season": hsfd.Periodic("year"), "trend": hsfd.Linear()}
    fit = sst.hsbf.fit(X, terms=terms, align="month")
    fit.plot().savefig("figure.png")
    fit.to_netcdf("fit.nc")


def ontario(folder):
    table = pd.read_csv(folder / "ontario/prod2016.csv")
    load = pd.read_csv(folder / "ontario/load2016.csv").OntDemand
    time = pd.to_datetime(table.date, dayfirst=True) + pd.to_timedelta(table.hour - 1, "h")
    output = xr.DataArray(table.drop(columns=["date", "hour"]), dims=("time", "fuel"))
    X = {"hour": time, "season": time, "load": load}
    terms = {"hour": hsfd.Periodic("day"), "season": hsfd.Periodic("year")}
    fit = output.hsbf.fit(X, terms=terms, space=hsfd.Simplex("fuel", metric="euclidean"))
    fit.plot().savefig("figure.png")
    fit.to_netcdf("fit.nc")


@pytest.fixture
def follow(data_dir, tmp_path):
    """Run a recipe in an empty folder, check its figure, and reopen its fit."""

    def run(recipe):
        folder = data_dir.resolve()
        with contextlib.chdir(tmp_path):
            recipe(folder)
        plt.close("all")
        assert plt.imread(tmp_path / "figure.png")[..., :3].std() > 0.05
        return hsfd.open_fit(tmp_path / "fit.nc")

    return run


@pytest.mark.parametrize("recipe", [victoria, hadisst, ontario])
def test_recipe_takes_at_most_twelve_lines(recipe):
    body = inspect.getsourcelines(recipe)[0][1:]
    imports = ["pandas", "xarray", "hsfd"]
    assert len(imports) + len(body) <= 12


@pytest.mark.realdata
def test_victoria_cools_in_the_afternoon_heats_in_the_cold_and_rests_on_days_off(follow):
    fit = follow(victoria)

    heat = fit.contrast("temperature", 30, 18)
    assert 13 <= heat.idxmax() <= 18
    assert 2000 < heat.max() < 4500
    assert fit.contrast("temperature", 9, 18).sel(hour=[8, 19]).min() > 200
    for day_off in [fit.contrast("weekday", "Sun", "Wed"), fit.contrast("holiday", True, False)]:
        assert 6 <= day_off.idxmin() <= 11
        assert day_off.min() < -800
        assert abs(day_off.sel(hour=2)) < 400
    # At six in the evening it is dark in late June and light in late December.
    assert fit.contrast("season", 172, 355).sel(hour=18) > 400


@pytest.mark.realdata
def test_hadisst_shows_the_warm_tongue_opposite_seasons_and_warming(follow):
    fit = follow(hadisst)

    el_nino = fit.contrast("enso", 2, 0)
    # The index is this box's anomaly in another analysis. Least squares on the box mean,
    # less its climatology, gives 0.79 degrees for each unit.
    box = el_nino.sel(lat=slice(-5, 5), lon=slice(190, 240))
    assert float(box.mean()) == pytest.approx(2 * 0.79, abs=0.2)
    assert el_nino.sel(lat=slice(0, 10), lon=slice(130, 150)).mean() < 0
    august = fit.contrast("season", 227, 46).mean("lon")
    assert august.sel(lat=30) > 3
    assert august.sel(lat=-30) < -3
    trend = fit.components["trend"]
    indian_ocean = (trend[-1] - trend[0]).sel(lat=slice(-10, 10), lon=slice(55, 95))
    assert 0.1 < indian_ocean.mean() < 1
    assert fit.intercept.sel(lat=-25, lon=135).isnull()  # central Australia


@pytest.mark.realdata
def test_ontario_has_sun_at_noon_wind_in_winter_and_gas_at_the_peak(follow):
    fit = follow(ontario)

    assert 0.55 < fit.intercept.sel(fuel="NUCLEAR") < 0.7
    assert 10 <= fit.components["hour"].sel(fuel="SOLAR").idxmax() <= 14
    assert fit.contrast("season", 15, 200).sel(fuel="WIND") > 0.02
    peak = fit.contrast("load", 21000, 13000)
    assert (peak.idxmax().item(), peak.idxmin().item()) == ("GAS", "NUCLEAR")
    day = pd.date_range("2016-06-21", periods=24, freq="h")
    shares = fit.predict({"hour": day, "season": day, "load": 15000})
    assert shares.min() >= 0
    assert abs(shares.sum("fuel") - 1).max() < 1e-9
    assert shares.sel(fuel="SOLAR").max() < 0.03
