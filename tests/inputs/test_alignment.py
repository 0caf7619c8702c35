import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hsfd.inputs.samples import match_samples, match_values, read_samples

DAYS = pd.date_range("2001-01-30", periods=4, name="time")
MONTHLY = pd.Series([12.0, 1.0, 2.0, 3.0], pd.date_range("2000-12", periods=4, freq="MS"))
VALUES = [0.0, 1.0, 2.0, 3.0]


def response(labels=DAYS):
    da = xr.DataArray(np.zeros((3, 4)), dims=("hour", "time"), coords={"hour": [0, 1, 2]})
    return da if labels is None else da.assign_coords(time=("time", labels))


def matched(da, column, **options):
    return match_samples(da, {"x": column}, **options).predictors["x"].values.tolist()


def cftimes(start, calendar, freq="D"):
    return xr.date_range(start, periods=4, freq=freq, calendar=calendar, use_cftime=True)


FRAME = pd.DataFrame({"x": VALUES}, DAYS)


@pytest.mark.parametrize(
    "X",
    [
        FRAME,
        FRAME[::-1],
        FRAME.reset_index(drop=True),
        FRAME.rename_axis("date")[::-1],
        FRAME.rename_axis(None).x[::-1],
        FRAME.to_xarray(),
        FRAME.to_xarray().chunk(1).x[::-1],
        FRAME.to_xarray().rename(time="valid_time"),
        FRAME.reset_index(drop=True).to_xarray(),
        FRAME.to_xarray().to_dataarray(),
        FRAME.to_xarray().to_dataarray().T,
        {"x": VALUES},
    ],
)
def test_every_form_of_X(X):
    samples = match_samples(response(), X)
    assert (samples.dim, samples.size, list(samples.coords)) == ("time", 4, ["time"])
    assert samples.predictors["x"].values.tolist() == VALUES


TENTHS = np.array([0.1, 0.2, 0.3, 0.4])
PARIS = DAYS.tz_localize("Europe/Paris")


@pytest.mark.parametrize(
    ("samples", "labels"),
    [
        (DAYS.as_unit("ns"), DAYS.as_unit("s")),
        (DAYS, DAYS.to_period("D")),
        (DAYS, pd.Index(DAYS.date)),
        (DAYS, cftimes("2001-01-30", "standard")),
        (cftimes("2001-02-28", "360_day"), cftimes("2001-02-28", "360_day")),
        (PARIS, PARIS.tz_convert("Asia/Tokyo")),
        (TENTHS.astype("float32"), TENTHS),
        (TENTHS, TENTHS.astype("float32")),
        (list("abcd"), pd.CategoricalIndex(list("abcd"))),
        ([5, 6, 7, 8], [5.0, 6.0, 7.0, 8.0]),
    ],
)
def test_equal_labels_match_whatever_their_dtype(samples, labels):
    assert matched(response(samples), pd.Series(VALUES, labels).iloc[[2, 0, 3, 1]]) == VALUES


def test_members_are_matched_separately_and_may_cover_more():
    X = {"enso": MONTHLY, "trend": response().time, 7: VALUES}
    predictors = match_samples(response(), X, align="month").predictors
    assert list(predictors) == ["enso", "trend", "7"]
    assert predictors["enso"].values.tolist() == [1, 1, 2, 2]
    np.testing.assert_array_equal(predictors["trend"].values, DAYS)


def test_columns_with_like_but_different_indexes_are_each_matched():
    days = pd.date_range("2001-01-28", periods=8, name="time")
    longer = pd.Series(np.arange(8.0), days)
    X = {"a": longer, "b": 2 * longer, "c": longer.shift(freq="-1D"), "d": longer[::-1]}
    found = [p.values.tolist() for p in match_samples(response(), X).predictors.values()]
    assert found == [[2, 3, 4, 5], [4, 6, 8, 10], [3, 4, 5, 6], [2, 3, 4, 5]]


