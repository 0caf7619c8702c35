"""B-SBF, the linear model and the mean, against fitting each training set separately."""

import warnings

import numpy as np
import pytest
import xarray as xr

import hsfd

pytestmark = pytest.mark.filterwarnings("error")


def refitted(da, X, labels, weights=None, **options):
    predictions = []
    for fold in np.unique(labels):
        train = labels != fold
        if weights is not None:
            options["weights"] = weights[train]
        with warnings.catch_warnings(action="ignore"):
            fit = da[train].hsbf.fit(X, **options)
            rows = X.isel(time=~train) if isinstance(X, xr.Dataset) else X[~train]
            predictions.append(fit.predict(rows))
    return xr.concat(predictions, "time").sortby("time")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"terms": hsfd.Smooth(degree=0, penalty=0), "cv": 5, "seed": 3},
        {"cv": hsfd.Blocks("60D")},
        {"terms": hsfd.Smooth([2, 4]), "search": "grid"},
        {"terms": hsfd.Smooth(3, degree=0), "solver": hsfd.Backfitting(tol=1e-3)},
        {"terms": {"a": hsfd.Smooth(by="kind"), "b": hsfd.Linear()}},
        {"terms": {"a": hsfd.Smooth(by="b")}},
        {"terms": {"a": hsfd.Periodic(2 * np.pi), ("a", "b"): hsfd.Interaction()}},
        {"weights": np.linspace(1, 4, 72)},
    ],
    ids=lambda options: repr(options)[:50],
)
def test_equals_refitting(da, X, labels, options):
    result = da.hsbf.cross_validate(X, labels, **options)
    expected = refitted(da, X, labels, **options)
    np.testing.assert_allclose(result.prediction, expected, rtol=1e-8)
    squares = (da - expected) ** 2
    np.testing.assert_allclose(
        result.error, squares.integrate("u") / np.ptp(da.u.values), rtol=1e-6
    )


@pytest.mark.parametrize(
    "space",
    [
        hsfd.Density("u"),
        hsfd.Density("u", metric="euclidean"),
        hsfd.Simplex("u", total=100),
        hsfd.Simplex("u", metric="euclidean"),
        hsfd.Sobolev("u"),
        hsfd.Quantiles("u"),
    ],
    ids=repr,
)
def test_every_space(da, X, labels, space):
    da = da.cumsum("u").assign_coords(u=da.u)
    result = da.hsbf.cross_validate(X, labels, space=space)
    np.testing.assert_allclose(result.prediction, refitted(da, X, labels, space=space), rtol=1e-8)
    held = labels == 0
    with warnings.catch_warnings(action="ignore"):
        expected = da[~held].hsbf.fit(X, space=space).mse(da[held], X)
    assert result.error[held].mean() == pytest.approx(expected)


def test_times_as_predictors(da, X, labels):
    X = X.assign(season=X.index, trend=X.index)
    terms = {"season": hsfd.Periodic("year")}
    result = da.hsbf.cross_validate(X, labels, terms=terms)
    np.testing.assert_allclose(result.prediction, refitted(da, X, labels, terms=terms), rtol=1e-8)


def test_curves_as_predictors_are_decomposed_in_each_fold(da, X, labels):
    noise = np.random.default_rng(5).normal(size=(72, 6))
    X = X[["b"]].to_xarray().assign(curve=(("time", "s"), X.a.to_numpy()[:, None] + noise))
    terms = {"curve": hsfd.Functional(2)}
    result = da.hsbf.cross_validate(X, labels, terms=terms)
    np.testing.assert_allclose(result.prediction, refitted(da, X, labels, terms=terms), rtol=1e-8)


def test_gaps_and_masks(gappy, X, labels):
    result = gappy.hsbf.cross_validate(X, labels)
    expected = refitted(gappy, X, labels)
    np.testing.assert_allclose(result.prediction, expected, rtol=1e-8)
    squares = (gappy - expected) ** 2
    means = squares.fillna(0).integrate("u") / (1.0 * squares.notnull()).integrate("u")
    np.testing.assert_allclose(result.error, means, rtol=1e-6)


def test_an_unseen_level_has_the_mean_effect(da, X, labels):
    X.loc[X.index[labels == 0][:2], "kind"] = "rare"
    terms = hsfd.Smooth(4, degree=0, bounds=(-3, 5))
    result = da.hsbf.cross_validate(X, labels, terms=terms)
    fit = da[labels != 0].hsbf.fit(X, terms=terms)
    rare = X.kind == "rare"
    expected = fit.predict(X[rare].assign(kind="p")) - fit.components["kind"].sel(kind="p")
    np.testing.assert_allclose(result.prediction[rare.to_numpy()], expected)


@pytest.mark.parametrize("a", [hsfd.Linear(), hsfd.Linear(by="flag")], ids=repr)
def test_a_flag_that_is_constant_in_training_is_dropped_there(da, X, labels, a):
    held = labels == 0
    X = X[["a"]].assign(flag=held & (X.b > 0.5))
    result = da.hsbf.cross_validate(X, labels, terms={"a": a})
    expected = da[~held].hsbf.fit(X[["a"]], terms={"a": hsfd.Linear()}).predict(X[held])
    np.testing.assert_allclose(result.prediction[held], expected)


def test_linear_leave_one_out_has_its_closed_form(da, X):
    terms = {"a": hsfd.Smooth(degree=0), "b": hsfd.Periodic(1)}
    result = da.hsbf.cross_validate(X, "loo", method="linear", terms=terms)
    angle = 2 * np.pi * X.b
    design = np.c_[X.a, np.cos(angle), np.sin(angle), np.equal.outer(X.kind.tolist(), list("pqr"))]
    hat = design @ np.linalg.pinv(design)
    residuals = (da.values - hat @ da.values) / (1 - np.diag(hat))[:, None]
    np.testing.assert_allclose(da - result.prediction, residuals, atol=1e-10)


def test_the_mean_is_weighted_and_in_the_space(da, X, labels):
    weights = np.linspace(1, 4, 72)
    result = da.hsbf.cross_validate(X, labels, method="mean", space="simplex", weights=weights)
    train = labels != 1
    geometric = np.exp(np.average(np.log(da[train]), axis=0, weights=weights[train]))
    np.testing.assert_allclose(result.prediction[~train][0], geometric / geometric.sum())
