"""Which row, period and instant a label stands for, along every route into a fit."""

import datetime as dt
import zoneinfo

import dateutil.tz
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd
from hsfd.inputs import times
from hsfd.inputs.samples import match_samples

LINE = {"x": hsfd.Linear()}
BOUNDS = {"bounds": "time_bnds"}
CLOCK = pd.date_range("2021-03-20", periods=240, freq="h")
ZONED = CLOCK.tz_localize("Asia/Kolkata")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def series(values, time, attrs=None):
    return xr.DataArray(values, {"time": time}, "time").assign_coords(
        time=xr.DataArray(time, dims="time", attrs=attrs).variable
    )


def slope(fit):
    return float(fit.contrast("x", 1, 0))


def test_a_default_index_matches_a_subset_in_every_role(rng):
    frame = pd.DataFrame({"x": rng.normal(size=60), "w": np.arange(60) % 2, "k": np.arange(60) % 3})
    rows = rng.permutation(60)[:40]
    values = 3 * frame.x.to_numpy() + 50 * (frame.w.to_numpy() == 0)
    y = xr.DataArray(np.outer(values[rows], [1, 1]), {"row": rows}, ("row", "cell"))
    fit = y.hsbf.fit(frame[["x"]], terms=LINE, weights=frame.w, cv=frame.k)
    np.testing.assert_allclose(fit.contrast("x", 1, 0), 3)
    np.testing.assert_allclose(fit.residuals(y, frame)[:, 0], 50 * (rows % 2 == 0), atol=1e-9)


@pytest.mark.parametrize("labels", [[3, 2, 1], [2.0, 1.0, 0.0], [1, 0, -1]])
def test_a_default_index_is_positional_for_other_labels(labels):
    y = xr.DataArray(np.zeros(3), {"s": labels})
    assert list(match_samples(y, {"x": pd.Series([5, 6, 7])}).predictors["x"].values) == [5, 6, 7]


def test_columns_of_one_frame_agree_under_an_unlabelled_response():
    a = pd.Series([5, 6, 7])
    found = match_samples(xr.DataArray(np.zeros(3)), {"a": a, "b": a.iloc[[2, 0, 1]]}).predictors
    assert list(found["a"].values) == list(found["b"].values) == [5, 6, 7]


@pytest.mark.parametrize("align", ["exact", "day"])
@pytest.mark.parametrize(("own", "other"), [(CLOCK, ZONED), (ZONED, CLOCK)])
def test_zones_do_not_mix_in_matching(rng, own, other, align):
    y, x = series(rng.random(240), own), pd.Series(rng.random(240), other)
    plain = {"x": x.to_numpy()}
    pairs = pd.MultiIndex.from_product([[0], own], names=["member", "time"])
    stacked = xr.DataArray(y.values, xr.Coordinates.from_pandas_multiindex(pairs, "s"), "s")
    for call in (
        lambda: y.hsbf.fit({"x": x}, align=align),
        lambda: y.hsbf.fit(plain, weights=x, align=align),
        lambda: y.hsbf.cross_validate(plain, x > 0.5, align=align),
        lambda: stacked.hsbf.fit({"x": pd.concat({0: x})}, align=align),
    ):
        with pytest.raises(ValueError, match="time zone.*tz_localize"):
            call()


@pytest.mark.parametrize(
    "term", [hsfd.Linear(), hsfd.Periodic("day", 4), hsfd.Periodic("12h", 0.1)]
)
@pytest.mark.parametrize(("own", "other"), [(CLOCK, ZONED), (ZONED, CLOCK)])
def test_zones_do_not_mix_between_training_and_new_data(rng, term, own, other):
    fit = series(rng.random(240), own).hsbf.fit({"t": own}, terms={"t": term})
    text = [stamp.isoformat() for stamp in own[:3]]
    np.testing.assert_allclose(fit.predict({"t": text}), fit.predict({"t": own[:3]}))
    assert float(fit.contrast("t", own[2], text[2])) == 0
    for new in (other, [other[0].isoformat()], [own[0], other[1]], [text[0], str(other[1])]):
        with pytest.raises(ValueError, match="time zone"):
            fit.predict({"t": new})
    with pytest.raises(ValueError, match="time zone"):
        fit.contrast("t", other[5], other[0])


