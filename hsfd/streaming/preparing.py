"""Running the array functions of `hsfd.prepare` chunk by chunk. Dask input gives Dask output."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.streaming.blockwise import extremes
from hsfd.streaming.scheduling import compute_if_local

RowFunction: TypeAlias = Callable[[np.ndarray], FloatArray]

SlotFunction: TypeAlias = Callable[[np.ndarray, IntArray, int], FloatArray]


def fold_series(average: SlotFunction, series: Any, slots: IntArray, shape: tuple[int, int]) -> Any:
    """Fold (n, ...) into (curves, slots per curve, ...), by ``average(rows, slots, size)``.

    `slots` holds each row's flat position in `shape`, and its first curve is not empty.
    """
    if (np.diff(slots) < 0).any():
        order = np.argsort(slots, kind="stable")
        series, slots = series[order], slots[order]
    curves, width = shape
    if isinstance(series, np.ndarray):
        return _fold_block(average, series, slots, np.array([curves]), width=width)
    import dask.array

    # Each chunk's start moves back to the start of its curve, so no curve spans two chunks.
    merged = series.rechunk({0: "auto"}, block_size_limit=8 * budgets.KEPT_VALUES).chunks[0]
    first_curves = np.unique(slots[np.cumsum((0, *merged[:-1]))] // width)
    rows = np.diff(np.searchsorted(slots, first_curves * width), append=slots.size)
    counts = np.diff(first_curves, append=curves)
    chunks = (tuple(rows.tolist()), *["auto"] * (series.ndim - 1))
    others = tuple(range(2, series.ndim + 1))
    folded = dask.array.blockwise(
        partial(_fold_block, average, width=width),
        (0, 1, *others),
        *(series.rechunk(chunks, block_size_limit=8 * budgets.KEPT_VALUES), (0, *others)),
        *(dask.array.from_array(slots - np.repeat(first_curves * width, rows), chunks[:1]), (0,)),
        *(dask.array.from_array(counts, 1), (0,)),
        new_axes={1: width},
        adjust_chunks={0: tuple(counts.tolist())},
        align_arrays=False,
        meta=np.empty((0,) * (series.ndim + 1), dtype=series.dtype),
    )
    return compute_if_local(folded)


def map_rows(function: RowFunction, data: Any, *, width: int) -> Any:
    """Apply a map from (k, m) to (k, width) to the whole last axis of (..., m) data."""
    if isinstance(data, np.ndarray):
        return _in_batches(data, function=function, width=width, working_width=width)
    length = data.shape[-1]
    chunks = (*["auto"] * (data.ndim - 1), -1)
    values = max(length, budgets.KEPT_VALUES * length // max(length, width))
    data = data.rechunk(chunks, block_size_limit=values * data.itemsize)
    return compute_if_local(_map_chunks(function, data, width))


def reduce_rows(
    summarise: RowFunction, finish: RowFunction, data: Any, *, summary_width: int, width: int
) -> Any:
    """Compute ``finish(summarise(rows))`` for summaries that add over parts of the last axis.

    Unlike `map_rows`, this never needs a whole row of chunked data in memory.
    """
    if isinstance(data, np.ndarray):
        return _in_batches(
            data,
            function=lambda rows: finish(summarise(rows)),
            width=width,
            working_width=summary_width,
        )
    # Every chunk emits a full summary per row, so short chunks are merged first.
    length = min(data.shape[-1], max(data.chunksize[-1], 4 * summary_width))
    values = max(length, budgets.KEPT_VALUES * length // max(length, summary_width))
    chunks = (*["auto"] * (data.ndim - 1), length)
    data = data.rechunk(chunks, block_size_limit=values * data.itemsize)
    parts = _map_chunks(summarise, data, summary_width)
    summaries = parts.reshape(*data.shape[:-1], -1, summary_width).sum(axis=-2)
    return map_rows(finish, summaries, width=width)


def range_and_subsample(data: Any) -> tuple[float, float, FloatArray]:
    """The least and greatest value, NaN if there is none, and a regular subsample, in one read."""
    kept = budgets.SUBSAMPLE_VALUES ** (1 / max(1, sum(size > 1 for size in data.shape)))
    subsample = data[tuple(slice(None, None, max(1, int(size / kept))) for size in data.shape)]
    ends = extremes(data, axis=None)
    if not isinstance(data, np.ndarray):
        import dask

        from hsfd.streaming.dask_internals import scheduler_for

        ends, subsample = dask.compute(ends, subsample, scheduler=scheduler_for(data))
    return float(ends[0]), float(ends[1]), subsample.astype(np.float64)


def _fold_block(
    average: SlotFunction, series: np.ndarray, slots: IntArray, curves: IntArray, *, width: int
) -> FloatArray:
    means = average(series, slots, curves.item() * width)
    return means.reshape(curves.item(), width, *series.shape[1:])


def _map_chunks(function: RowFunction, data: Any, width: int) -> Any:
    return data.map_blocks(
        partial(_in_batches, function=function, width=width, working_width=width),
        chunks=(*data.chunks[:-1], (width,) * data.numblocks[-1]),
        meta=np.empty((0,) * data.ndim),
    )


def _in_batches(
    data: np.ndarray, *, function: RowFunction, width: int, working_width: int
) -> FloatArray:
    rows = data.reshape(math.prod(data.shape[:-1]), data.shape[-1])
    result = np.empty((len(rows), width))
    # Even long rows go several at a time, because they share the cost of their kernel weights.
    step = max(16, budgets.CACHE_VALUES // max(rows.shape[1], working_width))
    for start in range(0, len(rows), step):
        result[start : start + step] = function(rows[start : start + step])
    return result.reshape(*data.shape[:-1], width)
