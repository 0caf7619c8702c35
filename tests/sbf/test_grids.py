"""Interpolation on grids, against NumPy's and SciPy's."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator

from hsfd.sbf.grids import Circle, Levels, Line, TailTransform, interpolation

LINES = [Line(9, -2.0, 30.0), Line(9, -2.0, 30.0, TailTransform(0.0, 1.0))]


@pytest.mark.parametrize("line", LINES, ids=["even", "stretched"])
def test_line_interpolates_inside_and_continues_outside(line):
    x, values = np.linspace(-2, 30, 200), np.sin(line.points)
    assert_allclose(interpolation([line], x[:, None]) @ values, np.interp(x, line.points, values))
    assert_allclose(interpolation([line], np.array([[-9.0], [50.0]])) @ line.points, [-9, 50])


def test_circle_interpolates_round_the_cycle():
    circle, x = Circle(7, 1.0, 366.0), np.linspace(-400, 800, 200)
    values = np.arange(7.0) ** 2
    expected = np.interp(x, circle.points, values, period=365)
    assert_allclose(interpolation([circle], x[:, None]) @ values, expected)


@pytest.mark.parametrize("second", [Line(4, 0.0, 3.0), Levels(4)], ids=["line", "levels"])
def test_two_axes_interpolate_bilinearly(second):
    rng = np.random.default_rng(0)
    grids, values = [LINES[1], second], rng.normal(size=(9, 4))
    x = rng.uniform([-2, 0], [30, 3], (50, 2))
    if isinstance(second, Levels):
        x = x.round()
    expected = RegularGridInterpolator([grid.points for grid in grids], values)(x)
    assert_allclose(interpolation(grids, x) @ values.ravel(), expected)
