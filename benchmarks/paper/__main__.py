"""Regenerate the tables and figures of Jeon and Park (2020), and check its theory."""

import argparse
import time
from collections.abc import Callable
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.markdown import refreshed
from benchmarks.paper import real_data, simulations, theory
from benchmarks.paper.cbs_speed import speed_table
from benchmarks.paper.figures import figures


def _simulations(options: argparse.Namespace) -> dict[str, str]:
    replications = 2 if options.quick else 100
    return simulations.tables(replications, full_grid_up_to=3 if options.full_grid else 2)


def _electricity(options: argparse.Namespace) -> dict[str, str]:
    every = 5 if options.quick else 1
    return {"table3": real_data.electricity_table(every=every, with_r=not options.quick)}


def _election(options: argparse.Namespace) -> dict[str, str]:
    return {"table4": real_data.election_table(splits=1 if options.quick else 5)}


def _theory(options: argparse.Namespace) -> dict[str, str]:
    return theory.tables(5 if options.quick else 100, sizes=[400, 1600, 6400])


def _figures(options: argparse.Namespace) -> dict[str, str]:
    for name, figure in figures().items():
        figure.savefig(options.output / f"{name}.png", dpi=150)
    return {}


_PARTS: dict[str, Callable[[argparse.Namespace], dict[str, str]]] = {
    "electricity": _electricity,
    "election": _election,
    "figures": _figures,
    "speed": lambda _: {"speed": speed_table()},
    "theory": _theory,
    "simulations": _simulations,
}


def _parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.paper", description=__doc__)
    add = parser.add_argument
    add("--quick", action="store_true", help="few replications and folds, and no R")
    add("--output", type=Path, default=Path("build/paper"), metavar="DIR", help="for the results")
    add("--only", nargs="+", choices=_PARTS, default=list(_PARTS), help="run only these parts")
    add("--full-grid", action="store_true", help="also search the full grid at d = 3 (hours)")
    add("--page", type=Path, metavar="FILE", help="also refresh the tables in this Markdown page")
    options = parser.parse_args(arguments)
    if options.page and not options.page.is_file():
        parser.error(f"--page: there is no file {options.page}")
    if options.page and options.quick:
        parser.error("--page needs a full run: the figures of --quick are too rough to publish")
    return options


def main(arguments: list[str] | None = None) -> None:
    """Run each part on one thread, and print and write its tables."""
    options = _parse(arguments)
    options.output.mkdir(parents=True, exist_ok=True)
    skipped = []
    for part in options.only:
        start = time.process_time()
        try:
            with threadpool_limits(1):
                tables = _PARTS[part](options)
        except (ConnectionError, FileNotFoundError) as error:
            skipped.append(f"{part} was skipped. {error}")
            continue
        for name, text in tables.items():
            print(f"{name}\n\n{text}\n")
            (options.output / f"{name}.md").write_text(f"{text}\n", "utf-8")
        if options.page:
            options.page.write_text(refreshed(options.page.read_text("utf-8"), tables), "utf-8")
        print(f"{part}: {time.process_time() - start:.0f} s of CPU time, without R\n", flush=True)
    caveat = " They are too rough to compare with the quoted figures." * options.quick
    print(f"The results are in {options.output}.{caveat}")
    if skipped:
        raise SystemExit("\n".join(skipped))


if __name__ == "__main__":
    main()