@pytest.mark.parametrize(("align", "freq"), [("day", "D"), ("month", "MS"), ("year", "YS")])
@pytest.mark.parametrize(
    "kind", [{}, {"tz": "Europe/Oslo"}, {"calendar": "360_day", "use_cftime": True}]
)
def test_stamps_on_the_edge_need_their_end_named(rng, align, freq, kind):
    edges = xr.date_range("1990-03-10" if align == "day" else "1990", periods=41, freq=freq, **kind)
    x = series(rng.normal(size=41), edges)
    y = series(2 * x.values[:-1], edges[1:], BOUNDS)
    with pytest.raises(ValueError, match="stamps='end'"):
        y.hsbf.fit({"x": x}, align=align)
    options = {"terms": LINE, "align": align, "stamps": "end"}
    fit = y.hsbf.fit({"x": x}, weights=x[:-1] * 0 + 1, **options)
    assert slope(fit) == pytest.approx(2)
    residuals = fit.residuals(y, {"x": x})
    np.testing.assert_allclose(residuals, 0, atol=1e-9)
    assert residuals.indexes["time"].equals(edges[1:])
    assert fit.mse(residuals + y.values, {"x": x}) == pytest.approx(0, abs=1e-15)
    assert y.hsbf.cross_validate({"x": x}, 4, **options).error.max() < 1e-15
    # The predictor may be the one with such stamps.
    assert slope(x[:-1].hsbf.fit({"x": y}, **options)) == pytest.approx(0.5)
    assert abs(slope(y.hsbf.fit({"x": x}, **options | {"stamps": "start"}))) < 1


def test_bounds_are_found_in_the_encoding_and_in_a_stacked_level(rng):
    edges = pd.date_range("2000", periods=31, freq="MS", name="time")
    x = pd.Series(rng.normal(size=31), edges)
    y = series(2 * x.to_numpy()[:-1], edges[1:])
    y.time.encoding["bounds"] = "time_bnds"
    stacked = series(y.values, edges[1:], BOUNDS).expand_dims(member=2).stack(s=("member", "time"))
    for response, column in [(y, x), (stacked, x), (stacked, pd.concat({0: x, 1: x}))]:
        with pytest.raises(ValueError, match="stamps"):
            response.hsbf.fit({"x": column}, align="month")
        fit = response.hsbf.fit({"x": column}, terms=LINE, align="month", stamps="end")
        assert slope(fit) == pytest.approx(2)


def test_finer_stamps_follow_only_if_nothing_is_ambiguous(rng):
    months, days = pd.date_range("2000", periods=9, freq="MS"), pd.date_range("2000", "2000-09")
    x = rng.normal(size=8)
    values, options = 2 * x[days[:-1].month - 1], {"terms": LINE, "align": "month", "stamps": "end"}
    for stamps, column in [
        (days[1:], series(x, months[:-1])),
        (days[:-1], series(x, months[1:], BOUNDS)),
        (days[:-1], series(x, months[1:], {"stamps": "end"}) + 0),
    ]:
        attrs = None if "stamps" in column.time.attrs else BOUNDS
        fit = series(values, stamps, attrs).hsbf.fit({"x": column}, **options)
        assert slope(fit) == pytest.approx(2)


@pytest.mark.parametrize("steps, period, align", [(1, "MS", "month"), (24, "D", "day")])
def test_stamps_hold_for_a_response_without_bounds(rng, tmp_path, steps, period, align):
    edges = pd.date_range("2000", periods=31, freq=period)
    ends = edges[1:] if steps == 1 else pd.date_range(edges[0], edges[-1], freq="h")[1:]
    x = series(rng.normal(size=31), edges)
    y = series(2 * x.values[:-1].repeat(steps), ends)
    X, options = {"x": x, "t": y.time}, {"align": align, "stamps": "end"}
    terms = LINE | {"t": hsfd.Linear()}
    y.hsbf.fit(X, terms=terms, weights=y * 0 + 1, **options).to_netcdf(tmp_path / "fit.nc")
    fit = hsfd.open_fit(tmp_path / "fit.nc")
    np.testing.assert_allclose(fit.predict(X), y, atol=1e-6)
    assert fit.mse(y, X) < 1e-12
    assert y.hsbf.cross_validate(X, 3, terms=terms, **options).error.max() < 1e-12


