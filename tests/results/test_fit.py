"""The members of a fit."""

import copy
import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hsfd

pytestmark = pytest.mark.filterwarnings("error")

FIXED = hsfd.Smooth(0.25, degree=1)
BEYOND = {"a": [0.5, 1.5, -1.0, 2.0], "b": [0.5, 0.5, 0.5, 3.0]}


@pytest.fixture
def fit(curves):
    da, X = curves
    return da.hsbf.fit(X, terms=FIXED)


@pytest.fixture
def plane(curves):
    """The exact fit of 2 a - b."""
    _, X = curves
    return xr.DataArray((2 * X.a - X.b).to_numpy(), dims="sample").hsbf.fit(X, terms=FIXED)


def fitted_values(fit, X, name):
    return fit.components[name].interp({name: X[name].to_numpy()})


def test_results_are_labelled_like_the_data(daily):
    da, X = daily
    fit = da.hsbf.fit(X, terms=FIXED)
    assert fit.bandwidths == {"a": 0.25, "b": 0.25}
    assert fit.intercept.dims == ("u",)
    assert fit.components["a"].dims == ("a", "u")
    assert_allclose(fit.components["a"].a[[0, -1]], [X.a.min(), X.a.max()])
    xr.testing.assert_equal(fit.predict(X).coords.to_dataset(), da.coords.to_dataset())
    assert fit.predict(X).attrs["units"] == fit.components["a"].attrs["units"] == "MW"


def test_results_inherit_no_packing(curves):
    da, X = curves
    da.encoding.update(dtype="int16", scale_factor=0.1)
    da.attrs["valid_range"] = [0, 1]
    fit = da.hsbf.fit(X, terms=FIXED)
    for result in (fit.intercept, fit.components["a"], fit.predict(X), fit.residuals(da, X)):
        assert not result.encoding
        assert "valid_range" not in result.attrs


def test_residuals_and_mse(curves, fit, squared_norms):
    da, X = curves
    expected = da - fit.predict(X).values
    assert_allclose(fit.residuals(da, X), expected, atol=1e-12)
    assert_allclose(fit.mse(da, X), squared_norms(expected).mean())


@pytest.mark.parametrize("weights", [None, np.linspace(0.2, 3, 80)], ids=["equal", "weighted"])
@pytest.mark.parametrize(
    "term", [FIXED, hsfd.Smooth(0.2, degree=0, penalty=0), hsfd.Linear()], ids=repr
)
class TestSummary:
    @pytest.fixture
    def refit(self, curves, term, weights):
        """Fit any response on some of the predictors."""
        terms = {"a": term, "b": FIXED}
        return lambda da, names="ab": da.hsbf.fit(
            curves[1][list(names)],
            dim="sample",
            terms={j: terms[j] for j in names},
            weights=weights,
        )

    def test_edf_is_the_trace_of_the_hat_matrix(self, curves, refit):
        da, X = curves
        impulses = refit(xr.DataArray(np.eye(len(X)), dims=("sample", "impulse")))
        traces = [np.trace(fitted_values(impulses, X, name)) for name in X]
        assert_allclose(refit(da).summary().edf, traces, rtol=1e-8)

    def test_share_is_a_ratio_of_mean_squared_norms(self, curves, refit, weights, squared_norms):
        da, X = curves
        fit = refit(da)
        centred = da - np.average(da, axis=0, weights=weights)
        parts = [*(fitted_values(fit, X, name) for name in X), centred]
        *squares, total = (np.average(squared_norms(part), weights=weights) for part in parts)
        assert_allclose(fit.summary().share, np.divide(squares, total), rtol=1e-8)

    def test_concurvity_is_an_r_squared_on_the_others(self, curves, refit, weights, squared_norms):
        da, X = curves
        fit = refit(da)
        for name, other in ("ab", "ba"):
            own = da.copy(data=fitted_values(fit, X, name).values)
            misfit = squared_norms(refit(own, other).residuals(own, X))
            spread = squared_norms(own - np.average(own, axis=0, weights=weights))
            expected = 1 - np.average(misfit, weights=weights) / np.average(spread, weights=weights)
            assert_allclose(fit.summary().concurvity[name], expected, atol=1e-8)


@pytest.mark.parametrize(
    "term", [hsfd.Linear(by="f"), hsfd.Smooth(0.3, degree=1, by="f")], ids=repr
)
def test_factor_is_not_entangled_with_its_own_curves(curves, term):
    """The curves are centred within each level, so they cannot stand in for the level means."""
    da, X = curves
    fit = da.hsbf.fit(X[["a"]].assign(f=list("xy") * 40), terms={"a": term})
    assert fit.summary().concurvity["f"] < 0.01


def test_repr_states_the_measure_the_samples_and_the_rule(curves):
    da, X = curves
    fit = da.hsbf.fit(X, terms=FIXED, cv=4)
    facts = ["trapezoid", "80 used", "0 left out", "4 shuffled folds", "edf", "concurvity"]
    for text in (repr(fit), fit._repr_html_()):
        assert [fact for fact in facts if fact not in text] == []
        assert f"{fit.selection.cv_error.item():.5g}" in text


def test_html_shows_names_as_text(curves):
    da, X = curves
    da = da.rename("<i>y").rename(u="<i>u", sample="<i>s")
    x = xr.DataArray(X.a.to_numpy(), dims="<i>s", name="<i>a", attrs={"units": "<i>K"})
    html = da.hsbf.fit(x, terms=FIXED)._repr_html_()
    assert "<i>" not in html
    assert all(f"&lt;i&gt;{name}" in html for name in "yusaK")


