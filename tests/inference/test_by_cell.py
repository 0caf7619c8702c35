"""Bands, tests and forecasts where each cell has a system of its own."""

import pickle

import numpy as np
import pytest
import xarray as xr
from scipy.linalg import toeplitz
from scipy.signal import lfilter

import hsfd

pytestmark = pytest.mark.filterwarnings("ignore:.*outside")


def example(n=200, cells=40, seed=0, rho=0.0):
    """A response with a sine of x, which each cell has on a scale of its own."""
    rng = np.random.default_rng(seed)
    coords = {"time": xr.date_range("2000", periods=n), "cell": np.arange(cells)}
    x, idle, noise = (
        xr.DataArray(lfilter([1], [1, -rho], draws, axis=0), coords)
        for draws in rng.normal(size=(3, n, cells))
    )
    X = {"x": x * (1 + x.cell), "idle": idle, "u": xr.DataArray(rng.random(n), {"time": x.time})}
    return np.sin(x) + X["u"] + 0.3 * noise, X


def covered(band, truth):
    return float(((band.lower <= truth) & (truth <= band.upper)).mean())


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}])
def test_bands_cover_each_cell_s_own_curve(options):
    y, X = example(rho=0.5)
    y = y.where(np.random.default_rng(1).random(y.shape) > 0.03)
    inference, scale = y.hsbf.fit(X, **options).infer(y, X), 1 + y.cell
    band = inference.band("x")
    assert band.estimate.dims == band.x.dims == ("x_point", "cell")
    truth = np.sin(band.x / scale) - np.sin(X["x"] / scale).where(y.notnull()).mean("time")
    assert 0.92 < covered(band, truth) < 0.995
    assert float(band.stderr.median()) < 0.125
    assert covered(inference.band("x", simultaneous=True), truth) > 0.995
    slopes = inference.derivative("x")
    assert covered(slopes, np.cos(slopes.x / scale) / scale) > 0.9
    change = inference.contrast("x", scale, -scale)
    assert covered(change, 2 * np.sin(1)) > 0.85
    both = inference.difference({"x": 1.0, "u": 0.8}, {"x": 0.0, "u": 0.3})
    assert covered(both, np.sin(1 / scale) + 0.5) > 0.85
    area = inference.difference({"x": scale}, {"x": -scale}, 0.999, mean_over=y.cell < 30)
    assert covered(area, 2 * np.sin(1)) == 1
    assert area.stderr < change.stderr.mean() / 2
    tests = inference.test()
    assert tests.pvalue_linear["x"] < 1e-6
    assert tests.pvalue["idle"] > 0.01


def test_a_slope_has_the_standard_error_of_least_squares():
    y, X = example(600, cells=3)
    X = {"idle": X["idle"] * (1 + y.cell)}
    weights = 1 + (y.time.dt.day + y.cell) % 4
    y = y / np.sqrt(weights) - (y / np.sqrt(weights)).mean()
    fit = y.hsbf.fit(X, dim="time", terms=hsfd.Linear(), weights=weights)
    found = fit.infer(y, X, block=1).contrast("idle", 1, 0)
    for cell in range(3):
        line, covariance = np.polyfit(
            X["idle"][:, cell], y[:, cell], 1, w=weights[:, cell] ** 0.5, cov=True
        )
        assert float(found.corrected[cell]) == pytest.approx(line[0])
        assert float(found.stderr[cell]) == pytest.approx(covariance[0, 0] ** 0.5, rel=0.15)


def test_chunked_equals_in_memory_and_other_data_are_refused(monkeypatch):
    y, X = example(80, cells=6)
    y[:, 2] = np.nan
    fit = y.hsbf.fit(X)
    whole = fit.infer(y, X).band("x")
    monkeypatch.setattr(hsfd.budgets, "RESIDUAL_VALUES", 4 * 80)  # four cells stand for all
    chunked = fit.infer(y.chunk(time=30), X | {"x": X["x"].chunk(cell=4)})
    xr.testing.assert_allclose(chunked.band("x"), fit.infer(y, X).band("x"))
    assert float((chunked.band("x").stderr / whole.stderr).median()) == pytest.approx(1, abs=0.1)
    with pytest.raises(ValueError, match="not the data that the fit was trained on"):
        fit.infer(y, X | {"x": X["x"] * 2})


