"""Time one whole fit under the paper's CBS protocol, against the authors' Fortran program."""

import argparse
import statistics

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.markdown import table
from benchmarks.paper import protocol

_REPEATS = 5


def speed_table() -> str:
    """Give the median CPU time over several draws of the inner folds."""
    # The program exists only as Windows binaries, so its seconds are quoted.
    cases = {
        "Electricity": (protocol.electricity(), 107, 19),
        "Election": (protocol.election(), 225, 271),
        "Densities, d = 2": (protocol.simulation("additive", 2, 400, seed=0), 400, 12),
        "Densities, d = 3": (protocol.simulation("additive", 3, 400, seed=0), 400, 44),
    }
    rows = []
    for name, (study, n, quoted) in cases.items():
        used = np.sort(np.random.default_rng(0).permutation(len(study))[:n])
        seconds = statistics.median(
            study.fit(used, **study.paper_options(used, seed))[1] for seed in range(_REPEATS)
        )
        rows.append(
            {
                "case": name,
                "n": n,
                "candidates": study.candidates,
                "authors' s, quoted": quoted,
                "hsfd s": f"{seconds:.3f}",
                "times faster": f"{quoted / seconds:.0f}",
            }
        )
    return table(rows)


if __name__ == "__main__":
    argparse.ArgumentParser(
        "python -m benchmarks.paper.cbs_speed", description=__doc__
    ).parse_args()
    with threadpool_limits(1):
        print(speed_table())
