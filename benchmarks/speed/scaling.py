"""How the time of each call grows with the samples n, the response's size T and the terms d."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import mkdtemp

from tqdm import tqdm

from benchmarks.speed.calls import GROUPS
from benchmarks.speed.operations import SPACES, operations
from benchmarks.speed.timing import (
    Row,
    Run,
    Work,
    duration,
    fastest,
    fastest_within,
    figure,
    verdict,
)
from benchmarks.speed.workload import Size, Workload

# Ten times the input, and room for the slower memory that it then lives in.
_LINEAR_GROWTH = 15
_LIMIT_SECONDS = 6


def sizes(run: Run) -> dict[str, Size]:
    """The inputs by name. The last three each multiply one side of the large one."""
    n, width, d = large = Size(run.shrink(2000), 200, 2)
    return {
        "small": Size(100, 24, 2),
        "large": large,
        "10 n": Size(10 * n, width, d),
        "10 T": Size(n, 10 * width, d),
        "10 d": Size(n, width, 10 * d),
    }


def rows(run: Run) -> Iterator[Row]:
    """A row for each call: its time at each size and, in brackets, that over its yardstick's."""
    times: dict[tuple[str, str], dict[str, tuple[float, float]]] = defaultdict(dict)
    inputs = list(sizes(run).items())
    # The first round pays for imports and bytecode, and its times are overwritten.
    for title, size in [inputs[0], *inputs]:
        workload = Workload(size, Path(mkdtemp(dir=run.folder)), run.seed)
        comparisons = tqdm(_comparisons(workload, run), title, leave=False, disable=None)
        for yardstick, bound, calls in comparisons:
            (least,) = fastest(bound, budget=0.1)
            for name, call in calls.items():
                times[name, yardstick][title] = fastest_within(call, limit=_LIMIT_SECONDS), least
    for (name, yardstick), by_size in times.items():
        growth = [by_size[title][0] / by_size["large"][0] for title in ("10 n", "10 T")]
        yield {
            "Call": name,
            "Yardstick": yardstick,
            **{title: _cell(*pair) for title, pair in by_size.items()},
            "Growth in n, T": ", ".join(
                f"{factor:.1f}" if math.isfinite(factor) else "unknown" for factor in growth
            ),
            f"At most {_LINEAR_GROWTH}": verdict(
                all(factor <= _LINEAR_GROWTH for factor in growth)
            ),
        }


def _cell(seconds: float, yardstick: float) -> str:
    if math.isinf(seconds):
        return f"**over {_LIMIT_SECONDS} s**"
    return f"{duration(seconds)} ({figure(seconds / yardstick)})"


def _comparisons(w: Workload, run: Run) -> Iterator[tuple[str, Work, dict[str, Work]]]:
    """Each yardstick's name and work, with the calls that it is set against."""
    for group in GROUPS:
        if calls := {k: partial(call, w) for k, call in group.calls.items() if run.wants(k)}:
            for member in group.needs:
                getattr(w, member)
            yield group.yardstick, partial(group.bound, w), calls
    other = w.positive.roll(sample=1)
    for title, space in SPACES.items():
        for operation, (call, formula) in operations(space, w.positive, other).items():
            if run.wants(name := f"{title} {operation}"):
                yield "its formula", formula, {name: call}
