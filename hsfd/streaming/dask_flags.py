"""Refusing flags as chunks are read, with the verdict that the whole array would get."""

import threading
import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np
from dask.array.core import slices_from_chunks

from hsfd.inputs.flags import Extremes, Flag
from hsfd.inputs.storage import Storage
from hsfd.streaming.dask_internals import futures_of

# By the name of the screened array, so that a process reads it for a verdict only once.
_verdicts: dict[str, Flag | None] = {}
_judging = threading.Lock()


def screen_chunks(data: Any, storage: Storage, refuse: Callable[[Flag | None], None]) -> Any:
    """Return a Dask array that passes its first flag to `refuse` when a chunk with any is read.

    A number that is near the rest of its chunk is near the rest of the array, so most chunks are
    cleared on their own. Any doubt is settled by one more read of the whole.
    """
    if futures_of(data):  # no task could reach them, and they need no read
        refuse(_first_flag(data, storage, scheduler=None))
        return data
    name = f"screen-{uuid.uuid4().hex}"
    # As an argument, the array is sent to each worker once, and not with every task.
    whole = dask.delayed(partial(_first_flag, data, storage), name=f"whole-{name}")
    check = partial(_screen, name, storage, refuse)
    return data.map_blocks(check, whole, name=name, meta=np.empty((0,) * data.ndim, data.dtype))


def _screen(
    name: str,
    storage: Storage,
    refuse: Callable[[Flag | None], None],
    chunk: np.ndarray,
    first_flag: Callable[[], Flag | None],
) -> np.ndarray:
    own = Extremes.of(chunk, storage)
    if own.invalid or (own.sentinels and own.low > own.high) or own.flag(storage):
        with _judging:
            if name not in _verdicts:
                _verdicts[name] = first_flag()
        refuse(_verdicts[name])
    return chunk


def _first_flag(data: Any, storage: Storage, scheduler: str | None = "synchronous") -> Flag | None:
    parts = [
        dask.delayed(Extremes.of)(chunk, storage, partial(np.add, [side.start for side in box]))
        for chunk, box in zip(data.to_delayed().flat, slices_from_chunks(data.chunks), strict=True)
    ]
    return Extremes.merged(dask.compute(*parts, scheduler=scheduler)).flag(storage)
