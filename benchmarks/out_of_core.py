"""Time and peak memory of fits to records on disk, against reading them for a mean."""

import argparse
import math
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatch
from itertools import groupby
from pathlib import Path
from typing import Any

import xarray as xr

import hsfd
from benchmarks.markdown import print_table
from benchmarks.records import (
    AUTOMATIC,
    GIVEN,
    LAYOUTS,
    STEP_BYTES,
    Layout,
    field,
    predictors,
    store,
)

FULL_GB = 4.0
_TERMS = {"given": GIVEN, "automatic": AUTOMATIC}
# The most that a fit may take, in means, by whether the file is compressed.
_GOALS = {False: {"given": 2.5, "automatic": 4.0}, True: {"given": 1.5, "automatic": 2.5}}

Row = dict[str, str]


@dataclass(frozen=True)
class Cost:
    """Wall and CPU seconds of some work, and the peak resident megabytes of its process."""

    wall: float
    cpu: float
    peak: float

    @classmethod
    def of(cls, work: Callable[[], object]) -> "Cost":
        """Measure `work`, after a small fit has paid for the imports."""
        field(400, (2, 2)).hsbf.fit(predictors(400), terms=GIVEN)
        wall, cpu = time.perf_counter(), time.process_time()
        work()
        unit = 1 if sys.platform == "darwin" else 1024
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
        return cls(time.perf_counter() - wall, time.process_time() - cpu, peak)

    def cells(self) -> Row:
        """Give the columns of a table."""
        return {"Seconds": f"{self.wall:.1f}", "Peak MB": f"{self.peak:.0f}"}


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """Run a function alone. A child inherits its parent's peak, so the parent does no work."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def time_mean(layout: Layout, path: Path) -> Cost:
    """Take the yardstick. Without ``chunks=`` this loads the whole file."""
    da = layout.open(path)
    return Cost.of(lambda: da.mean("time").compute())


def time_fit(layout: Layout, path: Path, tuning: str) -> Cost:
    """Fit a stored record."""
    return _time_fit(layout.open(path), tuning)


def _time_fit(da: xr.DataArray, tuning: str) -> Cost:
    X = predictors(da.sizes["time"])
    return Cost.of(lambda: da.hsbf.fit(X, terms=_TERMS[tuning], progress=False))


def compare_layouts(names: list[str], days: int, folder: Path | None) -> Iterator[Row]:
    """Yield a row for each layout and tuning. One kind of storage is on disk at a time."""
    for storage, group in groupby(names, lambda name: LAYOUTS[name].storage):
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            full, tenth = Path(scratch, "full"), Path(scratch, "tenth")
            in_fresh_process(store, days, storage, full)
            in_fresh_process(store, days // 10, storage, tenth)
            for name in group:
                yield from _compare_layout(name, full, tenth)


def _compare_layout(name: str, full: Path, tenth: Path) -> Iterator[Row]:
    layout = LAYOUTS[name]
    mean = in_fresh_process(time_mean, layout, full)
    for tuning, goal in _GOALS[layout.is_compressed].items():
        small, fit = (in_fresh_process(time_fit, layout, path, tuning) for path in (tenth, full))
        yield {
            "Layout": name,
            "Tuning": tuning,
            "Mean s": f"{mean.wall:.1f}",
            "Fit s": f"{fit.wall:.1f}",
            "Ratio": f"{fit.wall / mean.wall:.2f}",
            "Goal": f"{goal}",
            "CPU ratio": f"{fit.cpu / mean.cpu:.2f}",
            "Peak MB, tenth": f"{small.peak:.0f}",
            "Peak MB, full": f"{fit.peak:.0f}",
            "Growth": f"{fit.peak / small.peak - 1:.0%}",
        }


def fit_long_record(scale: float) -> Row:
    """Fit a record that is generated as it is read, and never held or stored."""
    da = field(math.ceil(scale * 30e9 / STEP_BYTES))
    size = {"Record GB": f"{da.nbytes / 1e9:.1f}", "Days": f"{da.sizes['time']:,}"}
    return size | _time_fit(da, "automatic").cells()


def stream_wide_fit(scale: float, folder: Path | None) -> Row:
    """Save a ``compute=False`` fit of a grid so fine that its components exceed the memory goal."""
    da, X = field(64, (math.ceil(scale * 2500), 4000)), predictors(64)[["index"]]
    terms = hsfd.Smooth(1.0, degree=1, grid=31)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        source, target = Path(scratch, "record.nc"), Path(scratch, "fit.nc")
        da.to_netcdf(source)
        with xr.open_dataarray(source) as stored:
            options = {"terms": terms, "compute": False, "progress": False}
            cost = Cost.of(lambda: stored.hsbf.fit(X, **options).to_netcdf(target))
        size = {"Cells": f"{da[0].size:,}", "Saved GB": f"{target.stat().st_size / 1e9:.1f}"}
    return size | cost.cells()


def compare_precisions(scale: float) -> Row:
    """Give each float32 component's largest error, over the size of the float64 component."""
    da = field(max(round(scale * 4000), 800), (90, 180), level=101_325)
    X = predictors(da.sizes["time"])
    single, double = (da.astype(dtype).hsbf.fit(X, terms=GIVEN) for dtype in ("f4", "f8"))
    return {
        name: f"{float(abs(single.components[name] - exact).max() / exact.std()):.1e}"
        for name, exact in double.components.items()
    }


def main() -> None:
    """Print a table for the layouts, and one for each of the three single cases."""
    cases = [*LAYOUTS, "long", "wide", "precision"]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.out_of_core", description=__doc__)
    parser.add_argument("--size", type=float, default=FULL_GB, help="GB; the other cases scale too")
    parser.add_argument("--layouts", nargs="+", default=["*"], help=f"patterns: {', '.join(cases)}")
    parser.add_argument("--folder", type=Path, help="for the files, which are deleted afterwards")
    options = parser.parse_args()
    chosen = [case for case in cases if any(fnmatch(case, p) for p in options.layouts)]
    if not chosen:
        parser.error(f"--layouts matches none of {', '.join(cases)}")
    if not 0.25 <= options.size < math.inf:
        parser.error("--size must be at least 0.25, so that a tenth of the record can be fitted")

    scale, days = options.size / FULL_GB, math.ceil(options.size * 1e9 / STEP_BYTES)
    rows = compare_layouts([name for name in chosen if name in LAYOUTS], days, options.folder)
    print_table(f"{options.size:g} GB of float32: {days:,} days of 180 x 360", rows)
    if "long" in chosen:
        print_table("A long record, all automatic", [in_fresh_process(fit_long_record, scale)])
    if "wide" in chosen:
        row = in_fresh_process(stream_wide_fit, scale, options.folder)
        print_table("A wide fit with compute=False, streamed to disk", [row])
    if "precision" in chosen:
        row = in_fresh_process(compare_precisions, scale)
        print_table("Float32 against float64 near 101,325 Pa (goal 1e-4)", [row])


if __name__ == "__main__":
    main()
