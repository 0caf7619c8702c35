"""Taking a fit apart: `decompose`, `remove`, `score` and `difference`."""

from functools import reduce

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

pytestmark = pytest.mark.filterwarnings("ignore:.* outside the")

SPACES = [
    hsfd.L2("u"),
    hsfd.Positive("u"),
    hsfd.Sobolev("u"),
    hsfd.Quantiles("u"),
    hsfd.Simplex("u"),
    hsfd.Simplex("u", metric="euclidean"),
    hsfd.Density("u"),
]
TERMS = {
    "x": hsfd.Smooth(0.3, degree=1, by="weekend"),
    "z": hsfd.Smooth(0.3, degree=0),
    "season": hsfd.Periodic("year", bandwidth=60, degree=0),
    ("z", "season"): hsfd.Interaction(bandwidth=(0.5, 120)),
}
NAMES = {"x", "z", "season", "weekday", "z:season"}


@pytest.fixture(scope="module")
def record():
    """Rising positive curves at two sites, one of which lacks the days of high x."""
    rng = np.random.default_rng(0)
    time = pd.date_range("2020-01-01", periods=150, freq="5D", name="time")
    X = pd.DataFrame(rng.uniform(size=(150, 2)), time, ["x", "z"])
    X = X.assign(season=time, weekday=time.day_name(), weekend=time.day_of_week > 4)
    signal = X.x * (1 + X.weekend) + X.z * np.cos(time.day_of_year / 58)
    values = np.multiply.outer(signal.values, [[1, 2, 4], [2, 1, 3]]) + rng.normal(size=(150, 2, 3))
    coords = {"time": time, "site": ["a", "b"], "u": [0.1, 0.4, 0.9]}
    da = xr.DataArray(values + np.array([20, 40, 60]), coords, name="y", attrs={"units": "MW"})
    da[X.x.values > 0.8, 1] = np.nan
    return da, X


@pytest.fixture(scope="module", params=SPACES, ids=repr)
def any_fit(request, record):
    return record[0].hsbf.fit(record[1], terms=TERMS, space=request.param)


@pytest.fixture(scope="module")
def fit(record):
    return record[0].hsbf.fit(record[1], terms=TERMS)


def same(first, second, tolerance=1e-9):
    assert_allclose(first.transpose(*second.dims), second, atol=tolerance)


def test_the_effects_add_up_to_the_prediction(any_fit, record):
    X = record[1].assign(x=1.3 * record[1].x)
    effects = any_fit.decompose(X)
    assert set(effects) == NAMES
    same(reduce(any_fit.space.add, effects.values(), any_fit.intercept), any_fit.predict(X))


def test_removing_terms_subtracts_their_effects(any_fit, record):
    da, X = record
    space, effects = any_fit.space, any_fit.decompose(X)
    responses = space.add(any_fit.residuals(da, X), any_fit.predict(X))  # normalised, if need be
    left = any_fit.remove(da, X[["x", "weekend", "season"]], ["x", "season"])
    same(left, space.subtract(responses, space.add(effects.x, effects.season)))
    assert left.attrs.get("units") == any_fit.intercept.attrs.get("units")


def test_a_difference_is_that_of_two_predictions(any_fit):
    held = {"season": "2021-01-15", "weekend": True}
    a, b = held | {"x": 1.2, "z": 0.9}, held | {"x": 0.3, "z": 0.1}
    at_a, at_b = (any_fit.predict(s | {"weekday": "Sunday"}).squeeze("time") for s in (a, b))
    change = any_fit.difference(a, b)
    assert change.dims == ("site", "u")
    same(change, any_fit.space.subtract(at_a, at_b))


def test_scores_match_brute_force(any_fit, record):
    da, X = record
    da, X = 1.1 * da[40:], X.assign(z=X.z.where(X.z > 0.1))

    def flat(values):
        if isinstance(any_fit.space, hsfd.Positive):
            return np.log(values)
        if getattr(any_fit.space, "metric", "euclidean") == "euclidean":
            return values
        measure = any_fit.space.measure(values)
        return np.log(values) - np.log(values).weighted(measure).mean("u")

    residuals, effects = any_fit.residuals(da, X), any_fit.decompose(X)
    errors, responses = flat(residuals), flat(any_fit.space.add(residuals, any_fit.predict(X[40:])))
    scores = any_fit.score(da, X)
    same(scores["count"], errors.count("time"))
    same(scores.bias, -errors.mean("time"))
    same(scores.rmse, (errors**2).mean("time") ** 0.5)
    same(scores.r2, 1 - (errors**2).mean("time") / responses.var("time"))
    for name in NAMES:
        left = errors + flat(effects[name])
        same(scores.explained.sel(term=name), 1 - errors.var("time") / left.var("time"))