def test_contrast_is_a_difference_of_predictions(fit):
    high, low = fit.predict({"a": [0.83, 0.21], "b": [0.5, 0.5]}).values
    assert_allclose(fit.contrast("a", 0.83, 0.21), high - low, atol=1e-12)


@pytest.mark.parametrize("term", [hsfd.Smooth(), hsfd.Periodic(40)], ids=repr)
def test_derivative_follows_the_true_slope(term):
    x, rate = np.linspace(0, 40, 400), 2 * np.pi / 40
    fit = xr.DataArray(np.sin(rate * x), dims="sample").hsbf.fit({"x": x}, terms={"x": term})
    slope = fit.derivative("x")
    assert_allclose(slope, rate * np.cos(rate * slope.x), atol=0.02 * rate)


def test_unknown_term_lists_the_known_ones(fit):
    with pytest.raises(KeyError, match=r"'c'.*'a', 'b'"):
        fit.components["c"]


def test_holding_at_the_edge_warns_once_and_counts_rows(curves, plane):
    _, X = curves
    with pytest.warns(UserWarning, match="3 of 4 rows") as caught:
        held = plane.predict(BEYOND, extrapolate="hold")
    assert [warning.filename for warning in caught] == [__file__]
    a, b = (np.clip(BEYOND[name], X[name].min(), X[name].max()) for name in X)
    assert_allclose(held, 2 * a - b)


def test_other_ways_to_extrapolate(plane):
    assert_allclose(plane.predict(BEYOND, extrapolate="linear"), [0.5, 2.5, -2.5, 1.0])
    assert_allclose(plane.predict(BEYOND, extrapolate="nan"), [0.5, np.nan, np.nan, np.nan])
    with pytest.raises(ValueError, match=r"3 of 4 rows.*'a'.*'b'.*extrapolate="):
        plane.predict(BEYOND, extrapolate="raise")
    with pytest.raises(ValueError, match=r"extrapolate.*'clip'"):
        plane.predict(BEYOND, extrapolate="clip")


@pytest.mark.parametrize("extrapolate", ["hold", "linear", "nan", "raise"])
def test_linear_term_always_continues(extrapolate):
    x = np.arange(10.0)
    fit = xr.DataArray(3 * x, dims="sample").hsbf.fit({"x": x}, terms={"x": hsfd.Linear()})
    assert_allclose(fit.predict({"x": [-5, 100]}, extrapolate=extrapolate), [-15, 300])


def test_row_with_a_missing_predictor_is_nan(plane):
    predicted = plane.predict({"a": [0.5, np.nan, 0.5], "b": [0.25, 0.5, np.nan]})
    assert_allclose(predicted, [0.75, np.nan, np.nan])


def test_predict_takes_predictors_by_name_and_ignores_others(curves, fit):
    _, X = curves
    assert_array_equal(fit.predict(X[["b", "a"]].assign(c=np.inf)), fit.predict(X))
    with pytest.raises(ValueError, match="'b'"):
        fit.predict(X[["a"]])


def test_predicting_no_rows_gives_an_empty_result(curves, fit):
    assert fit.predict(curves[1][:0]).shape == (0, 5)


def test_fit_cannot_be_changed_through_its_members(curves):
    da, X = curves
    fit = da.hsbf.fit(X, cv=3, solver="backfitting")
    before = copy.deepcopy(fit)
    with pytest.raises(AttributeError):
        fit.intercept = 0
    with pytest.raises(TypeError):
        fit.components["a"] = 0
    for result in (fit.intercept, fit.components["a"], fit.derivative("a")):
        result.values[...] = 0
        result.attrs["units"] = result.u.attrs["units"] = "changed"
    for table in (fit.selection, fit.convergence, fit.summary()):
        table.iloc[:, -1] = 0.0
    xr.testing.assert_identical(fit.predict(X), before.predict(X))
    xr.testing.assert_identical(fit.components["a"], before.components["a"])
    pd.testing.assert_frame_equal(fit.selection, before.selection)
    pd.testing.assert_frame_equal(fit.convergence, before.convergence)


def test_inputs_are_neither_changed_nor_kept(curves):
    da, X = curves
    inputs = da, {name: X[name].to_numpy(copy=True) for name in X}, np.linspace(1, 5, len(X))
    originals = copy.deepcopy(inputs)
    fit = da.hsbf.fit(inputs[1], weights=inputs[2])
    fit.residuals(da, inputs[1])
    xr.testing.assert_identical(da, originals[0])
    np.testing.assert_equal(inputs[1:], originals[1:])
    predicted = fit.predict(X)
    da.values[:] = inputs[1]["a"][:] = inputs[2][:] = 0
    xr.testing.assert_identical(fit.predict(X), predicted)
    assert_array_equal(fit.weights, originals[2])


def test_pickled_fit_predicts_the_same(daily):
    da, X = daily
    X = X.assign(day=X.index, weekend=X.index.day_of_week > 4)
    terms = {"day": hsfd.Periodic("week"), ("a", "weekend"): hsfd.Interaction()}
    fit = da.hsbf.fit(X, terms=terms)
    predicted, restored = fit.predict(X), pickle.loads(pickle.dumps(fit))
    xr.testing.assert_identical(restored.predict(X), predicted)
    assert repr(restored) == repr(fit)


def test_fit_does_not_grow_with_the_samples(make_curves):
    few, many = (make_curves(n) for n in (300, 3000))
    small, large = (len(pickle.dumps(da.hsbf.fit(X, terms=FIXED))) for da, X in (few, many))
    assert large < 1.1 * small
