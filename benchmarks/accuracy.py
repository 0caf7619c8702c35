"""Compare the test error and time of hsfd's defaults with mgcv on principal components."""

import argparse
import os
import shutil
from collections.abc import Iterable
from fnmatch import fnmatch

import numpy as np
import pandas as pd
from scipy.stats import gmean
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from benchmarks.peers import run_mgcv, run_pygam
from benchmarks.tasks import Task, further_tasks, generated_tasks, simulation_task, target_tasks

# MSPE x 1000 by (d, n): Table 2 of Jeon and Park (2020), and hsfd's goal.
_SIMULATIONS = {
    (2, 100): (0.1422, 0.106),
    (3, 100): (0.1698, 0.115),
    (2, 400): (0.1020, 0.096),
    (3, 400): (0.1060, 0.098),
}
# Var(Z) times the variance of u^4 on [-1/2, 1/2].
_SIMULATION_NOISE = (1 / 2304 - 1 / 6400) / 3


def compare(task: Task, *, pygam: bool) -> dict[str, float]:
    """One row of the table: errors and CPU seconds for one fit, and hsfd's ratios to the peers."""
    ours, theirs = task.run_hsfd(), run_mgcv(task)
    error, yardstick = task.error(ours), task.error(theirs)
    row = {
        "goal": task.goal or np.nan,
        "hsfd": error,
        "mgcv": yardstick,
        "RMSE ratio": task.error_ratio(error, yardstick),
        "hsfd s": ours.seconds,
        "mgcv s": theirs.seconds,
        "speed-up": theirs.seconds / ours.seconds,
    }
    # One model a cell would take minutes on a task with many splits.
    if pygam and len(task.held_out) == 1:
        other = run_pygam(task)
        row |= {"pyGAM": task.error(other), "pyGAM speed-up": other.seconds / ours.seconds}
    return row


def report_tasks(title: str, tasks: Iterable[Task], *, pattern: str, pygam: bool) -> None:
    """Print a row for each task whose name matches, then the ratios over all of them."""
    chosen = [task for task in tasks if fnmatch(task.name, pattern)]
    if not chosen:
        return
    progress = tqdm(chosen, title, leave=False, disable=None)
    table = pd.DataFrame([compare(task, pygam=pygam) for task in progress])
    table.index = [task.name for task in chosen]
    _print_table(title, table.dropna(axis="columns", how="all"))
    ratios, gains = table["RMSE ratio"].to_numpy(), table["speed-up"].to_numpy()
    print(f"RMSE ratio: geometric mean {gmean(ratios):.4f}, worst {ratios.max():.4f}")
    print(f"Speed-up: geometric mean {gmean(gains):.1f}, worst {gains.min():.1f}")


def simulate(d: int, n: int, seeds: Iterable[int]) -> dict[str, float]:
    """MSPE x 1000 over replications.

    "expected" adds the exact noise variance to the error against the truth. It estimates the same
    figure as "MSPE" without the sampling error of the test noise.
    """
    errors = []
    for seed in seeds:
        task = simulation_task(d, n, seed)
        outcome = task.run_hsfd()
        excess = task.error(outcome, against_truth=True)
        errors.append({"MSPE": task.error(outcome), "expected": _SIMULATION_NOISE + excess})
    table = 1000 * pd.DataFrame(errors)
    paper, goal = _SIMULATIONS[d, n]
    return {"paper": paper, "goal": goal, **table.mean(), **table.sem().add_suffix(" s.e.")}


def _print_table(title: str, table: pd.DataFrame) -> None:
    print(f"\n{title}\n{table.to_string(float_format='{:.4g}'.format, na_rep='')}", flush=True)


def main() -> None:
    """Print the tables for the real tasks, the generated tasks and the paper's simulations."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.accuracy", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws other generated data")
    parser.add_argument("--tasks", default="*", help="a pattern of task names, such as 'load-*'")
    parser.add_argument("--replications", type=int, default=100, help="of each simulation")
    parser.add_argument("--pygam", action="store_true", help="also run pyGAM, one model a cell")
    options = parser.parse_args()
    if options.seed < 0 or options.replications < 0:
        parser.error("--seed and --replications must be 0 or more")
    if not shutil.which("Rscript"):
        parser.error("Rscript is not on the PATH: install r-base and r-mgcv from conda-forge")

    groups = {f"Generated tasks, seed {options.seed}": generated_tasks(options.seed)}
    if os.environ.get("HSFD_DATA"):
        groups = {"Real tasks": target_tasks(), "Further real tasks": further_tasks(), **groups}
    else:
        print("The real tasks are skipped because HSFD_DATA is not set.")

    seeds = range(options.seed * options.replications, (options.seed + 1) * options.replications)
    with threadpool_limits(1):
        # The first fit pays for imports, which the peers' times leave out too.
        simulation_task(2, 100, seed=0).run_hsfd()
        for title, tasks in groups.items():
            report_tasks(title, tasks, pattern=options.tasks, pygam=options.pygam)
        rows = {
            name: simulate(d, n, seeds)
            for d, n in _SIMULATIONS
            if seeds and fnmatch(name := f"densities-d{d}-n{n}", options.tasks)
        }
    if rows:
        _print_table("Additive densities, MSPE x 1000", pd.DataFrame(rows).T)


if __name__ == "__main__":
    main()
