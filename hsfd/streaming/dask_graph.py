"""A reduction as a Dask graph.

Each task reduces one tile of one slab. Its sums then join a running total for the tile, and its
per-sample results a running total for the slab. Running totals keep memory flat as the record
grows, where a tree would hold a full set of sums at each of its levels.
"""

import math
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import dask.array
import dask.threaded
import numpy as np
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, Task, TaskRef

from hsfd import budgets
from hsfd.geometry import Geometry
from hsfd.streaming.blocks import FinishTile, Pass, Reduction, Span, Tile, Totals, reduce_slab
from hsfd.streaming.dask_chunks import group_slabs, in_chunks
from hsfd.streaming.dask_internals import (
    Source,
    after_each_task,
    client_of,
    name_after,
    scheduler_for,
)
from hsfd.streaming.scheduling import progress_bar, single_threaded_blas


class PassGraph:
    """The tasks of one pass over the responses, to be computed now or left lazy."""

    def __init__(self, plan: Pass) -> None:
        self.plan, self.tiles = plan, plan.tiles()
        self.token = uuid.uuid4().hex
        self.tasks: dict[Any, Any] = {}

        responses, samples = plan.responses, plan.samples
        self.given = data = responses.data if responses.chunked else in_chunks(responses.data, -1)
        whole_elements = dict.fromkeys(range(1 + len(responses.outer_shape), data.ndim), -1)
        self.source = Source(in_chunks(data, whole_elements))
        self.data = data = self.source.array
        self.tiles_in_column = Counter(tile.chunk for tile in self.tiles)
        cells = math.prod(data.chunksize[1:])
        slabs = group_slabs(
            data.chunks[0],
            sample_bytes=cells * data.dtype.itemsize,
            sum_bytes=8 * cells * plan.reduction.rows,
        )
        wanted = (samples.inputs["weights"] > 0) | samples.inputs.get("probed", False)
        self.slabs = [
            (chunks, rows, self._add_data("samples", samples[rows]))
            for chunks, rows in slabs
            if wanted[rows].any()
        ]

    def compute(self, progress: bool | None) -> Iterator[tuple[Tile | slice, Totals]]:
        """Run the pass, and yield the totals of each tile and of each slab."""
        scheduler = scheduler_for(self.given)
        # Only these schedulers are sure to run each task once. Under others a task may be repeated
        # after a failure, and must find its inputs unchanged.
        in_place = scheduler in (dask.threaded.get, dask.get)
        tile_totals = []
        slab_totals: list[TaskRef | None] = [None] * len(self.slabs)
        for tile in self.tiles:
            total, parts = self._add_tile(tile, in_place=in_place)
            slab_totals = [
                self._add("add-tiles", _add_tiles, earlier, part)
                for earlier, part in zip(slab_totals, parts, strict=True)
            ]
            # Waiting for the last slab's total makes Dask take the tiles in order.
            tile_totals.append(self._add("tile", _first, total, slab_totals[-1]))
        keys = [total.key for total in [*tile_totals, *slab_totals] if total]
        graph = self._graph(f"pass-{self.token}").cull(set(keys))
        with single_threaded_blas():
            results = list(_run(graph, keys, scheduler, progress))
        places: list[Tile | slice] = [*self.tiles, *(rows for _, rows, _ in self.slabs)]
        for place in reversed(places):
            yield place, results.pop()

    def lazy(self, result: str, rows: int) -> dask.array.Array:
        """Give a Dask array with one chunk for each tile's ``by_element[result]``."""
        name = name_after(result, self.given)
        element_shape = self.data.shape[1 + len(self.plan.responses.outer_shape) :]
        sides: dict[int, dict[int, int]] = defaultdict(dict)
        for tile in self.tiles:
            total, _ = self._add_tile(tile, in_place=False)
            key = (name, 0, *tile.index, *[0] * len(element_shape))
            self.tasks[key] = Task(key, _take, total, result, (rows, *tile.shape, *element_shape))
            for axis, (index, side) in enumerate(zip(tile.index, tile.shape, strict=True)):
                sides[axis][index] = side
        outer_chunks = [tuple(lengths.values()) for lengths in sides.values()]
        chunks = ((rows,), *outer_chunks, *[(size,) for size in element_shape])
        meta = np.empty((0,) * len(chunks))
        return dask.array.Array(self._graph(name), name, chunks, meta=meta)

    def _add_tile(self, tile: Tile, *, in_place: bool) -> tuple[TaskRef, list[TaskRef]]:
        """Add the tasks of one tile; give its finished total and its part of every slab."""
        plan = self.plan
        across = self._add_data("elements", plan.elements_of(tile))
        settings = (plan.reduction, plan.responses.geometry, tile, in_place)
        parts, total = [], None
        for chunks, _, down in self.slabs:
            pieces = self._add_pieces(chunks, tile)
            reduce = partial(self._add, "reduce", _reduce_pieces, *settings, down, across, pieces)
            if len(self.tiles) >= budgets.PARALLEL_TILES:
                total = reduce(total)
            else:
                total = self._add("merge-slabs", _merge_slabs, plan.reduction, total, reduce(None))
            # Depending on the running total makes Dask read the slabs in order. Otherwise their
            # sums would pile up, waiting for an earlier one.
            parts.append(self._add("by-sample", _keep_by_sample, total))
        return self._add("finish", _finish_tile, plan.finish, total, across), parts

    def _add_pieces(self, chunks: range, tile: Tile) -> Task | TaskRef:
        """Give the task that reads a slab of the tile's column of chunks, shared by its tiles."""
        column = (*tile.chunk, *[0] * self.plan.responses.element_ndim)
        key: Any = (f"slab-{self.token}", chunks.start, *column)
        if key not in self.tasks:
            read = self.source.gather(key, [(chunk, *column) for chunk in chunks])
            if self.tiles_in_column[tile.chunk] == 1:
                # Inside the reduction, since as a task of its own it would be read far ahead.
                return read
            self.tasks[key] = read
        return TaskRef(key)

    def _add(self, label: str, function: Callable[..., Any], *arguments: Any) -> TaskRef:
        key = (f"{label}-{self.token}", len(self.tasks))
        self.tasks[key] = Task(key, function, *arguments)
        return TaskRef(key)

    def _add_data(self, label: str, span: Span) -> TaskRef:
        key = (f"{label}-{self.token}", len(self.tasks))
        self.tasks[key] = DataNode(key, span)
        return TaskRef(key)

    def _graph(self, name: str) -> HighLevelGraph:
        return HighLevelGraph.from_collections(name, self.tasks, [self.data])


