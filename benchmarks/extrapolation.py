"""Compare the test error beyond the training range with mgcv's, for each ``extrapolate=``."""

import argparse
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator

from scipy.stats import gmean
from threadpoolctl import threadpool_limits

from benchmarks.markdown import print_table
from benchmarks.peers import run_mgcv
from benchmarks.tasks import Outcome, Task, beyond

_RULES = ("auto", "hold", "linear")


def errors(task: Task) -> dict[str, float]:
    """The test error of one default fit under each rule."""
    (split,) = task.splits()
    fit = split.train.hsbf.fit(split.X_train, **task.fit_options())
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        predictions = {rule: fit.predict(split.X_test, extrapolate=rule) for rule in _RULES}
    return {
        rule: task.error(Outcome([predicted.transpose(*split.test.dims).values], 0))
        for rule, predicted in predictions.items()
    }


def rows(tasks: Iterable[Task]) -> Iterator[dict[str, str]]:
    """Give each task's errors and its RMSE ratios to mgcv, then their geometric mean and worst."""
    ratios: dict[str, list[float]] = {rule: [] for rule in _RULES}
    for task in tasks:
        ours, theirs = errors(task), task.error(run_mgcv(task))
        for rule, own in ratios.items():
            own.append(task.error_ratio(ours[rule], theirs))
        figures = {"goal": task.goal, "hsfd": ours["auto"], "mgcv": theirs}
        row = {"task": task.name} | {k: f"{v:.3g}" if v else "" for k, v in figures.items()}
        yield row | {rule: f"{own[-1]:.2f}" for rule, own in ratios.items()}
    for name, summarise in (("geometric mean", gmean), ("worst", max)):
        summary = {rule: f"{summarise(own):.2f}" for rule, own in ratios.items()}
        yield dict.fromkeys(row, "") | {"task": name} | summary


def main() -> None:
    """Print the tables for the real tasks and the generated ones."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.extrapolation", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws other generated data")
    seed = parser.parse_args().seed
    if not shutil.which("Rscript"):
        parser.error("Rscript is not on the PATH: install r-base and r-mgcv from conda-forge")
    with threadpool_limits(1):
        if os.environ.get("HSFD_DATA"):
            print_table("Real tasks", rows(beyond.target_tasks()))
            print_table("Further real tasks", rows(beyond.further_tasks()))
        else:
            print("The real tasks are skipped because HSFD_DATA is not set.")
        print_table(f"Generated tasks, seed {seed}", rows(beyond.generated_tasks(seed)))


if __name__ == "__main__":
    main()
