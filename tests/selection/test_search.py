"""Cross-validation and the searches, against refitting without each fold."""

import gc
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd
from hsfd.terms.term import BoundTerm

CANDIDATES = [0.12, 0.2, 0.35, 0.6]


def smooth(bandwidth=0.3, **options):
    """A term whose grid does not depend on the samples, so that a refit shares it."""
    return hsfd.Smooth(bandwidth, **{"degree": 0, "grid": 15, "bounds": (0, 1)} | options)


MODELS = {
    "paper": {"a": smooth(penalty=0), "b": smooth(0.4, penalty=0)},
    "penalised": {"a": smooth(0.1), "b": smooth(0.15, degree=1, penalty=2)},
    "local linear": {"a": smooth(degree=1, penalty=0), "b": smooth(degree=1, kernel="biweight")},
    "periodic": {"a": hsfd.Periodic(1, 0.2, degree=1, grid=12), "b": smooth()},
    "parametric": {"a": hsfd.Linear(), "b": hsfd.Linear(by="f"), "f": hsfd.Categorical()},
    "by factor": {"a": smooth(by="f", degree=1), "f": hsfd.Categorical()},
    "by number": {"a": smooth(by="b", degree=1), "b": hsfd.Linear()},
    "interaction": {"a": smooth(), "b": smooth(), ("a", "b"): hsfd.Interaction(0.4, grid=6)},
    "factor interaction": {
        "a": smooth(),
        "f": hsfd.Categorical(),
        ("a", "f"): hsfd.Interaction((0.4, None), grid=6),
    },
}


def predictors_for(terms, X):
    X = X.assign(f=np.random.default_rng(1).choice(["x", "y", "z"], len(X)))
    return X[[name for name in X if name in terms]]


def refitted_error(da, X, terms, labels, weights=None):
    """Return the weighted mean squared L2 error of fits that have not seen each fold."""
    weights = np.ones(len(X)) if weights is None else weights
    columns = {name: X[name].to_numpy() for name in X}
    errors = np.empty(len(X))
    for fold in np.unique(labels):
        out = labels == fold
        train, test = ({name: x[rows] for name, x in columns.items()} for rows in (~out, out))
        fit = da[~out].hsbf.fit(train, dim=da.dims[0], terms=terms, weights=weights[~out])
        errors[out] = np.trapezoid((da.values[out] - fit.predict(test).values) ** 2, da.u.values)
    return np.average(errors, weights=weights)


def cv_error(fit):
    return fit.selection.cv_error.min()


@pytest.mark.parametrize("weighted", [False, True], ids=["equal", "weighted"])
@pytest.mark.parametrize("model", MODELS)
def test_cv_error_of_every_term_equals_refitting(curves, model, weighted):
    da, X = curves
    terms, rng = MODELS[model], np.random.default_rng(2)
    X, labels = predictors_for(terms, X), rng.choice(list("pqrs"), len(X))
    weights = rng.uniform(0.2, 3, len(X)) if weighted else None
    fit = da.hsbf.fit(X, terms=terms, cv=labels, weights=weights)
    assert_allclose(cv_error(fit), refitted_error(da, X, terms, labels, weights), rtol=1e-8)


