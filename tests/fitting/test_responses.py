"""Fits in every space and on every shape of domain, however the response is stored."""

import numpy as np
import pytest
import xarray as xr
from hypothesis import example, given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import hsfd

N = 60
FIXED = hsfd.Smooth(0.3, degree=1)
RNG = np.random.default_rng(0)
X = {"a": RNG.uniform(size=N), "b": RNG.uniform(size=N), "f": RNG.choice(["x", "y"], N)}
SPACES = [
    hsfd.L2(),
    hsfd.Sobolev("u"),
    hsfd.Density("u"),
    hsfd.Density("u", metric="euclidean"),
    hsfd.Simplex("u"),
    hsfd.Simplex("u", metric="euclidean"),
    hsfd.Quantiles("u"),
]
TERMS = [
    None,
    FIXED,
    {"a": hsfd.Periodic(1), "b": hsfd.Linear(by="f")},
    {"a": hsfd.Smooth(by="f")},
    {"a": hsfd.Smooth(by="b")},
    {"a": FIXED, "b": FIXED, ("a", "f"): hsfd.Interaction()},
]


@pytest.fixture(scope="module")
def field():
    """Positive values that rise along `u`, so that they belong to every space."""
    rng = np.random.default_rng(1)
    coords = {"lat": [60.0, 30.0, 0.0], "lon": [0.0, 10.0], "u": [0.1, 0.3, 0.6, 0.9]}
    signal = np.multiply.outer(np.sin(4 * X["a"]) + X["b"], rng.normal(size=(3, 2, 4)))
    steps = 2 + 20 * np.exp(signal + rng.normal(0, 0.3, signal.shape))
    return xr.DataArray(steps.cumsum(axis=-1), coords, ("sample", *coords))


def centred_log(da, dim):
    return np.log(da) - np.log(da).mean(dim)


