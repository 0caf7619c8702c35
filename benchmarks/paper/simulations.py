"""Tables 1 and 2: the simulations with density responses."""

import numpy as np
import pandas as pd
from tqdm import tqdm

from benchmarks.markdown import NOT_RUN, change, mean_and_error, table
from benchmarks.paper import protocol
from benchmarks.paper.published import SIMULATIONS, Case

_METHODS = {"sbf": "B-SBF", "nw": "NW", "knn": "k-NN"}


def tables(replications: int, *, full_grid_up_to: int) -> dict[str, str]:
    """Run every case; the full search only with at most `full_grid_up_to` predictors."""
    results = {
        case: pd.DataFrame(
            replicate(case, seed, full_grid=case.d <= full_grid_up_to)
            for seed in range(replications)
        )
        for case in tqdm(SIMULATIONS, "Simulations", leave=False, disable=None)
    }
    return {
        "table1": table([_search_row(case, runs) for case, runs in results.items()]),
        "table2": table([_error_row(case, runs) for case, runs in results.items()]),
    }


def replicate(case: Case, seed: int, *, full_grid: bool) -> dict[str, float]:
    """Draw one sample, and give each method's MSPE x 1000 and each search's time."""
    study = protocol.simulation(*case, seed)
    test = np.arange(len(study)) >= case.n
    paper = study.paper_options(~test, seed)
    settings = {"sbf": paper, "default": {}}
    if full_grid:
        settings["full"] = paper | {"search": "grid"}
    result, bandwidths = {}, {}
    for name, options in settings.items():
        fit, result[f"{name}_seconds"] = study.fit(~test, **options)
        result[name], bandwidths[name] = 1000 * study.errors(test, fit).mean(), fit.bandwidths
    if full_grid:
        result["agree"] = bandwidths["full"] == bandwidths["sbf"]
    for method in ("nw", "knn"):
        result[method] = 1000 * study.yardstick_errors(method, test, seed)[test].mean()
    return result


def _search_row(case: Case, runs: pd.DataFrame) -> dict[str, object]:
    paper = SIMULATIONS[case]
    seconds = agreement = ratio = NOT_RUN
    if "full" in runs:
        seconds = f"{runs.full_seconds.mean():.3f}"
        agreement = mean_and_error(100.0 * runs.agree, 0)
        differing = runs[~runs.agree]
        ratio = f"{differing.full.mean() / differing.sbf.mean():.2f}" if len(differing) else "-"
    return case._asdict() | {
        "CBS s, quoted": f"{60 * paper.cbs_minutes:.1f}",
        "CBS s": f"{runs.sbf_seconds.mean():.3f}",
        "default s": f"{runs.default_seconds.mean():.3f}",
        "full s, quoted": f"{60 * paper.full_minutes:.1f}",
        "full s": seconds,
        "same %, quoted": paper.agreement,
        "same %": agreement,
        "MSPE ratio, quoted": "-" if paper.error_ratio is None else f"{paper.error_ratio:.2f}",
        "MSPE ratio": ratio,
    }


def _error_row(case: Case, runs: pd.DataFrame) -> dict[str, object]:
    paper, row = SIMULATIONS[case]._asdict(), case._asdict()
    for method, name in _METHODS.items():
        row[f"{name}, quoted"] = f"{paper[method]:.4f}"
        row[name] = f"{mean_and_error(runs[method], 4)} {change(runs[method], paper[method])}"
    ours, theirs = (sorted(_METHODS, key=errors.get) for errors in (runs.mean(), paper))
    row["ranking"] = "same" if ours == theirs else " < ".join(map(_METHODS.get, ours))
    return row | {"hsfd by default": mean_and_error(runs.default, 4)}
