"""Each cell with gaps against a separate fit on the samples observed in it."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd
from hsfd.sbf import conjugate_gradients as iteration
from hsfd.sbf import symmetric

N, CELLS = 160, 24


def smooth(bandwidth=0.25, **options):
    return hsfd.Smooth(bandwidth, **{"degree": 1, "grid": 17, "bounds": (0, 1)} | options)


MODELS = {
    "one term": {"a": smooth()},
    "two degrees": {"a": smooth(0.1), "b": smooth(degree=0)},
    "no penalty": {"a": smooth(penalty=0), "b": smooth(degree=0, penalty=0)},
    "periodic": {"a": hsfd.Periodic(1, 0.2, degree=1, grid=16), "b": hsfd.Linear()},
    "by factor": {"a": smooth(by="f"), "b": hsfd.Linear(by="f"), "f": hsfd.Categorical()},
    "by number": {"a": smooth(by="z"), "b": smooth()},
    "by modelled number": {"a": smooth(by="z"), "z": hsfd.Linear()},
    "interaction": {"a": smooth(), "b": smooth(), ("a", "b"): hsfd.Interaction(0.3, grid=7)},
    "factor interaction": {
        "a": smooth(),
        "f": hsfd.Categorical(),
        ("a", "f"): hsfd.Interaction(0.3, grid=7),
    },
    "two factors": {
        "f": hsfd.Categorical(),
        "g": hsfd.Categorical(),
        ("f", "g"): hsfd.Interaction(),
    },
}


def sample(terms, *, n=N, cells=CELLS, share=0.1):
    """Predictors and gappy responses. The first two samples span every range and have no gap."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.random((n, 3)), columns=["a", "b", "z"])
    X.iloc[:2] = [[0.0] * 3, [1.0] * 3]
    X["f"], X["g"] = rng.choice(list("pqr"), n), rng.choice(list("uv"), n)
    signal = np.sin(5 * X.a) * (1 + X.z) + X.b**2 + (X.f == "p")
    values = np.outer(signal, rng.normal(size=cells)) + rng.normal(size=(n, cells))
    values[2:][rng.random((n - 2, cells)) < share] = np.nan
    names = {key for key in terms if isinstance(key, str)}
    names |= {getattr(term, "by", None) for term in terms.values()} - {None}
    return X[sorted(names)], xr.DataArray(values, dims=("sample", "cell"))


def assert_matches_refits(fit, da, X, terms, cells, *, weights=None, atol=1e-7, **options):
    for cell in cells:
        own = da.isel(cell=cell).compute().astype(float)
        seen = own.notnull().values.reshape(len(own), -1).all(axis=1)
        part = None if weights is None else weights[seen]
        rows = X[seen].reset_index(drop=True)
        refit = own[seen].hsbf.fit(rows, dim="sample", terms=terms, weights=part, **options)
        expected = {"": refit.intercept, **refit.components}
        for name, found in {"": fit.intercept, **fit.components}.items():
            np.testing.assert_allclose(found.isel(cell=cell), expected[name], rtol=0, atol=atol)


@pytest.mark.parametrize("method", ["iteration", "direct", "unfinished iteration"])
@pytest.mark.parametrize("model", MODELS)
def test_each_cell_is_the_fit_on_its_own_samples(monkeypatch, model, method):
    terms = MODELS[model]
    X, da = sample(terms)
    weights = np.random.default_rng(1).exponential(size=N)
    weights[5] = 0
    if method == "direct":
        monkeypatch.setattr("hsfd.budgets.PIECE_VALUES", 0)
        monkeypatch.setattr("hsfd.budgets.BATCH_VALUES", 500)
    elif method == "unfinished iteration":
        monkeypatch.setattr(iteration, "_MOST_STEPS", 3)
    fit = da.hsbf.fit(X, dim="sample", terms=terms, weights=weights)
    assert_matches_refits(fit, da, X, terms, range(0, CELLS, 5), weights=weights)


@pytest.mark.parametrize("model", ["two degrees", "by factor", "interaction"])
def test_cells_that_lose_most_samples_or_a_whole_range(model):
    terms = MODELS[model]
    X, da = sample(terms)
    for cell, lost in enumerate([X.a > 0.5, X.a.between(0.2, 0.9), X.index > 30, X.b < 0.3]):
        da[2:, cell] = da[2:, cell].where(~np.asarray(lost)[2:])
    fit = da.hsbf.fit(X, dim="sample", terms=terms)
    assert_matches_refits(fit, da, X, terms, range(4))


@pytest.mark.parametrize("model", MODELS)
def test_scattered_gaps_need_no_factorisation(model):
    def factorisations(cells):
        X, da = sample(MODELS[model], cells=cells, share=0.05)
        with patch("hsfd.sbf.symmetric.solver", wraps=symmetric.solver) as solve:
            assert da.hsbf.fit(X, dim="sample", terms=MODELS[model]).intercept.notnull().all()
        return solve.call_count

    # A handful of cells is solved directly, which shows that the count sees that method.
    assert factorisations(2 * CELLS) == factorisations(CELLS) < factorisations(4)


def test_a_cell_that_loses_a_combination_of_levels():
    terms = MODELS["two factors"]
    X, da = sample(terms)
    da[((X.f == "p") & (X.g == "u")).values, 0] = np.nan
    assert_matches_refits(da.hsbf.fit(X, dim="sample", terms=terms), da, X, terms, [0], atol=1e-6)


