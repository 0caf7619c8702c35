"""Results that are stored or streamed in chunks: how to cut them, and how to write them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

CHUNK_BYTES = 32 * 2**20


def resolve_chunks(sizes: Any, shape: tuple[int, ...]) -> tuple[tuple[int, ...], ...]:
    """Turn any Dask specification of a float64 array's chunks into their lengths."""
    from dask.array.core import normalize_chunks

    return tuple(normalize_chunks(sizes, shape, CHUNK_BYTES, np.float64))


def store_chunks(arrays: Sequence[Any], targets: Any) -> None:
    """Compute Dask arrays together, and assign one chunk at a time to its array's target.

    The lock spans the scheduler's processes, which a target's own lock cannot.
    """
    import dask.array

    from hsfd.streaming.dask_internals import scheduler_for

    dask.array.store(list(arrays), targets, lock=True, scheduler=scheduler_for(*arrays))