def test_an_effect_is_its_component_at_the_predictor(fit):
    effects = fit.decompose({"z": [0.2, np.nan, 0.5]}, "z")
    assert list(effects) == ["z"]
    assert_allclose(effects.z, fit.components["z"].interp(z=[0.2, np.nan, 0.5]))
    assert effects.z.attrs == {"long_name": "effect of z on y", "units": "MW"}


def test_a_tuple_is_an_interaction_if_there_is_one(fit, record):
    assert list(fit.decompose(record[1], ("z", "season"))) == ["z:season"]
    assert list(fit.decompose(record[1], ("x", "season"))) == ["x", "season"]


def test_rows_beyond_the_data_are_reported(fit, record):
    X = record[1].assign(x=2.0, z=2.0)
    with pytest.warns(UserWarning, match="150 of 150 rows") as caught:
        fit.score(record[0], X)
    assert len(caught) == 1
    effects = fit.decompose(X, extrapolate="nan")
    assert effects.x.isnull().all()
    assert effects.season.notnull().all()


def test_terms_named_like_coordinates(record):
    da = record[0].assign_coords(x=("time", record[1].x))
    X = {"time": da.time, "x": da.x}
    effects = da.hsbf.fit(X, terms={"time": hsfd.Linear(), "x": hsfd.Linear()}).decompose(X)
    assert list(effects.data_vars) == ["time_effect", "x"]


def test_what_is_left_keeps_the_labels_of_the_response(fit, record):
    da, X = record
    da = da.assign_coords(run=2, month=da.time.dt.month).transpose("u", "time", "site")
    left = fit.remove(da, X, "z")
    assert (left.name, left.dims) == ("y", da.dims)
    assert left.coords.identical(da.coords)


def test_bounds_do_not_clip_what_is_removed(record):
    da, X = record
    terms = {"x": hsfd.Linear()}
    free, bounded = (
        da.hsbf.fit(X[["x"]], terms=terms, space=hsfd.L2(bounds=b)) for b in (None, (0, None))
    )
    same(bounded.remove(da, X, "x"), free.remove(da, X, "x"))
    same(bounded.decompose(X).x, free.decompose(X).x)


def test_a_cell_that_is_empty_or_constant_explains_nothing(record):
    da, X = record[0].copy(), record[1][["x"]]
    da[:, 0, 0], da[:, 0, 1] = np.nan, 1013.1
    scores = da.hsbf.fit(X, terms={"x": hsfd.Linear()}).score(da, X).isel(site=0)
    assert scores["count"].values.tolist() == [0, 150, 150]
    assert scores.r2.isnull().values.tolist() == [True, True, False]
    assert scores.explained.isnull().values.tolist() == [[True, True, False]]


def test_a_season_is_a_date_a_string_or_a_phase(fit):
    seasons = ["2021-01-15", pd.Timestamp("1990-01-15"), np.datetime64("2021-01-15"), 15]
    found = [fit.difference({"z": 0.9, "season": s}, {"z": 0.1, "season": s}) for s in seasons]
    for change in found[1:]:
        same(change, found[0])
    assert found[0].long_name == "change in y from z = 0.1 to 0.9"
    months = xr.DataArray([15, 196], {"month": [1, 7]})
    both = fit.difference({"z": 0.9, "season": months}, {"z": 0.1, "season": months})
    same(both.sel(month=1), found[0])


def test_a_nested_factor_changes_by_its_whole_difference(fit):
    change = fit.difference({"x": 0.5, "weekend": True}, {"x": 0.5, "weekend": False})
    same(change, fit.contrast("x", (0.5, True), (0.5, False)))


def test_equal_settings_differ_by_nothing(fit):
    assert (fit.difference({"z": 0.5}, {"z": 0.5}) == 0).all()