def test_periods_match_across_calendars_and_zones():
    da = response(cftimes("2001-02-28", "360_day"))
    assert matched(da, MONTHLY, align="month") == [2, 2, 2, 3]
    assert matched(da, MONTHLY.to_period("M"), align="month") == [2, 2, 2, 3]
    assert matched(da, MONTHLY[:2], align="year") == [1, 1, 1, 1]
    noleap = response(cftimes("2001-01-30T12", "noleap"))
    assert matched(noleap, FRAME.x, align="day") == VALUES
    assert matched(response(PARIS), pd.Series(VALUES, DAYS.to_period()), align="day") == VALUES
    assert (
        matched(response(PARIS.tz_convert("UTC")), pd.Series(VALUES, PARIS), align="day") == VALUES
    )


def test_integer_labels_are_years_under_align_year():
    assert matched(response(), pd.Series({2001: 5, 2000: 4}), align="year") == [5, 5, 5, 5]
    assert matched(response([2000] * 2 + [2001] * 2), MONTHLY[:2], align="year") == [12, 12, 1, 1]


def test_a_predictor_as_fine_as_the_samples_may_cover_more_periods():
    daily = pd.Series([*VALUES, 9.0], DAYS.append(pd.to_datetime(["2001-05-01"])))
    assert matched(response(), daily, align="month") == VALUES


def test_duplicates_match_only_where_identical_or_unused():
    labels = list("aabc")
    assert matched(response(labels), pd.Series(VALUES, labels)) == VALUES
    assert matched(response(labels), pd.Series(range(5), list("abcdd"))) == [0, 0, 1, 2]
    with pytest.raises(ValueError, match="several rows for the sample 'a'"):
        matched(response(labels), pd.Series(VALUES, labels[::-1]))


def test_multiindex_matches_by_level_name():
    grid = xr.DataArray(
        [[0.0, 1.0], [2.0, 3.0]], coords={"site": ["a", "b"], "day": DAYS[:2].values}
    )
    da = grid.stack(sample=["site", "day"]).expand_dims(hour=3)
    assert matched(da, grid.T.to_series()) == VALUES
    assert matched(da, grid.isel(day=0, drop=True)) == [0, 0, 2, 2]
    assert matched(da, da.isel(hour=0)) == VALUES
    for samples in (
        match_samples(da, {"x": VALUES}),
        read_samples({"x": grid.to_series()}, dim="sample"),
    ):
        labelled = xr.DataArray(VALUES, dims="sample", coords=samples.coords)
        xr.testing.assert_equal(labelled.unstack(), grid)


def test_a_default_index_holds_labels_if_named_after_the_samples():
    da, column = response([3.0, 2.0, 1.0, 0.0]), pd.Series(VALUES)
    assert matched(da, column) == VALUES
    assert matched(da, column.rename_axis("time")) == VALUES[::-1]


def test_predictors_of_an_unlabelled_response_agree_with_each_other():
    predictors = match_samples(response(None), {"x": FRAME.x, "y": FRAME.x[::-1]}).predictors
    assert predictors["y"].values.tolist() == VALUES


@pytest.mark.parametrize(
    ("X", "options", "message"),
    [
        ({"x": MONTHLY}, {}, "'x' has no row for the sample 2001-01-30.*align='month', under"),
        ({"x": FRAME.x[:3]}, {}, "no row for the sample 2001-02-02.*Select the samples"),
        ({"x": pd.Series(VALUES, DAYS.astype(str))}, {}, "strings.*pd.to_datetime"),
        ({"x": pd.Series(VALUES, [4, 5, 6, 7])}, {}, "no row.*by position"),
        ({"x": pd.Series(VALUES, cftimes("2001-01-30", "noleap"))}, {}, "align='day', under"),
        ({"x": MONTHLY}, {"align": "year"}, "several rows.*align='month'"),
        ({"x": VALUES}, {"align": "week"}, "align must be"),
        ({"x": VALUES[:2]}, {"dim": "time"}, "'x' has length 2.*4 samples along 'time'"),
        ({"x": VALUES, "y": VALUES[:2]}, {}, "'y' has length 2"),
        ({"x": VALUES[:2]}, {}, "Cannot find the sample dimension.*'x': 2"),
        ({"x": VALUES}, {"dim": "day"}, "'day' is not a dimension"),
        ({"x": response().hour, "y": response().time}, {}, "ambiguous.*dim="),
        ({"x": response().hour}, {"dim": "time"}, "'x' lies along 'hour'"),
        ({"x": [0, np.inf, 0, 0]}, {}, "'x' is infinite at 2001-01-31"),
        ({"x": VALUES}, {"names": ["y"]}, "lacks the predictor 'y'"),
        ({1: VALUES, "1": VALUES}, {}, "two predictors named '1'"),
        ({}, {}, "no predictors"),
        (pd.Series(VALUES), {}, "no name"),
    ],
)
def test_errors_name_the_cause(X, options, message):
    with pytest.raises(ValueError, match=message):
        match_samples(response(), X, **options)


