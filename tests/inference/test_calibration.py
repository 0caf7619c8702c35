"""A small seeded run of the calibration benchmark, with limits that allow for its noise."""

import numpy as np
import pytest
from scipy import stats

from benchmarks.calibration import Scenario, calibrate
from hsfd.inference.significance import discoveries
from hsfd.inference.simultaneous import maxima, pointwise_rate


@pytest.mark.parametrize(("response", "errors"), [("curve", "AR(1)"), ("composition", "unequal")])
def test_coverage(response, errors):
    scores = calibrate(Scenario(response, errors, 150), replications=20)
    assert 92.5 < scores.filter(like="pointwise").mean() < 98
    assert scores.filter(like="simultaneous").mean() > 90
    assert scores.filter(like="test of").mean() < 14
    assert scores.filter(like="false discoveries").mean() < 12
    assert 86 < scores["prediction"] < 93


@pytest.mark.parametrize(("correlation", "independent"), [(0.0, 1000), (1.0, 1)])
def test_simultaneous_rate_extends_from_a_sample_of_cells(correlation, independent):
    found = maxima(np.eye(3), np.where(np.eye(100), 1, correlation), draws=20_000, seed=0)
    sidak = (1 - 0.9 ** (1 / (3 * independent))) / 2
    assert pointwise_rate(found, 1e9, 0.9, 3, 100, 1000) == pytest.approx(sidak, rel=0.2)


def test_discoveries_agree_with_scipy():
    pvalues = np.random.default_rng(0).uniform(size=200) ** 3
    expected = stats.false_discovery_control(pvalues) <= 0.05
    assert 0 < expected.sum() < np.sum(pvalues < 0.05)
    np.testing.assert_array_equal(discoveries(pvalues, 0.05), expected)
