"""The units of dependence, against dense matrices and counts made by hand."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from hsfd.inputs.samples import match_samples
from hsfd.problem.dependence import Units


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def units_of(da, X=None, dim="s"):
    samples = match_samples(da, X or {"x": xr.zeros_like(da)}, dim=dim)
    return Units.of(samples, np.arange(samples.size))


def along(**coords):
    size = len(next(iter(coords.values())))
    return xr.DataArray(np.zeros(size), {k: ("s", v) for k, v in coords.items()}, "s")


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize("freq", ["30min", "D", "MS", "ME", "YS"])
def test_calendar_steps_are_regular_and_a_break_keeps_its_length(freq, calendar):
    kept = np.r_[0:40, 160:200]
    dates = xr.date_range("1990", periods=200, freq=freq, calendar=calendar)[kept]
    np.testing.assert_array_equal(units_of(along(s=dates)).steps, kept)


def test_shuffled_rows_are_dated_by_a_coordinate_or_a_predictor(rng):
    day = rng.permutation(np.arange(30).repeat(3))
    dates = pd.date_range("2000", periods=30)[day]
    for units in units_of(along(when=dates)), units_of(along(row=day * 0), {"when": dates}):
        np.testing.assert_array_equal(units.of_sample, day)
        assert str(units) == "30 dates"


def test_sums_equal_a_dense_product(rng):
    time = rng.choice(np.r_[0:20, 50:70], 300)
    units, values = Units.dated(time), rng.normal(size=(300, 3))
    distinct = np.unique(time)
    sums = (distinct[:, None] == time) @ values
    np.testing.assert_allclose(units.sum(values), sums)


def test_the_sides_of_a_break_are_not_neighbours():
    units = Units.dated(np.array([0.0, 1, 2, 9, 10]))
    np.testing.assert_array_equal(units.pairs(1), [[0, 1, 3], [1, 2, 4]])
    assert units.autocorrelation(np.array([1.0, 1, 1, -1, -1])) == pytest.approx(1)
    np.testing.assert_array_equal(units.take([0, 2, 3, 4]).pairs(1), [[2], [3]])


def test_groups_are_independent():
    units = Units.grouped(np.array(list("babcc"), object))
    sums = units.sum(np.arange(5.0))
    np.testing.assert_array_equal(sums, [1, 2, 7])
    assert units.autocorrelation(sums) == 0


def test_folds_keep_blocks_of_units_whole(rng):
    time = rng.permutation(np.arange(120).repeat(2))
    folds = Units.dated(time).folds(4, seed=0)
    assert (pd.Series(folds).groupby(time // 4).nunique() == 1).all()
    np.testing.assert_array_equal(np.bincount(folds), [24] * 10)


@pytest.mark.parametrize("members", [3, 50])
@pytest.mark.parametrize("stacked", [False, True])
def test_whole_years_are_dates_among_several_dimensions(members, stacked):
    years = np.r_[1990:2005, 2010:2015]
    da = xr.DataArray(np.zeros((20, members)), {"a": years, "b": np.arange(members)})
    units = units_of(da.stack(s=("b", "a"))) if stacked else units_of(da, dim=("b", "a"))
    np.testing.assert_array_equal(units.steps, years - 1990)


def test_without_labels_the_unit_is_what_a_predictor_follows():
    da = xr.DataArray(np.zeros((12, 30)), dims=("a", "b"))
    for dim in da.dims:
        assert units_of(da, {"x": da[dim] ** 2}, da.dims).count == da.sizes[dim]


def test_undated_rows_keep_their_order_under_any_name():
    for dim in ("time", "row"):
        units = units_of(xr.DataArray(np.zeros(4), {dim: [7, 3, 9, 1]}), dim=dim)
        assert (str(units), list(units.of_sample)) == ("4 samples", [0, 1, 2, 3])
