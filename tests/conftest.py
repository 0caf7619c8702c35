"""Settings and fixtures for every test."""

import os
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import settings

import hsfd

mpl.use("Agg")

# The same examples on every run, and no deadline, so that a slow machine cannot fail a test.
settings.register_profile("repeatable", derandomize=True, deadline=None, max_examples=25)
settings.load_profile("repeatable")


@pytest.fixture(scope="session")
def data_dir():
    """The folder of real data sets, for tests marked `realdata`."""
    folder = os.environ.get("HSFD_DATA")
    if not folder:
        pytest.skip("needs real data: set HSFD_DATA to the folder that holds it")
    return Path(folder)


@pytest.fixture(scope="session")
def make_curves():
    """Return a builder of noisy curves `(sample, u)` and two correlated predictors in [0, 1]."""

    def build(n=80, *, seed=0, noise=0.2):
        rng = np.random.default_rng(seed)
        a = (rng.permutation(n) + rng.uniform(size=n)) / n
        b = (np.argsort(np.argsort(a + rng.normal(0, 0.4, n))) + rng.uniform(size=n)) / n
        u = np.array([0.0, 0.1, 0.35, 0.7, 1.0])
        values = np.outer(np.sin(5 * a), 1 + u) + np.outer(4 * (b - 0.5) ** 2, np.cos(3 * u))
        values += rng.normal(0, noise, values.shape)
        da = xr.DataArray(values, {"u": u}, ("sample", "u"), name="load", attrs={"units": "MW"})
        return da, pd.DataFrame({"a": a, "b": b})

    return build


@pytest.fixture
def curves(make_curves):
    """Eighty curves and their predictors."""
    return make_curves()


@pytest.fixture
def daily(make_curves):
    """The same curves, one a day from the start of 2021."""
    da, X = make_curves()
    time = pd.date_range("2021-01-01", periods=len(X), name="time")
    return da.rename(sample="time").assign_coords(time=time), X.set_index(time)


@pytest.fixture(scope="session")
def squared_norms():
    """Return the trapezoid rule for the squared L2 norm of curves along `u`."""
    return lambda curves: (curves**2).integrate("u").values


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


@pytest.fixture(scope="session")
def index_points():
    """Return a function that gives two coordinates along one dimension an `NDPointIndex`."""

    def index(data, names):
        try:
            return data.set_xindex(names, xr.indexes.NDPointIndex)
        except ValueError:
            pytest.skip("this xarray cannot index scattered points")

    return index
