"""Default grids and candidates, and the paper's Condition S."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from hsfd.sbf.grids import Circle, Line
from hsfd.terms.support import SHOWN, Support, smallest_bandwidth

X = np.sort(np.random.default_rng(0).uniform(size=200))


@pytest.mark.parametrize("bandwidth", [0.01, 0.1, 5.0])
@pytest.mark.parametrize("x", [X, np.r_[X, 1000.0]], ids=["uniform", "outlier"])
def test_default_grid_covers_the_data_and_resolves_the_bandwidth(x, bandwidth):
    points = Support.line(x, None, even=False).grid(bandwidth, SHOWN).points
    assert_allclose(points[[0, -1]], x[[0, -1]])
    assert 41 <= len(points) < 1000
    assert np.diff(points[(points > 0.1) & (points < 0.9)]).max() <= 1.01 * bandwidth / 3


def test_one_outlier_does_not_rescale_the_candidates():
    plain, spoiled = (Support.line(x, None, even=False) for x in (X, np.r_[X, 1000.0]))
    assert_allclose(spoiled.width, plain.width, rtol=0.03)


def test_smallest_bandwidth_is_that_of_condition_s():
    expected = max(X[0], 1 - X[-1], np.diff(X).max() / 2)
    assert_allclose(smallest_bandwidth(Line(5, 0.0, 1.0), X, 1, anywhere=True), expected)


@pytest.mark.parametrize("needed", [1, 2])
@pytest.mark.parametrize("grid", [Line(17, 0.0, 1.0), Circle(17, 0.0, 1.0)], ids=["line", "circle"])
def test_smallest_bandwidth_fills_every_window_on_the_grid(grid, needed):
    x = X[X > 0.3]
    distances = abs(grid.points[:, None] - x)
    if isinstance(grid, Circle):
        distances = np.minimum(distances, 1 - distances)
    expected = np.sort(distances)[:, needed - 1].max()
    assert_allclose(smallest_bandwidth(grid, np.tile(x, 2), needed, anywhere=False), expected)
