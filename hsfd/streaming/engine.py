"""Run a reduction over all the responses in one read."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.streaming.blocks import Reduction, Span, Totals, allocate, reduce_array
from hsfd.streaming.progress import progress_bar
from hsfd.streaming.responses import Responses
from hsfd.streaming.tiling import Tile, cut_tiles

# In-memory passes over fewer values than this end long before an automatic bar would appear.
QUICK_VALUES = 2**24


def reduce_blocks(
    responses: Responses,
    sample_weights: FloatArray,
    reduction: Reduction,
    *,
    finish: Callable[[Totals, Any], Totals] | None = None,
    progress: bool | None = None,
) -> Totals:
    """Apply a reduction to every block of the responses, reading each chunk once.

    Parameters
    ----------
    responses : Responses
    sample_weights : ndarray, shape (n,)
        Samples of weight zero are passed over.
    reduction : Reduction
    finish : callable, optional
        Maps a tile's ``by_element`` and ``notes``, complete over samples, and the positions of its
        elements to what should be kept of them. It runs where the sums are, and must not change
        its arguments.
    progress : bool, optional

    Returns
    -------
    Totals
        With ``by_element`` arrays of shape (rows, elements, any) and ``by_sample`` ones (n, ...).

    Examples
    --------
    >>> from hsfd.geometry import Geometry
    >>> responses = Responses(np.arange(6.0).reshape(3, 2), Geometry(), np.ones(2), 0)
    >>> def squares(block):
    ...     return Totals({"squares": (block.encoded() ** 2).sum(axis=0, keepdims=True)})
    >>> reduce_blocks(responses, np.ones(3), Reduction(squares)).by_element["squares"].ravel()
    array([20., 35.])
    """
    bare, samples, elements = split_inputs(responses, sample_weights, reduction)
    if responses.chunked:
        from hsfd.streaming.graph import PassGraph

        parts = PassGraph(responses, bare, samples, elements, finish).compute(progress)
    else:
        parts = _reduce_in_memory(responses, bare, samples, elements, finish, progress)

    outer_shape = responses.outer_shape
    totals = Totals()
    for place, part in parts:
        if isinstance(place, slice):
            for name, sums in part.by_sample.items():
                if len(sums) == len(samples) and name not in totals.by_sample:
                    totals.by_sample[name] = np.require(sums, requirements="W")
                else:
                    total = allocate(totals.by_sample, name, sums, axis=0, length=len(samples))
                    total[place] += sums
            continue
        totals.notes.extend(part.notes)
        for name, sums in part.by_element.items():
            total = allocate(totals.by_element, name, sums, axis=1, length=len(elements))
            boxed = total.reshape(len(sums), *outer_shape, sums.shape[2])
            boxed[(slice(None), *place.box)] = sums.reshape(len(sums), *place.shape, sums.shape[2])
    return totals


def split_inputs(
    responses: Responses, sample_weights: FloatArray, reduction: Reduction
) -> tuple[Reduction, Span, Span]:
    """Separate a reduction from its inputs, so that a task carries only its own part of them."""
    n = responses.data.shape[0]
    weights = np.asarray(sample_weights, dtype=np.float64)
    if weights.shape != (n,) or not (weights > 0).any():
        raise ValueError(f"Give one weight for each of the {n} samples, at least one positive.")
    count = math.prod(responses.outer_shape)
    return (
        replace(reduction, sample_inputs={}, element_inputs={}),
        Span(np.arange(n), {**reduction.sample_inputs, "weights": weights}),
        Span(np.arange(count), {**reduction.element_inputs, "measure": responses.measure}),
    )


def _reduce_in_memory(
    responses: Responses,
    reduction: Reduction,
    samples: Span,
    elements: Span,
    finish: Callable[[Totals, Any], Totals] | None,
    progress: bool | None,
) -> Iterator[tuple[Tile | slice, Totals]]:
    geometry, outer_shape = responses.geometry, responses.outer_shape
    tiles = cut_tiles([[size] for size in outer_shape], size=geometry.size, rows=reduction.rows)
    quiet = progress is False or (progress is None and responses.data.size < QUICK_VALUES)
    with nullcontext() if quiet else progress_bar(progress, len(samples) * len(elements)) as bar:
        advance = None if bar is None else bar.update
        for tile in tiles:
            across = elements[tile.elements(outer_shape)]
            values = responses.data[(slice(None), *tile.box)]
            part = reduce_array(reduction, geometry, values, samples, across, advance)
            yield slice(None), part
            yield tile, finish(part, across.positions) if finish else part
