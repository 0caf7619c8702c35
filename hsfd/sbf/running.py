"""The system of a growing set of samples, from running sums."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.system import System
from hsfd.sbf.tabulation import Design


def growing(
    bases: Sequence[Basis], design: Design, windows: Iterable[BoolArray], responses: FloatArray
) -> Iterator[tuple[System, FloatArray]]:
    """Yield the system and ``Phi' W Y`` of each window, tabulating every sample only once.

    Each window flags some samples of the design, and all those of the window before.
    """
    seen = np.zeros(len(design.weights), bool)
    matrix, moments, *sums = [np.zeros(1)] * (2 + len(bases))
    for window in windows:
        if len(new := np.flatnonzero(window & ~seen)):
            added = System.build(bases, design.take(new))
            matrix, moments = matrix + added.matrix, moments + added.moments(responses[new])
            sums = [total + more for total, more in zip(sums, added.sums, strict=True)]
            seen, own = window, design.take(np.flatnonzero(window))
            system = replace(added, design=own, matrix=matrix, sums=sums)
            for basis, part, totals in zip(bases, system.parts, sums, strict=True):
                matrix[part, part] = basis.block(totals[None], system.unit)[0]
        yield system, moments


def alike(a: Any, b: Any) -> bool:
    """Tell whether two bases, or any parts of them, give the same fit to the same samples.

    A field that only rescales the coefficients says so by ``compare=False``.
    """
    if a is b or type(a) is not type(b):
        return a is b
    if is_dataclass(a):
        return all(alike(getattr(a, f.name), getattr(b, f.name)) for f in fields(a) if f.compare)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(alike, a, b))
    return bool(np.array_equal(a, b) if isinstance(a, np.ndarray) else a == b)