def test_a_predictor_with_the_stamps_of_a_response_without_bounds_must_be_marked(rng):
    y = series(rng.normal(size=30), pd.date_range("2000", periods=30, freq="MS"))
    options = {"terms": LINE, "align": "month", "stamps": "end"}
    with pytest.raises(ValueError, match=r"attrs\['stamps'\]"):
        y.hsbf.fit({"x": y / 2}, **options)
    y.time.attrs["stamps"] = "end"
    assert slope(y.hsbf.fit({"x": y / 2}, **options)) == pytest.approx(2)


@pytest.mark.parametrize("term", [hsfd.Periodic("year", 45), hsfd.Periodic(365, 45), hsfd.Linear()])
@pytest.mark.parametrize(
    "kind", [{}, {"tz": "Pacific/Auckland"}, {"calendar": "noleap", "use_cftime": True}]
)
def test_any_stamp_of_a_month_predicts_that_month(term, kind):
    edges = xr.date_range("2000", periods=49, freq="MS", **kind)
    values = np.sin(np.arange(48) * np.pi / 6) + np.arange(48) / 10
    options = {"terms": {"t": term}, "align": "month"}
    exact = series(values, edges[:-1]).hsbf.fit({"t": edges[:-1]}, terms={"t": term})
    expected = exact.predict({"t": edges[:-1]}).values
    y = series(values, edges[1:], BOUNDS)
    fit = y.hsbf.fit({"t": y.time}, stamps="end", **options)
    for stamps in (y.time, edges[:-1], edges[:-1] + dt.timedelta(days=27, hours=5)):
        np.testing.assert_allclose(fit.predict({"t": stamps}), expected, atol=1e-6)
    one = y.time[[3] if "tz" in kind else 3]  # xarray drops the zone of a scalar
    np.testing.assert_allclose(fit.predict({"t": one}), expected[3], atol=1e-6)


def test_a_cycle_within_the_period_keeps_its_stamps(rng):
    hours = rng.uniform(0, 24, 200)
    stamps = pd.date_range("2000", periods=200) + pd.to_timedelta(hours, "h")
    y = series(np.cos(hours * np.pi / 12), stamps)
    fit = y.hsbf.fit({"t": y.time}, terms={"t": hsfd.Periodic("day", 2)}, align="day")
    assert fit.mse(y, {"t": y.time}) < 1e-3


@pytest.mark.parametrize("calendar", ["standard", "proleptic_gregorian", "julian"])
def test_early_dates_are_read_in_the_training_calendar(calendar):
    time = xr.date_range("1500-02-01", periods=90, calendar=calendar, use_cftime=True)
    fit = series(np.arange(90.0), time).hsbf.fit({"t": time}, terms={"t": hsfd.Linear()})
    text = [stamp.isoformat() for stamp in time]
    np.testing.assert_allclose(fit.predict({"t": text}), np.arange(90), atol=1e-6)
    np.testing.assert_allclose(fit.predict({"t": text[40]}), 40)
    assert float(fit.contrast("t", text[60], time[0])) == pytest.approx(60)


def test_a_stacked_level_keeps_its_zone():
    pairs = pd.MultiIndex.from_product([[0], ZONED], names=["member", "time"])
    y = xr.DataArray(np.zeros(240), xr.Coordinates.from_pandas_multiindex(pairs, "s"), "s")
    assert match_samples(y, {"t": y.time}).predictors["t"].timezone == "Asia/Kolkata"


def test_offsets_that_vary_give_instants_but_no_clock():
    local = pd.date_range("2021-03-26", periods=96, freq="h", tz="Europe/Berlin")
    stamps = [dt.datetime.fromisoformat(stamp.isoformat()) for stamp in local]
    y = series(np.arange(96.0), local)
    fit = y.hsbf.fit({"x": stamps}, terms=LINE)
    np.testing.assert_allclose(fit.predict({"x": local}), y, atol=1e-6)
    with pytest.raises(ValueError, match="several zones"):
        y.hsbf.fit({"x": stamps}, terms={"x": hsfd.Periodic("day")})