@given(
    space=st.sampled_from(SPACES),
    terms=st.sampled_from(TERMS),
    dtype=st.sampled_from(["float64", "float32", "int32"]),
    chunks=st.tuples(st.sampled_from([7, 31, N]), *[st.integers(1, 3)] * 3),
    mask=st.sampled_from(["none", "land", "scattered"]),
    order=st.permutations(["sample", "lat", "lon", "u"]),
)
@example(SPACES[2], None, "float64", (1, 3, 2, 1), "land", ["u", "lon", "sample", "lat"])
@settings(max_examples=20)
def test_chunked_in_any_order_equals_in_memory(field, space, terms, dtype, chunks, mask, order):
    da = field.astype(dtype)
    if mask != "none":
        da = da.where((da.lat > 0) | (da.lon > 0))
    if mask == "scattered":
        da = da.where((da.sample % 11 != da.lat // 30) | (da.lon > 0))
    stored = da.chunk(dict(zip(da.dims, chunks, strict=True))).transpose(*order)
    expected, fit = (y.hsbf.fit(X, dim="sample", space=space, terms=terms) for y in (da, stored))
    assert fit.bandwidths == expected.bandwidths
    predicted = fit.predict(X)
    assert predicted.chunks is not None
    assert predicted.dims == ("sample", *(dim for dim in order if dim != "sample"))
    tolerance = 1e-9 if da.dtype == "float64" else 1e-5
    reference = expected.predict(X)
    assert_allclose(
        predicted.transpose(*da.dims), reference, atol=tolerance * reference.max().item()
    )
    assert_allclose(fit.mse(stored, X), expected.mse(da, X), rtol=10 * tolerance)


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize(("scale", "shift"), [(1.8, 32), (1e-9, 0), (1e9, 0), (1, 1e6), (-1, 0)])
def test_units_of_a_predictor_do_not_matter(curves, cv, scale, shift):
    da, table = curves
    converted = table.assign(a=scale * table.a + shift)
    plain, fit = da.hsbf.fit(table, cv=cv), da.hsbf.fit(converted, cv=cv)
    assert_allclose(fit.bandwidths["a"], abs(scale) * plain.bandwidths["a"], rtol=1e-6)
    assert_allclose(fit.predict(converted), plain.predict(table), atol=1e-6)


@pytest.mark.parametrize(("scale", "shift"), [(1e-12, 0), (1e12, 0), (1, 1e7)])
@pytest.mark.parametrize("solver", ["direct", "backfitting"])
def test_units_of_the_response_do_not_matter(curves, scale, shift, solver):
    da, table = curves
    plain, fit = da.hsbf.fit(table), (scale * da + shift).hsbf.fit(table, solver=solver)
    assert fit.bandwidths == plain.bandwidths
    assert_allclose((fit.predict(table) - shift) / scale, plain.predict(table), atol=1e-6)


def test_each_cell_of_a_field_is_the_fit_of_its_own_series(field):
    cell = {"lat": 1, "lon": 0, "u": 2}
    whole, alone = (da.hsbf.fit(X, terms=FIXED) for da in (field, field[cell]))
    assert alone.intercept.dims == ()
    assert alone.components["a"].dims == ("a",)
    xr.testing.assert_allclose(whole.predict(X)[cell], alone.predict(X))


def test_land_stays_nan_and_does_not_affect_the_rest(field):
    cells = field.stack(cell=("lat", "lon", "u")).drop_vars(["cell", "lat", "lon", "u"])
    fit, sea = cells.where(cells.cell >= 5).hsbf.fit(X), cells[:, 5:].hsbf.fit(X)
    assert fit.predict(X)[:, :5].isnull().all()
    assert_allclose(fit.predict(X)[:, 5:], sea.predict(X))
    assert_allclose(fit.summary().share, sea.summary().share)


@pytest.mark.parametrize("total", [1, 100])
def test_composition_in_each_cell_is_the_fit_of_its_log_ratios(field, total):
    fit = field.hsbf.fit(X, space=hsfd.Simplex("u", total=total), terms=FIXED)
    flat = centred_log(field, "u").hsbf.fit(X, terms=FIXED)
    for read in (
        lambda f: f.predict(X),
        lambda f: f.intercept,
        lambda f: f.components["a"],
        lambda f: f.contrast("f", "x", "y"),
    ):
        assert_allclose(read(fit).sum("u"), total)
        assert_allclose(centred_log(read(fit), "u"), read(flat), atol=1e-10)


@pytest.mark.parametrize("space", SPACES[2:6], ids=repr)
def test_responses_need_not_be_normalised(field, space):
    rescaled = field * xr.DataArray(np.geomspace(1e-3, 1e3, N), dims="sample")
    plain, fit = (da.hsbf.fit(X, space=space) for da in (field, rescaled))
    assert_allclose(fit.predict(X), plain.predict(X), atol=1e-9)


@pytest.mark.parametrize("space", [hsfd.L2("u"), SPACES[1], SPACES[2], SPACES[4]], ids=repr)
def test_errors_are_measured_in_the_space(field, space):
    da, half = field[:, 0, 0], np.arange(N) % 2 == 0
    options = {"space": space, "terms": hsfd.Smooth(0.3, degree=1, grid=15, bounds=(0, 1))}
    errors, length = [], np.ptp(da.u.values) if isinstance(space, hsfd.L2 | hsfd.Quantiles) else 1
    for rows in (half, ~half):
        fit = da.hsbf.fit(X, weights=rows, **options)
        squares = space.distance(da, fit.predict(X)) ** 2
        assert_allclose(fit.mse(da, X), squares.mean() / length)
        assert_allclose(space.norm(fit.residuals(da, X)) ** 2, squares)
        errors.append(squares[~rows].mean() / length)
    assert_allclose(da.hsbf.fit(X, cv=half, **options).selection.cv_error, np.mean(errors))


@pytest.mark.parametrize(
    ("space", "size"),
    [(SPACES[3], lambda p: p.integrate("u")), (SPACES[5], lambda p: p.sum("u"))],
    ids=["density", "simplex"],
)
def test_euclidean_predictions_are_projected_into_the_space(field, space, size):
    da = field.where((field.sample % 5 > 0) | (field.u > 0.1), 0)
    fit = da.hsbf.fit(X, space=space, terms=FIXED)
    far = fit.predict({"a": [-30, 30], "b": [0.5, 0.5], "f": ["x", "y"]}, extrapolate="linear")
    assert far.min() == 0
    assert_allclose(size(far), 1)
    assert_allclose(size(fit.components["a"]), 0, atol=1e-12)
    assert_allclose(size(fit.residuals(da, X)), 0, atol=1e-12)


def test_predicted_quantiles_never_cross(field):
    far = {"a": [-30, 30], "b": [0.5, 0.5], "f": ["x", "y"]}
    plain, quantiles = (
        field.hsbf.fit(X, space=space, terms=FIXED).predict(far, extrapolate="linear")
        for space in ("l2", hsfd.Quantiles("u"))
    )
    assert plain.diff("u").min() < 0
    assert quantiles.diff("u").min() >= 0
