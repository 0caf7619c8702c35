"""Bad input is refused with a message that names the culprit and a remedy."""

import re

import numpy as np
import pandas as pd
import pytest

import hsfd

FIXED = hsfd.Smooth(0.3, degree=0)
LINES = {name: hsfd.Linear() for name in "abc"}


def refused(*words):
    """Expect a ValueError or TypeError whose message matches every pattern, in any order."""
    pattern = "(?si)" + "".join(f"(?=.*{word})" for word in words)
    return pytest.raises((ValueError, TypeError), match=pattern)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        pytest.param(lambda X: {"a": X.a.to_numpy()[1:]}, ["'a'", "79", "80"], id="length"),
        pytest.param(lambda X: X[1:], ["'a'", "2021-01-01", "align="], id="absent label"),
        pytest.param(lambda X: pd.concat([X, X[4:5]]), ["2021-01-05"], id="repeated label"),
        pytest.param(lambda X: X.assign(c=4.0), ["'c'", "constant", "drop"], id="constant"),
        pytest.param(lambda X: X.assign(c="x"), ["'c'", "constant", "drop"], id="one level"),
        pytest.param(lambda X: X.assign(c=np.nan), ["too few", "missing"], id="all missing"),
        pytest.param(lambda X: X.rename(columns={"a": "u"}), ["'u'", "rename"], id="domain name"),
        pytest.param(lambda X: X.assign(c=X.a), ["'a'", "'c'", "rank", "drop"], id="duplicate"),
        pytest.param(lambda X: X.assign(c=np.exp(-X.b)), ["'b'", "'c'", "rank"], id="monotone"),
        pytest.param(lambda X: X.assign(c=X.index.astype(str)), ["'c'", "80 levels"], id="ids"),
        pytest.param(lambda X: X[[]], ["predictor"], id="no predictors"),
        pytest.param(lambda X: X.assign(c=X.a + 1j), ["'c'", "complex"], id="complex"),
        pytest.param(
            lambda X: X.assign(a=X.a.mask(X.index == "2021-01-03", np.inf)),
            ["'a'", "inf", "2021-01-03"],
            id="infinite",
        ),
        pytest.param(
            lambda X: X.assign(f=X.a > 0.5, g=np.where(X.a > 0.5, "x", "y")),
            ["'f'", "'g'", "collinear"],
            id="same factor",
        ),
    ],
)
def test_bad_predictors(daily, spoil, words):
    da, X = daily
    with refused(*words):
        da.hsbf.fit(spoil(X), dim="time")


def test_collinear_lines_are_all_named(curves):
    da, X = curves
    with refused("'a'", "'b'", "'c'", "collinear", "drop"):
        da.hsbf.fit(X.assign(c=X.a - 2 * X.b), terms=LINES)


