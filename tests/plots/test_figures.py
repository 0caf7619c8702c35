"""Layout, options and refusals."""

from dataclasses import replace
from itertools import combinations

import dask.array
import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import hsfd


def test_nothing_overlaps_or_is_clipped(fit_of, example):
    settings = dict(plt.rcParams)
    figure = fit_of(example).plot()
    figure.draw_without_rendering()
    boxes = [ax.get_tightbbox().padded(-1) for ax in figure.axes]
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    for ax in figure.axes:
        lower, upper = ax.get_xlim()
        shown = [t for t in ax.get_xticklabels() if lower <= t.get_position()[0] <= upper]
        level = [t.get_window_extent() for t in shown if ax.axison and not t.get_rotation()]
        assert not any(a.overlaps(b) for a, b in combinations(level, 2))
    assert dict(plt.rcParams) == settings


def test_any_term_fits_in_one_axes(fit_of, example):
    for name in fit_of(example).components:
        figure, ax = plt.subplots()
        sel = {"fuel": "gas"} if example == "cell shares" else None
        assert fit_of(example).plot(name, ax=ax, sel=sel) is figure
        assert ax.has_data()
    assert len(plt.get_fignums()) == len(fit_of(example).components)


def test_an_array_of_axes_gets_as_many_maps(fit_of):
    figure = plt.figure()
    axes = figure.subfigures(1, 2)[0].subplots(2, 3)
    assert fit_of("field").plot(ax=axes) is figure
    assert len({ax.get_title() for ax in axes.flat}) == 6


def test_dollar_signs_stay_text():
    bad = r"$\nosuch{$"  # Matplotlib raises if it parses this
    labels = [bad, "b", "c"]
    values = np.random.default_rng(0).uniform(1, 2, (30, 3))
    da = xr.DataArray(values, {bad: labels}, ("i", bad), name=bad, attrs={"units": bad})
    X = {f"x{bad}": ("i", values[:, 0], {"units": bad}), f"g{bad}": ("i", labels * 10)}
    for space, kinds in {"l2": ["heatmap", "curves", "cv"], "simplex": [None]}.items():
        fit = da.hsbf.fit(xr.Dataset(X), space=space)
        for kind in kinds:
            figure = fit.plot(kind=kind)
            figure.draw_without_rendering()
            assert "nosuch" in figure.axes[0].get_xlabel()


def test_a_lazy_fit_loads_only_what_is_drawn(fit_of):
    fit, read = fit_of("layers"), []

    def record(block, block_id=None):
        read.append(block_id[:2])
        return block

    blocks = dask.array.from_array(fit.coefficients, chunks=(1, 1, -1, -1))
    lazy = replace(fit, coefficients=blocks.map_blocks(record, meta=np.empty((0,) * 4)))
    drawn, expected = (f.plot(at=1.01, sel={"depth": 50}).axes[0] for f in (lazy, fit))
    above = 1 + np.searchsorted(fit.components["x"].x, 1.01)
    assert sorted(read) == [(above - 1, 1), (above, 1)]
    np.testing.assert_array_equal(*(ax.collections[0].get_array() for ax in (drawn, expected)))


def test_large_meshes_are_rasterised():
    data = hsfd.datasets.field(40, shape=(30, 60))
    figure = data.sst.hsbf.fit(data[["index"]]).plot(at=0)
    assert figure.axes[0].collections[0].get_rasterized()


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("curve", {"name": "y"}, r"Choose from \['x', 'group'\]"),
        ("curve", {"kind": "pie"}, "no kind 'pie'.*'heatmap'"),
        ("curve", {"kind": "map"}, "Choose from.*'curves'"),
        ("curve", {"at": [1]}, "Name one term"),
        ("curve", {"at": {"y": 1}}, "at names 'y'"),
        ("curve", {"name": "group", "at": "damp"}, "'dry', 'wet'"),
        ("curve", {"name": "group", "kind": "cv"}, "No bandwidth was searched"),
        ("curve", {"name": "x", "kind": "heatmap", "at": 1}, "no use for at"),
        ("field", {"at": 9}, "outside the range of 'x'"),
        ("field", {"at": []}, "0 values"),
        ("field", {"sel": {"depth": 0}}, r"Choose from \['lat', 'lon'\]"),
        ("field", {"sel": {"lat": slice(50, 60)}}, "sel finds no"),
        ("shares", {"sel": {"fuel": "coal"}}, "gas, wind, sun"),
        ("shares", {"kind": "shares", "with_mean": False}, "whole responses"),
    ],
)
def test_refusals_list_the_choices_and_open_no_figure(fit_of, name, options, message):
    with pytest.raises(ValueError, match=message):
        fit_of(name).plot(**options)
    assert not plt.get_fignums()


def test_too_few_axes_are_refused(fit_of):
    with pytest.raises(ValueError, match="2 panels, but ax holds 1"):
        fit_of("scalar").plot(ax=plt.gca())
    with pytest.raises(TypeError, match="ax must be"):
        fit_of("scalar").plot(ax=plt.gcf())