def test_a_saved_fit_reads_stamps_as_it_did(rng, tmp_path):
    edges = pd.date_range("2000", periods=61, freq="MS")
    y = series(rng.normal(size=60), edges[1:], BOUNDS)
    X = {"x": pd.Series(rng.normal(size=61), edges), "t": y.time}
    fit = y.hsbf.fit(X, weights=1 + rng.random(60), align="month", stamps="end")
    fit.to_netcdf(tmp_path / "fit.nc")
    saved = hsfd.open_fit(tmp_path / "fit.nc")
    xr.testing.assert_identical(saved.predict(X), fit.predict(X))
    assert saved.infer(y, X).band("x").stderr.notnull().all()


def test_the_advice_on_years_mentions_winters():
    winters = series(np.zeros(5), pd.date_range("2000-12", periods=5, freq="12MS"))
    with pytest.raises(ValueError, match=r"align='year'.*December"):
        match_samples(winters, {"x": series(np.ones(6), pd.date_range("2000", "2005", freq="YS"))})


@pytest.mark.parametrize(
    "zone",
    [
        dateutil.tz.gettz("America/Argentina/Salta"),
        zoneinfo.ZoneInfo("America/Argentina/Salta"),
        "dateutil//opt/elsewhere/share/zoneinfo/posix/America/Argentina/Salta",
        r"dateutil/C:\\conda\\zoneinfo\\America\\Argentina\\Salta",
    ],
)
def test_zones_have_portable_names(zone):
    assert times.zone_name(zone) == "America/Argentina/Salta"


def test_a_zone_whose_file_is_lost_is_an_error():
    with pytest.raises(ValueError, match="IANA"):
        times.local_clock(CLOCK.to_numpy(), "dateutil//nowhere/localtime")


@pytest.mark.parametrize("kind", ["text", "range", "points"])
def test_samples_may_have_newer_kinds_of_label(index_points, rng, kind):
    x = xr.DataArray(rng.normal(size=20), dims="s")
    if kind == "text":
        x["s"] = np.array([f"n{i}" for i in range(20)], np.dtypes.StringDType())
    elif kind == "range":
        index = xr.indexes.RangeIndex.arange(0.0, 10.0, 0.5, dim="s")
        x = x.assign_coords(xr.Coordinates.from_xindex(index))
    else:
        x = x.assign_coords(a=("s", rng.random(20)), b=("s", rng.random(20)))
        x = index_points(x, ["a", "b"])
    y = x.copy(data=2 * x.values)
    fit = y.hsbf.fit({"x": x if kind == "points" else x[::-1]}, terms=LINE, weights=x * 0 + 1)
    assert slope(fit) == pytest.approx(2)
    for result in (fit.predict({"x": x}), fit.residuals(y, {"x": x})):
        for name in x.coords:
            assert list(result[name].values) == list(x[name].values)


def test_results_drop_attributes_that_belong_to_the_file(rng):
    attrs = {"axis": "T", "valid_min": 4e5, "actual_range": [4e5, 5e5], "climatology": "c"} | BOUNDS
    y = series(rng.random(240), CLOCK, attrs)
    fit = y.hsbf.fit({"x": y.time}, terms=LINE)
    assert fit.predict({"x": y.time}).time.attrs == {"axis": "T"}
    assert y.time.attrs == attrs


@pytest.mark.parametrize("day", ["2021-03-27", "2021-10-30"])
@pytest.mark.parametrize(
    ("freq", "options"),
    [("h", {}), ("30min", {"step": "2h"}), ("h", {"period": "week"}), ("h", {"period": "year"})],
)
def test_ending_stamps_fold_as_their_starts_do_across_clock_changes(rng, day, freq, options):
    edges = pd.date_range(day, periods=145, freq=freq, tz="Europe/Berlin")
    values = rng.random(144)
    xr.testing.assert_identical(
        series(values, edges[1:]).hsbf.to_curves(stamps="end", **options),
        series(values, edges[:-1]).hsbf.to_curves(**options),
    )


def test_days_that_end_at_midnight_fold_across_a_clock_change():
    edges = pd.date_range("2021-03-22", periods=15, tz="Europe/Berlin")
    weeks = series(np.arange(14.0), edges[1:]).hsbf.to_curves("week", stamps="end")
    np.testing.assert_array_equal(weeks, np.arange(14.0).reshape(2, 7))
    with pytest.raises(ValueError, match="'start' or 'end'"):
        series(np.arange(14.0), edges[1:]).hsbf.to_curves("week", stamps="left")
