"""Predictions beyond the range of a predictor, of a level and of a cell."""

import warnings

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy.signal import lfilter

import hsfd

pytestmark = pytest.mark.filterwarnings("ignore:.*outside the support")

LINE = hsfd.Smooth(1.0, degree=1)


def response(values):
    return xr.DataArray(values, dims=("sample", "cell")[: np.ndim(values)])


def fit(values, X, **options):
    return response(values).hsbf.fit(X, dim="sample", **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def seasonal(rng):
    """Straight lines in x, of which cell 1 is seen only from 3 to 7 and cell 2 never."""
    x = np.r_[0, 3, 7, 10, rng.uniform(0, 10, 196)]
    values = 1 + np.outer(x, [2.0, -3.0, 1.0, 0.5])
    values[(x < 3) | (x > 7), 1] = np.nan
    values[:, 2] = np.nan
    return values, {"x": x}


@pytest.mark.parametrize("term", [hsfd.Smooth(), hsfd.Smooth(0.5, degree=0), LINE])
def test_each_edge_takes_the_slope_of_its_own_side(rng, term):
    x = rng.uniform(0, 10, 1000)
    model = fit(
        np.interp(x, [0, 3, 6, 10], [6, 0, 0, 20]) + rng.normal(size=1000) / 2, {"x": x}, terms=term
    )
    np.testing.assert_allclose(model.predict({"x": [-2, 12]}), [10, 30], rtol=0.15)


def test_slow_noise_does_not_turn_a_steady_rise(rng):
    x = np.linspace(0, 1, 150)
    for _ in range(10):
        slow = lfilter([0.04], [1, -0.8], rng.normal(size=150))
        values = (2 * x + slow)[:, None] + 0.2 * rng.normal(size=(150, 20))
        assert float(fit(values, {"x": x}).predict({"x": 4}).mean()) == pytest.approx(8, abs=1)


@pytest.mark.parametrize("rise", [0, 3])
def test_a_trend_goes_on_only_if_it_is_evident(rng, rise):
    times = pd.date_range("1900", periods=200, freq="YS")
    wander = lfilter([0.1], [1, -0.8], rng.normal(size=(100, 6)), axis=0)
    model = fit(wander + rise * np.arange(100)[:, None] / 100, {"time": times[:100]})
    last, later = model.predict({"time": times[[99, 199]]}).values
    np.testing.assert_allclose(later - last, rise, rtol=0.2, atol=1e-9)


def test_the_default_counts_the_rows_and_changes_nothing_inside(seasonal):
    values, X = seasonal
    model, new = fit(values[:, 0], X), {"x": [-1, 5, 12]}
    with pytest.warns(UserWarning, match=r"2 of 3 rows lie outside .* continues"):
        np.testing.assert_allclose(model.predict(new), [-1, 11, 25])
    np.testing.assert_array_equal(model.predict(X), model.predict(X, extrapolate="raise"))


@pytest.mark.parametrize("route", ["eager", "chunked", "lazy", "saved", "opened lazily"])
def test_a_cell_has_its_own_range(seasonal, route, tmp_path):
    values, X = seasonal
    da = (
        response(values).chunk(sample=50, cell=3)
        if route in ("chunked", "lazy")
        else response(values)
    )
    model = da.hsbf.fit(X, dim="sample", terms=LINE, compute=route != "lazy")
    if route in ("saved", "opened lazily"):
        model.to_netcdf(tmp_path / "fit.nc")
        model = hsfd.open_fit(tmp_path / "fit.nc", chunks=None if route == "saved" else 2)
    x = np.array([-2, 2.99, 3, 5, 7, 8, 13])
    own = np.c_[x.clip(0, 10), x.clip(3, 7), x * np.nan, x.clip(0, 10)]
    slopes = [2, -3, np.nan, 0.5]
    expected = {"auto": x[:, None], "hold": own, "nan": np.where(own == x[:, None], own, np.nan)}
    for rule, at in expected.items():
        np.testing.assert_allclose(
            model.predict({"x": x}, extrapolate=rule), 1 + at * slopes, atol=1e-5
        )
    np.testing.assert_allclose(model.contrast("x", 9, 1, extrapolate="hold"), [16, -12, np.nan, 4])
    with pytest.raises(ValueError, match="outside .* a cell"):
        model.predict({"x": 8}, extrapolate="raise").compute()


def test_a_cell_warns_in_predictions_but_not_of_its_own_gaps(seasonal):
    values, X = seasonal
    model = fit(values, X, terms=LINE)
    with pytest.warns(UserWarning, match="1 of 2 rows"):
        model.predict({"x": [5, 8]})
    with warnings.catch_warnings(action="error"):
        assert model.mse(response(values), X) == pytest.approx(0, abs=1e-12)
        model.residuals(response(values), X)
        model.score(response(values), X)


def test_given_bounds_are_the_range_of_every_cell(seasonal):
    model = fit(*seasonal, terms=hsfd.Smooth(1.0, degree=1, bounds=(-1, 11)))
    assert float(model.predict({"x": 10.5}, extrapolate="raise")[0, 1]) == pytest.approx(-30.5)


def test_a_level_has_its_own_range_in_each_cell(seasonal):
    x = seasonal[1]["x"]
    kind = np.where((np.arange(200) % 2 == 1) & (x >= 3), "b", "a")
    values = np.outer(np.where(kind == "a", x, 4 * x), [1.0, 2.0])
    values[(x > 7) & (kind == "a"), 1] = np.nan
    model = fit(values, {"x": x, "kind": kind}, terms={"x": hsfd.Smooth(1.0, degree=1, by="kind")})
    new = {"x": [1, 1, 9, 9], "kind": list("abab")}
    np.testing.assert_allclose(model.predict(new), np.outer([1, 4, 9, 36], [1, 2]))
    held = model.predict(new, extrapolate="hold")
    np.testing.assert_allclose(held, [[1, 2], [12, 24], [9, 14], [36, 72]])
    np.testing.assert_allclose(model.contrast("x", (-1, "b"), (-1, "a")), [-3, -6])


@pytest.mark.parametrize("rule", ["auto", "hold", "nan"])
@pytest.mark.filterwarnings("ignore:.*outside their cell's range")
def test_a_contrast_by_cell_keeps_to_the_range_of_each(seasonal, rule):
    values, X = seasonal
    model, at = fit(values + np.square(X["x"])[:, None], X, terms=LINE), [11.0, 9.0, 5.0, 2.0]
    found = model.contrast("x", xr.DataArray(at, dims="cell"), 5, extrapolate=rule)
    predicted = model.predict({"x": [*at, 5]}, extrapolate=rule).values
    np.testing.assert_allclose(found, np.diagonal(predicted) - predicted[-1])


def test_a_varying_coefficient_continues(rng):
    x, z = rng.uniform(0, 5, 300), 1e3 * rng.normal(size=300)
    model = fit((1 + x) * z, {"x": x, "z": z}, terms={"x": hsfd.Smooth(1.0, degree=1, by="z")})
    np.testing.assert_allclose(model.predict({"x": [-2, 8], "z": [3, -2]}), [-3, -18], rtol=1e-5)


def test_a_composition_continues_in_its_logarithms(seasonal):
    x = seasonal[1]["x"]
    shares = xr.DataArray(np.exp(np.outer(x, [0.1, 0, -0.2])), dims=("sample", "part"))
    model = shares.hsbf.fit({"x": x}, dim="sample", space="simplex")
    expected = np.exp([1.5, 0, -3])
    np.testing.assert_allclose(model.predict({"x": 15})[0], expected / expected.sum())


def test_laziness_and_given_bandwidths_change_no_continuation(rng):
    x = rng.uniform(0, 10, 120)
    da = response(np.outer(np.abs(x - 4), rng.normal(size=300)) + rng.normal(size=(120, 300)))
    model, new = da.hsbf.fit({"x": x}, dim="sample"), {"x": [-3, 14]}
    for options in ({"terms": model.terms}, {"compute": False}):
        other = da.chunk(sample=50, cell=170).hsbf.fit({"x": x}, dim="sample", **options)
        np.testing.assert_allclose(other.predict(new), model.predict(new), atol=1e-8)


@pytest.mark.parametrize("gaps", [False, True])
def test_residuals_and_cross_validation_continue(seasonal, gaps):
    values, X = seasonal
    da, high = response(values if gaps else values[:, [0, 3]]), X["x"] > 6
    model = da[~high].hsbf.fit({"x": X["x"][~high]}, dim="sample", terms=LINE)
    assert float(abs(model.residuals(da, X)).max()) < 1e-6
    assert model.mse(da, X) < 1e-12 < 1 < model.mse(da, X, extrapolate="hold")
    folds = da.hsbf.cross_validate(X, high.astype(int), dim="sample", terms=LINE)
    assert float(folds.error.max()) < 1e-12


def test_prediction_bands_widen_with_the_distance(rng):
    X = {"x": rng.uniform(0, 1, 200)}
    da = response(X["x"] + rng.normal(size=200) / 4)
    band = da.hsbf.fit(X).infer(da, X).prediction_band({"x": [1, 2, 4, 8]})
    width = (band.upper - band.lower).values
    # Least squares would have 1.6 times the width at 8, even if the line were known to go on.
    assert (np.diff(width) > 0).all()
    assert width[-1] > 1.6 * width[0]


def test_an_inferred_contrast_keeps_to_the_range_of_a_cell(rng, seasonal):
    values, X = seasonal
    da = response(values + rng.normal(size=values.shape))
    model = da.hsbf.fit(X, dim="sample", terms=LINE)
    expected = np.subtract(*model.predict({"x": [9.5, 0.5]}).values)
    np.testing.assert_allclose(model.infer(da, X).contrast("x", 9.5, 0.5).estimate, expected)


def test_a_band_covers_far_from_a_short_range(rng):
    x = rng.uniform(0, 30, 300)
    values = 2 * x[:, None] + rng.normal(size=(300, 100))
    values[x < 22, 20:] = np.nan
    inference = fit(values, {"x": x}).infer(response(values), {"x": x})
    band = inference.prediction_band({"x": -20.0}, 0.9).isel(sample=0, cell=slice(20, None))
    new = -40 + rng.normal(size=(50, 80))
    assert 0.7 < ((band.lower.values < new) & (new < band.upper.values)).mean() < 0.99


def test_a_band_widens_in_a_cell_beyond_its_own_range(rng, seasonal):
    values, X = seasonal
    da = response(values + rng.normal(size=values.shape))
    inference = da.hsbf.fit(X, dim="sample", terms=LINE).infer(da, X)
    band = inference.prediction_band({"x": [5, 10]})
    near, far = (band.upper - band.lower).values
    assert far[1] / near[1] > far[0] / near[0]


@pytest.mark.parametrize("compute", [True, False])
def test_gaps_in_a_sketched_domain_do_not_pass_for_bends_or_noise(rng, compute):
    x, slopes = rng.uniform(0, 10, 80), rng.normal(size=200)
    values = np.where(x[:, None] > rng.uniform(5, 12, 200), np.nan, np.outer(x, slopes))
    model = fit(values, {"x": x}, terms=LINE, compute=compute)
    np.testing.assert_allclose(
        model.predict({"x": [-5, 20]}), np.outer([-5, 20], slopes), atol=1e-4
    )


def test_a_wild_cell_hides_no_bend(rng):
    x = rng.uniform(0, 1, 300)
    values = np.abs(4 * x - 2)[:, None] + rng.normal(size=(300, 12)) * np.r_[100, [0.1] * 11]
    np.testing.assert_allclose(fit(values, {"x": x}).predict({"x": [-1, 2]})[:, 1:], 6, rtol=0.2)