@pytest.mark.parametrize("compute", [True, False])
def test_shared_patterns_land_and_chunks(compute):
    terms = MODELS["two degrees"]
    X, da = sample(terms, cells=80)
    da[:, 10:30] = da[:, 10:30].fillna(0).where(da[:, 0].notnull())
    da[:, 30:33] = da[:, 30:33].fillna(1)
    da[:, 33:36] = np.nan
    fit = da.chunk(sample=37, cell=50).hsbf.fit(X, dim="sample", terms=terms, compute=compute)
    fit = fit.compute()
    assert np.flatnonzero(fit.intercept.isnull()).tolist() == [33, 34, 35]
    assert_matches_refits(fit, da, X, terms, [0, 5, 10, 29, 31, 49, 50, 79])


def test_single_precision_pressures():
    terms = MODELS["two degrees"]
    X, da = sample(terms, n=600, cells=1800, share=0.05)
    da = (da + 101_325).astype(np.float32)
    fit = da.hsbf.fit(X, dim="sample", terms=terms)
    assert_matches_refits(fit, da, X, terms, range(0, 1800, 200), atol=1e-6)


def test_missing_compositions():
    terms = MODELS["two degrees"]
    X, da = sample(terms)
    mix = np.exp(da * xr.DataArray([0.0, 0.3, -0.5], dims="fuel"))
    fit = mix.hsbf.fit(X, dim="sample", terms=terms, space=hsfd.Simplex("fuel"))
    assert_matches_refits(fit, mix, X, terms, [0, 7], space=hsfd.Simplex("fuel"))
    mix[0, 3, 1] = np.nan
    with pytest.raises(ValueError, match=r"partly missing.*cell"):
        mix.hsbf.fit(X, dim="sample", terms=terms, space=hsfd.Simplex("fuel"))


def test_undetermined_cells_are_nan_and_counted():
    terms = {"a": smooth(penalty=0), "f": hsfd.Categorical()}
    X, da = sample(terms)
    da[4:, 0] = np.nan  # no more samples than parameters
    da[(X.f == "q").values, 1] = np.nan  # a level is never seen
    da[X.a.between(0.2, 0.8).values, 2] = np.nan  # a window is empty
    da[:, 3] = np.nan  # land, which is not counted
    fit = da.hsbf.fit(X, dim="sample", terms=terms)
    assert np.flatnonzero(fit.predict(X).isnull().any("sample")).tolist() == [0, 1, 2, 3]
    assert "in 23 cells; 3 NaN" in repr(fit)


def test_a_constant_cell_has_no_effects():
    terms = MODELS["two degrees"]
    X, da = sample(terms)
    da[:, :2] = da[:, :2] * 0 + [0, 7]
    predicted = da.hsbf.fit(X, dim="sample", terms=terms).predict(X)
    np.testing.assert_allclose(predicted[:, :2] - [0, 7], 0, atol=1e-10)


def test_a_long_record():
    terms = MODELS["two degrees"]
    X, da = sample(terms, n=100_000, share=0.0005)
    assert_matches_refits(da.hsbf.fit(X, dim="sample", terms=terms), da, X, terms, [0, 23])


@pytest.mark.parametrize("share", [0.05, 0.3])
def test_selection_is_close_to_that_on_complete_data(share):
    X, complete = sample(MODELS["two degrees"], n=300, cells=60, share=0)
    gappy = complete.where(np.random.default_rng(2).random(complete.shape) > share)
    terms = hsfd.Smooth(degree=1)
    expected, found = (da.hsbf.fit(X, dim="sample", terms=terms) for da in (complete, gappy))
    assert 1 / 1.5 < found.bandwidths["a"] / expected.bandwidths["a"] < 1.5
    assert found.training.cv_error == pytest.approx(expected.training.cv_error, rel=0.1)


@pytest.mark.parametrize("cells", [12, 200])
def test_a_few_gaps_in_a_sharp_and_clear_signal_do_not_pass_for_noise(cells):
    rng = np.random.default_rng(0)
    X = {"a": rng.random(600)}
    values = np.sin(30 * X["a"])[:, None] + 0.05 * rng.normal(size=(600, cells))
    complete = xr.DataArray(values, dims=("sample", "cell"))
    gappy = complete.where(rng.random(values.shape) > 0.005)
    expected, found = (da.hsbf.fit(X, dim="sample") for da in (complete, gappy))
    assert found.training.cv_error == pytest.approx(expected.training.cv_error, rel=0.05)


def test_a_cell_that_lacks_one_of_very_many_levels_is_undetermined():
    rng = np.random.default_rng(0)
    X = {"site": (np.arange(4000) % 700).astype(str), "a": rng.random(4000)}
    da = xr.DataArray(rng.normal(size=(4000, 3)), dims=("sample", "cell"))
    da[:500, 0] = da[5::700, 1] = np.nan
    fit = da.hsbf.fit(X, dim="sample", terms={"a": hsfd.Linear()})
    assert fit.intercept.isnull().values.tolist() == [False, True, False]
    table = pd.DataFrame(X).assign(y=da[:, 0])[500:]
    within = table[["a", "y"]] - table.groupby("site").transform("mean")
    assert fit.contrast("a", 1, 0)[0] == pytest.approx(within.a @ within.y / (within.a @ within.a))