def _reduce_pieces(
    reduction: Reduction,
    geometry: Geometry,
    tile: Tile,
    in_place: bool,
    samples: Span,
    elements: Span,
    pieces: tuple[np.ndarray, ...],
    earlier: Totals | None,
) -> Totals:
    chunks = [np.where(p.mask, np.nan, p) if np.ma.isMaskedArray(p) else p for p in pieces]
    earlier = earlier or Totals()
    into = {name: sums if in_place else sums.copy() for name, sums in earlier.by_element.items()}
    with single_threaded_blas():
        total = reduce_slab(reduction, geometry, tile, samples, elements, chunks, into)
    return Totals(total.by_element, total.by_sample, earlier.notes + total.notes)


def _merge_slabs(reduction: Reduction, earlier: Totals | None, later: Totals) -> Totals:
    if earlier is None:
        return later
    merged = earlier.by_element | later.by_element  # a slab that is only probed has no sums
    for name in earlier.by_element.keys() & later.by_element.keys():
        merged[name] = reduction.mergers.get(name, np.add)(earlier.by_element[name], merged[name])
    return Totals(merged, later.by_sample, earlier.notes + later.notes)


def _keep_by_sample(total: Totals) -> Totals:
    return Totals(by_sample=total.by_sample)


def _add_tiles(earlier: Totals | None, later: Totals) -> Totals:
    if earlier is None:
        return later
    return Totals(by_sample={k: sums + later.by_sample[k] for k, sums in earlier.by_sample.items()})


def _finish_tile(finish: FinishTile | None, total: Totals, elements: Span) -> Totals:
    total = Totals(by_element=total.by_element, notes=total.notes)
    with single_threaded_blas():
        return finish(total, elements.positions) if finish else total


def _first(total: Totals, *_: Totals) -> Totals:
    return total


def _take(total: Totals, name: str, shape: tuple[int, ...]) -> np.ndarray:
    return total.by_element[name].reshape(shape)


def _run(graph: Any, keys: list[Any], scheduler: Any, progress: bool | None) -> Sequence[Any]:
    """Compute `keys` under a bar."""
    if client := client_of(scheduler):
        with progress_bar(progress, len(keys)) as bar:
            return _run_on_cluster(client, graph, keys, bar)
    steps = sum(not isinstance(task, DataNode) for task in graph.values())
    with progress_bar(progress, steps) as bar:
        options = {} if bar.disable else after_each_task(scheduler, bar.update)
        results: Sequence[Any] = scheduler(graph, keys, **options)
        # A scheduler may fuse tasks, or report none.
        bar.update(steps - bar.n)
    return results


def _run_on_cluster(client: Any, graph: Any, keys: list[Any], bar: Any) -> Sequence[Any]:
    from distributed import as_completed

    # A long record's weights make the graph large, and Dask would advise scattering them. They
    # stay in the graph because scattered data is lost with its worker.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": budgets.GRAPH_BYTES}):
        futures = client.get(graph, keys, sync=False)
    for _ in as_completed(futures, loop=client.loop):
        bar.update()
    return client.gather(futures)
