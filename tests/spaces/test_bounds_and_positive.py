"""Bounds clip what plain L2 predicts, and Positive is L2 on the logarithms."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd
from hsfd.cli.commands import main

rng = np.random.default_rng(0)
X = {"x": xr.DataArray(rng.uniform(-1, 1, 90), dims="day")}
NOISE = xr.DataArray(rng.normal(size=(90, 4)), coords={"hour": range(4)}, dims=("day", "hour"))
RAIN = (2 * X["x"] + NOISE).clip(0, 2).rename("rain")
FLOW = np.exp(X["x"] + NOISE / 5).where(NOISE > -2).rename("flow").assign_attrs(units="m3 s-1")


@pytest.mark.parametrize("chunked", [False, True])
def test_bounds_clip_predictions_and_bands(chunked, tmp_path):
    rain, options = RAIN.chunk(day=40) if chunked else RAIN, {"terms": hsfd.Linear()}
    space = hsfd.L2(bounds=(0, 2))
    plain, fit = (rain.hsbf.fit(X, space=own, **options) for own in ("l2", space))
    fit.to_netcdf(tmp_path / "fit.nc")
    fit = hsfd.open_fit(tmp_path / "fit.nc")
    assert fit.space == hsfd.L2("hour", bounds=[0.0, 2]) != plain.space
    assert plain.predict(X).min() < 0
    assert_allclose(fit.predict(X), plain.predict(X).clip(0, 2))
    assert_allclose(fit.residuals(rain, X), rain - fit.predict(X))
    band = (inference := fit.infer(rain, X)).prediction_band(X)
    draws = inference.simulate(X, 5, history=rain)
    assert (draws.min(), draws.max(), inference.forecast(X, rain).min()) == (0, 2, 0)
    assert (band.lower.min(), band.upper.max()) == (0, 2)
    assert rain.hsbf.cross_validate(X, 3, space=space, **options).prediction.min() == 0


@pytest.mark.parametrize("bounds", [0, (1, 0), (0, 1, 2), ("0", "1"), (np.nan, 1), (RAIN, None)])
def test_bad_bounds_are_refused(bounds):
    with pytest.raises(ValueError, match="two numbers"):
        hsfd.L2(bounds=bounds)


@pytest.mark.parametrize("chunked", [False, True])
def test_positive_is_l2_on_the_logs(chunked, tmp_path):
    flow, logs = FLOW.chunk(day=40, hour=3) if chunked else FLOW, np.log(FLOW)
    flow.hsbf.fit(X, space="positive").to_netcdf(tmp_path / "fit.nc")
    fit, plain = hsfd.open_fit(tmp_path / "fit.nc"), logs.hsbf.fit(X)
    assert fit.space == hsfd.Positive("hour") != plain.space
    for own, theirs, unit in [
        (fit.predict(X), plain.predict(X), "m3 s-1"),
        (fit.intercept, plain.intercept, "m3 s-1"),
        (fit.components["x"], plain.components["x"], "1"),
        (fit.residuals(flow, X), plain.residuals(logs, X), "1"),
    ]:
        assert_allclose(own, np.exp(theirs))
        assert own.attrs["units"] == unit
    assert fit.mse(flow, X) == pytest.approx(plain.mse(logs, X))
    band = fit.infer(flow, X).prediction_band(X)
    assert_allclose(band.lower, np.exp(plain.infer(logs, X).prediction_band(X).lower))


def test_positive_operations():
    f = xr.DataArray([1.0, np.e**2], dims="site", attrs={"units": "m"})
    space = hsfd.Positive()
    for result, values, unit in [
        (space.add(f, f), f * f, "m^2"),
        (space.subtract(f, f), [1, 1], "1"),
        (space.scale(0.5, f), [1, np.e], None),
        (space.mean(f, "site"), np.e, "m"),
        (space.norm(f), 2, "1"),
    ]:
        assert_allclose(result, values)
        assert result.attrs.get("units") == unit


@pytest.mark.parametrize("value", [0, -1])
def test_positive_names_a_value_that_is_not(value):
    flow = FLOW.copy()
    flow[5, 2] = value
    for data in (flow, flow.chunk(day=40)):
        with pytest.raises(ValueError, match=r"'flow' is zero or negative at .*5, hour=2"):
            data.hsbf.fit(X, space="positive")


@pytest.mark.parametrize(
    ("text", "space"),
    [
        ("positive", hsfd.Positive("hour")),
        ("L2(bounds=(1,None))", hsfd.L2("hour", bounds=(1, None))),
    ],
)
def test_command_line(text, space, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FLOW.to_dataset().assign(X).to_netcdf("in.nc")
    assert not main(["fit", "in.nc", "-y", "flow", "-x", "x", "--space", text, "-o", "fit.nc"])
    assert hsfd.open_fit("fit.nc").space == space


def test_positive_effects_are_plotted_as_logs():
    np.exp(X["x"]).rename("flow").hsbf.fit(X, space="positive").plot()
    assert "effect on log flow" in plt.gca().get_ylabel()
    plt.close("all")
