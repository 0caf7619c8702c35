"""Data for the tests of cross_validate."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr


@pytest.fixture
def X():
    rng = np.random.default_rng(1)
    time = pd.date_range("2001-01-01", periods=72, freq="10D", name="time")
    columns = {"a": rng.uniform(-3, 5, 72), "b": rng.uniform(size=72)}
    return pd.DataFrame(columns | {"kind": rng.choice(["p", "q", "r"], 72)}, time)


@pytest.fixture
def da(X):
    """Positive curves, so that every space accepts them."""
    rng = np.random.default_rng(2)
    u = np.linspace(0.1, 0.9, 5)
    signal = np.outer(np.sin(X.a), u) + np.outer(X.b**2 + (X.kind == "p"), 1 - u)
    values = np.exp(0.5 * signal + 0.1 * rng.normal(size=signal.shape))
    return xr.DataArray(values, {"time": X.index, "u": u}, name="load", attrs={"units": "MW"})


@pytest.fixture
def labels():
    return np.random.default_rng(3).permutation(72) % 3


@pytest.fixture
def gappy(da):
    """With scattered gaps, and one cell that is always missing."""
    values = np.where(np.random.default_rng(4).uniform(size=da.shape) < 0.1, np.nan, da)
    values[:, 2] = np.nan
    return da.copy(data=values)