@pytest.mark.parametrize("terms", [None, FIXED], ids=["searched", "fixed"])
@pytest.mark.parametrize(
    ("space", "value", "words"),
    [
        ("l2", np.inf, ["inf", "u=0.35"]),
        ("simplex", -1.0, ["negative", "u=0.35"]),
        ("density", -1.0, ["negative", "u=0.35"]),
        ("simplex", 0.0, ["u=0.35", "euclidean", "zeros="]),
        ("density", 0.0, ["u=0.35", "euclidean", "zeros="]),
        ("simplex", np.nan, ["missing"]),
        ("density", np.nan, ["missing"]),
        (hsfd.Sobolev("u"), np.nan, ["missing"]),
    ],
)
def test_first_bad_response_is_named(daily, terms, space, value, words):
    da, X = daily
    da = da.copy(data=np.exp(da.values))
    da[[4, 50], 2] = value
    with refused("'load'", "2021-01-05", *words):
        da.chunk(time=30).hsbf.fit(X, space=space, terms=terms)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dim": "day"}, ["'day'", "'time'"]),
        ({"space": "hilbert"}, ["'hilbert'", "'l2'"]),
        ({"space": hsfd.Simplex("fuel")}, ["'fuel'"]),
        ({"terms": {"c": FIXED}}, ["'c'", "'a', 'b'"]),
        ({"terms": {"a": hsfd.Linear}}, ["'a'", "not a term"]),
        ({"terms": "smooth"}, ["terms", "mapping"]),
        ({"terms": {"a": hsfd.Smooth(by="c")}}, ["'c'", "not in X"]),
        ({"terms": {"a": hsfd.Smooth(by="a")}}, ["by='a'"]),
        ({"terms": {"a": hsfd.Interaction()}}, ["'a'", "pair"]),
        ({"terms": {("a", "b"): FIXED}}, ["Interaction"]),
        ({"terms": {"a": hsfd.Periodic("year")}}, ["'a'", "times", "number"]),
        ({"terms": {"a": hsfd.Smooth("7D")}}, ["'a'", "number"]),
        ({"terms": {"a": hsfd.Smooth(bounds=(0.2, 1))}}, ["'a'", "bounds"]),
        ({"terms": {"a": hsfd.Smooth(0.01, grid=11)}}, ["'a'", "finer grid"]),
        ({"cv": 1}, ["cv=1", "at least 2"]),
        ({"cv": 81}, ["too few samples", "81"]),
        ({"cv": "kfold"}, ["'kfold'", "'loo'"]),
        ({"cv": 2.5}, ["cv", "2.5"]),
        ({"cv": [0, 1]}, ["cv", "80"]),
        ({"cv": [0] * 80}, ["1 fold"]),
        ({"cv": [0, 1, 2, np.nan] * 20}, ["missing fold"]),
        ({"cv": hsfd.Blocks(80)}, ["1 fold"]),
        ({"search": "random"}, ["'random'", "'cbs'"]),
        ({"solver": "cg"}, ["'cg'", "'direct'"]),
        ({"align": "week"}, ["'week'", "'month'"]),
        ({"weights": [1, -1] * 40}, ["weights", "2021-01-02", "non-negative"]),
        ({"weights": [1, np.nan] * 40}, ["weights", "2021-01-02"]),
        ({"weights": [1, np.inf] * 40}, ["weights", "2021-01-02"]),
        ({"weights": [0] * 80}, ["weights", "zero"]),
        ({"weights": [1, 2]}, ["weights", "80"]),
    ],
    ids=lambda value: repr(value)[:40] if isinstance(value, dict) else "",
)
def test_bad_options(daily, options, words):
    da, X = daily
    with refused(*words):
        da.hsbf.fit(X, **options)


@pytest.mark.parametrize("n", [0, 1, 2, 3])
def test_too_few_samples(curves, n):
    da, X = curves
    with refused("samples"):
        da[:n].hsbf.fit(X[:n], dim="sample")


def test_blocks_of_a_duration_need_dates(curves):
    da, X = curves
    with refused("7D", "no dates", "number of samples"):
        da.hsbf.fit(X, cv=hsfd.Blocks("7D"))


@pytest.mark.parametrize("size", [0, -3, "0D", "soon"])
def test_blocks_need_a_positive_size(size):
    with refused(str(size)):
        hsfd.Blocks(size)


@pytest.mark.parametrize("cv", [None, 5])
@pytest.mark.parametrize("degree", [0, 1])
def test_empty_window_gives_the_smallest_valid_bandwidth(curves, degree, cv):
    da, X = curves
    X = X[["a"]].assign(a=X.a + (X.a > 0.5))

    def fit(bandwidth):
        return da.hsbf.fit(
            X, terms=hsfd.Smooth(bandwidth, degree=degree, penalty=0, grid=41), cv=cv
        )

    with refused("'a'", "window", "penalty") as error:
        fit(0.2)
    smallest = float(re.search(r"at least (\d+\.?\d*)", str(error.value))[1])
    assert np.isfinite(fit(smallest).predict(X)).all()
    with refused("window"):
        fit(0.95 * smallest)


def test_residuals_need_the_same_domain(curves):
    da, X = curves
    with refused("'u'"):
        da.hsbf.fit(X, terms=FIXED).residuals(da.assign_coords(u=da.u + 1), X)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"terms": hsfd.Smooth(1e-13)}, ["'a'", "grid points", "limit"]),
        ({"terms": hsfd.Smooth(0.1, degree=1, grid=2000, by="f")}, ["coefficients", "limit"]),
        ({"terms": {("a", "b"): hsfd.Interaction(grid=2000)}}, ["a:b", "limit"]),
        ({"terms": hsfd.Smooth(np.linspace(0.1, 1, 1000)), "search": "grid"}, ["limit", "'cbs'"]),
    ],
    ids=["bandwidth", "coefficients", "interaction", "combinations"],
)
def test_huge_requests_are_refused(curves, options, words):
    da, X = curves
    with refused(*words):
        da.hsbf.fit(X.assign(f=list("ghijklmnopqrstuv") * 5), **options)


def test_too_many_folds_are_refused(make_curves):
    da, X = make_curves(25_000)
    with refused("25,000 folds", "number of folds"):
        da.hsbf.fit(X, cv="loo")
