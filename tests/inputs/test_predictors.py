import datetime as dt
from decimal import Decimal

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hsfd.inputs.predictors import read_predictor

DAYS = pd.to_datetime(["2020-01-01", None, "2020-01-03"])


@pytest.mark.parametrize(
    "column",
    [
        [1, None, 3],
        np.array([1, np.nan, 3], dtype="float32"),
        np.ma.array([1, 99, 3], mask=[0, 1, 0]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, None, 3], dtype="Float32").to_xarray(),
        pd.Series([Decimal(1), pd.NA, Decimal(3)]),
        pd.to_timedelta(["24h", None, "72h"]),
        [dt.timedelta(1), None, dt.timedelta(3)],
        xr.DataArray([1, np.nan, 3]).chunk(1),
    ],
)
def test_numbers(column):
    predictor = read_predictor("x", column)
    assert (predictor.kind, predictor.values.dtype) == ("number", np.float64)
    np.testing.assert_array_equal(predictor.values, [1, np.nan, 3])
    assert predictor.missing.tolist() == [False, True, False]


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (["b", np.nan, "a"], ["b", "a"]),
        (pd.Series(["b", None, "a"], dtype="string"), ["b", "a"]),
        (np.ma.array([b"b", b"c", b"a"], mask=[0, 1, 0]), ["b", "a"]),
        (pd.Series([True, None, False], dtype="boolean"), [True, False]),
        ([True, None, False], [True, False]),
        (pd.Categorical([2, None, 1]), [2, 1]),
        (pd.cut([1, np.nan, 2], [0, 1, 2]), ["(0, 1]", "(1, 2]"]),
    ],
)
def test_labels(column, expected):
    predictor = read_predictor("x", column)
    assert predictor.kind == "label"
    assert predictor.missing.tolist() == [False, True, False]
    assert predictor.values[::2].tolist() == expected


@pytest.mark.parametrize("wrap", [pd.Series, lambda values: xr.DataArray(pd.Series(values))])
def test_a_categorical_keeps_its_order(wrap):
    column = pd.Categorical(["lo", "hi"], categories=["lo", "mid", "hi"])
    assert read_predictor("x", wrap(column)).levels == ("lo", "mid", "hi")


@pytest.mark.parametrize(
    "column", [DAYS, DAYS.as_unit("ns").values, list(DAYS), DAYS.date, DAYS.to_period("D")]
)
def test_times(column):
    predictor = read_predictor("x", column)
    assert (predictor.kind, predictor.timezone) == ("time", None)
    np.testing.assert_array_equal(predictor.values, DAYS.values)


@pytest.mark.parametrize(
    "wrap", [pd.Series, list, lambda stamps: xr.Dataset(coords={"t": stamps}).t]
)
def test_zone_aware_times_become_utc(wrap):
    predictor = read_predictor("x", wrap(DAYS.tz_localize("Asia/Tokyo")))
    assert predictor.timezone == "Asia/Tokyo"
    np.testing.assert_array_equal(predictor.values, DAYS.values - np.timedelta64(9, "h"))


def test_cftime_with_a_gap():
    predictor = read_predictor("x", [None, cftime.Datetime360Day(2000, 2, 30)])
    assert (predictor.kind, predictor.missing.tolist()) == ("time", [True, False])


def test_only_descriptive_attributes_are_kept():
    column = xr.DataArray([1.0], attrs={"units": "K", "valid_range": [0, 1]})
    assert read_predictor("x", column).attrs == {"units": "K"}


@pytest.mark.parametrize("column", [[1.0, "n/a"], np.array([1j])])
def test_unusable_values_are_named(column):
    with pytest.raises(TypeError, match="'wind'"):
        read_predictor("wind", column)
