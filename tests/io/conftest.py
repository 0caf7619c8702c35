"""Saving and reopening, with a comparison of everything that a user can see."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd


def assert_same_array(actual, expected):
    xr.testing.assert_identical(actual, expected)
    assert actual.dims == expected.dims
    assert set(actual.xindexes) == set(expected.xindexes)
    for name, coordinate in expected.coords.items():
        assert actual[name].dtype == coordinate.dtype, name


@pytest.fixture
def round_trip(tmp_path):
    """Save a fit, check that it reopens equal, and return the file as plain xarray reads it."""

    def check(fit, X, **options):
        fit.to_netcdf(tmp_path / "fit.nc")
        reopened = hsfd.open_fit(tmp_path / "fit.nc", **options)
        if options:
            assert reopened.predict(X).chunks is not None
            xr.testing.assert_allclose(reopened.predict(X), fit.predict(X), rtol=1e-12)
            reopened = reopened.compute()
        assert_same_array(reopened.predict(X), fit.predict(X))
        assert_same_array(reopened.intercept, fit.intercept)
        assert list(reopened.components) == list(fit.components)
        for name, component in fit.components.items():
            assert_same_array(reopened.components[name], component)
        np.testing.assert_array_equal(reopened.coefficients, fit.coefficients)
        for member in ("bandwidths", "terms", "space", "training", "effects"):
            assert getattr(reopened, member) == getattr(fit, member)
        assert repr(reopened) == repr(fit)
        assert repr(reopened.terms) == repr(fit.terms)
        pd.testing.assert_frame_equal(reopened.summary(), fit.summary())
        pd.testing.assert_frame_equal(reopened.selection, fit.selection)
        assert (reopened.convergence is None) == (fit.convergence is None)
        if fit.convergence is not None:
            pd.testing.assert_frame_equal(reopened.convergence, fit.convergence)
        assert (reopened.weights is None) == (fit.weights is None)
        if fit.weights is not None:
            assert_same_array(reopened.weights, fit.weights)
        return xr.load_dataset(tmp_path / "fit.nc")

    return check


@pytest.fixture
def small():
    """Positive responses (time, lon, lat) and two predictors."""
    rng = np.random.default_rng(0)
    coords = {
        "time": pd.date_range("2001-01-01", periods=60, freq="10D"),
        "lon": [0.0, 10.0, 30.0],
        "lat": np.float32([50, 40]),
    }
    da = xr.DataArray(rng.uniform(1, 2, (60, 3, 2)), coords, name="t", attrs={"units": "K"})
    return da, {"x": rng.uniform(size=60), "z": rng.normal(size=60)}