def test_equal_lengths_leave_the_dimension_ambiguous():
    with pytest.raises(ValueError, match="ambiguous"):
        match_samples(response()[:, :3], {"x": VALUES[:3]})


@pytest.mark.parametrize("extra", [0, (("time", "bnds"), np.zeros((4, 2)))])
def test_other_variables_are_refused_unless_names_are_given(extra):
    X = FRAME.to_xarray().assign(other=extra)
    with pytest.raises(ValueError, match="'other'.*Drop it"):
        match_samples(response(), X)
    assert list(match_samples(response(), X, names=["x", "time"]).predictors) == ["x", "time"]


def test_curves_are_aligned_and_stay_lazy():
    curves = (response() + FRAME.x.to_xarray()).rename(time="date").chunk()[:, ::-1].T
    X = {"x": FRAME.x, "curve": curves}
    aligned = match_samples(response(), X, functional=["curve"]).curves["curve"]
    assert aligned.chunks is not None
    xr.testing.assert_equal(aligned, (response() + FRAME.x.to_xarray()).T)
    single = read_samples({"x": VALUES, "curve": aligned[1]}, dim="time", functional=["curve"])
    np.testing.assert_array_equal(single.curves["curve"], np.ones((4, 3)))


def test_weights_are_matched_like_predictors():
    options = {"dim": "time", "align": "exact", "what": "weights"}
    assert match_values(response(), FRAME.x[::-1], **options).values.tolist() == VALUES
    for bad in 1.0, response():
        with pytest.raises(ValueError, match="weights.*per sample along 'time'"):
            match_values(response(), bad, **options)


def test_scalars_make_one_row():
    X = {"x": 1, "day": "Mon", "when": DAYS[0], "also": response().time[0]}
    samples = read_samples(X, dim="time")
    assert (samples.dim, samples.size, list(samples.coords)) == ("time", 1, [])
    assert [p.kind for p in samples.predictors.values()] == ["number", "label", "time", "time"]


@pytest.mark.parametrize("stamps", [DAYS, pd.to_datetime(["2001-01-16", "2001-02-15"])])
def test_a_time_axis_sets_the_rows_of_a_prediction(stamps):
    time = xr.Dataset(coords={"time": stamps}).time
    X = {"enso": MONTHLY.rename_axis("time").to_xarray(), "season": time}
    samples = read_samples(X, dim="time", align="month")
    np.testing.assert_array_equal(samples.coords["time"], stamps)
    assert samples.predictors["enso"].values.tolist() == stamps.month.tolist()


def test_predictions_are_labelled_like_the_input_and_never_inner_joined():
    assert list(read_samples(FRAME.rename_axis("date"), dim="time").coords) == ["date"]
    with pytest.raises(ValueError, match="'y' has no row for the sample 2001-01-30.*\n.*of 'x'"):
        read_samples({"x": FRAME.x, "y": FRAME.x[1:]}, dim="time")


def matched_at(samples, column, **options):
    da = xr.DataArray(np.zeros(len(samples)), {"time": samples}, "time")
    return matched(da, column, **options)


