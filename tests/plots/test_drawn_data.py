"""What is drawn equals the fit's components and predictions."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from matplotlib.dates import date2num
from numpy.testing import assert_allclose


def tagged(ax, gid):
    return next(artist for artist in ax.get_children() if artist.get_gid() == gid)


def cells(ax):
    return ax.collections[-1].get_array().filled(np.nan)


def words(texts):
    return [text.get_text() for text in texts]


def test_a_scalar_response_gets_lines_dots_and_a_rug(fit_of, data_of):
    fit = fit_of("scalar")
    smooth, factor = fit.plot().axes
    component = fit.components["x"]
    assert_allclose(smooth.lines[0].get_xydata(), np.c_[component.x, component], atol=1e-12)
    assert (smooth.get_xlabel(), smooth.get_ylabel()) == ("x [K]", "effect on load [MW]")
    marks = [segment[0, 0] for segment in tagged(smooth, "rug").get_segments()]
    assert_allclose(marks, np.sort(data_of("scalar")[1]["x"]))
    assert_allclose(factor.lines[0].get_ydata(), fit.components["group"])
    assert words(factor.get_xticklabels()) == ["dry", "wet"]


def test_by_gives_a_line_for_each_level(fit_of):
    ax = fit_of("by").plot("x").axes[0]
    assert words(ax.get_legend().get_texts()) == ["dry", "wet"]
    wet = fit_of("by").components["x"].sel(group="wet")
    assert_allclose(ax.lines[1].get_ydata(), wet, atol=1e-12)


def test_a_coefficient_is_per_unit(fit_of):
    label = fit_of("coefficient").plot("x").axes[0].get_ylabel()
    assert label.replace("\n", " ") == "effect on load per unit of z [MW m^-1]"


def test_an_interaction_is_a_surface(fit_of):
    ax = fit_of("surface").plot(("x", "z")).axes[0]
    assert_allclose(cells(ax), fit_of("surface").components["x:z"].T, atol=1e-12)


def test_a_year_closes_and_has_months(fit_of):
    ax, component = fit_of("season").plot().axes[0], fit_of("season").components["season"]
    assert_allclose(ax.lines[0].get_ydata(), np.r_[component, component[0]], atol=1e-12)
    ticks = dict(zip(words(ax.get_xticklabels()), ax.get_xticks(), strict=True))
    assert (ax.get_xlim(), ticks["Jan"], ticks["Mar"]) == ((1, 366), 1, 60)


def test_dates_stand_where_their_calendar_puts_them(fit_of):
    real, model = fit_of("times").plot().axes
    assert_allclose(real.lines[0].get_xdata(), date2num(fit_of("times").components["day"].day))
    for ax, place in [
        (real, lambda year: date2num(np.datetime64(year))),
        (model, lambda year: (int(year) - 1970) * 360),
    ]:
        years = words(ax.get_xticklabels())
        assert len(years) > 1
        assert_allclose(ax.get_xticks(), [place(year) for year in years])


def test_a_long_tail_gets_a_log_axis_and_keeps_its_uneven_grid(fit_of):
    ax = fit_of("tail").plot().axes[0]
    assert ax.get_xscale() == "log"
    assert_allclose(ax.lines[0].get_xdata(), fit_of("tail").components["rain"].rain)


def test_curves_get_a_centred_heat_map_and_a_family(fit_of):
    component = fit_of("curve").components["x"]
    heat, family = fit_of("curve").plot("x").axes
    assert_allclose(cells(heat), component.T, atol=1e-12)
    assert_allclose(
        heat.collections[-1].get_clim(), np.array([-1, 1]) * abs(component).max().item()
    )
    values = [float(word) for word in words(family.get_legend().get_texts())]
    drawn = [line.get_ydata() for line in family.lines[: len(values)]]
    assert_allclose(drawn, component.interp(x=values), atol=1e-12)


def test_maps_join_the_dateline_put_north_up_and_share_a_bar(fit_of):
    *maps, bar = fit_of("field").plot(at=[0.3, 1.5]).axes
    component = fit_of("field").components["x"]
    expected = component.assign_coords(lon=component.lon % 360).sortby(["lat", "lon"])
    for ax, x in zip(maps, [0.3, 1.5], strict=True):
        assert ax.get_title() == f"x = {x} K"
        assert_allclose(cells(ax), expected.interp(x=x), atol=1e-12)
        assert np.isnan(cells(ax)).sum() == 1
        assert (ax.get_xlim(), ax.get_ylim()) == ((140, 230), (-25, 25))
        assert ax.collections[0].get_clim() == bar.get_ylim()


def test_a_curvilinear_map_stands_on_its_own_coordinates(fit_of):
    ax = fit_of("curvilinear").plot(at=1).axes[0]
    corners, domain = ax.collections[0].get_coordinates(), fit_of("curvilinear").intercept
    centres = (corners[1:, 1:] + corners[:-1, :-1]) / 2
    assert_allclose(centres, np.stack([domain.lon % 360, domain.lat], axis=-1))


@pytest.mark.parametrize(("sel", "depth"), [(None, 5), ({"depth": 40}, 50)])
def test_a_third_dimension_is_held_and_named(fit_of, sel, depth):
    ax = fit_of("layers").plot(at=1.5, sel=sel).axes[0]
    expected = fit_of("layers").components["x"].sel(depth=depth).interp(x=1.5)
    assert ax.get_title() == f"x = 1.5 K, depth = {depth} m"
    assert_allclose(np.nansum(cells(ax)), expected.sum())


def test_slices_may_cross_the_dateline_and_run_either_way(fit_of):
    sel = {"lon": slice(160, -160), "lat": slice(10, -10)}
    expected = fit_of("field").components["x"].sel(lon=[165, 175, -175, -165], lat=[-10, 0, 10])
    ax = fit_of("field").plot(at=1.5, sel=sel).axes[0]
    assert_allclose(cells(ax), expected.interp(x=1.5), atol=1e-12)


def test_a_composition_in_each_cell_gets_log_ratio_maps_of_each_part(fit_of):
    fit = fit_of("cell shares")
    logs = np.log(fit.components["x"].sel(lat=20, lon=145))
    expected = (logs - logs.mean("fuel")).interp(x=1.5)
    maps = fit.plot(at=1.5).axes[:-1]
    assert_allclose([cells(ax)[-1, 0] for ax in maps], expected)
    assert maps[1].get_title().endswith("fuel = wind")


def test_shares_and_their_ternary_path_are_the_mean_perturbed(fit_of):
    fit = fit_of("shares")
    stack, triangle = fit.plot("x").axes
    shares = fit.space.add(fit.components["x"], fit.intercept).transpose("x", "fuel").values
    for area, top in zip(stack.collections, shares.cumsum(axis=1).T, strict=False):
        assert_allclose(area.get_paths()[0].vertices[-2 : -2 - len(top) : -1, 1], top)
    # The triangle may be zoomed, which leaves the path's direction and proportions as they are.
    steps = np.diff(tagged(triangle, "path").get_xydata(), axis=0)
    expected = np.diff(np.c_[shares[:, 1] + shares[:, 2] / 2, shares[:, 2] * 0.75**0.5], axis=0)
    assert_allclose(steps / steps[0, 0], expected / expected[0, 0])


def test_the_mean_of_a_by_term_includes_its_level(fit_of):
    fit = fit_of("shares by")
    wet = fit.plot("x", kind="line", with_mean=True, at={"group": "wet"}).axes[0]
    expected = fit.predict({"x": wet.lines[0].get_xdata(), "group": "wet"}, extrapolate="linear")
    assert_allclose([line.get_ydata() for line in wet.lines], expected.T)


@pytest.mark.parametrize("name", ["quantiles", "sobolev"])
def test_curves_with_the_mean_are_predictions(fit_of, name):
    ax = fit_of(name).plot(kind="curves", with_mean=True, at=[0.5, 1.5]).axes[0]
    assert_allclose(
        [line.get_ydata() for line in ax.lines], fit_of(name).predict({"x": [0.5, 1.5]})
    )


def test_ridges_are_densities_on_their_baselines(fit_of):
    fit = fit_of("density")
    ax = fit.plot("group").axes[0]
    ridges = [line.get_ydata() - base for line, base in zip(ax.lines, ax.get_yticks(), strict=True)]
    assert_allclose(ridges, fit.space.add(fit.components["group"], fit.intercept), atol=1e-12)


def test_a_density_of_two_variables_is_a_map_of_the_prediction(fit_of):
    ax = fit_of("density 2-D").plot(at=1.5).axes[0]
    assert_allclose(cells(ax), fit_of("density 2-D").predict({"x": [1.5]})[0].T)


def test_the_profile_holds_the_trials_and_marks_the_choice(fit_of):
    fit = fit_of("scalar")
    *trials, chosen = fit.plot(kind="cv").axes[0].lines
    tried = fit.selection[np.isfinite(fit.selection.cv_error)]
    drawn = {tuple(point) for line in trials for point in line.get_xydata()}
    assert drawn == set(zip(tried.bandwidth_x, tried.cv_error, strict=True))
    assert chosen.get_xdata()[0] == fit.bandwidths["x"]


@pytest.mark.parametrize("name", ["field", "curvilinear"])
def test_cartopy_axes_get_the_map_where_it_belongs(fit_of, name):
    crs = pytest.importorskip("cartopy.crs")
    projection = crs.Robinson(central_longitude=180)
    figure, ax = plt.subplots(subplot_kw={"projection": projection})
    assert fit_of(name).plot(ax=ax) is figure
    figure.draw_without_rendering()
    left, right = ax.get_xlim()
    assert -6e6 < left < -1e6 and 1e6 < right < 6e6  # metres from the dateline
