"""Split chunks that are too large by reading their parts separately."""

import itertools
import math
from dataclasses import replace
from typing import Any

import dask.array
import numpy as np

from hsfd.streaming.dask_internals import narrow_reads, with_own_tasks
from hsfd.streaming.responses import Responses
from hsfd.streaming.tiling import split_evenly

# The most sums that a lazy result keeps in flight for the sake of reading a chunk only once.
SWEEP_BYTES = 384 * 2**20


def read_in_parts(data: Any, axis: int, limit: int) -> Any:
    """Cut the chunks along `axis` to at most `limit`, each part with reading tasks of its own.

    Rechunking would hold a whole chunk until all its parts were used. Here each read from a file
    is narrowed to its part, and any other chunk is computed again for each part.
    """
    runs = [split_evenly(length, max(limit, 1)) for length in data.chunks[axis]]
    if (narrowed := narrow_reads(data, axis, runs)) is not None:
        return narrowed
    edges = [0, *itertools.accumulate(run.stop - run.start for run in itertools.chain(*runs))]
    parts = [
        with_own_tasks(data[(*[slice(None)] * axis, slice(start, stop))])
        for start, stop in itertools.pairwise(edges)
    ]
    return dask.array.concatenate(parts, axis=axis)


def in_sweeps(responses: Responses, rows: int) -> Responses:
    """Narrow the chunks along the domain until `rows` sums per cell of one chunk fit in memory."""
    sides = responses.data.chunksize[1 : 1 + len(responses.outer_shape)]
    needed = 8 * rows * math.prod(sides) * responses.geometry.size
    if needed <= SWEEP_BYTES or not sides:
        return responses
    sweeps = math.ceil(needed / SWEEP_BYTES)
    # The first axis that is long enough gives parts that lie together on disk.
    axis = int(np.argmax(np.minimum(sides, sweeps)))
    limit = math.ceil(sides[axis] / sweeps)
    return replace(responses, data=read_in_parts(responses.data, 1 + axis, limit))
