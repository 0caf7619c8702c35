"""The marks on parts of a component that have no data behind them."""

import numpy as np
import pytest
import xarray as xr

import hsfd

X = np.arange(201) / 20
NARROW = hsfd.Smooth(0.6, degree=1, grid=41)


def marks(figure):
    return figure.findobj(lambda artist: artist.get_gid() == "no data")


def undrawn(line):
    return line.get_xdata()[np.isnan(line.get_ydata())]


def test_even_data_get_no_mark():
    figure = xr.DataArray(np.sin(X), dims="sample").hsbf.fit({"x": X}, terms=NARROW).plot()
    assert not marks(figure)
    assert not figure.get_supxlabel()


@pytest.mark.parametrize("term", [NARROW, hsfd.Periodic(10.0, 0.6, grid=40)])
def test_a_hole_wider_than_the_kernel_is_dashed(term):
    x = X[(X <= 3) | (X >= 6)]
    figure = xr.DataArray(np.sin(x), dims="sample").hsbf.fit({"x": x}, terms={"x": term}).plot()
    dashed, solid = figure.axes[0].lines[:2]
    assert marks(figure) == [dashed]
    np.testing.assert_allclose(undrawn(solid), np.arange(3.75, 5.3, 0.25))
    assert "no data" in figure.get_supxlabel()


def test_a_level_is_dashed_beyond_its_own_range():
    kind = np.where((np.arange(201) % 2 == 0) & (X > 6.05), "late", "any")
    term = hsfd.Smooth(20.0, degree=1, grid=41, by="kind")
    fit = xr.DataArray(X, dims="sample").hsbf.fit({"x": X, "kind": kind}, terms={"x": term})
    whole, _, late = fit.plot("x").axes[0].lines[:3]
    assert not len(undrawn(whole))
    np.testing.assert_allclose(undrawn(late), np.arange(0, 5.8, 0.25))


@pytest.mark.parametrize("inferred", [False, True])
def test_a_cell_is_crossed_beyond_its_own_range(inferred):
    values = X[:, None] + np.random.default_rng(0).normal(size=(201, 12))
    values[X > 4.1, 7] = np.nan
    da = xr.DataArray(values, dims=("sample", "hour"), coords={"hour": np.arange(12.0)})
    fit = da.hsbf.fit({"x": X}, terms=NARROW)
    (veil,) = marks((fit.infer(da, {"x": X}) if inferred else fit).plot(kind="heatmap"))
    (outline,) = veil.get_paths()
    np.testing.assert_allclose(outline.get_extents().extents, [4.375, 6.5, 10, 7.5], atol=0.13)
