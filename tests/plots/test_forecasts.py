"""The fan chart and the residual diagnostics."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter


def inferred(**domain):
    rng, days = np.random.default_rng(0), pd.date_range("2020", periods=300)
    coords = {"day": days, **domain}
    noise = lfilter([1], [1, -0.6], rng.normal(size=list(map(len, coords.values()))), axis=0)
    X = {"x": xr.DataArray(rng.uniform(size=300), {"day": days})}
    da = xr.DataArray(noise, coords) + X["x"]
    return da, X, da.hsbf.fit(X).infer(da, X)


def test_a_fan_lays_the_last_curves_end_to_end():
    da, X, inference = inferred(hour=np.arange(0, 24, 4))
    (ax,) = inference.plot_forecast(X, da[:-2], observed=da, levels=[0.8]).axes
    band = inference.prediction_band(X, 0.8, history=da[:-2]).isel(day=slice(-7, None))
    forecast, observed = ax.lines
    np.testing.assert_allclose(forecast.get_ydata(), band.estimate.values.ravel())
    np.testing.assert_allclose(observed.get_ydata(), da[-7:].values.ravel())
    np.testing.assert_allclose(np.diff(forecast.get_xdata()), 1 / 6)
    heights = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (heights.min(), heights.max()) == (band.lower.min(), band.upper.max())
    (ax,) = inference.plot_forecast(X, da, sel={"day": "2020-03-01"}).axes
    assert ax.get_title() == "day = 2020-03-01, lead of 1"
    plt.close("all")


def test_a_fan_shows_one_place_of_a_map_and_a_panel_for_each_label():
    da, X, inference = inferred(kind=["a", "b"], lat=[0.0, 10, 20], lon=[0.0, 10, 20])
    axes = inference.plot_forecast(X, da, sel={"lat": 20}).axes
    for ax, kind in zip(axes, "ab", strict=True):
        expected = da.sel(kind=kind, lat=20, lon=10)[-100:]
        np.testing.assert_allclose(ax.lines[1].get_ydata(), expected)
        assert "10°E" in ax.get_title()
    plt.close("all")


def test_diagnostics_show_the_memory_that_a_forecast_removes():
    lags = inferred(hour=np.arange(0, 24, 4))[2].plot_residuals().axes[2]
    residuals, errors = (line.get_ydata()[:2] for line in lags.lines[:2])
    assert residuals == pytest.approx([0.6, 0.36], abs=0.06)
    assert errors == pytest.approx([0, 0], abs=0.06)
    plt.close("all")
