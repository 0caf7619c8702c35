"""Slopes, references, stations, colours and the page."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import hsfd

N, HOURS = 150, np.arange(0, 24.0, 2)
RNG = np.random.default_rng(1)
x = xr.DataArray(RNG.uniform(-1, 3, N), dims="sample", attrs={"units": "K"})
hour = xr.DataArray(HOURS, {"hour": HOURS})
places = {"lon": ("site", np.linspace(150, 205, 12)), "lat": ("site", RNG.uniform(-9, 9, 12))}
site = xr.DataArray(np.linspace(0, 1, 12), places, "site")


def noisy(signal, sd=0.3):
    noise = np.random.default_rng(2).normal(0, sd, signal.shape)
    return (signal + noise).rename("load").drop_attrs(deep=False).assign_attrs(units="MW")


@cache
def inferred(domain):
    y = noisy(x**2 * {"hour": hour / 24, "site": site}[domain])
    return y.hsbf.fit({"x": x}, terms=hsfd.Smooth(1.0)).infer(y, {"x": x}, draws=99)


def words(texts):
    return [text.get_text() for text in texts]


def edges(area):
    """The x, lower and upper edges of a filled band."""
    points = area.get_paths()[0].vertices
    count = (len(points) - 3) // 2
    return *points[1 : 1 + count].T, points[-2 : -2 - count : -1, 1]


def test_a_linear_term_is_one_curve_per_unit_on_the_clock():
    y = noisy(x * hour)
    fit = y.hsbf.fit({"x": x}, terms=hsfd.Linear())
    (ax,) = fit.plot().axes
    assert_allclose(ax.lines[0].get_ydata(), np.polyfit(x, y, 1)[0])
    assert "[MW per K]" in ax.get_ylabel()
    assert words(ax.get_xticklabels()) == ["00:00", "06:00", "12:00", "18:00"]
    assert fit.plot(ax=plt.subplots(2)[1]).axes[0].collections[-1].get_array().ndim == 2


@pytest.mark.parametrize(("calendar", "year"), [("standard", 365.25), ("360_day", 360)])
def test_a_trend_is_per_year_or_decade_of_its_calendar(calendar, year):
    dates = xr.date_range("1990", periods=N, freq="20D", calendar=calendar).values
    y = xr.DataArray(np.arange(N) * 20.0, dims="sample") * site
    fit = y.hsbf.fit({"time": dates}, terms=hsfd.Linear())
    for per, days in [(None, year), ("decade", 10 * year), ("30D", 30), ({"time": 2}, 2)]:
        discs = fit.plot(per=per).axes[0].collections[0]
        assert_allclose(discs.get_array(), days * site, atol=1e-7)
    assert_allclose(discs.get_offsets(), np.c_[site.lon, site.lat])


def test_a_smooth_term_has_a_slope_at_each_value():
    inference = inferred("hour")
    ax, slope = inference.plot(per=10, sel={"hour": 12}).axes[0], inference.derivative("x")
    expected = 10 * slope.sel(hour=12)
    assert_allclose(edges(ax.collections[0])[1:], [expected.lower, expected.upper])


def test_default_curves_reach_the_ends_of_the_data():
    legend = inferred("hour").fit.plot(kind="curves").axes[0].get_legend()
    values = [float(word.replace("\N{MINUS SIGN}", "-")) for word in words(legend.get_texts())]
    assert_allclose([values[0], values[-1]], [x.min(), x.max()], atol=0.01)


def test_bands_and_dots_against_a_reference_are_the_contrasts():
    curves, stations = inferred("hour"), inferred("site")
    ax, change = (
        curves.plot(kind="curves", at=2.1, reference=0.3).axes[0],
        curves.contrast("x", 2.1, 0.3),
    )
    assert_allclose(ax.lines[0].get_ydata(), change.estimate)
    assert_allclose(edges(ax.collections[0])[1:], [change.lower, change.upper])
    for ax, value in zip(
        stations.plot(at=[1.0, 2.1], reference=0.3).axes, [1.0, 2.1], strict=False
    ):
        change = stations.contrast("x", value, 0.3)
        assert 0 < change.significant.sum() < 12
        assert_allclose(ax.collections[1].get_offsets()[:, 0], site.lon[change.significant])
        assert ax.get_title() == f"x = {value:g} K, relative to 0.3 K"


def test_a_band_closes_at_its_reference_and_a_simultaneous_one_is_its_own():
    def band(inference, **options):
        return edges(
            inference.plot(sel={"hour": 12}, reference=0.3, **options).axes[0].collections[0]
        )

    points, lower, upper = band(inferred("hour"))
    assert_allclose([lower[points == 0.3], upper[points == 0.3]], 0, atol=1e-12)
    fresh = band(inferred.__wrapped__("hour"), simultaneous=True)
    assert (fresh[2] - fresh[1] >= upper - lower).all()
    inferred("hour").band("x", simultaneous=True)
    assert_allclose(band(inferred("hour"), simultaneous=True), fresh)


def test_a_predictor_by_cell_is_drawn_in_its_own_units():
    own = (x * (1 + hour / 24)).assign_attrs(units="K")
    y = noisy(3 * own, 0)
    fit = y.hsbf.fit({"own": own}, dim="sample", terms=hsfd.Linear())
    assert_allclose(fit.plot().axes[0].lines[0].get_ydata(), 3)
    fit = noisy(own**2).hsbf.fit({"own": own}, dim="sample", terms=hsfd.Smooth(1.5))
    highest = fit.plot(kind="curves").axes[0].get_legend().get_texts()[-1].get_text()
    assert_allclose(float(highest), own.max(), atol=0.02)
    line = fit.plot(kind="curves", at=2.5, reference=0).axes[0].lines[0]
    assert_allclose(line.get_ydata(), fit.contrast("own", 2.5, 0))
    inference = fit.infer(noisy(own**2), {"own": own})
    area = inference.plot(kind="curves", at=2.5, reference=0).axes[0].collections[0]
    assert_allclose(edges(area)[2], inference.contrast("own", 2.5, 0).upper)


def test_the_mean_of_a_nested_by_factor_includes_its_level():
    day = x.copy(data=np.arange(N) % 7).drop_attrs()
    X = {"x": x, "day": day.astype(str), "weekend": day > 4}
    fit = noisy(x + 5 * (day > 4)).hsbf.fit(X, terms={"x": hsfd.Smooth(1.5, by="weekend")})
    working, resting = fit.plot("x", with_mean=True).axes[0].lines[:2]
    assert_allclose(working.get_ydata(), working.get_xdata(), atol=0.4)
    assert_allclose(resting.get_ydata(), resting.get_xdata() + 5, atol=0.6)


def test_a_point_is_the_reference_of_a_metric_term():
    X = {"a": x, "b": x.copy(data=x.values[::-1])}
    fit = noisy(X["a"] * X["b"] * hour).hsbf.fit(X, terms={("a", "b"): hsfd.Metric(1.5)})
    both = [fit.plot(kind="curves", at={"a": 2, "b": 1}, reference=r) for r in (None, (0.5, 1))]
    plain, relative = (figure.axes[0].lines[0].get_ydata() for figure in both)
    assert_allclose(plain - relative, fit.predict({"a": [0.5], "b": [1]})[0] - fit.intercept)


def test_levels_step_the_colours_and_keep_zero_white():
    fit = inferred("site").fit
    discs = fit.plot(at=2.5, levels=[-1, 1, 3, 5, 7]).axes[0].collections[0]
    assert_allclose(discs.to_rgba(np.array([-0.9, 0.9])), plt.get_cmap("RdBu_r")([0.5, 0.5]))
    assert fit.plot(at=2.5, cmap="BrBG").axes[0].collections[0].get_cmap().name == "BrBG"


def test_a_projection_makes_cartopy_axes():
    projection = pytest.importorskip("cartopy.crs").Robinson(180)
    figure = inferred("site").plot(at=2, projection=projection)
    figure.draw_without_rendering()
    assert figure.axes[0].projection == projection
    assert -4e6 < figure.axes[0].get_xlim()[0] < -2e6


@pytest.mark.parametrize("domain", [hour, site])
def test_many_terms_fit_a_page(domain):
    X = {f"x{k}": RNG.normal(size=N) for k in range(9)}
    figure = noisy(x * domain).hsbf.fit(X, terms=hsfd.Smooth(3.0)).plot()
    assert (figure.get_size_inches() <= (7.5, 10)).all()
    assert {ax.get_title()[:2] for ax in figure.axes} >= set(X)


def test_weekdays_stay_in_order_beside_a_holiday():
    order = ["Mon", "Tue", "Fri", "Sun", "Bridge", "Holiday"]
    fit = noisy(x).hsbf.fit({"day": np.resize(sorted(order), N)})
    assert list(fit.components["day"].day) == order
    assert words(fit.plot().axes[0].get_xticklabels()) == order


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"per": "decade"}, "no step of 'x'"),
        ({"per": 1, "reference": 0}, "needs no reference"),
        ({"reference": 0, "with_mean": True}, "Drop with_mean"),
        ({"reference": {"y": 0}}, "reference names 'y'"),
        ({"levels": [2, 1]}, "ascending"),
        ({"projection": object()}, "figure of maps"),
    ],
)
def test_options_without_a_meaning_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        inferred("hour").fit.plot(**options)
    assert not plt.get_fignums()
