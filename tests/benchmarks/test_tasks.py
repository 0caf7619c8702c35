import shutil

import numpy as np
import pytest
import xarray as xr

from benchmarks.peers import run_mgcv
from benchmarks.tasks import Outcome, Task, errors, further_tasks, generated_tasks, real
from benchmarks.tasks.generated import RECIPES, draw


def test_rmse_weights_by_area_skips_land_and_shows_missing_predictions():
    observed = xr.DataArray([[0.0, 0.0, np.nan]], {"time": [0], "lat": [0, 60, 70]})
    predicted = observed.copy(data=[[1.0, 2.0, 9.0]])
    assert errors.rmse(observed, predicted) == pytest.approx(np.sqrt((1 + 0.5 * 4) / 1.5))
    assert np.isnan(errors.rmse(observed, predicted.where(predicted > 1)))


def test_aitchison_error_equals_the_double_sum():
    a, b = xr.DataArray([[1.0, 2.0, 5.0]]), xr.DataArray([[0.2, 0.7, 0.1]])
    logs = np.log(a / b).values[0]
    expected = (np.subtract.outer(logs, logs) ** 2).sum() / 6
    assert errors.aitchison_square(a, b) == pytest.approx(expected)


def test_a_seed_fixes_a_task_and_another_changes_it():
    first, again, other = (draw(RECIPES[0], seed).response for seed in (0, 0, 1))
    assert first.equals(again)
    assert not first.equals(other)


def mean_model(task):
    means = [
        np.broadcast_to(split.train.values.mean(axis=0), split.test.shape)
        for split in task.splits()
    ]
    return Outcome(means, 0.0)


def test_the_truth_of_each_generated_task_beats_the_mean():
    for task in generated_tasks():
        truth = Outcome([task.truth.values[mask] for mask in task.held_out], 0.0)
        assert 0 < task.error(truth) < task.error(mean_model(task)), task.name


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R with mgcv")
def test_mgcv_on_linear_terms_is_least_squares():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=40), rng.normal(size=(40, 3))
    halves = [np.arange(40) < 20, np.arange(40) >= 20]
    response, X = xr.DataArray(y, dims=("sample", "slot")), xr.Dataset({"x": ("sample", x)})
    outcome = run_mgcv(Task("lines", response, X, {"x": "linear"}, halves))
    for test, predicted in zip(halves, outcome.predictions, strict=True):
        slope, intercept = np.polyfit(x[~test], y[~test], 1)
        np.testing.assert_allclose(predicted, intercept + np.outer(x[test], slope), atol=1e-8)


@pytest.mark.realdata
def test_smoothed_electricity_gives_the_published_linear_error(data_dir):
    task = real.electricity()
    design = np.column_stack([np.ones(108), task.X.temperature, task.X.cloudiness])
    curves = task.response.values
    lines = [design[out] @ np.linalg.lstsq(design[~out], curves[~out])[0] for out in task.held_out]
    assert task.error(Outcome(lines, 0.0)) == pytest.approx(704.90, abs=0.02)


@pytest.mark.realdata
def test_further_tasks_can_be_scored(data_dir):
    for task in further_tasks():
        assert np.isfinite(task.error(mean_model(task))), task.name
        assert not task.X.isnull().to_dataarray().any(), task.name
