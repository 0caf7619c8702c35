import numpy as np
import pytest
import xarray as xr

import hsfd

SPACES = [
    hsfd.L2(),
    hsfd.Sobolev("u", 2),
    hsfd.Density("u"),
    hsfd.Density("u", metric="euclidean"),
    hsfd.Simplex("u"),
    hsfd.Quantiles("u"),
]


def field(n, *, seed=0):
    rng = np.random.default_rng(seed)
    steps = np.exp(rng.normal(size=(n, 4)) * [1, 0.6, 0.3, 0.1] @ rng.normal(size=(4, 21)) / 3)
    values = (steps + 0.05 * rng.random((n, 21))).reshape(n, 3, 7).cumsum(axis=2)
    coords = {
        "time": xr.date_range("2000", periods=n, calendar="360_day", use_cftime=True),
        "depth": [0.0, 1.0, 3.0],
        "u": np.linspace(0.1, 0.9, 7) ** 2,
    }
    return xr.DataArray(values, coords, name="y")


def inner(space, f, g):
    products = space.inner(f, g) if space != hsfd.L2() else (f * g).integrate("u")
    return products.integrate("depth")


@pytest.mark.parametrize("n", [9, 60])
@pytest.mark.parametrize("space", SPACES, ids=repr)
def test_modes_solve_the_eigenproblem_of_the_space(space, n):
    da = field(n)
    if space == hsfd.Density("u", metric="euclidean"):
        da = da / da.integrate("u")
    found = da.hsbf.fpca("time", 3, space=space)
    centred = space.subtract(da, space.mean(da, "time"))
    gram = inner(space, centred, centred.rename(time="other")).transpose("time", "other").values
    np.testing.assert_allclose(found.variance, np.linalg.eigvalsh(gram / n)[:-4:-1], rtol=1e-9)
    products = inner(space, found.modes, found.modes.rename(mode="other"))
    np.testing.assert_allclose(products, np.eye(3), atol=1e-10)
    scores = inner(space, centred, found.modes).transpose("time", "mode")
    np.testing.assert_allclose(found.scores, scores, atol=1e-9)
    np.testing.assert_allclose((scores**2).mean("time"), found.variance, rtol=1e-9)
    np.testing.assert_allclose(found["mean"], space.mean(da, "time"), rtol=1e-10)
    assert found.variance.total == pytest.approx(np.trace(gram) / n)


@pytest.mark.parametrize("n", [9, 60])
@pytest.mark.parametrize("chunks", [{"time": 4}, {"depth": 2, "u": 3}])
@pytest.mark.parametrize("iterate", [False, True])
def test_layout_and_method_change_nothing(monkeypatch, n, chunks, iterate):
    da = field(n)
    da[:, 0, 2] = da[3] = np.nan
    expected = da.hsbf.fpca("time", 3)
    monkeypatch.setattr("hsfd.budgets.PIECE_VALUES", n * 8)
    if iterate:
        monkeypatch.setattr("hsfd.budgets.EXACT_SIDE", 2)
    found = da.transpose("u", "time", "depth").chunk(chunks).hsbf.fpca("time", 3)
    xr.testing.assert_allclose(
        found.transpose(*expected.dims), expected.transpose(*expected.dims), atol=1e-9
    )
    assert found.modes.dims == ("mode", "u", "depth")
    assert found.modes.isnull().sum() == 3
    assert found.scores.isnull().all("mode").values.nonzero()[0].tolist() == [3]


def waves(n, noise):
    """Curves of four cosines and white noise, their covariance, and a run of gaps in each."""
    rng, hour = np.random.default_rng(2), np.linspace(0, 1, 30)
    loadings = np.cos(np.pi * np.arange(4)[:, None] * hour) * [[3], [2], [1], [0.5]]
    values = 7 + rng.normal(size=(n, 4)) @ loadings + noise * rng.normal(size=(n, 30))
    gaps = np.abs(hour - rng.random((n, 1))) < 0.1
    covariance = loadings.T @ loadings + noise**2 * np.eye(30)
    return xr.DataArray(values, dims=("day", "slot")), covariance, gaps


