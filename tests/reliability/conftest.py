"""A small data set, and a fit's round trip through a file."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd


@pytest.fixture
def sample():
    """Sixty curves, and two numbers, a factor and a time for each."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(60, 2)), columns=["a", "b"])
    X["f"] = rng.choice(["x", "y", "z"], 60)
    X["t"] = pd.date_range("2020-03-01", periods=60, freq="17h")
    signal = np.sin(4 * X.a) + X.b + np.cos(X.t.dt.hour * np.pi / 12)
    values = np.outer(signal, [1, 2, 3]) + rng.normal(0, 0.1, (60, 3))
    return xr.DataArray(values, {"u": [0.0, 1.0, 3.0]}, ("sample", "u"), name="y"), X


@pytest.fixture(scope="session")
def reopened(tmp_path_factory):
    """Return a function that saves a fit and opens it again."""

    def reopen(fit):
        path = tmp_path_factory.mktemp("saved") / "fit.nc"
        fit.to_netcdf(path)
        return hsfd.open_fit(path)

    return reopen
