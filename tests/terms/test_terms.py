"""Each kind of term, on responses whose components are known."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hsfd

pytestmark = pytest.mark.filterwarnings("error")

N = 300
RNG = np.random.default_rng(0)
A, B, Z = RNG.uniform(size=(3, N))
F = RNG.choice(["low", "mid", "high"], N, p=[0.5, 0.3, 0.2])
NOISE = RNG.normal(size=N)


def fit_series(y, X, terms=None, **options):
    return xr.DataArray(y, dims="sample").hsbf.fit(X, terms=terms, **options)


@pytest.mark.parametrize(
    "term",
    [
        hsfd.Smooth(degree=1),
        hsfd.Smooth(0.1, degree=1, penalty=0),
        hsfd.Smooth(0.02, degree=1, penalty=2, kernel="triangular"),
        hsfd.Smooth(50, degree=1, kernel="biweight"),
    ],
    ids=repr,
)
def test_degree_one_recovers_a_plane_up_to_the_boundary(term):
    fit = fit_series(1 + 2 * A - 3 * B, {"a": A, "b": B}, term)
    assert_allclose(fit.components["a"], 2 * (fit.components["a"].a - A.mean()), atol=1e-8)
    assert_allclose(fit.derivative("b"), -3, atol=1e-7)


def test_degree_one_recovers_a_line_across_a_gap_and_a_far_tail():
    x = np.r_[A + (A > 0.5), 40.0]
    component = fit_series(2 * x, {"x": x}, hsfd.Smooth(0.1, degree=1)).components["x"]
    assert_allclose(component, 2 * (component.x - x.mean()), atol=1e-7)


@pytest.mark.parametrize("penalty", [None, 0])
@pytest.mark.parametrize("bandwidth", [1e2, 1e5, 1e9])
def test_very_wide_bandwidth_gives_the_least_squares_line(bandwidth, penalty):
    y = np.sin(5 * A) + NOISE
    fit = fit_series(y, {"a": A}, hsfd.Smooth(bandwidth, degree=1, penalty=penalty))
    assert_allclose(fit.predict({"a": A}), np.polyval(np.polyfit(A, y, 1), A), atol=1e-3)


def test_degree_zero_is_biased_at_the_boundary():
    fit = fit_series(A, {"a": A}, hsfd.Smooth(0.2, degree=0))
    assert fit.predict({"a": [A.min()]}).item() > 0.05


@pytest.mark.parametrize("degree", [0, 1])
def test_kernel_terms_solve_the_penalised_equations(degree):
    """One term: a weighted local polynomial fit at each point, tied together by the penalty."""
    h, penalty, grid, y = 0.15, 1.5, np.linspace(0, 1, 21), np.sin(6 * A) + NOISE
    u, s = (A[:, None] - grid) / h, (grid[1] - grid[0]) / h
    kernel = np.maximum(1 - u**2, 0) * np.r_[0.5, np.ones(19), 0.5]
    kernel /= kernel.sum(axis=1, keepdims=True)
    powers = range(degree + 1)
    matrix = np.block([[np.diag((kernel * u ** (j + k)).sum(0)) for k in powers] for j in powers])
    rough = step = np.diff(np.eye(21), axis=0)
    if degree:
        rough = np.block([[step, -s * abs(step) / 2], [0 * step, step]])
    moments = np.concatenate([y @ (kernel * u**j) for j in powers])
    expected = np.linalg.solve(matrix + penalty * rough.T @ rough / s, moments)[:21]
    term = hsfd.Smooth(h, degree=degree, penalty=penalty, grid=21, bounds=(0, 1))
    assert_allclose(fit_series(y, {"a": A}, term).predict({"a": grid}), expected, atol=1e-10)


@pytest.mark.parametrize("solver", ["direct", "backfitting"])
@pytest.mark.parametrize("weights", [np.ones(N), 0.1 + Z], ids=["equal", "weighted"])
@pytest.mark.parametrize(
    ("by", "slopes"),
    [(None, [B]), ("f", [B * np.equal(F, level) for level in set(F)]), ("z", [Z, B * Z])],
    ids=["plain", "by factor", "by number"],
)
def test_parametric_model_equals_least_squares(by, slopes, weights, solver):
    y, root = np.sin(5 * A) + B * (F == "mid") + NOISE, np.sqrt(weights)
    design = np.column_stack([A, *slopes, *(np.equal(F, level) for level in set(F))])
    expected = design @ np.linalg.lstsq(design * root[:, None], y * root)[0]
    X = {"a": A, "b": B, "f": F} | ({"z": Z} if by == "z" else {})
    terms = {"a": hsfd.Linear(), "b": hsfd.Linear(by=by)}
    fit = fit_series(y, X, terms, weights=weights, solver=solver)
    assert_allclose(fit.predict(X), expected, atol=1e-9)
    assert_allclose(fit.summary().edf.sum(), design.shape[1] - 1)


def test_factor_gives_centred_level_means():
    component = fit_series(NOISE, {"f": F}).components["f"]
    expected = pd.Series(NOISE).groupby(F).mean() - NOISE.mean()
    assert_allclose(component.sel(f=list(expected.index)), expected)


def test_categorical_keeps_its_order_and_drops_unused_levels():
    ordered = pd.Categorical(F, ["none", "low", "mid", "high"])
    assert_array_equal(fit_series(NOISE, {"f": ordered}).components["f"].f, ["low", "mid", "high"])


def test_unseen_level_is_named_and_a_missing_one_is_nan():
    fit = fit_series(NOISE, {"f": F})
    assert_array_equal(fit.predict({"f": ["low", None]}).isnull(), [False, True])
    with pytest.raises(ValueError, match=r"'f'.*'extreme'"):
        fit.predict({"f": ["low", "extreme"]})
    with pytest.raises(ValueError, match=r"'f'.*'extreme'"):
        fit.contrast("f", "extreme", "low")


def test_two_valued_number_is_recognised_in_another_precision():
    x = np.where(A > 0.5, 0.1, 0.7)
    fit = fit_series(x, {"x": x.astype("float32")})
    assert_allclose(fit.predict({"x": [0.1, 0.7]}), [0.1, 0.7])


def test_terms_follow_the_dtype():
    X = {
        "number": A,
        "text": F,
        "flag": B > 0.5,
        "binary": (Z > 0.5) * 7,
        "count": np.arange(N) % 5,
    }
    summary = fit_series(NOISE, X, hsfd.Smooth(2, degree=0)).summary()
    assert list(summary.index) == list(X)
    assert list(summary.kind) == ["smooth", *["categorical"] * 3, "smooth"]


@pytest.mark.parametrize("degree", [0, 1])
def test_periodic_component_joins_at_its_ends(degree):
    fit = fit_series(A + 0.1 * NOISE, {"x": 24 * A}, {"x": hsfd.Periodic(24, 3, degree=degree)})
    assert_allclose(fit.predict({"x": [1e-9, 24 - 1e-9, 24, -48]}), 0.5, atol=0.1)
    assert_allclose(fit.contrast("x", 1e-9, 24 - 1e-9), 0, atol=1e-8)
    assert_allclose(fit.contrast("x", 5, 5 + 72), 0, atol=1e-12)


@pytest.mark.parametrize("degree", [0, 1])
def test_periodic_component_turns_with_its_predictor(degree):
    terms = {"x": hsfd.Periodic(24, 3, degree=degree, grid=24)}
    plain, turned = (fit_series(NOISE, {"x": 24 * A + shift}, terms) for shift in (0, 7))
    assert_allclose(turned.components["x"], np.roll(plain.components["x"], 7), atol=1e-10)


@pytest.mark.parametrize("scale", [1e-6, 1.0, 1e6])
def test_varying_coefficient_is_recovered_uncentred(scale):
    z = scale * (1 + Z)
    fit = fit_series(5 + (1 + 2 * A) * z / scale, {"a": A, "z": z}, {"a": hsfd.Smooth(by="z")})
    assert list(fit.components) == ["a"]
    assert_allclose(scale * fit.components["a"], 1 + 2 * fit.components["a"].a, atol=1e-7)
    assert_allclose(fit.intercept, 5)


def test_factor_by_gives_each_level_its_own_curve():
    slopes = {"low": 1.0, "mid": -2.0, "high": 4.0}
    y = pd.Series(F).map(slopes).to_numpy() * A + (F == "mid")
    fit = fit_series(y, {"a": A, "f": F}, {"a": hsfd.Smooth(0.2, degree=1, by="f")})
    assert list(fit.components) == ["a", "f"]
    assert fit.components["a"].dims == ("a", "f")
    # All curves pass through one value at the mean of a, such that the term averages zero.
    shared = -np.mean(pd.Series(F).map(slopes).to_numpy() * (A - A.mean()))
    for level, slope in slopes.items():
        curve = fit.components["a"].sel(f=level)
        assert_allclose(curve, shared + slope * (curve.a - A.mean()), atol=1e-9)
        assert_allclose(fit.derivative("a").sel(f=level), slope)
        assert_allclose(fit.contrast("a", 0.75, 0.25).sel(f=level), slope / 2)


@pytest.mark.parametrize("other", [B, F], ids=["smooth", "factor"])
def test_additive_truth_leaves_an_interaction_near_zero(other):
    y = np.sin(5 * A) + (B**2 if other is B else F == "mid") + 0.1 * NOISE
    fit = fit_series(y, {"a": A, "b": other}, {("a", "b"): hsfd.Interaction()})
    assert fit.components["a:b"].dims == ("a", "b")
    assert fit.summary().share["a:b"] < 0.002


def test_interaction_takes_the_joint_effect_and_leaves_the_main_ones():
    a, b = (axis.ravel() for axis in np.meshgrid(*[np.linspace(-1, 1, 20)] * 2))
    fit = fit_series(2 * a - b + a * b, {"a": a, "b": b}, {("a", "b"): hsfd.Interaction()})
    joint = fit.components["a:b"]
    assert_allclose(fit.derivative("a"), 2, atol=0.05)
    assert abs(joint - joint.a * joint.b).mean() < 0.03


def test_both_solvers_agree_on_every_kind_of_term():
    X = {"a": A, "b": B, "c": A * B + Z, "f": F, "z": NOISE}
    terms = {
        "a": hsfd.Smooth(0.3, degree=1, by="f"),
        "b": hsfd.Periodic(1, 0.2, degree=0),
        "c": hsfd.Smooth(0.5, degree=0, by="z"),
        ("b", "f"): hsfd.Interaction((0.3, None)),
    }
    direct, iterated = (fit_series(Z, X, terms, solver=s) for s in ("direct", "backfitting"))
    for name, component in direct.components.items():
        assert_allclose(iterated.components[name], component, atol=1e-8)


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        (hsfd.Smooth, {"bandwidth": 0}, "bandwidth.*positive"),
        (hsfd.Smooth, {"bandwidth": [0.1, np.nan]}, "bandwidth.*finite"),
        (hsfd.Smooth, {"bandwidth": []}, "1 to 2,000 bandwidths"),
        (hsfd.Smooth, {"bandwidth": np.linspace(1, 2, 5000)}, "1 to 2,000 bandwidths"),
        (hsfd.Smooth, {"degree": 2}, "degree must be 0, 1"),
        (hsfd.Smooth, {"penalty": -1}, "penalty.*at least 0"),
        (hsfd.Smooth, {"kernel": "gaussian"}, "'gaussian'.*'epanechnikov'"),
        (hsfd.Smooth, {"grid": 10**9}, "grid.*2,000"),
        (hsfd.Smooth, {"grid": [0, 0.5, 1]}, "grid.*whole number"),
        (hsfd.Smooth, {"bounds": (0, 1, 2)}, "bounds.*pair"),
        (hsfd.Periodic, {"period": -1}, "period.*positive"),
        (hsfd.Interaction, {"bandwidth": (1, 2, 3)}, "bandwidth.*pair"),
    ],
)
def test_bad_options_are_refused_at_once(term, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        term(**options)


def test_terms_are_immutable_values():
    term = hsfd.Smooth(np.array([0.1, 0.2]), bounds=[0, 1])
    assert {term} == {hsfd.Smooth([0.1, 0.2], bounds=(0, 1))}
    with pytest.raises(AttributeError):
        term.degree = 1


def test_an_interaction_that_cannot_be_tuned_points_to_by():
    X = {"a": np.linspace(0, 1, 404), "site": (np.arange(404) % 101).astype(str)}
    with pytest.raises(ValueError, match="101 levels.*by='site'"):
        fit_series(X["a"], X, {("a", "site"): hsfd.Interaction()})


def test_an_interaction_is_tuned_on_a_fine_grid_too():
    a, b = np.random.default_rng(0).random((2, 300))
    y = np.sin(6 * a) * np.sin(6 * b)
    fit = fit_series(y, {"a": a, "b": b}, {("a", "b"): hsfd.Interaction(grid=50)})
    assert np.std(fit.predict({"a": a, "b": b}) - y) < 0.05