def test_gaps_in_every_curve_bias_neither_modes_nor_scores():
    da, _, gaps = waves(300, 0.05)
    expected, found = da.hsbf.fpca("day", 2), da.where(~gaps).hsbf.fpca("day", 2)
    np.testing.assert_allclose(found.variance, expected.variance, rtol=0.01)
    np.testing.assert_allclose(found["mean"], expected["mean"], atol=0.02)
    rebuilt = [xr.dot(each.scores, each.modes, dim="mode") for each in (found, expected)]
    assert (rebuilt[0] - rebuilt[1]).std() < 0.02 * rebuilt[1].std()
    assert found.variance.total == pytest.approx(da.where(~gaps).var("day").sum().item())


def test_a_curve_with_gaps_gets_its_conditional_expectation():
    da, covariance, _ = waves(4000, 0.5)
    seen = np.arange(30) >= 9
    filled = covariance[:, seen] @ np.linalg.solve(
        covariance[np.ix_(seen, seen)], da.values[0, seen] - 7
    )
    da[0, ~seen] = np.nan
    found = da.hsbf.fpca("day", 3)
    expected = found.modes.values @ (filled + 7 - found["mean"].values)
    np.testing.assert_allclose(found.scores[0], expected, atol=0.15)


@pytest.mark.parametrize(("n", "side"), [(24, 4096), (90, 4096), (90, 2)])
def test_chunks_and_method_do_not_change_how_gaps_are_filled(monkeypatch, n, side):
    da, _, gaps = waves(n, 0.3)
    expected = da.where(~gaps).hsbf.fpca("day", 2)
    monkeypatch.setattr("hsfd.budgets.EXACT_SIDE", side)
    monkeypatch.setattr("hsfd.budgets.PIECE_VALUES", n * 16)
    found = da.where(~gaps).chunk(day=50, slot=16).hsbf.fpca("day", 2)
    xr.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_missing_density_of_a_field_is_filled_from_the_others():
    rng = np.random.default_rng(3)
    logs = np.tensordot(rng.normal(size=(60, 2)) * [2, 1], rng.normal(size=(2, 3, 7)), 1)
    da = field(60).copy(data=np.exp(logs))
    expected = da.hsbf.fpca("time", 2, space=hsfd.Density("u"))
    da[4, 1] = da[9, 2] = np.nan
    found = da.hsbf.fpca("time", 2, space=hsfd.Density("u"))
    np.testing.assert_allclose(found.scores, expected.scores, atol=0.01)


def test_the_sign_of_an_antisymmetric_mode_is_settled():
    da = xr.DataArray(np.outer([1.0, -2, 0.3, 4], [-1, 0, 1]), dims=("day", "slot"))
    for signed in (da, -da):
        np.testing.assert_allclose(signed.hsbf.fpca("day", 1).modes, [[0.5**0.5, 0, -(0.5**0.5)]])


def test_single_precision_pressures_keep_their_digits():
    da = (field(40) + 101_325).astype(np.float32)
    expected = (da.astype(float) - 101_325).hsbf.fpca("time", 2)
    np.testing.assert_allclose(da.hsbf.fpca("time", 2).scores, expected.scores, atol=1e-8)


@pytest.mark.parametrize(
    ("da", "count", "message"),
    [
        (field(4), 4, "rank 3"),
        (field(40), 10**9, "rank 21"),
        (field(40) * 0 + 0.1, 1, "does not vary"),
        (field(5) * np.nan, 1, "missing in every sample"),
        (field(5) * np.inf, 1, "'y' is infinite at time="),
        (field(5), 0, "whole number of at least 1"),
        (field(5).rename(u="mode"), 1, "Rename"),
        (field(5).rename(time="day"), 1, "time"),
    ],
)
def test_bad_input_is_refused(da, count, message):
    with pytest.raises(ValueError, match=message):
        da.hsbf.fpca("time", count)
