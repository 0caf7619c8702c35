"""Measuring CPU time, and wording the figures."""

import math
import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TypeAlias

Work: TypeAlias = Callable[[], object]
Row: TypeAlias = dict[str, str]

_MOST_ROUNDS = 7


@dataclass(frozen=True, kw_only=True)
class Run:
    """The options of one run of the suite."""

    folder: Path
    seed: int = 0
    quick: bool = False
    scale: float = 1
    pattern: str = "*"

    def wants(self, name: str) -> bool:
        """Whether to time the row of this name."""
        return fnmatch(name, self.pattern)

    def shrink(self, count: int) -> int:
        """The size of an input, which is a tenth in a quick run."""
        return count // 10 if self.quick else count


def fastest(*works: Work, budget: float = 0.3, fewest: int = 1) -> list[float]:
    """The least CPU seconds of each work, over `fewest` rounds or as `budget` seconds allow."""
    rounds: list[list[float]] = []
    while len(rounds) < fewest or (len(rounds) < _MOST_ROUNDS and sum(map(sum, rounds)) < budget):
        rounds.append([_cpu_seconds(work) for work in works])
    return [min(times) for times in zip(*rounds, strict=True)]


def fastest_within(work: Work, *, limit: float) -> float:
    """As `fastest` for one work, but infinite if that is still running after `limit` seconds."""

    def give_up(*_: object) -> None:
        raise TimeoutError

    # Wall time, because a timer of CPU time makes the CPU clock of Linux coarse.
    signal.signal(signal.SIGALRM, give_up)
    signal.setitimer(signal.ITIMER_REAL, limit)
    try:
        return fastest(work, budget=0.1)[0]
    except TimeoutError:
        return math.inf
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def python(*arguments: str | Path, cache: Path) -> None:
    """Run a new interpreter that keeps bytecode in `cache`, as an installed package would."""
    settings = {"PYTHONDONTWRITEBYTECODE": "", "OPENBLAS_NUM_THREADS": "1"}
    command = [sys.executable, "-X", f"pycache_prefix={cache}", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=os.environ | settings)


def peak_bytes() -> int:
    """The most memory that this process has held."""
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit


def figure(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def duration(seconds: float) -> str:
    """A time in seconds or milliseconds."""
    return f"{figure(seconds)} s" if seconds >= 1 else f"{figure(1000 * seconds)} ms"


def verdict(met: bool) -> str:
    """Whether a goal is met, with a miss made to stand out."""
    return "yes" if met else "**no**"


def _cpu_seconds(work: Work) -> float:
    start = _clock()
    work()
    return _clock() - start


def _clock() -> float:
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime
