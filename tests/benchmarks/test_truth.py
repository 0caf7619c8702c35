import shutil
from dataclasses import replace

import numpy as np
import pytest

from benchmarks.tasks.designs import DESIGNS
from benchmarks.truth import mgcv_error, rmse, run_hsfd


@pytest.mark.parametrize("design", DESIGNS, ids=lambda design: design.name)
def test_fresh_samples_lie_inside_the_training_range(design):
    X = next(design.sample(0)).X
    assert np.array_equal(np.ptp(X, axis=0), np.ptp(X[: design.n], axis=0))


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with mgcv")
def test_both_methods_find_straight_lines_as_least_squares_would(tmp_path):
    design = next(design for design in DESIGNS if design.name == "straight lines")
    design = replace(design, cells=3, noise=0.05, draws=2)
    draws, expected = list(design.sample(0)), 0.05 * np.sqrt(3 / design.n)
    assert rmse(draws, [run_hsfd(design, draw) for draw in draws]) < 2 * expected
    assert mgcv_error(design, 0, tmp_path) < 2 * expected
