"""A backtest equals refits by hand, and sees nothing that came later."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import hsfd
from hsfd import Linear, Periodic, Rolling, Smooth

pytestmark = pytest.mark.filterwarnings("ignore:.*(outside|Left out|too few)")

N, START = 90, 66


def record(cells=3, seed=0):
    rng = np.random.default_rng(seed)
    day = xr.DataArray(pd.date_range("2020", periods=N), dims="day")
    x, z, weights = rng.uniform(0, 1, (3, N))
    x[[72, 73, 82]] = 1.1, 1.3, -0.2
    columns = {"x": x, "z": z, "kind": rng.choice(list("ab"), N), "w": 0.5 + weights}
    X = xr.Dataset({name: ("day", own) for name, own in columns.items()}, {"day": day})
    noise = xr.DataArray(rng.normal(size=(N, cells)), dims=("day", "cell"))
    noise = noise.rolling(day=3, min_periods=1).mean()
    return 9 + noise / 3 + 2 * X.x**2 + X.z * (X.kind == "a"), X.assign(t=X.day)


def by_hand(da, X, step, lead=None, **options):
    def fit(stop, **more):
        return da.isel(day=slice(stop)).hsbf.fit(X.isel(day=slice(stop)), **options | more)

    terms, parts = fit(START).terms, []
    for stop in range(START, N, step):
        model, new = fit(stop, terms=terms), slice(stop, stop + step)
        if lead:
            inference = model.infer(da.isel(day=slice(stop)), X.isel(day=slice(stop)))
            parts.append(inference.forecast(X, da, lead=lead).isel(day=new))
        else:
            parts.append(model.predict(X.isel(day=new)))
    return xr.concat(parts, "day").reindex(day=da.day).transpose(*da.dims)


def with_gaps(da):
    gaps = np.random.default_rng(1).uniform(size=da.shape) < 0.2
    gaps[:, 0], gaps[[10, 70]] = True, True
    gaps[:75, 1] = True
    return da.where(~gaps)


@pytest.mark.parametrize(
    ("names", "terms"),
    [
        (["x", "z", "kind", "t"], {"t": Linear()}),
        (["x", "t"], {"t": Periodic("week")}),
        (["x", "t"], None),
        (["x", "kind"], {"x": Smooth(by="kind")}),
        (["x", "z"], {"x": Linear(by="z")}),
        (["x", "z"], {"z": Smooth(by="x")}),
        (["x", "z"], {"x": Smooth(adaptive=True), ("x", "z"): hsfd.Interaction()}),
    ],
    ids=str,
)
def test_a_backtest_equals_refits(names, terms):
    da, X = record()
    options = {"terms": terms, "weights": X.w}
    result = da.hsbf.cross_validate(X[names], Rolling(START, 3), **options)
    expected = by_hand(da, X[names], 3, **options)
    assert_allclose(result.prediction, expected, rtol=1e-9)
    assert_allclose(result.error, ((da - expected) ** 2).mean("cell"), rtol=1e-6)


@pytest.mark.parametrize(("cells", "chunks"), [(4, None), (4, {"day": 20, "cell": 3}), (140, None)])
def test_with_gaps_and_chunks(cells, chunks):
    da, X = record(cells)
    da, X = with_gaps(da), X[["x", "kind"]]
    result = (da.chunk(chunks) if chunks else da).hsbf.cross_validate(X, Rolling(START, 4))
    assert bool(result.prediction.chunks) == bool(chunks)
    assert_allclose(result.prediction, by_hand(da, X, 4), rtol=1e-6)
    assert result.error[70].isnull()


@pytest.mark.parametrize(
    "space", ["positive", "simplex", hsfd.Sobolev("cell"), hsfd.L2(bounds=(None, 10))], ids=str
)
def test_in_other_spaces(space):
    da, X = record()
    da = da.assign_coords(cell=[0.0, 1, 2])
    result = da.hsbf.cross_validate(X[["x"]], Rolling(START, 8), space=space)
    assert_allclose(result.prediction, by_hand(da, X[["x"]], 8, space=space))


@pytest.mark.parametrize("term", [hsfd.Functional(), hsfd.LinearFunctional()], ids=str)
def test_curves_are_reduced_on_each_window(term):
    (da, X), other = record(), record(4, seed=1)[0]
    X = X[["x"]].assign(curve=other.rename(cell="lag"))
    result = da.hsbf.cross_validate(X, Rolling(START, 8), terms={"curve": term})
    assert_allclose(result.prediction, by_hand(da, X, 8, terms={"curve": term}))


@pytest.mark.parametrize(
    ("lead", "step", "space"),
    [(1, 3, "l2"), (2, 8, "simplex"), (1, 8, hsfd.L2(bounds=(9.5, None)))],
)
def test_with_a_lead_it_forecasts(lead, step, space):
    da, X = record(4)
    da, X = with_gaps(da) if space == "l2" else da, X[["x", "kind"]]
    result = da.chunk(day=30).hsbf.cross_validate(X, Rolling(START, step), lead=lead, space=space)
    assert_allclose(result.prediction, by_hand(da, X, step, lead, space=space), rtol=1e-6)


@pytest.mark.parametrize("method", ["sbf", "mean", "knn"])
def test_no_forecast_sees_its_own_response(method):
    da, X = record()
    da = da + np.sin(np.arange(N) / 3)[:, None]
    changed = da.where(da.day < da.day[77], -da)
    one, other = (
        own.hsbf.cross_validate(X[["x"]], Rolling(40, 2), lead=1, method=method).prediction
        for own in (da, changed)
    )
    assert_allclose(one[:78], other[:78], rtol=1e-13)
    assert (one[78] != other[78]).all()


def test_a_large_response_is_learned_from_the_stretches_that_infer_keeps(monkeypatch):
    monkeypatch.setattr("hsfd.budgets.FIELD_BYTES", 1)
    rng = np.random.default_rng(0)
    X = xr.Dataset({"x": ("day", rng.uniform(size=260))})
    da = X.x + xr.DataArray(rng.normal(size=(260, 3)).cumsum(axis=0), dims=("day", "cell"))
    options = {"terms": Linear()}
    found = da.hsbf.cross_validate(X, Rolling(200, 2), lead=1, **options).prediction
    for stop in (200, 202, 258):
        past, earlier = da[:stop], X.isel(day=slice(stop))
        expected = past.hsbf.fit(earlier, **options).infer(past, earlier).forecast(X, da)
        assert_allclose(found[stop : stop + 2], expected[stop : stop + 2], rtol=1e-9)


def test_a_lead_needs_a_backtest_with_regular_stamps():
    da, X = record()
    with pytest.raises(ValueError, match="Rolling"):
        da.hsbf.cross_validate(X[["x"]], 5, lead=1)
    late = da.day + (da.day > da.day[80]) * np.timedelta64(12, "h")
    with pytest.raises(ValueError, match="regular time stamps"):
        da.assign_coords(day=late).hsbf.cross_validate({"x": X.x.values}, Rolling(START), lead=1)


@pytest.mark.parametrize(
    ("terms", "gaps", "lead"),
    [
        (None, False, 1),
        (None, True, None),
        ({"own": Smooth(0.6), "other": Linear()}, False, None),
        ({"own": Smooth(by="kind")}, False, None),
    ],
    ids=str,
)
def test_predictors_by_cell(terms, gaps, lead):
    da, X = record(4)
    own, other = (da.copy(data=x) for x in np.random.default_rng(2).uniform(0, 2, (2, N, 4)))
    own[70, 0], own[71, 0], own[85, 2], other[78, 3] = 2.2, 2.4, -0.3, 2.5
    da, X = da + own**2 - other, X[["z", "kind"]].assign(own=own, other=other)
    if gaps:
        da, X["own"][[5, 80], 3] = with_gaps(da), np.nan
    step = 8 if terms and "other" not in terms else 2
    result = da.hsbf.cross_validate(X.chunk(cell=2), Rolling(START, step), terms=terms, lead=lead)
    assert_allclose(result.prediction, by_hand(da, X, step, lead, terms=terms), rtol=2e-6)


def test_by_cell_in_chunks_too_large_to_load(monkeypatch):
    monkeypatch.setattr("hsfd.budgets.LOAD_BYTES", 0)
    (da, X), own = record(), record(seed=1)[0]
    own[85, 0] = 20
    X = X[["z"]].assign(own=own)
    result = da.chunk(cell=2).hsbf.cross_validate(X.chunk(cell=2), Rolling(START, 12))
    assert result.prediction.chunks
    assert_allclose(result.prediction, by_hand(da, X, 12), rtol=2e-6)


def test_by_cell_sees_no_later_response_and_nothing_that_is_still_constant():
    da, X = record()
    own = record(seed=1)[0]
    X = X[["z"]].assign(own=own, flag=(own > 10.5) * (X.day > X.day[80]) * 1.0)
    one, other = (
        y.hsbf.cross_validate(X, Rolling(START)).prediction
        for y in (da, da.where(da.day < da.day[75], -da))
    )
    assert_allclose(one[:76], other[:76], rtol=1e-12)
    without = da.hsbf.cross_validate(X[["z", "own"]], Rolling(START)).prediction
    assert_allclose(one[:82], without[:82], rtol=1e-6)
    assert one[START:].notnull().all()


def test_members_share_their_dates():
    da, X = record()
    da = xr.concat([da, record(seed=1)[0]], "member").transpose("day", "cell", "member")
    options = {"dim": ("member", "day")}
    result = da.hsbf.cross_validate(X[["x"]], Rolling(START, 8), **options)
    expected = by_hand(da.isel(member=0), X[["x"]], 8) * 0
    terms = da[:START].hsbf.fit(X[["x"]], **options).terms
    for stop in range(START, N, 8):
        fit = da[:stop].hsbf.fit(X[["x"]], terms=terms, **options)
        expected[stop : stop + 8] = fit.predict(X.isel(day=slice(stop, stop + 8)))
    assert_allclose(result.prediction, expected.broadcast_like(da).transpose(*da.dims))
    stacked = da.assign_coords(member=[1, 2]).stack(row=("member", "day"))
    again = stacked.hsbf.cross_validate({"x": np.tile(X.x, 2)}, Rolling("2020-03-07", "8D"))
    assert_allclose(again.error.unstack().T, result.error)


def test_the_yardsticks():
    da, X = record()

    def run(method):
        return da.hsbf.cross_validate(X[["x", "z"]], Rolling(START), method=method).prediction

    assert_allclose(run("mean")[START:], da.cumulative("day").mean().shift(day=1)[START:])
    by_cell = da.hsbf.cross_validate({"own": -da}, Rolling(START), method="mean", dim="day")
    assert_allclose(by_cell.prediction, run("mean"))
    assert_allclose(run("linear"), by_hand(da, X[["x", "z"]], 1, terms=Linear()))


@pytest.mark.parametrize("method", ["sbf", "linear", "nw", "knn"])
@pytest.mark.parametrize("cells", [4, 140])
def test_no_value_sees_a_later_response(method, cells):
    da, X = record(cells)
    da = with_gaps(da).astype(np.float32)
    changed = da.copy()
    changed[74:], changed[74], changed[80, 2] = 20 - da[74:] ** 2, np.nan, np.nan
    one, other = (
        own.hsbf.cross_validate(X[["x", "kind"]], Rolling(START, 4), method=method).prediction
        for own in (da, changed)
    )
    assert_allclose(one[:78], other[:78], rtol=1e-13)
    assert (abs(one - other)[78:, 2] > 0).any()


def test_what_is_still_constant_contributes_nothing():
    da, X = record()
    X = X[["x"]].assign(open=X.day >= X.day[75], solar=(X.z * (X.day > X.day[79])))
    X["kind"] = "day", np.where(np.arange(N) == 70, "new", np.arange(N) % 2)
    result = da.hsbf.cross_validate(X, Rolling(START, 1)).prediction
    terms = da[:START].hsbf.fit(X[["x", "kind"]]).terms

    def fit(stop, names):
        return da[:stop].hsbf.fit(X[names], terms=terms)

    plain = fit(70, ["x", "kind"])
    at = X.isel(day=[70]).assign(kind="0")
    assert_allclose(result[70], plain.predict(at)[0] - plain.components["kind"].sel(kind="0"))
    for stop, names in [(75, ["x", "kind"]), (80, ["x", "kind", "open"]), (88, list(X))]:
        assert_allclose(result[stop], fit(stop, names).predict(X.isel(day=[stop]))[0])


@pytest.mark.parametrize(
    ("labels", "rolling"),
    [
        (pd.date_range("2020", periods=9), Rolling("2020-01-05", "2D")),
        (pd.date_range("2020", periods=9), Rolling(4, np.timedelta64(48, "h"))),
        (pd.date_range("2020", periods=9, tz="Asia/Tokyo"), Rolling("2020-01-05", 2)),
        (pd.date_range("2020", periods=9, tz="Asia/Tokyo"), Rolling("2020-01-04T15:00Z", 2)),
        (xr.date_range("2020-02-26", periods=9, calendar="360_day"), Rolling("2020-02-30", "2D")),
        (pd.date_range("2020", periods=9), Rolling(xr.DataArray(pd.Timestamp("2020-01-05")), 2)),
        (np.arange(1990, 1999), Rolling(1994, 2)),
        (np.arange(1990, 1999), Rolling(4, 2)),
        (list("abcdefghi"), Rolling(4, 2)),
    ],
    ids=lambda value: repr(value)[:40],
)
def test_ways_to_give_the_steps(labels, rolling):
    da = xr.DataArray(2.0 * np.arange(9), {"when": labels}, "when")
    result = da.hsbf.cross_validate({"x": np.arange(9) % 4}, rolling, method="mean")
    assert_allclose(result.prediction, [np.nan] * 4 + [3, 3, 5, 5, 7])


def test_the_order_of_the_samples_does_not_matter():
    da, X = record()
    shuffled = da[np.random.default_rng(0).permutation(N)]
    one, other = (y.hsbf.cross_validate(X[["x"]], Rolling("2020-03-07", 6)) for y in (da, shuffled))
    xr.testing.assert_allclose(one, other.sortby("day"))
    assert_array_equal(one.error.isnull(), np.arange(N) < START)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("2019",), "nothing to train on"),
        ((N,), "nothing to predict"),
        ((2,), "before day=2020-01-03.*too few samples"),
        ((0.5,), "no label"),
        ((START, 0), "positive count"),
        ((None,), "one date or number"),
        (("2020-03-01T00:00Z",), "time zone"),
    ],
)
def test_bad_steps_are_refused(arguments, message):
    da, X = record()
    with pytest.raises(ValueError, match=message):
        da.hsbf.cross_validate(X[["x"]], Rolling(*arguments))


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
@pytest.mark.parametrize(("step", "months"), [("MS", 1), ("2MS", 2), ("QS", 3)])
def test_a_step_of_calendar_months(calendar, step, months):
    time = xr.date_range("2001", periods=300, calendar=calendar)
    da = xr.DataArray(np.arange(300.0), {"time": time})
    rolling = hsfd.Rolling("2001-03-01", step)
    found = da.hsbf.cross_validate({"x": da.values}, rolling, method="mean").prediction
    month = da.time.dt.month.values
    seen = np.searchsorted(month, month - (month - 3) % months)
    np.testing.assert_allclose(found, np.where(month < 3, np.nan, (seen - 1) / 2))
