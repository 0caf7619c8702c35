"""Bands and stippling equal what the inference reports."""

import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.fixture
def infer(fit_of, data_of):
    return lambda name: fit_of(name).infer(*data_of(name)[:2], draws=99)


def outline(area, points):
    """The lower and upper edges of a filled band."""
    y = area.get_paths()[0].vertices[:, 1]
    return y[1 : 1 + points], y[-2 : -2 - points : -1]


def dots(ax):
    stipple = next(artist for artist in ax.collections if artist.get_gid() == "stipple")
    return set(map(tuple, stipple.get_offsets().tolist()))


def places(marked, x, y):
    found = marked.to_series().loc[lambda flags: flags].reset_index()
    return set(zip(found[x] % 360, found[y], strict=True))


@pytest.mark.parametrize("simultaneous", [False, True])
def test_lines_get_their_band_and_dots_their_bars(infer, simultaneous):
    inference = infer("scalar")
    figure = inference.plot(level=0.8, simultaneous=simultaneous)
    smooth, factor = (inference.band(n, 0.8, simultaneous=simultaneous) for n in ("x", "group"))
    drawn = outline(figure.axes[0].collections[0], smooth.sizes["x"])
    assert_allclose(drawn, [smooth.lower, smooth.upper], atol=1e-12)
    bars = np.array(figure.axes[1].collections[0].get_segments())[..., 1]
    assert_allclose(bars.T, [factor.lower, factor.upper])
    assert f"80% {'simultaneous' if simultaneous else 'pointwise'}" in figure.get_supxlabel()


def test_a_composition_gets_bands_on_the_log_ratio_scale(infer):
    inference = infer("shares")
    ax, wind = inference.plot("x").axes[0], inference.band("x").sel(fuel="wind")
    assert_allclose(outline(ax.collections[1], wind.sizes["x"]), [wind.lower, wind.upper])
    assert "centred log" in ax.get_ylabel()
    with pytest.raises(ValueError, match="no signed effect or band"):
        inference.plot(kind="shares")


def test_maps_are_stippled_where_the_band_excludes_zero(infer):
    inference = infer("field")
    band = inference.band("x").isel(x=-2)
    expected = places((band.lower > 0) | (band.upper < 0), "lon", "lat")
    assert 0 < len(expected) < band.estimate.size
    assert dots(inference.plot(at=band.x).axes[0]) == expected


def test_a_contrast_is_stippled_by_its_false_discovery_rate(infer):
    inference = infer("field")
    ax, change = inference.plot("x", contrast=(1.5, 0.5)).axes[0], inference.contrast("x", 1.5, 0.5)
    assert dots(ax) == places(change.significant, "lon", "lat")
    assert_allclose(ax.collections[0].get_array().sum(), change.estimate.sum())
    assert ax.get_title() == "x = 1.5 vs 0.5"


@pytest.mark.parametrize("name", ["curve by", "density", "quantiles", "layers", "surface", "times"])
def test_other_spaces_and_terms_show_their_uncertainty(infer, name):
    for ax in infer(name).plot().axes:
        if ax.get_title():
            marks = [c for c in ax.collections if c.get_gid() == "stipple" or c.get_alpha() == 0.22]
            assert marks
