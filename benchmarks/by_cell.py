"""Predictors by cell beside one ``bam`` for each cell, Huber's loss, and a fit from large files.

Run ``python -m benchmarks.by_cell``. It needs Rscript with mgcv, and HSFD_DATA for the real tasks.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import dask.array
import numpy as np
import xarray as xr

from benchmarks.markdown import print_table
from benchmarks.peers import run_bam_by_cell
from benchmarks.tasks import Outcome, Task, by_cell

_FAULTY = 0.001


def peer(task: Task, cache: Path | None) -> Outcome:
    """Run ``bam``, or take its outcome from the folder `cache`."""
    file = cache and cache / f"{task.name}.npz"
    if file and file.exists():
        seconds, *predictions = np.load(file).values()
        return Outcome(predictions, float(seconds))
    outcome = run_bam_by_cell(task)
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        np.savez(file, outcome.seconds, *outcome.predictions)
    return outcome


def accuracy(tasks: list[Task], cache: Path | None) -> Iterator[dict[str, str]]:
    """Set the error and the time of a default fit beside ``bam``'s and least squares'."""
    for task in tasks:
        lines = {name: "linear" if kind == "smooth" else kind for name, kind in task.kinds.items()}
        ours, theirs = task.run_hsfd(), peer(task, cache)
        outcomes = ours, theirs, replace(task, kinds=lines).run_hsfd()
        own, bam, linear = (task.error(o, against_truth=task.truth is not None) for o in outcomes)
        yield {
            "task": task.name,
            "samples x cells": f"{(~task.held_out[0]).sum():,} x {task.response[0].size}",
            "RMSE": f"{own:.4g}",
            "over bam's": f"{own / bam:.3f}",
            "over lines'": f"{own / linear:.2f}",
            "seconds": f"{ours.seconds:.2f}",
            "times faster": f"{theirs.seconds / ours.seconds:.1f}",
        }


def robustness(tasks: list[Task]) -> Iterator[dict[str, str]]:
    """Multiply some readings by ten, and give each error over that of the clean default fit."""
    for task in tasks:
        is_faulty = np.random.default_rng(0).random(task.response.shape) < _FAULTY
        faulty = replace(task, response=task.response.where(~is_faulty, 10 * task.response))
        clean = task.error(task.run_hsfd())
        outcomes = {
            "faulty, squared": faulty.run_hsfd(),
            "faulty, huber": faulty.run_hsfd(loss="huber"),
            "clean, huber": task.run_hsfd(loss="huber"),
        }
        yield {"task": task.name} | {k: f"{task.error(o) / clean:.3f}" for k, o in outcomes.items()}


def speed(cache: Path | None) -> Iterator[dict[str, str]]:
    """Time 1,000 samples on 5,000 cells; ``bam`` is timed on 40 of them."""
    theirs = peer(by_cell.generated_field("speed", 1000, 40, bend=1), cache).seconds * 5000 / 40
    ours = by_cell.generated_field("large", 1000, 5000, bend=1).run_hsfd().seconds
    yield {
        "hsfd, s": f"{ours:.2f}",
        "bam, s": f"{theirs:.0f}",
        "times faster": f"{theirs / ours:.0f}",
    }


def from_files(gigabytes: float) -> Iterator[dict[str, str]]:
    """Fit a response and a predictor of that size each, in a process of its own."""
    shape = round(gigabytes * 1e9 / (4 * 180 * 360)), 180, 360
    rng, dims = dask.array.random.default_rng(0), ("time", "lat", "lon")
    x, noise = (
        rng.standard_normal(shape, dtype=np.float32, chunks=(100, -1, -1)) for _ in range(2)
    )
    index = ("time", np.random.default_rng(0).normal(size=shape[0]))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "fields.nc")
        xr.Dataset({"y": (dims, np.tanh(x) + noise), "x": (dims, x), "index": index}).to_netcdf(
            file
        )
        code = (
            "import sys, hsfd, xarray; d = xarray.open_dataset(sys.argv[1], chunks={'time': 100})"
        )
        start = time.perf_counter()
        command = [sys.executable, "-c", f"{code}; d.y.hsbf.fit(d[['x', 'index']])", file]
        subprocess.run(command, check=True)
        seconds, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    yield {
        "response and predictor, GB each": f"{gigabytes:g}",
        "peak memory, GB": f"{usage.ru_maxrss / 1e6:.2f}",
        "seconds": f"{seconds:.0f}",
        "CPU seconds": f"{usage.ru_utime + usage.ru_stime:.0f}",
    }


def main() -> None:
    """Print the tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["accuracy", "huber", "speed", "files"])
    parser.add_argument("--cache", type=Path, help="a folder in which to keep bam's results")
    parser.add_argument("--gigabytes", type=float, default=2)
    options = parser.parse_args()
    tasks = [] if options.only == "files" else list(by_cell.tasks(real="HSFD_DATA" in os.environ))
    tables = {  # The files come first, so that no earlier child counts towards their peak.
        "files": from_files(options.gigabytes),
        "accuracy": accuracy(tasks, options.cache),
        "huber": robustness(tasks[:4]),
        "speed": speed(options.cache),
    }
    for name, rows in tables.items():
        if options.only in (None, name):
            print_table(name.capitalize(), rows)


if __name__ == "__main__":
    main()