@pytest.mark.parametrize(
    ("a", "b", "message"),
    [
        ({"z": 1}, {"z": 0}, "'z:season', so it depends on 'season'"),
        ({"z": 1, "season": 1}, {"z": 0}, "Only one setting has 'season'"),
        ({"zz": 1}, {"zz": 0}, "no predictor 'zz'"),
        ({"season": np.nan, "z": 0.5}, {"season": 1, "z": 0.5}, "missing value of 'season'"),
        ({"season": [1, 2], "z": 0.5}, {"season": [1, 2, 3], "z": 0.5}, "same rows"),
        ({"weekday": []}, {"weekday": "Monday"}, "empty"),
        (1, 0, "mapping"),
    ],
)
def test_bad_settings_are_refused(fit, a, b, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fit.difference(a, b)


@pytest.mark.parametrize(("terms", "message"), [("w", "no term 'w'"), ([], "empty")])
def test_bad_terms_are_refused(fit, record, terms, message):
    with pytest.raises(ValueError, match=message):
        fit.remove(*record, terms)


def test_a_saved_fit_reads_the_same(fit, record, reopened):
    xr.testing.assert_allclose(reopened(fit).score(*record), fit.score(*record))


def test_chunked_data_stay_lazy_and_are_read_once(fit, record):
    da, X = record
    reads = []

    def read(block):
        reads.append(block.size)
        return block

    lazy = da.chunk(time=40, site=1)
    lazy = lazy.copy(data=lazy.data.map_blocks(read, meta=np.empty((0, 0, 0))))
    chunked = lazy.hsbf.fit(X, terms=TERMS)
    settings = {"z": 0.9, "season": 15}, {"z": 0.1, "season": 15}
    for call, size in [
        (lambda fit, da: fit.score(da, X), da.size),
        (lambda fit, da: fit.remove(da, X, "x"), da.size),
        (lambda fit, _: fit.decompose(X), 0),
        (lambda fit, _: fit.difference(*settings), 0),
    ]:
        reads.clear()
        result = call(chunked, lazy)
        assert dask.is_dask_collection(result)
        assert not reads
        xr.testing.assert_allclose(result.compute(), call(fit, da))
        assert sum(reads) == size


def test_several_sample_dimensions(record):
    da, X = record
    runs = xr.concat([da, da + 1], pd.Index(["r1", "r2"], name="member"))
    X = xr.Dataset({"x": X.x.to_xarray() * xr.DataArray([1, 2], [runs.member]), "z": X.z})
    fit = runs.hsbf.fit(X, dim=("member", "time"), terms=hsfd.Smooth(0.4, degree=1))
    effects, errors = fit.decompose(X), fit.residuals(runs, X)
    same(fit.intercept + effects.x + effects.z, fit.predict(X))
    same(fit.remove(runs, X, "z"), runs - effects.z)
    same(fit.score(runs, X).rmse, (errors**2).mean(["member", "time"]) ** 0.5)
    same(fit.difference({"z": 0.8}, {"z": 0.2}), fit.contrast("z", 0.8, 0.2))


@pytest.mark.parametrize(
    "term", [hsfd.Functional(2), hsfd.LinearFunctional(), hsfd.Metric()], ids=repr
)
def test_a_curve_predictor_is_one_term(record, term):
    da, X = record
    curves = da.isel(site=0, drop=True).rename(u="v")
    da, X = da.isel(site=1, drop=True).dropna("time"), {"curve": curves, "z": X.z}
    fit = da.hsbf.fit(X, terms={"curve": term})
    effects = fit.decompose(X)
    assert set(effects) == set(fit.score(da, X).term.values) == {"curve", "z"}
    same(fit.intercept + effects.curve + effects.z, fit.predict(X))
    same(fit.remove(da, {"z": X["z"]}, "z"), da - effects.z)
    change = fit.difference({"curve": curves[3]}, {"curve": curves.mean("time")})
    mean = fit.decompose({"curve": curves.mean("time").expand_dims("time")}, "curve").curve[0]
    same(change, effects.curve[3] - mean)


def test_a_predictor_by_cell(record):
    da, X = record
    local = da.copy(data=np.random.default_rng(1).uniform(size=da.shape)).drop_attrs() * da.u
    da, X = da + 10 * local**2, {"local": local, "z": X.z}
    fit = da.hsbf.fit(X, dim="time")
    effects, errors = fit.decompose(X), fit.residuals(da, X)
    same(fit.intercept + effects.local + effects.z, fit.predict(X))
    same(fit.remove(da, {"local": local}, "local"), da - effects.local)
    explained = 1 - errors.var("time") / (errors + effects.local).var("time")
    for response, predictors in [(da, X), (da.chunk(time=50), X | {"local": local.chunk(u=1)})]:
        same(fit.score(response, predictors).explained.sel(term="local"), explained)
    high = local.quantile(0.9, "time").drop_vars("quantile")
    same(fit.difference({"local": high}, {"local": 0.05}), fit.contrast("local", high, 0.05))


def test_a_scalar_coordinate_follows_the_data_at_hand():
    rng = np.random.default_rng(1)
    dims, coords = ("member", "time"), {"member": ["a", "b"], "height": 2.0}
    data = xr.Dataset({name: (dims, rng.uniform(size=(2, 40))) for name in "xy"}, coords)
    a, b = data.sel(member="a"), data.sel(member="b")
    fit = a.y.hsbf.fit(a[["x"]], terms={"x": hsfd.Linear()})

    def scalars(result):
        return {name: own.item() for name, own in result.coords.items() if not own.ndim}

    for result in (
        fit.predict(b),
        fit.predict({"x": b.x}),
        fit.decompose(b),
        fit.residuals(b.y, {"x": b.x.values}),
        fit.remove(b.y, b, "x"),
        fit.score(b.y, b),
    ):
        assert scalars(result) == {"member": "b", "height": 2}
    assert scalars(fit.predict({"x": [0.5]})) == {"member": "a", "height": 2}
    assert scalars(fit.predict(b.assign_coords(height=10.0))) == {"member": "b"}
    assert scalars(fit.residuals(b.y.reset_coords(drop=True), b)) == {}


@pytest.mark.parametrize("gaps", [0, 0.1])
def test_scores_of_a_large_record_match_brute_force(gaps):
    rng = np.random.default_rng(2)
    X = pd.DataFrame(rng.uniform(size=(1500, 2)), columns=["x", "z"]).assign(k=np.arange(1500) % 3)
    values = 1e4 + np.outer(np.sin(4 * X.x) * (1 + X.k) + X.z, np.arange(70) / 9)
    da = xr.DataArray(values + rng.normal(size=values.shape), dims=("sample", "cell"))
    da[:, 5] = np.nan
    terms = {"x": hsfd.Smooth(0.2, by="k"), "z": hsfd.Linear(), "k": hsfd.Categorical()}
    # The first cells have a shorter range of x, which the data that are scored go beyond.
    fit = da.where((X.x.values[:, None] < 0.8) | (da.cell.values > 9)).hsbf.fit(X, terms=terms)
    da, X = da.where(rng.random(da.shape) >= gaps), X.assign(x=1.1 * X.x)
    errors, explained = fit.residuals(da, X), fit.score(da, X).explained
    for name, effect in fit.decompose(X).items():
        same(explained.sel(term=name), 1 - errors.var("sample") / (errors + effect).var("sample"))


def test_a_single_difference_of_a_scalar_response():
    x = np.linspace(0, 1, 20)
    fit = xr.DataArray(3 * x, dims="sample").hsbf.fit({"x": x}, terms={"x": hsfd.Linear()})
    assert float(fit.difference({"x": 0.75}, {"x": 0.25})) == pytest.approx(1.5)


def test_a_cell_may_be_missing_from_a_whole_chunk(monkeypatch):
    monkeypatch.setattr(hsfd.budgets, "CHUNK_BYTES", 8 * 1000 * 70)
    rng = np.random.default_rng(3)
    X = {"x": rng.uniform(size=2000)}
    da = xr.DataArray(X["x"][:, None] + rng.normal(size=(2000, 70)), dims=("sample", "cell"))
    fit = da.hsbf.fit(X, terms=hsfd.Smooth(0.3))
    da[:1000, 4] = np.nan
    xr.testing.assert_allclose(fit.score(da.chunk(sample=1000), X), fit.score(da, X))


def test_a_difference_does_not_pair_one_day_with_another_of_the_same_days():
    x = xr.DataArray(np.linspace(0, 1, 9), {"day": np.arange(9)})
    fit = (2 * x).hsbf.fit({"x": x}, terms=hsfd.Linear())
    np.testing.assert_allclose(fit.difference({"x": x[4:8]}, {"x": x[:4]}), 1)
    with pytest.raises(ValueError, match="different orders"):
        fit.difference({"x": x}, {"x": x[::-1]})
