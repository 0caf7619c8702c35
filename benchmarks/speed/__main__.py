"""Time hsfd beside its yardsticks, and print the figures as Markdown."""

import argparse
import os
import platform
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

import matplotlib as mpl
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.markdown import print_table
from benchmarks.speed import goals, large, operations, scaling
from benchmarks.speed.timing import Run

_PARTS = {
    "paper": ("The paper's examples, against quoted times", goals.against_authors),
    "peers": ("Loads, fields and mixes, against mgcv and pyGAM", goals.against_peers),
    "million": ("A long record", goals.long_record),
    "large": ("Large models, against bam(discrete=TRUE)", large.against_bam),
    "infer": ("Inference on large models, against their fit", large.inference),
    "growth": ("Growth with a model's size", large.growth),
    "limits": ("Gaps, many terms and import", goals.against_itself),
    "operations": ("Hilbert operations: time over that of the NumPy formula", operations.rows),
    "calls": ("Every call: time, and in brackets its ratio to the yardstick", scaling.rows),
}


def main() -> None:
    """Print the hardware, then a table for each part."""
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=_PARTS, default=list(_PARTS), help="the parts to run")
    add("--rows", default="*", help="a pattern of the rows to run, such as 'fit*'")
    add("--quick", action="store_true", help="a tenth of the data, so not a test of the goals")
    add("--seed", type=int, default=8, help="draws other generated data")
    add("--scale", type=float, default=1, help="multiplies the samples of the large models")
    options = parser.parse_args()
    if options.seed < 0:
        parser.error("--seed must be 0 or more")
    if {"peers", "million", "large"} & set(options.only) and not shutil.which("Rscript"):
        parser.error("These parts need Rscript: install r-base and r-mgcv from conda-forge")

    mpl.use("agg")
    with tempfile.TemporaryDirectory() as folder, threadpool_limits(1):
        sizes = {"quick": options.quick, "scale": options.scale}
        run = Run(folder=Path(folder), seed=options.seed, pattern=options.rows, **sizes)
        print(_conditions(run), flush=True)
        for title, part in (_PARTS[name] for name in options.only):
            print_table(title, part(run))


def _conditions(run: Run) -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    blas = ", ".join({f"{p['internal_api']} {p.get('architecture')}" for p in threadpool_info()})
    versions = ", ".join(f"{name} {version(name)}" for name in ("numpy", "scipy", "xarray", "dask"))
    sizes = ", ".join(f"{name} {tuple(size)}" for name, size in scaling.sizes(run).items())
    return (
        f"- Hardware: {_processor()}, {os.cpu_count()} cores, {memory / 1e9:.0f} GB; {blas}.\n"
        f"- Software: {platform.system()}, Python {platform.python_version()}, {versions}.\n"
        f"- Times are CPU seconds on one thread: the least of a few runs, or one run if slow.\n"
        f"- Sizes as (n, T, d): {sizes}. Operations take {run.shrink(100)} MB. Seed {run.seed}.\n"
        f"- Real data: {'used' if os.environ.get('HSFD_DATA') else 'skipped without HSFD_DATA'}."
    )


def _processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


if __name__ == "__main__":
    main()
