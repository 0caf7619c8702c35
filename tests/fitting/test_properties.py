"""What holds for every space, term, dtype, chunking and mask."""

import numpy as np
import pandas as pd
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hsfd

N = 50
SPACES = [
    hsfd.L2(),
    hsfd.Sobolev("u"),
    hsfd.Density("u"),
    hsfd.Density("u", metric="euclidean"),
    hsfd.Simplex("u", total=100),
    hsfd.Simplex("u", total=100, metric="euclidean"),
    hsfd.Quantiles("u"),
]
TERMS = [
    None,
    hsfd.Smooth(0.4, degree=0, penalty=0),
    {"a": hsfd.Periodic(1), "b": hsfd.Linear(by="f")},
    {"a": hsfd.Smooth(0.4, by="f")},
    {"a": hsfd.Smooth(0.4, by="b")},
    {"a": hsfd.Smooth(0.4), "b": hsfd.Linear(), ("a", "f"): hsfd.Interaction()},
]


def make_data(dtype, chunks, mask):
    """Return positive values that rise along `u`, so that they belong to every space."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"a": rng.random(N), "b": rng.random(N), "f": rng.choice(["x", "y"], N)})
    signal = np.multiply.outer((np.sin(4 * X.a) + X.b).to_numpy(), rng.normal(size=(3, 4)))
    values = (2 + 9 * np.exp(signal + rng.normal(0, 0.3, signal.shape))).cumsum(axis=-1)
    if mask != "none":
        values[:, 0] = np.nan
        dtype = dtype.replace("i", "f")
    if mask == "scattered":
        values[::7, 1] = np.nan
    coords = {"lat": [60.0, 30.0, 0.0], "u": [0.1, 0.3, 0.6, 0.9]}
    da = xr.DataArray(values.astype(dtype), coords, ("sample", *coords), attrs={"units": "MW"})
    return da if chunks is None else da.chunk(dict(zip(da.dims, chunks, strict=True))), X


def assert_in_space(values, space):
    if isinstance(space, hsfd.Quantiles):
        assert (values.diff("u") >= 0).all()
    if isinstance(space, hsfd.Density):
        assert_allclose(values.integrate("u"), 1)
    if isinstance(space, hsfd.Simplex):
        assert_allclose(values.sum("u"), 100)
    if isinstance(space, hsfd.Density | hsfd.Simplex):
        assert (values >= 0 if space.metric == "euclidean" else values > 0).all()


@given(
    space=st.sampled_from(SPACES),
    terms=st.sampled_from(TERMS),
    dtype=st.sampled_from(["f8", "f4", "i4", ">f8", ">i4"]),
    chunks=st.none() | st.tuples(st.sampled_from([17, N]), st.integers(2, 3), st.integers(2, 4)),
    mask=st.sampled_from(["none", "land", "scattered"]),
)
@settings(max_examples=30)
def test_saved_fits_agree_predict_in_the_space_and_leave_inputs_alone(
    reopened, space, terms, dtype, chunks, mask
):
    da, X = make_data(dtype, chunks, mask)
    fit = da.hsbf.fit(X, dim="sample", space=space, terms=terms)
    saved = reopened(fit)
    # Far outside the support, a continued line leaves every cone and simplex.
    new = X.assign(a=3 * X.a - 1, b=3 * X.b - 1)
    predicted = fit.predict(new, extrapolate="linear").compute()

    xr.testing.assert_identical(saved.predict(new, extrapolate="linear"), predicted)
    xr.testing.assert_identical(saved.residuals(da, X), fit.residuals(da, X))
    pd.testing.assert_frame_equal(saved.summary(), fit.summary())

    land = da.isnull().all("sample").compute()
    assert (predicted.isnull() == land).all()
    assert_in_space(predicted.dropna("lat"), space)

    untouched, untouched_X = make_data(dtype, chunks, mask)
    xr.testing.assert_identical(da, untouched)
    pd.testing.assert_frame_equal(X, untouched_X)