def test_each_composition_has_its_bands():
    y, X = example(cells=5)
    shares = np.exp(y * xr.DataArray([1, 0, -1], dims="part"))
    shares[:, 0] = np.nan
    band = shares.hsbf.fit(X, space=hsfd.Simplex("part")).infer(shares, X).band("u")
    assert covered(band.isel(part=0, cell=slice(1, None)), band.u - X["u"].mean()) > 0.85


def test_a_forecast_by_cell_uses_past_errors():
    y, X = example(500, cells=8, rho=0.7)
    past = y[:300]
    inference = past.hsbf.fit(X).infer(past, X)
    plain, forecast = inference.fit.predict(X), inference.forecast(X, history=y)
    assert ((forecast - y)[300:] ** 2).mean() < 0.7 * ((plain - y)[300:] ** 2).mean()
    band = inference.prediction_band(X, 0.9, history=y).isel(time=slice(300, None))
    assert 0.85 < covered(band, y[300:]) < 0.95
    assert inference.simulate(X, 3).shape == (3, 500, 8)


def test_an_inference_by_cell_can_be_pickled():
    y, X = example(80, cells=3)
    X["high"] = X["u"].copy(data=np.arange(80) % 3 == 0)
    inference = y.hsbf.fit(X, terms={"x": hsfd.Smooth(by="high")}).infer(y, X)
    copied = pickle.loads(pickle.dumps(inference))
    xr.testing.assert_identical(copied.prediction_band(X), inference.prediction_band(X))


def test_compositions_on_a_chunked_field_and_a_metric_predict_and_pickle():
    rng = np.random.default_rng(0)
    da = xr.DataArray(rng.dirichlet([4, 4, 4], (60, 2)), dims=("time", "cell", "part"))
    X = {"own": xr.DataArray(rng.random((60, 2)), dims=("time", "cell")), "x": rng.random(60)}
    terms = {"own": hsfd.Linear(), "x": hsfd.Metric(0.5)}
    fit = da.hsbf.fit(X, dim="time", space=hsfd.Simplex("part"), terms=terms)
    xr.testing.assert_allclose(fit.predict(X | {"own": X["own"].chunk(time=25)}), fit.predict(X))
    inference = fit.infer(da, X, draws=9)
    copy = pickle.loads(pickle.dumps(inference))
    xr.testing.assert_identical(copy.simulate(X, 2), inference.simulate(X, 2))


def test_errors_follow_noise_that_grows_in_each_cell_s_far_tail():
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.normal(size=(400, 100)), dims=("sample", "cell"))
    variance = 1 + 9 * (x - 1).clip(0)
    da, X = np.sqrt(variance) * rng.normal(size=x.shape), {"x": x}
    inference = da.hsbf.fit(X, dim="sample", terms={"x": hsfd.Linear()}).infer(da, X, draws=9)
    squares = (x - x.mean("sample")) ** 2
    exact = (squares * variance).sum("sample") / squares.sum("sample") ** 2
    found = inference.contrast("x", 1, 0).stderr ** 2
    assert float(found.mean() / exact.mean()) == pytest.approx(1, abs=0.08)


def test_weights_of_the_domain_alone_are_sent_to_the_space():
    da = xr.DataArray(np.random.default_rng(0).normal(size=(20, 2)), dims=("time", "lat"))
    with pytest.raises(ValueError, match=r"L2\(weights="):
        da.hsbf.fit({"x": np.arange(20.0)}, weights=xr.DataArray([1, 2], dims="lat"))


