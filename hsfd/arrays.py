"""Names for the array types used throughout, and small facts about arrays."""

from collections.abc import Callable, Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

FloatArray: TypeAlias = NDArray[np.floating]

IntArray: TypeAlias = NDArray[np.integer]

BoolArray: TypeAlias = NDArray[np.bool_]

# Added to a divisor that may be 0. Its square is still a number.
TINY = float(np.finfo(float).tiny ** 0.5)
# The fractional parts of its multiples spread evenly, and line up with no cycle.
GOLDEN = (5**0.5 - 1) / 2


def fit_box(shape: Sequence[int], limit: int) -> tuple[int, ...]:
    """Find a box of at most `limit` items (but at least one) that keeps the last axes whole.

    >>> fit_box((180, 360), 1000)
    (2, 360)
    """
    sides = []
    for size in reversed(shape):
        sides.append(max(min(size, limit), 1))
        limit //= sides[-1]
    return tuple(reversed(sides))


def split_evenly(size: int, limit: int) -> list[slice]:
    """Cut ``range(size)`` into the fewest near-equal runs of at most `limit`, or of 1."""
    count = -(-size // max(limit, 1))
    return [slice(size * i // count, size * (i + 1) // count) for i in range(count)]


def batches_by_size(
    order: IntArray, sizes: IntArray, most: Callable[[int], int]
) -> Iterator[tuple[IntArray, IntArray]]:
    """Yield at most ``most(size)`` labels of one size at a time, and their members ``(p, size)``.

    `order` lists the members label by label.
    """
    starts = sizes.cumsum() - sizes
    for size in np.unique(sizes[sizes > 0]):
        alike = np.flatnonzero(sizes == size)
        for some in split_evenly(len(alike), most(size)):
            yield alike[some], order[starts[alike[some], None] + np.arange(size)]


def as_run(rows: IntArray) -> IntArray | slice:
    """Give consecutive positions as a slice, which indexes without a copy."""
    is_run = len(rows) and (np.diff(rows) == 1).all()
    return slice(int(rows[0]), int(rows[-1]) + 1) if is_run else rows
