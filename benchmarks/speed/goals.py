"""The speed goals of whole fits: against the paper's program, mgcv, pyGAM and hsfd itself."""

import multiprocessing
import os
import timeit
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.peers import run_mgcv, run_pygam
from benchmarks.speed.timing import (
    Row,
    Run,
    Work,
    duration,
    fastest,
    figure,
    peak_bytes,
    python,
    verdict,
)
from benchmarks.speed.workload import Size, Workload
from benchmarks.tasks import Task, generated_tasks, real, simulation_task

# Seconds for one tuned fit by the Fortran program of Jeon and Park (2020). They are quoted and
# not measured here, because it exists only as Windows binaries.
_AUTHORS_SECONDS = {"electricity": 19, "election": 271, "densities-d3-n400": 44}


def against_authors(run: Run) -> Iterator[Row]:
    """The paper's three examples, by the wall clock as the quoted times are."""
    tasks = [real.electricity(), real.election()] if os.environ.get("HSFD_DATA") else []
    for task in [*tasks, simulation_task(3, 400, run.seed)]:
        theirs = _AUTHORS_SECONDS[task.name]
        ours = min(timeit.repeat(_fit(task), "gc.enable()", number=1, repeat=run.shrink(50)))
        yield _faster(task.name, ours, "the authors' program", theirs, goal=1000)


def against_peers(run: Run) -> Iterator[Row]:
    """Loads, fields and mixes by mgcv on principal components, and by pyGAM in each cell."""
    tasks = list(generated_tasks(run.seed))
    if os.environ.get("HSFD_DATA"):
        sea = real.hadisst("hadisst", trend="smooth")
        tasks = [real.victoria("victoria", test_year=2014), sea, *tasks]
    tasks = [task for task in tasks if run.wants(task.name)][: 1 if run.quick else None]
    times = [(fastest(_fit(task), budget=1)[0], run_mgcv(task).seconds) for task in tasks]
    for task, (ours, theirs) in zip(tasks, times, strict=True):
        yield _faster(task.name, ours, "mgcv", theirs, goal=8)
    if tasks:
        ours, theirs = gmean(times)
        yield _faster("geometric mean", ours, "mgcv", theirs, goal=25)
    for task, (ours, _) in zip(tasks, times, strict=True):
        if task.space == "l2":
            goal = 5 if task.response.ndim == 2 else 20
            yield _faster(task.name, ours, "pyGAM", run_pygam(task).seconds, goal=goal)


def long_record(run: Run) -> Iterator[Row]:
    """A million samples, and the peak memory of a process that draws and fits them."""
    size = Size(run.shrink(10**6), 24, 5)
    # A process forked from this one would start with its peak.
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        ours, peak = pool.submit(_time_and_peak, size, run).result()
    theirs = run_mgcv(_as_task(size, run), engine="bam").seconds
    work = f"{size.n:,} samples, 24 slots, 5 terms"
    yield _faster(work, ours, "mgcv bam(discrete=TRUE)", theirs, goal=2)
    yield _limited("its peak memory", f"{peak / 1e9:.2f} GB", "under 2 GB", met=peak < 2e9)


def against_itself(run: Run) -> Iterator[Row]:
    """The cost of gaps, of many terms, and of importing."""
    w = Workload(Size(500, run.shrink(20_000), 3), run.folder, run.seed)
    gappy = w.y.where(np.random.default_rng(run.seed).random(w.y.shape) >= 0.05)
    ours, theirs = fastest(*(partial(y.hsbf.fit, w.X) for y in (gappy, w.y)), fewest=2)
    work = f"5% missing, 500 samples, {w.size.T:,} cells"
    yield _slower(work, ours, "the same data complete", theirs, goal=20)

    w = Workload(Size(run.shrink(5000), 24, 30), run.folder, run.seed)
    (ours,) = fastest(partial(w.y.hsbf.fit, w.X))
    work = f"30 smooth terms, {w.size.n:,} samples"
    yield _limited(work, duration(ours), "under 10 s", met=ours < 10)

    imports = [partial(python, "-c", f"import {m}", cache=run.folder) for m in ("hsfd", "xarray")]
    ours, theirs = fastest(*imports, fewest=15)
    yield _slower("import hsfd", ours, "import xarray", theirs, goal=1.3)


def _fit(task: Task) -> Work:
    split = next(task.splits())
    return partial(split.train.hsbf.fit, split.X_train, **task.fit_options())


def _as_task(size: Size, run: Run) -> Task:
    w = Workload(size._replace(n=size.n + 100), run.folder, run.seed)
    held_out = [np.arange(w.size.n) >= size.n]
    return Task("long record", w.y, w.X, dict.fromkeys(w.X, "smooth"), held_out)


def _time_and_peak(size: Size, run: Run) -> tuple[float, int]:
    w = Workload(size, run.folder, run.seed)
    with threadpool_limits(1):
        return fastest(partial(w.y.hsbf.fit, w.X), fewest=2)[0], peak_bytes()


def _faster(work: str, ours: float, yardstick: str, theirs: float, *, goal: float) -> Row:
    row = _limited(work, duration(ours), f"at least {goal}", met=theirs / ours >= goal)
    ratio = f"{figure(theirs / ours)} times faster"
    return row | {"Yardstick": f"{yardstick}, {duration(theirs)}", "Ratio": ratio}


def _slower(work: str, ours: float, yardstick: str, theirs: float, *, goal: float) -> Row:
    row = _limited(work, duration(ours), f"at most {goal}", met=ours / theirs <= goal)
    ratio = f"{figure(ours / theirs)} times slower"
    return row | {"Yardstick": f"{yardstick}, {duration(theirs)}", "Ratio": ratio}


def _limited(work: str, ours: str, goal: str, *, met: bool) -> Row:
    empty = {"Yardstick": "", "Ratio": ""}
    return {"Work": work, "hsfd": ours, **empty, "Goal": goal, "Met": verdict(met)}
