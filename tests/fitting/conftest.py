"""Small data sets for the estimator's tests."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr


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