@pytest.mark.parametrize(("align", "step"), [("day", "D"), ("month", "MS")])
def test_means_stamped_at_midnight_keep_their_date_in_another_zone(align, step):
    dates = pd.date_range("2020", periods=4, freq=step)
    column = pd.Series([0, 1, 2, 3], dates.tz_localize("UTC"))
    assert matched_at(dates[1:].tz_localize("Europe/Berlin"), column, align=align) == [1, 2, 3]


def test_years_as_floats_and_names_as_bytes_match():
    years = pd.date_range("2001", periods=2, freq="YS")
    assert matched_at(years, pd.Series([5, 6, 7], [2000.0, 2001, 2002]), align="year") == [6, 7]
    assert matched_at(np.array([b"b", b"a"]), pd.Series({"a": 1, "b": 2})) == [2, 1]


def test_undecoded_times_must_count_from_one_date():
    def counted(units):
        return xr.DataArray([5, 6, 7], {"time": ("time", [0, 1, 2], {"units": units})}, "time")

    samples = counted("months since 1960-01-01").time.variable[1:]
    assert matched_at(samples, counted("months since 1960-1-1 00:00:00")) == [6, 7]
    with pytest.raises(ValueError, match="months since 1950"):
        matched_at(samples, counted("months since 1950-01-01"))


def test_records_that_are_only_counted_match_by_their_other_time_coordinate():
    days = pd.date_range("2020", periods=4)
    da = xr.DataArray(np.zeros(3), {"XTIME": ("Time", days[1:])}, "Time")
    column = pd.Series([0, 1, 2, 3], days)
    assert matched(da, column) == matched(da, column[:0:-1]) == [1, 2, 3]
    with pytest.raises(ValueError, match="no row for the sample 2020-01-04"):
        matched(da, column[:3])


@pytest.mark.parametrize(("dim", "name"), [("Time", "XTIME"), ("time_counter", "time_centered")])
def test_two_auxiliary_time_coordinates_match_by_label(dim, name):
    da = xr.DataArray(np.zeros(3), {"XTIME": ("Time", DAYS[1:])}, "Time")
    column = xr.DataArray(VALUES, {name: (dim, DAYS)}, dim)
    X = {"a": column[1:], "b": column[:0:-1], "c": column}
    for predictor in match_samples(da, X).predictors.values():
        assert predictor.values.tolist() == [1, 2, 3]
    with pytest.raises(ValueError, match="no row for the sample 2001-02-02"):
        matched(da, column[:3])
    new = read_samples({"a": column, "b": column[::-1]}, dim=dim)
    assert new.predictors["b"].values.tolist() == VALUES


def test_times_of_another_meaning_leave_rows_in_place():
    da = xr.DataArray(np.zeros(3), {"delivery": ("case", DAYS[1:])}, "case")
    assert matched(da, xr.DataArray([0, 1, 2], {"issue": ("case", DAYS[:3])}, "case")) == [0, 1, 2]


@pytest.mark.parametrize("labels", [DAYS, pd.Index([1990, 1991, 1992, 1993]), pd.Index([*"abcd"])])
def test_a_column_of_other_rows_labels_is_refused(labels):
    table = pd.DataFrame({"time": labels, "x": VALUES})
    assert match_samples(response(labels), table).predictors["x"].values.tolist() == VALUES
    for da, rows in (response(labels), table[::-1]), (response(labels)[:, 1:], table[:3]):
        with pytest.raises(ValueError, match=r"X.set_index\('time'\)"):
            match_samples(da, rows.reset_index(drop=True), dim="time", names=["x"])


@pytest.mark.parametrize("time", [MONTHLY.index + pd.offsets.MonthEnd(), VALUES])
def test_a_column_that_only_stamps_or_counts_time_differently_is_accepted(time):
    table = pd.DataFrame({"time": time, "x": VALUES})
    assert match_samples(response(MONTHLY.index), table).predictors["x"].values.tolist() == VALUES
