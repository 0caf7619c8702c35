"""What an analyst would use instead of hsfd, run on the same tasks with one thread."""

import os
import subprocess
import tempfile
import time
from functools import reduce
from operator import add
from pathlib import Path
from typing import Literal

import numpy as np
import xarray as xr
from scipy.special import softmax

from benchmarks.tasks import Outcome, Task
from benchmarks.tasks.errors import cell_areas
from benchmarks.tasks.task import Kind

_SCRIPT = Path(__file__).with_name("mgcv.R")
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def run_mgcv(task: Task, *, engine: Literal["gam", "bam"] = "gam") -> Outcome:
    """Fit mgcv to each principal component of the response, up to 99.5% of its variance.

    "gam" is ``gam(method="REML")`` and "bam" is ``bam(discrete=TRUE)``. The time covers the
    decomposition and the fits, but not starting R, files or prediction. Needs Rscript on the PATH.
    """
    columns, observed = _response_columns(task)
    scale = np.sqrt(cell_areas(task.response).values.ravel()[observed])
    inputs = {"X": _predictor_columns(task), "Y": columns * scale, "held_out": task.held_out}
    with tempfile.TemporaryDirectory() as folder:
        for name, values in inputs.items():
            np.asarray(values, float).tofile(Path(folder, name))
        arguments = [folder, engine, str(task.components or 0), *task.kinds.values()]
        subprocess.run(["Rscript", _SCRIPT, *arguments], check=True, env=os.environ | _ONE_THREAD)
        predicted = np.fromfile(Path(folder, "predictions")).reshape(-1, len(scale)) / scale
        seconds = float(np.fromfile(Path(folder, "seconds")).mean())
    by_split = np.split(predicted, np.cumsum([mask.sum() for mask in task.held_out])[:-1])
    return Outcome([_as_responses(task, rows, observed) for rows in by_split], seconds)


def run_bam_by_cell(task: Task) -> Outcome:
    """Fit one ``bam(discrete=TRUE)`` to each cell, on that cell's own predictors."""
    like = task.response
    columns = [
        xr.DataArray(_as_numbers(task.X[name], kind), dims=task.X[name].dims).broadcast_like(like)
        for name, kind in task.kinds.items()
    ]
    X = np.stack([column.transpose(*like.dims).values.T for column in columns], axis=-1)
    predictions, seconds = [], []
    for test in task.held_out:
        with tempfile.TemporaryDirectory() as folder:
            for name, values in {"X": X, "Y": like.values.T, "held_out": test}.items():
                np.asarray(values, float).tofile(Path(folder, name))
            arguments = [_SCRIPT.with_name("by_cell.R"), folder, str(like[0].size)]
            command = ["Rscript", *arguments, *task.kinds.values()]
            subprocess.run(command, check=True, env=os.environ | _ONE_THREAD)
            predicted = np.fromfile(Path(folder, "predictions"))
            predictions.append(predicted.reshape(*like.shape[:0:-1], -1).T)
            seconds.append(np.fromfile(Path(folder, "seconds"))[0])
    return Outcome(predictions, float(np.mean(seconds)))


def run_pygam(task: Task) -> Outcome:
    """Fit one untuned pyGAM model to each slot, cell or part of the response."""
    import pygam

    def term(column: int, kind: Kind) -> pygam.terms.Term:
        if kind in ("year", "day"):
            return pygam.s(column, basis="cp", edge_knots=[0, 1])
        return {"smooth": pygam.s, "linear": pygam.l, "categorical": pygam.f}[kind](column)

    def model() -> pygam.LinearGAM:
        return pygam.LinearGAM(reduce(add, map(term, range(X.shape[1]), task.kinds.values())))

    X = _predictor_columns(task)
    columns, observed = _response_columns(task)
    predictions, seconds = [], []
    for test in task.held_out:
        start = time.process_time()
        models = [model().fit(X[~test], column) for column in columns[~test].T]
        seconds.append(time.process_time() - start)
        predicted = np.column_stack([fitted.predict(X[test]) for fitted in models])
        predictions.append(_as_responses(task, predicted, observed))
    return Outcome(predictions, float(np.mean(seconds)))


def _predictor_columns(task: Task) -> np.ndarray:
    """The predictors as numbers (n, terms): codes for levels, and phases in [0, 1] for cycles."""
    return np.column_stack([_as_numbers(task.X[name], kind) for name, kind in task.kinds.items()])


def _as_numbers(x: xr.DataArray, kind: Kind) -> np.ndarray:
    if kind == "categorical":
        return np.unique(x.values, return_inverse=True)[1]
    if kind == "day":
        return (x.dt.hour + x.dt.minute / 60).values / 24
    if kind == "year":
        is_monthly = np.unique(x.dt.dayofyear).size <= 24
        return ((x.dt.month - 0.5) / 12 if is_monthly else (x.dt.dayofyear - 1) / 365).values
    return x.dt.decimal_year.values if x.dtype.kind in "MO" else x.values


def _response_columns(task: Task) -> tuple[np.ndarray, np.ndarray]:
    """The response (n, cells) on the scale where it is additive, and the mask of those cells."""
    values = task.response.values.reshape(len(task.response), -1).astype(float)
    observed = ~np.isnan(values).all(axis=0)
    if task.space in ("simplex", "density"):
        values = np.log(values) - np.log(values).mean(axis=1, keepdims=True)
    return values[:, observed], observed


def _as_responses(task: Task, columns: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Undo `_response_columns`, up to the constant factor that log-ratio errors ignore."""
    if task.space in ("simplex", "density"):
        columns = softmax(columns, axis=1)
    elif task.space == "shares":
        columns = columns.clip(0) / columns.clip(0).sum(axis=1, keepdims=True)
    values = np.full((len(columns), observed.size), np.nan)
    values[:, observed] = columns
    return values.reshape(-1, *task.response.shape[1:])
