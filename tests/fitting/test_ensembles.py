"""Several sample dimensions and groups, against the same samples laid out as one table."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import hsfd
from hsfd import budgets
from hsfd.cli.commands import main

DIMS = ("member", "time")
LINES = {"z": hsfd.Linear(), "w": hsfd.Linear()}


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    coords = {"member": list("cab"), "time": pd.date_range("1950", periods=40, freq="YS")}
    z = xr.DataArray(rng.random(40), {"time": coords["time"]})
    w = xr.DataArray(rng.random((3, 40)), coords)
    noise = xr.DataArray(rng.normal(0, 0.2, (3, 40, 4)), coords, (*DIMS, "cell"))
    return (noise + np.sin(5 * z) + w).rename("y"), {"z": z, "w": w}


def least_squares(y, X, weights=None):
    """Fitted values by NumPy, on the rows that have a response."""
    like = y.isel(cell=0, drop=True).transpose(*DIMS)
    ones = xr.ones_like(like)
    design = np.column_stack([(ones * x).values.ravel() for x in (1, *X.values())])
    values = y.transpose(*DIMS, "cell").values.reshape(like.size, -1)
    roots = np.sqrt((ones * (1 if weights is None else weights)).values.reshape(-1, 1))
    used = like.notnull().values.ravel()
    solution = np.linalg.lstsq((design * roots)[used], (values * roots)[used], rcond=None)[0]
    return xr.DataArray((design @ solution).reshape(*like.shape, -1), like.coords, (*DIMS, "cell"))


@pytest.mark.parametrize("order", [(*DIMS, "cell"), ("cell", "time", "member")])
@pytest.mark.parametrize("chunks", [None, {"member": 1}, {"time": 7}, {"member": 2, "time": 15}])
def test_any_order_and_chunks_give_least_squares(data, order, chunks):
    y, X = data
    weights = xr.DataArray([1.0, 2.0, 5.0], {"member": list("abc")})
    expected = least_squares(y, X, weights.sel(member=y.member))
    y = y.transpose(*order) if chunks is None else y.transpose(*order).chunk(chunks)
    jumbled = {"z": X["z"][::-1], "w": X["w"].T.sortby("member")}
    fit = y.hsbf.fit(jumbled, dim=DIMS, terms=LINES, weights=weights)
    xr.testing.assert_allclose(fit.predict(X), expected)
    xr.testing.assert_allclose(fit.residuals(y, jumbled), y - expected)
    assert fit.mse(y, X) == pytest.approx(float(((y - expected) ** 2).mean()))


def test_stacking_shuffling_and_names_change_nothing(data):
    y, X = data
    fit = y.hsbf.fit(X, dim=DIMS)
    pvalues = fit.infer(y, X).test().pvalue
    stacked = y.stack(s=DIMS).isel(s=np.random.default_rng(0).permutation(120))
    bare = stacked.reset_index("s").rename(time="valid", s="row")
    table = {
        name: x.broadcast_like(X["w"]).stack(s=DIMS).sel(s=stacked.s).values
        for name, x in X.items()
    }
    for other, given, dim in (
        (stacked, X, "s"),
        (bare, table, "row"),
        (y.T.chunk(member=1), X, DIMS),
    ):
        same = other.hsbf.fit(given, dim=dim)
        assert "40 dates" in repr(same)
        xr.testing.assert_allclose(same.components["z"], fit.components["z"])
        np.testing.assert_allclose(same.infer(other, given).test().pvalue, pvalues, atol=1e-6)


def test_predictions_have_the_dimensions_of_x(data):
    y, X = data
    fit = y.hsbf.fit(X, dim=DIMS, terms=LINES)
    assert fit.predict({"z": X["z"], "w": 0.5}).dims == ("time", "cell")
    assert fit.predict({"z": [0.2, 0.4], "w": 0.5}).dims == ("time", "cell")
    assert fit.predict({"z": X["z"], "w": X["w"].mean("time")}).dims == (*DIMS, "cell")
    assert fit.predict({name: x.values for name, x in X.items()}).dims == (*DIMS, "cell")
    levels = xr.DataArray([0.2, 0.8], {"path": ["low", "high"]})
    assert fit.predict({"z": X["z"], "w": levels}).dims == ("path", "time", "cell")
    paths = {"z": xr.DataArray([0.5, 1.0], {"path": ["low", "high"]}) * X["z"], "w": 0.5}
    predicted = fit.predict(paths, chunks={"path": 1, "time": 25})
    assert predicted.chunks[:2] == ((1, 1), (25, 15))
    xr.testing.assert_allclose(predicted.sel(path="high", drop=True), fit.predict(X | {"w": 0.5}))
    band = fit.infer(y, X).prediction_band(X)
    xr.testing.assert_allclose(band.estimate, fit.predict(X))
    one = {"z": X["z"], "w": X["w"].sel(member="a")}
    np.testing.assert_allclose(fit.residuals(y.sel(member="a"), one), fit.residuals(y, X)[1])


def test_other_forms_of_predictors_agree(data):
    y, X = data
    expected = least_squares(y, X)
    frame = xr.Dataset(X).to_dataframe().sample(frac=1, random_state=0)
    by_year = {name: x.groupby("time.year").mean() for name, x in X.items()}
    forms = [
        (frame, "exact"),
        ({name: x.values for name, x in X.items()}, "exact"),
        (by_year, "year"),
    ]
    for given, align in forms:
        fit = y.hsbf.fit(given, dim=DIMS, terms=LINES, align=align)
        xr.testing.assert_allclose(fit.residuals(y, given), y - expected)


@pytest.mark.parametrize("chunks", [None, {"member": 1, "time": 10}])
@pytest.mark.parametrize("padded_predictor", [False, True])
def test_padding_is_silent_and_holes_are_not(data, chunks, padded_predictor):
    y, X = data
    y[0, 30:] = y[1, :5] = np.nan
    X["w"] = X["w"].where(y.notnull().all("cell") | (not padded_predictor))
    opened = y if chunks is None else y.chunk(chunks)
    fit = opened.hsbf.fit(X, dim=DIMS, terms=LINES)
    xr.testing.assert_allclose(fit.residuals(y, X), y - least_squares(y, X))
    fit.infer(opened, X)
    y[2, 20], X["w"][2, -1] = np.nan, np.nan
    with pytest.warns(UserWarning, match="1 with a missing predictor .'w'. and 1 with no response"):
        (y if chunks is None else y.chunk(chunks)).hsbf.fit(X, dim=DIMS, terms=LINES)


@pytest.mark.parametrize("chunks", [None, {"member": 1}])
def test_leaving_out_each_member_equals_refits(data, chunks):
    y, X = data
    opened = y if chunks is None else y.chunk(chunks)
    result = opened.hsbf.cross_validate(X, y.member, dim=DIMS, terms=LINES)
    assert result.error.dims == DIMS
    expected = least_squares(y, X, y.member != "a").sel(member="a")
    xr.testing.assert_allclose(result.prediction.sel(member="a"), expected)


@pytest.mark.parametrize(
    ("folds", "groups", "within"),
    [
        (None, None, "member"),
        (5, None, "member"),
        (hsfd.Blocks(4), None, "member"),
        (None, "member", "time"),
        (3, "member", "time"),
        ("loo", "member", "time"),
    ],
)
def test_folds_keep_units_whole(data, folds, groups, within):
    y, X = data
    means = y.hsbf.cross_validate(X, folds, dim=DIMS, groups=groups, method="mean").prediction
    np.testing.assert_allclose(means.std(within), 0, atol=1e-12)
    assert means.isel(cell=0).std() > 1e-4


def test_principal_components_equal_those_of_the_stacked_samples(data):
    y, _ = data
    found, stacked = y.hsbf.fpca(DIMS, 2), y.stack(s=DIMS).hsbf.fpca("s", 2)
    xr.testing.assert_allclose(found.scores.stack(s=DIMS).T, stacked.scores)
    terms = {"curve": hsfd.Functional(1)}
    curves = (y**2).rename(cell="hour")
    for curve in curves.T, curves.mean("member"):
        fit = y.hsbf.fit({"curve": curve}, dim=DIMS, terms=terms)
        rows = {"curve": curve.broadcast_like(curves).stack(s=DIMS)}
        same = y.stack(s=DIMS).hsbf.fit(rows, dim="s", terms=terms)
        residuals = fit.residuals(y, {"curve": curve}).stack(s=DIMS)
        xr.testing.assert_allclose(residuals, same.residuals(y.stack(s=DIMS), rows))
        assert set(fit.predict({"curve": curve}).dims) == {*curve.dims, "cell"} - {"hour"}


def test_weights_may_be_missing_only_where_the_response_is(data):
    y, X = data
    weights = (1 + X["w"]).where((y.member != "a") | (y.time.dt.year < 1980))
    with pytest.raises(ValueError, match="weights is nan at member='a', time=1980"):
        y.hsbf.fit(X, dim=DIMS, terms=LINES, weights=weights)
    y = y.where(weights.notnull())
    fit = y.hsbf.fit(X, dim=DIMS, terms=LINES, weights=weights)
    xr.testing.assert_allclose(fit.predict(X), least_squares(y, X, weights))
    fit.infer(y, X)


def test_runs_with_their_own_times_look_up_a_predictor(data):
    y, X = data
    rows = xr.DataArray(np.arange(3)[:, None] * 5 + np.arange(30), dims=("member", "lead"))
    runs = y.drop_vars("member").isel(time=rows, member=xr.DataArray([0, 1, 2], dims="member"))
    options = {"dim": ("member", "lead"), "terms": {"z": hsfd.Linear()}}
    fit = runs.hsbf.fit({"z": X["z"]}, **options)
    same = runs.hsbf.fit({"z": X["z"].values[rows]}, **options)
    xr.testing.assert_allclose(fit.components["z"], same.components["z"])
    assert "40 dates" in repr(fit)


@pytest.mark.parametrize(("groups", "count"), [("time.year", 40), (("member", "time.year"), 120)])
def test_groups_by_name(data, groups, count):
    y, X = data
    assert f"{count} groups" in repr(y.hsbf.fit(X, dim=DIMS, terms=LINES, groups=groups))


def test_groups_survive_saving_and_follow_labels(data, tmp_path):
    y, X = data
    y = y.assign_coords(spell=("time", [f"s{i // 2}" for i in range(40)]))
    fit = y.hsbf.fit(X, dim=DIMS, groups="spell", weights=1 + X["w"])
    fit.to_netcdf(tmp_path / "fit.nc")
    opened = hsfd.open_fit(tmp_path / "fit.nc")
    assert "20 groups" in repr(opened)
    xr.testing.assert_identical(opened.predict(X), fit.predict(X))
    other = y.drop_vars("spell").T.sortby("member")
    expected = fit.infer(y, X).test().pvalue
    np.testing.assert_allclose(opened.infer(other, X).test().pvalue, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": ("member", "run")}, "'run' is not a dimension"),
        ({"dim": ("time", "time")}, "each sample dimension once"),
        ({"groups": "cell"}, "groups='cell' is not a sample dimension"),
        ({"groups": ["p", None, "q"]}, "groups has no label at member='a', time=1950"),
        ({"groups": ["p"] * 3}, "one group"),
        ({"weights": np.ones(7)}, "which of the sample dimensions"),
        ({"weights": np.ones((40, 3))}, "Cannot tell how 'weights'"),
    ],
)
def test_errors_name_the_cause(data, options, message):
    y, X = data
    with pytest.raises(ValueError, match=message):
        y.hsbf.fit(X, **{"dim": DIMS} | options)


@pytest.mark.parametrize("value", [np.inf, -9999])
def test_a_bad_value_is_named_by_all_its_labels(data, value):
    y, X = data
    fit = y.hsbf.fit(X, dim=DIMS, terms=LINES)
    y[1, 2, 3] = value
    for call in (lambda: y.hsbf.fit(X, dim=DIMS), lambda: fit.mse(y, X)):
        with pytest.raises(ValueError, match=r"member='a', time=1952.*cell=3"):
            call()


def test_few_units_still_give_folds(data):
    y, X = data
    assert "5 shuffled folds" in repr(y[:, :4].hsbf.fit({"w": X["w"]}, dim=DIMS, cv=5))
    assert y.hsbf.cross_validate(X, None, dim=DIMS, groups="member", method="knn").error.all()


@pytest.mark.parametrize("chunks", [None, {"time": 1}, {"member": 2, "time": 10}, "unchunked"])
def test_files_are_read_in_parts_of_one_run(data, tmp_path, monkeypatch, chunks):
    y, X = data
    for name in ("LOAD", "SWEEP", "OVERSIZED_CHUNK"):
        monkeypatch.setattr(budgets, f"{name}_BYTES", 400)
    for name in ("PART", "SLAB"):
        monkeypatch.setattr(budgets, f"{name}_BYTES", 320)
    if chunks in (None, {"time": 1}):
        paths = [tmp_path / f"{position}.nc" for position in range(3)]
        for path, run in zip(paths, y, strict=True):
            run.to_netcdf(path)
        file = xr.open_mfdataset(paths, combine="nested", concat_dim="member", chunks=chunks)
    else:
        y.to_netcdf(tmp_path / "all.nc")
        file = xr.open_dataset(
            tmp_path / "all.nc", chunks=None if chunks == "unchunked" else chunks
        )
    with file:
        residuals = file.y.hsbf.fit(X, dim=DIMS, terms=LINES).residuals(file.y, X)
        assert residuals.data.chunksize[:2] == (1, 10)
        xr.testing.assert_allclose(residuals, y - least_squares(y, X))


def test_the_command_line_joins_a_file_for_each_run(data, tmp_path):
    y, X = data
    y[0, 30:] = np.nan
    whole = xr.Dataset({"y": y, **X})
    runs = [str(tmp_path / f"{name}.nc") for name in y.member.values]
    for position, path in enumerate(runs):
        whole.isel(member=position).dropna("time").to_netcdf(path)
    whole.to_netcdf(tmp_path / "whole.nc")
    saved, predicted = str(tmp_path / "fit.nc"), str(tmp_path / "predicted.nc")
    options = ["-y", "y", "-x", "z", "-x", "w", "--dim", "member", "--dim", "time"]
    assert not main(
        [
            "fit",
            *runs,
            *options,
            "-t",
            "z=Linear",
            "-t",
            "w=Linear",
            "--groups",
            "time",
            "-o",
            saved,
        ]
    )
    assert "40 groups" in repr(hsfd.open_fit(saved))
    assert not main(["predict", saved, str(tmp_path / "whole.nc"), "-o", predicted])
    np.testing.assert_allclose(xr.load_dataarray(predicted), least_squares(y, X))
