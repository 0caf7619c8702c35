"""The default criterion against its formula, and what it must not lose."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import hsfd

pytestmark = pytest.mark.filterwarnings("ignore:Left out", "ignore:.*outside the support")


@pytest.fixture
def rng():
    return np.random.default_rng(7)


def fit(y, X, **options):
    return xr.DataArray(y, dims=("s", "c")[: y.ndim]).hsbf.fit(X, dim="s", **options)


def error(y, X, truth, where=..., **options):
    return np.sqrt(np.mean((fit(y, X, **options).predict(X).values - truth)[where] ** 2))


def red(rng, rho, *shape):
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=shape), axis=0)


def formula(y, hat, weights, step, *, serial):
    """Write out the criterion, for samples whose units stand at `step`."""
    n, root = len(y), np.sqrt(weights / weights.mean())
    residuals = root[:, None] * (y - hat @ y)
    products, lag = residuals @ residuals.T, np.abs(step[:, None] - step)
    squares = np.diag(products)
    explained = np.trace(np.cov(y.T, aweights=weights, ddof=0)) - squares.mean()
    clipped = np.where(squares < explained, squares.clip(max=np.sort(squares)[-5]), squares)
    covariance = np.diag(clipped + np.mean(squares - clipped))
    if (within := (lag == 0) & ~np.eye(n, dtype=bool)).any():
        covariance[within] = products[within].mean()
    if serial:
        first, second = products[lag == 1].mean(), products[lag == 2].mean()
        sums = pd.DataFrame(residuals).groupby(step).sum().to_numpy()
        decay = max(second / first, np.vdot(sums[1:], sums[:-1]) / np.vdot(sums, sums))
        covariance[lag > 0] = first * decay ** (lag[lag > 0] - 1)
    beyond_mean = root[:, None] * (hat - root**2 / n) / root
    trace = 1 + np.trace(beyond_mean @ covariance) / np.diag(covariance).mean()
    cost = 1 + 0.4 * np.sum(products**2) / np.trace(products) ** 2
    return np.mean(residuals**2) / (1 - cost * trace / n) ** 2


@pytest.mark.parametrize("kind", ["weights", "groups", "serial", "members"])
def test_reported_error_is_the_formula(rng, kind):
    step = np.arange(180) // {"groups": 6, "members": 3}.get(kind, 1)
    x, serial = step / step.max() + 0.05 * rng.normal(size=180), kind in ("serial", "members")
    y = np.sin(5 * x)[:, None] + 0.1 * rng.normal(size=(180, 3))
    y += 0.3 * red(rng, 0.6 * serial, step.max() + 1, 3)[step]
    weights = rng.uniform(0.2, 3, 180) if kind == "weights" else np.ones(180)
    dates = {"day": ("s", pd.date_range("2001", periods=180)[step])}
    options = {"dim": "s", "weights": weights, "groups": step if kind == "groups" else None}
    found = xr.DataArray(y, dates, ("s", "c")).hsbf.fit(
        {"x": x}, terms=hsfd.Smooth([0.15, 0.6], degree=1), **options
    )
    hat = fit(np.eye(180), {"x": x}, terms=found.terms, weights=weights).predict({"x": x}).values
    expected = formula(y, hat, weights, step, serial=serial)
    assert_allclose(found.selection.cv_error.min(), expected, rtol=0.01 if serial else 1e-6)


def test_correlated_terms_are_scored_as_the_whole_model_fits_them(rng):
    a = rng.random(200)
    X = {"a": a, "b": a + 0.1 * rng.normal(size=200)}
    y = np.sin(7 * a) - np.sin(7 * X["b"]) + 0.2 * rng.normal(size=200)
    terms = hsfd.Smooth([0.1, 0.2, 0.4, 1.5], degree=1)
    found, full = fit(y, X, terms=terms), fit(y, X, terms=terms, search="grid")
    assert found.bandwidths == full.bandwidths
    assert max(found.bandwidths.values()) <= 0.2
    assert len(full.selection) == 16


def test_neither_seed_nor_chunks_change_the_choice(rng):
    X = {"a": rng.random(120), "b": rng.random(120)}
    y = 0.4 * np.sin(5 * X["a"])[:, None] + rng.normal(size=(120, 300))
    y[rng.random(y.shape) < 0.05] = np.nan
    da = xr.DataArray(y, dims=("s", "c"))
    other = da.chunk(s=50, c=130).hsbf.fit(X, dim="s", seed=3)
    pd.testing.assert_frame_equal(fit(y, X).selection, other.selection, rtol=1e-8)


@pytest.mark.parametrize("cells", [12, 200])
@pytest.mark.parametrize("gaps", ["scattered", "early"])
def test_gaps_neither_blur_the_fit_nor_inflate_its_error(rng, cells, gaps):
    X = {"a": rng.random(400), "t": np.linspace(0, 1, 400)}
    truth = 20 + (4 * np.sin(10 * X["a"]) + X["t"] ** 2)[:, None] * rng.uniform(1, 2, cells)
    y = truth + 0.3 * rng.normal(size=truth.shape)
    complete = fit(y, X).bandwidths["a"]
    scattered = rng.random(y.shape) < 0.4
    y[scattered if gaps == "scattered" else X["t"][:, None] < 0.6 * rng.random(cells)] = np.nan
    found = fit(y, X)
    assert found.bandwidths["a"] < 1.5 * complete
    assert_allclose(found.selection.cv_error.min(), 0.3**2, rtol=0.25)


def test_an_effect_in_a_few_cells_that_have_gaps_is_seen(rng):
    def draw():
        X = {"a": rng.random(200)}
        truth = np.zeros((200, 1500))
        truth[:, 700:706] = 12 * np.cos(7 * X["a"])[:, None]
        y = truth + rng.normal(size=truth.shape)
        y[:120, 700:706] = np.nan
        return error(y, X, truth, np.s_[:, 700:706])

    assert np.mean([draw() for _ in range(4)]) < 3  # a line leaves 8


def test_a_slope_in_three_cells_is_not_flattened(rng):
    x, y = rng.random(300), rng.normal(size=(300, 1000))
    y[:, :3] += 2 * x[:, None]
    slopes = fit(y, {"x": x}).contrast("x", 0.9, 0.1)[:3] / 0.8
    assert_allclose(slopes, np.polyfit(x, y[:, :3], 1)[0], rtol=0.05)


@pytest.mark.parametrize("cells", [6, 400])
@pytest.mark.parametrize("fault", ["noisy", "spike", "spike in a tail"])
def test_a_wild_cell_does_not_choose_for_the_others(rng, cells, fault):
    def draw():
        X = {"a": rng.random(300), "b": rng.standard_t(5, 300)}
        truth = (np.cos(8 * X["a"]) + X["b"])[:, None]
        y = truth + 0.4 * rng.normal(size=(300, cells))
        clean = error(y, X, truth, np.s_[:, 1:])
        if fault == "noisy":
            y[:, 0] += 300 * rng.normal(size=300)
        else:
            y[40 if fault == "spike" else X["b"].argmax(), 0] = 3141.5
        return error(y, X, truth, np.s_[:, 1:]) / clean

    assert np.mean([draw() for _ in range(4)]) < 1.15


@pytest.mark.parametrize(("cells", "wild"), [(10, 6), (300, 50)])
def test_wild_values_in_many_cells_do_not_choose_for_the_clean_ones(rng, cells, wild):
    X = {"a": rng.random(200)}
    truth = np.outer(np.cos(8 * X["a"]), rng.normal(size=cells))
    y = truth + 0.2 * rng.normal(size=truth.shape)
    clean = error(y, X, truth, np.s_[:, wild:])
    y[rng.integers(0, 200, wild), range(wild)] = 641.5
    assert error(y, X, truth, np.s_[:, wild:]) < 1.15 * clean


def test_an_extreme_sample_that_most_cells_share_is_no_wild_value(rng):
    x = np.append(rng.normal(size=99), 4.5)
    truth = np.outer(np.exp(1.3 * x), np.arange(10) > 1)
    assert error(truth + 0.3 * rng.normal(size=truth.shape), {"x": x}, truth) < 1


def test_a_bend_in_a_sparse_tail_of_precise_data_is_not_taken_for_noise(rng):
    def draw():
        x, z = rng.normal(size=(2, 50))
        truth = x**2 / 2 + np.sin(z)
        return error(truth + 0.003 * rng.normal(size=50), {"x": x, "z": z}, truth)

    assert max(draw() for _ in range(8)) < 0.02


def test_a_precise_curve_gets_a_lighter_penalty_that_its_terms_repeat(rng):
    X = {"dose": np.arange(200) % 5.0}
    truth = np.array([0, 2, -1, 3, 0])[np.arange(200) % 5]
    y = truth + 0.05 * rng.normal(size=200)
    found, means = fit(y, X), pd.Series(y).groupby(X["dose"]).transform("mean")
    assert found.terms["dose"].penalty < 1
    assert_allclose(found.predict(X), means, atol=0.005)
    assert_allclose(fit(y, X, terms=found.terms).predict(X), found.predict(X))
    assert fit(y, X, terms=hsfd.Smooth(penalty=1)).terms["dose"].penalty == 1
    assert fit(rng.normal(size=200), X).terms["dose"].penalty is None


def test_a_strong_sharp_effect_in_one_cell_keeps_its_say(rng):
    X, y = {"a": rng.random(500)}, rng.normal(size=(500, 10))
    y[:, 0] += (truth := 30 * np.sin(20 * X["a"]))
    assert error(y, X, truth[:, None], np.s_[:, 0]) < 1


def test_a_long_tail_is_scored(rng):
    x = np.where(rng.random(1500) < 0.9, rng.random(1500), rng.exponential(20, 1500))
    truth = np.abs(x - 25) / 5
    assert error(truth + 0.2 * rng.normal(size=1500), {"x": x}, truth, x > 10) < 0.15


@pytest.mark.parametrize("n", [350, 31_000])
def test_doses_that_differ_by_decades_get_their_own_means(rng, n):
    X = {"dose": rng.choice([0, 0.01, 0.1, 1, 10, 100], n)}
    truth = np.log10(X["dose"] + 0.003)
    y = truth + 0.2 * rng.normal(size=n)
    assert error(y, X, truth) < 0.01 + 2 * 0.2 * np.sqrt(6 / n)  # steps are 0.6 or more


def test_clusters_keep_their_detail_however_far_apart(rng):
    far, within = rng.random(600) < 0.5, rng.normal(size=600)
    truth = np.sin(3 * within)
    y = truth + 0.1 * rng.normal(size=600)
    assert error(y, {"x": within + 1e5 * far}, truth) < 0.06


def test_an_adaptive_kernel_is_repeated_by_its_term_and_saved(rng, tmp_path):
    X = {"x": rng.choice([0, 40, 300], 450) + rng.normal(size=450)}
    y = np.cos(2 * X["x"]) + 0.2 * rng.normal(size=450)
    found = fit(y, X)
    assert found.terms["x"].adaptive
    assert np.std(found.predict(X) - np.cos(2 * X["x"])) < 0.1
    found.to_netcdf(tmp_path / "fit.nc")
    for again in fit(y, X, terms=found.terms), hsfd.open_fit(tmp_path / "fit.nc"):
        assert again.terms == found.terms
        assert_allclose(again.predict(X), found.predict(X), atol=1e-10)


def test_an_adaptive_kernel_fits_lines_exactly_and_is_only_the_default_rules(rng):
    X = {"x": rng.lognormal(0, 2, 60)}
    assert error(3 * X["x"], X, 3 * X["x"], terms=hsfd.Smooth(5, degree=1, adaptive=True)) < 1e-6
    for options in {"cv": 5}, {"terms": hsfd.Smooth(5)}, {"terms": hsfd.Smooth(adaptive=False)}:
        assert not fit(np.log(X["x"]), X, **options).terms["x"].adaptive
    with pytest.raises(ValueError, match="adaptive=True needs an uneven grid"):
        hsfd.Smooth(adaptive=True, penalty=0)


def test_detail_along_sorted_samples_is_not_taken_for_serial_noise(rng):
    X = {"x": np.linspace(0, 1, 250)}
    truth = np.sin(30 * X["x"])
    assert error(truth + 0.2 * rng.normal(size=250), X, truth) < 0.1


def test_a_random_walk_leaves_room_for_another_term(rng):
    X = {"t": np.arange(150.0), "a": rng.random(150)}
    effect = 10 * np.sin(9 * X["a"])
    found = fit(effect + rng.normal(size=150).cumsum(), X)
    assert found.summary().edf["a"] > 5


def test_a_long_record_of_slow_noise_gets_a_smooth_trend(rng):
    """Its correlated pairs of samples are too many to list."""
    X = {"t": np.arange(12_000.0)}
    assert fit(red(rng, 0.97, 12_000, 4), X).summary().edf["t"] < 6


@pytest.mark.parametrize("by", ["factor", "number"])
def test_a_term_with_by_is_tuned_to_its_detail(rng, by):
    x, level = rng.random(900), rng.integers(0, 3, 900)
    X = {"x": x, "z": level.astype(str) if by == "factor" else level + 4.0}
    truth = np.sin(14 * x + level) if by == "factor" else np.sin(14 * x) * X["z"] / 5
    y = truth + 0.2 * rng.normal(size=900)
    assert error(y, X, truth, terms={"x": hsfd.Smooth(by="z")}) < 0.08
