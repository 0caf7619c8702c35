"""Nadaraya-Watson and k-NN, against the paper's protocol written out with dense matrices."""

import tracemalloc

import numpy as np
import pytest
import xarray as xr

import hsfd


def kernel(method, distances, setting):
    ordered = np.sort(distances, axis=1)
    if method == "knn":
        radii = ordered[:, setting - 1] + 0.001
    else:
        radii = np.where(ordered[:, 0] < setting, setting, ordered[:, 0] + 0.001)
    return np.maximum(1 - (distances / radii[:, None]) ** 2, 0)


def by_hand(method, da, distances, outer, inner, weights):
    values, predictions = da.values, np.empty(da.shape)
    measure = np.trapezoid(np.eye(da.u.size), da.u)

    def predict(train, test, setting):
        mass = kernel(method, distances[np.ix_(test, train)], setting) * weights[train]
        return mass @ values[train] / mass.sum(axis=1, keepdims=True)

    for fold in np.unique(outer):
        kept = outer != fold
        splits = [(kept & (inner != k), kept & (inner == k)) for k in np.unique(inner)]
        least = max(distances[np.ix_(test, train)].min(axis=1).max() for train, test in splits)
        settings = range(1, 31) if method == "knn" else least + 0.001 * np.arange(1, 201)
        errors = [
            sum(weights[b] @ (predict(a, b, setting) - values[b]) ** 2 @ measure for a, b in splits)
            for setting in settings
        ]
        predictions[~kept] = predict(kept, ~kept, settings[np.argmin(errors)])
    return predictions


def apart(x):
    return np.subtract.outer(np.asarray(x), np.asarray(x))


@pytest.mark.parametrize("method", ["nw", "knn"])
def test_follows_the_protocol(da, X, labels, method):
    X = X[["a", "b"]].copy()
    X.iloc[0] = [9.0, 2.0]  # its Nadaraya-Watson window is empty
    inner, weights = np.arange(72) % 5, np.linspace(1, 3, 72)
    result = da.hsbf.cross_validate(X, labels, method=method, cv=inner, weights=weights)
    distances = np.hypot(apart(X.a) / np.ptp(X.a), apart(X.b) / np.ptp(X.b))
    expected = by_hand(method, da, distances, labels, inner, weights)
    np.testing.assert_allclose(result.prediction, expected)


@pytest.mark.parametrize("method", ["nw", "knn"])
def test_bounds_cycles_and_levels_set_the_distance(da, X, labels, method):
    inner, terms = np.arange(72) % 5, {"a": hsfd.Smooth(bounds=(-5, 5)), "b": hsfd.Periodic(1)}
    result = da.hsbf.cross_validate(X, labels, method=method, cv=inner, terms=terms)
    different = apart(X.kind.factorize()[0]) != 0
    distances = np.sqrt((apart(X.a) / 10) ** 2 + np.sin(np.pi * apart(X.b)) ** 2 + different)
    expected = by_hand(method, da, distances, labels, inner, np.ones(72))
    np.testing.assert_allclose(result.prediction, expected)


@pytest.mark.parametrize("method", ["nw", "knn"])
def test_gaps_carry_no_weight(gappy, X, labels, method):
    # A cell that is 7 wherever it is observed must be predicted as 7.
    gappy[:, 0] = gappy[:, 0] * 0 + 7
    prediction = gappy.hsbf.cross_validate(X, labels, method=method).prediction
    np.testing.assert_allclose(prediction[:, 0], 7)
    assert prediction.isnull().sum("time").values.tolist() == [0, 0, 72, 0, 0]


@pytest.mark.parametrize("method", ["nw", "knn"])
def test_a_long_record_needs_no_square_matrix(method):
    x = np.random.default_rng(0).uniform(size=(2, 12_000))
    da = xr.DataArray(x[0] * x[1], dims="sample")
    tracemalloc.start()
    result = da.hsbf.cross_validate({"a": x[0], "b": x[1]}, 2, method=method)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 6000**2 / 3
    assert result.error.mean() < 1e-4