@pytest.mark.parametrize(
    ("cv", "labels"),
    [
        pytest.param(7, np.random.default_rng(0).permutation(40) % 7, id="k-fold"),
        pytest.param("loo", np.arange(40), id="leave-one-out"),
        pytest.param(hsfd.Blocks(9), np.arange(40) // 9, id="count"),
        pytest.param(hsfd.Blocks("7D"), np.arange(40) // 7, id="duration"),
        pytest.param(hsfd.Blocks(pd.Timedelta(days=11)), np.arange(40) // 11, id="timedelta"),
    ],
)
def test_cv_error_of_every_rule_equals_refitting(daily, cv, labels):
    da, X = (data[:40] for data in daily)
    terms, weights = MODELS["penalised"], np.linspace(0.5, 2, 40)
    fit = da.hsbf.fit(X, terms=terms, cv=cv, weights=weights)
    assert_allclose(cv_error(fit), refitted_error(da, X, terms, labels, weights), rtol=1e-8)


def test_leave_one_out_equals_refitting_when_folds_come_in_batches(make_curves):
    da, X = make_curves(220)
    terms = {"a": smooth(0.1, degree=1, grid=45), "b": smooth(0.2, degree=1, grid=30)}
    weights = np.linspace(0.5, 2, len(X))
    fit = da.hsbf.fit(X, terms=terms, cv="loo", weights=weights)
    expected = refitted_error(da, X, terms, np.arange(len(X)), weights)
    assert_allclose(cv_error(fit), expected, rtol=1e-8)


def test_blocks_follow_time_and_not_the_order_of_rows(daily):
    da, X = daily
    options = {"terms": MODELS["penalised"], "cv": hsfd.Blocks(10)}
    mixed = da[np.random.default_rng(0).permutation(len(X))]
    assert_allclose(cv_error(mixed.hsbf.fit(X, **options)), cv_error(da.hsbf.fit(X, **options)))


def test_cv_error_ignores_samples_that_are_left_out(curves):
    da, X = curves
    terms, labels, kept = MODELS["paper"], np.arange(len(X)) % 5, np.arange(len(X)) % 7 > 0
    fit = da.hsbf.fit(X, terms=terms, cv=labels, weights=kept * 1.0)
    assert_allclose(cv_error(fit), refitted_error(da[kept], X[kept], terms, labels[kept]))


def test_every_candidate_in_the_table_equals_refitting(curves):
    da, X = curves
    labels = np.arange(len(X)) % 3
    terms = {"a": smooth([0.15, 0.4], degree=None), "b": smooth([0.2, 0.5])}
    table = da.hsbf.fit(X, terms=terms, cv=labels, search="grid").selection
    assert len(table) == 8
    for row in table.itertuples():
        tried = {"a": smooth(row.bandwidth_a, degree=row.degree_a), "b": smooth(row.bandwidth_b)}
        assert_allclose(row.cv_error, refitted_error(da, X, tried, labels), rtol=1e-8)


@pytest.mark.parametrize("seed", range(3))
def test_cbs_ends_at_a_coordinate_wise_minimum_of_the_full_grid(make_curves, seed):
    da, X = make_curves(seed=seed, noise=0.6)
    options = {"terms": smooth(CANDIDATES, penalty=0), "cv": 10}
    cbs, full = (da.hsbf.fit(X, search=search, **options) for search in ("cbs", "grid"))
    errors = full.selection.set_index(["bandwidth_a", "bandwidth_b"]).cv_error
    assert set(errors.index) == set(product(CANDIDATES, repeat=2))
    assert tuple(full.bandwidths.values()) == errors.idxmin()
    a, b = cbs.bandwidths.values()
    assert errors.xs(a, level=0).idxmin() == b
    assert errors.xs(b, level=1).idxmin() == a
    assert_allclose(cv_error(cbs), errors[a, b])


@pytest.mark.parametrize("cv", [10, "loo"])
def test_cbs_on_default_candidates_ends_at_a_coordinate_wise_minimum(make_curves, cv):
    da, X = make_curves(40, noise=0.6)
    options = {"terms": hsfd.Smooth(degree=0, penalty=0), "cv": cv}
    cbs, full = (da.hsbf.fit(X, search=search, **options) for search in ("cbs", "grid"))
    a, b = cbs.bandwidths.values()
    rivals = full.selection.query("bandwidth_a == @a or bandwidth_b == @b", local_dict=locals())
    assert_allclose(cv_error(cbs), rivals.cv_error.min())


def test_candidate_with_an_empty_window_is_passed_over(curves):
    da, X = curves
    X = X.assign(a=np.where(X.a < 0.5, 0.7 * X.a, 1 - 0.7 * (1 - X.a)))
    fit = da.hsbf.fit(X, terms={"a": smooth([0.05, 0.3], penalty=0), "b": smooth()}, cv=5)
    assert fit.bandwidths["a"] == 0.3


@pytest.mark.parametrize("cv", [None, 5])
def test_final_fit_is_the_fit_at_the_chosen_tuning(curves, cv):
    da, X = curves
    fit = da.hsbf.fit(X, cv=cv)
    chosen = fit.summary().itertuples()
    smooth = partial(hsfd.Smooth, debias=cv is None)
    terms = {row.Index: smooth(row.bandwidth, degree=int(row.degree)) for row in chosen}
    assert_allclose(fit.predict(X), da.hsbf.fit(X, terms=terms).predict(X), atol=1e-9)


@pytest.mark.parametrize("cv", [None, 5, "loo", hsfd.Blocks(10)], ids=str)
@pytest.mark.parametrize("members", [1, 3])
def test_level_held_by_one_fold_does_not_break_selection(daily, cv, members):
    da, X = daily
    kind = np.where(np.arange(len(X)) % 2, "odd", "even").astype(object)
    kind[20 : 20 + members] = "rare"
    with_rare = da.hsbf.fit(X.assign(kind=kind), cv=cv)
    assert cv_error(with_rare) < 1.3 * cv_error(da.hsbf.fit(X, cv=cv))
    assert np.isfinite(with_rare.components["kind"].sel(kind="rare")).all()


@pytest.mark.parametrize(
    "terms", [{"a": hsfd.Smooth(by="kind")}, {("a", "kind"): hsfd.Interaction()}], ids=["by", "and"]
)
def test_rare_level_does_not_break_selection_of_its_own_curve(daily, terms):
    da, X = daily
    kind = np.where(np.isin(np.arange(len(X)), [20, 21, 22]), "rare", "usual")
    fit = da.hsbf.fit(X.assign(kind=kind), terms=terms, cv=hsfd.Blocks(10))
    assert cv_error(fit) < 2 * cv_error(da.hsbf.fit(X, cv=hsfd.Blocks(10)))


def test_seed_fixes_the_folds(curves):
    da, X = curves
    first, again, other = (da.hsbf.fit(X, cv=5, seed=seed) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first.selection, again.selection, check_exact=True)
    xr.testing.assert_identical(first.predict(X), again.predict(X))
    assert cv_error(first) != cv_error(other)


def test_default_rule_reports_an_error_close_to_refitting(make_curves):
    da, X = make_curves(200)
    fit = da.hsbf.fit(X, terms=hsfd.Smooth(bounds=(0, 1)))
    expected = refitted_error(da, X, fit.terms, np.arange(len(X)) % 20)
    assert_allclose(cv_error(fit), expected, rtol=0.06)


@pytest.mark.parametrize("levels", [1, 10])
def test_only_the_default_rule_debiases_and_only_what_is_left_open(levels):
    rng = np.random.default_rng(4)
    y, X = xr.DataArray(rng.normal(size=400), dims="i"), {"x": rng.uniform(size=400)}
    X |= {"site": (np.arange(400) % levels).astype(str)} if levels > 1 else {}

    def debias(cv=None, **options):
        term = hsfd.Smooth(by="site" if levels > 1 else None, **options)
        return y.hsbf.fit(X, terms={"x": term}, cv=cv).terms["x"].debias

    assert debias()
    assert not any(debias(**o) for o in [{"cv": 3}, {"bandwidth": 0.3}, {"degree": 0}])
    assert not any(debias(**o) for o in [{"penalty": 0}, {"debias": False}])


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("dims", ["sample", ("sample", "cell")])
def test_a_search_leaves_no_samples_for_the_garbage_collector(dims, cv):
    """In a loop over long records, each would stay in memory through the next fits."""
    rng = np.random.default_rng(0)
    da = xr.DataArray(rng.normal(size=(80, 3)), dims=("sample", "cell"))
    x = xr.DataArray(rng.uniform(size=80 if dims == "sample" else (80, 3)), dims=dims)

    def terms():
        return sum(type(each) is BoundTerm for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = terms()
        da.hsbf.fit({"x": x}, dim="sample", cv=cv)
        assert terms() == before
    finally:
        gc.enable()
