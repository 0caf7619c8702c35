"""A reopened inference answers every call as the saved one does."""

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd

pytestmark = pytest.mark.filterwarnings("ignore:.*outside")

rng = np.random.default_rng(0)
DAY = xr.DataArray(pd.date_range("2020", periods=120), dims="day")
X = xr.Dataset({"x": DAY.copy(data=rng.uniform(size=120)), "kind": DAY.dt.dayofweek > 4})
X = X.assign_coords(day=DAY)
NOISE = xr.DataArray(rng.normal(size=(2, 120, 3)), dims=("member", "day", "part"))
RUNS = np.exp(NOISE.rolling(day=3, min_periods=1).mean() / 3 + X.x**2).rename("load")
ONE, OTHER = RUNS[0], RUNS[1]

CASES = {
    "cycles": (
        ONE,
        X.assign(t=DAY),
        {"terms": {"t": hsfd.Periodic(9), "x": hsfd.Smooth(by="kind")}},
    ),
    "float32 with gaps": (ONE.where(NOISE[1] < 1.3).astype("f4"), X, {"space": "positive"}),
    "chunked shares": (ONE.chunk(day=50), X, {"space": "simplex"}),
    "members": (RUNS, X, {"dim": ("member", "day"), "space": hsfd.L2(bounds=(1, None))}),
    "by cell": (ONE, X.assign(x=OTHER / 3), {}),
    "curves": (
        ONE,
        X.assign(a=OTHER.rename(part="u"), b=NOISE[1].rename(part="v") ** 2),
        {"terms": {"a": hsfd.LinearFunctional(), "b": hsfd.Metric()}},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_every_call_gives_the_same(case, tmp_path):
    da, X, options = CASES[case]
    inference = da.hsbf.fit(X, **options).infer(da, X, draws=99, seed=3)
    inference.to_netcdf(tmp_path / "saved.nc")
    hsfd.open_inference(tmp_path / "saved.nc").to_netcdf(tmp_path / "saved.nc")
    reopened, new = hsfd.open_inference(tmp_path / "saved.nc"), X.broadcast_like(da.isel(part=0))
    new, history = new if "member" in da.dims else X, da.isel(day=slice(100))
    whole = xr.ones_like(inference.fit.intercept, bool)
    for call in [
        lambda own: own.band("x", simultaneous=True),
        lambda own: own.contrast("x", 0.7, 0.4),
        lambda own: own.derivative("x"),
        lambda own: own.difference(
            {"kind": True, "x": 0.5}, {"kind": False, "x": 0.5}, mean_over=whole
        ),
        lambda own: own.test().to_xarray(),
        lambda own: own.forecast(new, history, lead=2),
        lambda own: own.prediction_band(new, history=history),
        lambda own: own.simulate(new, 3, seed=1),
    ]:
        xr.testing.assert_identical(call(reopened), call(inference))
    assert repr(reopened) == repr(inference)
    xr.testing.assert_identical(
        hsfd.open_fit(tmp_path / "saved.nc").predict(X), inference.fit.predict(X)
    )


def test_a_fit_alone_and_a_changed_value_are_refused(tmp_path):
    fit, path = ONE.hsbf.fit(X), tmp_path / "saved.nc"
    fit.to_netcdf(path)
    with pytest.raises(ValueError, match="holds a fit, but no inference"):
        hsfd.open_inference(path)
    fit.infer(ONE, X).to_netcdf(path)
    with netCDF4.Dataset(path, "a") as file:
        file["hsfd_arrays"].set_auto_mask(False)
        file["hsfd_arrays"][500] ^= 1
    with pytest.raises(ValueError, match="fails its checksum"):
        hsfd.open_inference(path)
