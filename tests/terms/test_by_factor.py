"""Levels of a by= factor are compared at equal values of the predictor."""

import numpy as np
import pytest
import xarray as xr

import hsfd


@pytest.fixture
def regions():
    """The north is colder, and at any one temperature uses more."""
    rng = np.random.default_rng(4)
    region = rng.choice(["north", "south", "west"], 500, p=[0.2, 0.5, 0.3])
    t = rng.normal(np.select([region == "north", region == "south"], [8, 18], 13), 4)
    slope = np.where(region == "west", 2, 1.5)
    y = slope * t + 4 * (region == "north") + rng.normal(0, 0.5, 500)
    return xr.DataArray(y, dims="s"), {"t": t, "region": region}


@pytest.mark.parametrize("term", [hsfd.Linear(by="region"), hsfd.Smooth(by="region")], ids=repr)
def test_the_factor_holds_the_standardised_difference(regions, term):
    y, X = regions
    fit = y.hsbf.fit(X, terms={"t": term})
    assert float(fit.contrast("region", "north", "south")) == pytest.approx(4, abs=0.5)
    assert float(fit.contrast("region", "west", "south")) == pytest.approx(X["t"].mean() / 2, 0.05)
    assert float(fit.intercept) == pytest.approx(float(y.mean()))


def test_lines_by_level_equal_least_squares_in_each_level(regions):
    y, X = regions
    fit = y.hsbf.fit(X, terms={"t": hsfd.Linear(by="region")})
    north, west = (
        np.poly1d(np.polyfit(X["t"][X["region"] == r], y[X["region"] == r], 1))
        for r in ("north", "west")
    )
    inference = fit.infer(y, X)
    for call, expected in [
        (("region", "north", "west"), (north - west)(X["t"]).mean()),
        (("t", (10, "north"), (12, "west")), north(10) - west(12)),
    ]:
        assert float(fit.contrast(*call)) == pytest.approx(expected)
        assert float(inference.contrast(*call).corrected) == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("by", ["weekend", "weekday"])
def test_nested_factors(by):
    rng = np.random.default_rng(1)
    day, x = rng.integers(7, size=400), rng.random(400)
    x = np.where(day > 4, x**3, x)
    y = xr.DataArray(day**2 + np.where(day > 4, 3, 1) * x, dims="s")
    X = {"weekday": day, "weekend": day > 4, "x": x}
    fit = y.hsbf.fit(X, terms={"x": hsfd.Linear(by=by), "weekday": hsfd.Categorical()})
    assert list(fit.components) == ["weekday", "x"]
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-9)
    np.testing.assert_allclose(y.hsbf.fit(X, terms=fit.terms).predict(X), y, atol=1e-9)
    assert float(fit.contrast("weekday", 6, 1)) == pytest.approx(35 + 2 * x.mean())
    if by == "weekend":
        offset = np.mean(day[day > 4] ** 2) - np.mean(day[day <= 4] ** 2)
        assert float(fit.contrast("x", (0.5, True), (0.5, False))) == pytest.approx(offset + 1)


def test_nested_factors_without_a_curve_are_still_collinear():
    day = np.arange(70) % 7
    with pytest.raises(ValueError, match="collinear"):
        xr.DataArray(day * 1.0, dims="s").hsbf.fit({"day": day.astype(str), "end": day > 4})
