"""Metric: the kernel (6.2) on numbers, curves, densities and the sphere."""

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

GRID = np.linspace(0, 1, 21)
PLACE = ("lat", "lon")


def numbers(n, rng):
    x = rng.beta(1.5, 1.2, n)
    return {"x": x}, np.sin(6 * x), {"x": hsfd.Metric()}


def curves(n, rng):
    a, b = rng.uniform(-1, 1, (2, n, 1))
    x = a * np.sin(2 * np.pi * GRID) + b * np.cos(2 * np.pi * GRID)
    X = {"x": xr.DataArray(x, {"s": GRID}, ("sample", "s"))}
    return X, np.sin(3 * a * b).ravel(), {"x": hsfd.Metric()}


def densities(n, rng):
    X, truth, _ = curves(n, rng)
    return {"x": np.exp(X["x"])}, truth, {"x": hsfd.Metric(space="density")}


def places(n, rng):
    lat, lon = np.arcsin(rng.uniform(-1, 1, n)), rng.uniform(-np.pi, np.pi, n)
    X = {"lat": np.degrees(lat), "lon": np.degrees(lon)}
    return (
        X,
        np.sin(2 * np.cos(lat) * np.cos(lon)) + np.sin(lat),
        {PLACE: hsfd.Metric(space="sphere")},
    )


def record(draw, n):
    rng = np.random.default_rng(n)
    X, truth, terms = draw(n, rng)
    return xr.DataArray(truth + 0.3 * rng.normal(size=n), dims="sample"), X, terms


@pytest.mark.parametrize("bandwidth", [0.08, 0.25])
def test_on_numbers_it_agrees_with_a_local_constant(bandwidth):
    y, X, _ = record(numbers, 500)
    X["z"] = X["x"] + np.random.default_rng(1).normal(0, 0.3, 500)
    y = y + X["z"] ** 2
    fits = [
        y.hsbf.fit(X, terms={"x": term, "z": hsfd.Smooth(0.3, degree=1)})
        for term in (hsfd.Metric(bandwidth), hsfd.Smooth(bandwidth, degree=0))
    ]
    assert_allclose(fits[0].predict(X), fits[1].predict(X), atol=0.01)


def test_it_solves_the_papers_equation_with_great_circle_distances():
    y, X, _ = record(places, 3000)
    component = y.hsbf.fit(X, terms={PLACE: hsfd.Metric(40, space="sphere")}).components["lat:lon"]
    a, b = np.radians([component.lat, component.lon])[..., None], np.radians([X["lat"], X["lon"]])
    cosines = np.sin(a[0]) * np.sin(b[0]) + np.cos(a[0]) * np.cos(b[0]) * np.cos(a[1] - b[1])
    kernel = np.maximum(1 - (np.degrees(np.arccos(cosines.clip(-1, 1))) / 40) ** 2, 0)
    kernel /= kernel.sum(axis=0)
    expected = kernel @ (y - y.mean()).values / kernel.sum(axis=1)
    assert_allclose(component, expected, atol=0.03)  # what is left is the gap penalty's


@pytest.mark.filterwarnings("ignore:.*outside the support")
@pytest.mark.parametrize("draw", [curves, places])
def test_the_error_falls_with_the_number_of_samples(draw):
    new, truth, _ = draw(500, np.random.default_rng(0))
    errors = []
    for n in (80, 320, 1280):
        y, X, terms = record(draw, n)
        errors.append(np.mean((y.hsbf.fit(X, terms=terms).predict(new).values - truth) ** 2))
    assert errors[2] < 0.7 * errors[1] < 0.5 * errors[0]
    assert errors[2] < 0.03 * truth.var()


def test_densities_are_as_far_apart_as_their_centred_logs():
    fitted = []
    for draw in (curves, densities):
        y, X, terms = record(draw, 150)
        fitted.append(y.hsbf.fit(X, terms=terms).predict(X))
    assert_allclose(*fitted, atol=1e-6)


def test_the_sphere_has_no_seam_and_takes_a_regular_grid():
    lat, lon = (a.ravel() for a in np.meshgrid(np.arange(-90, 91, 15.0), np.arange(0, 361, 20.0)))
    y = xr.DataArray(np.cos(np.radians(lat)) * np.sin(np.radians(lon)), dims="sample")
    fit = y.hsbf.fit({"lat": lat, "lon": lon}, terms={PLACE: hsfd.Metric(space="sphere")})
    assert list(fit.components) == ["lat:lon"]
    values = fit.predict({"lat": [7, 7, 90, 90], "lon": [-91, 269, 0, 123]}).values
    assert_allclose(values[::2], values[1::2], atol=1e-9)
    assert float(fit.contrast("lat:lon", (0, 90), (0, -90))) == pytest.approx(2, abs=0.1)


def test_a_curve_of_a_new_shape_is_beyond_the_data():
    y, X, terms = record(curves, 200)
    fit = y.hsbf.fit(X, terms=terms)
    new = {"x": X["x"][:2] + xr.DataArray([0, 5], dims="sample")}  # no training curve has a mean
    with pytest.warns(UserWarning, match="1 of 2 rows lie outside the support of 'x'"):
        held = fit.predict(new)
    assert np.isclose(fit.components["x"], held[1] - fit.intercept).any()
    assert fit.predict(new, extrapolate="nan").isnull().values.tolist() == [False, True]
    with pytest.raises(ValueError, match="outside the support"):
        fit.predict(new, extrapolate="raise")


def test_a_far_outlier_does_not_blur_the_bulk():
    y, X, terms = record(numbers, 200)
    truth, X["x"][0] = np.sin(6 * X["x"][1:]), 3e3
    assert np.mean((y.hsbf.fit(X, terms=terms).predict(X).values[1:] - truth) ** 2) < 0.02


def test_the_order_of_the_samples_does_not_matter():
    y, X, terms = record(places, 200)
    backwards = {name: values[::-1] for name, values in X.items()}
    fits = y.hsbf.fit(X, terms=terms), y[::-1].hsbf.fit(backwards, terms=terms)
    assert_allclose(fits[0].predict(X), fits[1].predict(X), atol=1e-9)


@pytest.mark.parametrize(
    "key, term, change, message",
    [
        (("lon", "lat"), hsfd.Metric(space="sphere"), {}, "in that order"),
        ("lat", hsfd.Metric(space="sphere"), {}, "latitude and a longitude"),
        (PLACE, hsfd.Metric(space="sphere"), {"lat": np.linspace(0, 120, 50)}, "no latitude"),
        ("lat", hsfd.Metric(space="density"), {}, "one number a sample"),
        ("lat", hsfd.Metric(), {"lat": np.ones(50)}, "constant"),
    ],
)
def test_bad_input_is_named(key, term, change, message):
    y, X, _ = record(places, 50)
    with pytest.raises(ValueError, match=message):
        y.hsbf.fit(X | change, terms={key: term})