def test_few_groups_keep_their_share_of_the_variance():
    rng = np.random.default_rng(0)
    group, dims = np.arange(12).repeat(8), ("sample", "cell")
    x = xr.DataArray(rng.normal(size=(12, 250))[group], dims=dims)
    noise = rng.normal(size=(12, 250))[group] + 2 * rng.normal(size=x.shape)
    da, X = xr.DataArray(noise, dims=dims), {"x": x, "z": x.roll(cell=1), "w": x.roll(cell=2)}
    fit = da.hsbf.fit(X, dim="sample", groups=group, terms=dict.fromkeys(X, hsfd.Linear()))
    found = fit.infer(da, X, draws=9).contrast("x", 1, 0).stderr ** 2
    design = np.stack([np.ones(x.shape), *X.values()], axis=2)[::8].swapaxes(0, 1)
    exact = (1 + 4 / 8) * np.linalg.inv(design.mT @ design)[:, 1, 1]
    assert float((found / exact).mean()) > 0.9


def test_a_predictor_and_its_neighbour_s_copy_are_not_collinear():
    rng = np.random.default_rng(0)
    x = xr.DataArray(rng.normal(size=(50, 5)), dims=("day", "hour"))
    X, options = {"now": x, "before": x.roll(hour=1)}, {"dim": "day", "terms": hsfd.Linear()}
    da = 2 * X["now"] - X["before"]
    np.testing.assert_allclose(da.hsbf.fit(X, **options).contrast("before", 1, 0), -1, rtol=1e-6)
    with pytest.raises(ValueError, match="collinear"):
        da.hsbf.fit(X | {"before": 2 * x}, **options)


def test_each_cell_s_own_predictor_sets_what_groups_add():
    rng = np.random.default_rng(0)
    group, dims = np.arange(60).repeat(8), ("sample", "cell")
    x = rng.normal(size=(480, 40))
    x[:, :20] = x[:60, :20][group]  # constant in each group, in half of the cells
    da = xr.DataArray(rng.normal(size=(60, 40))[group] + rng.normal(size=x.shape), dims=dims)
    X = {"x": xr.DataArray(x, dims=dims)}
    fit = da.hsbf.fit(X, dim="sample", groups=group, terms=hsfd.Linear())
    found = fit.infer(da, X).contrast("x", 1, 0).stderr.values
    x = x - x.mean(axis=0)
    exact = np.sqrt(np.sum(x * ((np.eye(480) + (group[:, None] == group)) @ x), 0)) / (x**2).sum(0)
    np.testing.assert_allclose((found / exact).reshape(2, -1).mean(axis=1), 1, atol=0.07)


def test_each_cell_s_own_predictor_sets_what_serial_correlation_adds():
    rng = np.random.default_rng(1)
    x, noise = rng.normal(size=(2, 500, 40))
    x[:, :20] = lfilter([0.4], [1, -0.9], x[:, :20], axis=0)
    coords = {"time": xr.date_range("2000", periods=500), "cell": np.arange(40)}
    da, X = xr.DataArray(lfilter([0.8], [1, -0.6], noise, axis=0), coords), {}
    X["x"] = xr.DataArray(x, coords)
    fit = da.hsbf.fit(X, dim="time", terms=hsfd.Linear())
    found = fit.infer(da, X).contrast("x", 1, 0).stderr.values
    x = x - x.mean(axis=0)
    exact = np.sqrt(np.sum(x * (toeplitz(0.6 ** np.arange(500)) @ x), 0)) / (x**2).sum(0)
    np.testing.assert_allclose((found / exact).reshape(2, -1).mean(axis=1), 1, atol=0.07)


def test_gaps_in_a_predictor_leave_limits_free_of_the_samples_order():
    y, X = example(120, cells=6)
    rng = np.random.default_rng(2)
    X["x"] = X["x"].where(rng.random(y.shape) > 0.15)
    bands = []
    for order in (np.arange(120), rng.permutation(120)):
        own = {name: x[order] for name, x in X.items()}
        bands.append(y[order].hsbf.fit(own, terms=hsfd.Smooth(2)).infer(y[order], own).band("x"))
    xr.testing.assert_allclose(*bands, atol=1e-4)
