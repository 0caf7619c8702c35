"""Replace large reads from files by several small ones.

Dask narrows a read only when a slice follows it directly. After ``open_mfdataset`` or a selection,
it would load a whole file for each part.
"""

import itertools
import uuid
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
from dask.array.chunk import getitem
from dask.array.core import getter
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Alias, DataNode, Task, TaskRef


@dataclass(frozen=True)
class _Read:
    """A stored array, and the positions or the single position to take on each of its axes."""

    stored: Any
    positions: tuple[range | int, ...]

    def __getitem__(self, index: tuple[slice | int, ...]) -> "_Read":
        cuts = iter(index)
        kept = [p[next(cuts, slice(None))] if isinstance(p, range) else p for p in self.positions]
        return _Read(self.stored, tuple(kept))

    def task(self, key: Any) -> Task:
        index = [
            slice(p.start, p.stop, p.step) if isinstance(p, range) else p for p in self.positions
        ]
        return Task(key, getter, self.stored, DataNode(None, tuple(index)))


def narrow_reads(data: Any, axis: int, runs: list[list[slice]]) -> Any | None:
    """Cut each chunk along `axis` into its `runs`, or give None if some chunk is no plain read."""
    graph, name = dict(data.dask), f"read-{uuid.uuid4().hex}"
    firsts = [0, *itertools.accumulate(map(len, runs))]
    tasks: dict[Any, Task] = {}
    for index in np.ndindex(data.numblocks):
        read = _trace(graph, (data.name, *index))
        if read is None:
            return None
        for number, run in enumerate(runs[index[axis]], firsts[index[axis]]):
            key = (name, *index[:axis], number, *index[axis + 1 :])
            tasks[key] = read[(*[slice(None)] * axis, run)].task(key)
    chunks = list(data.chunks)
    chunks[axis] = tuple(run.stop - run.start for run in itertools.chain(*runs))
    layers = HighLevelGraph.from_collections(name, tasks, [data])
    return dask.array.Array(layers, name, tuple(chunks), meta=data)


def _trace(graph: dict[Any, Any], key: Any) -> _Read | None:
    """Follow a chunk back to its file, through concatenation and forward slices."""
    node = graph.get(key)
    if isinstance(node, Alias):
        return _trace(graph, node.target)
    if isinstance(node, tuple) and node and isinstance(node[0], str):
        return _trace(graph, node)
    if not isinstance(node, Task) or len(node.args) != 2 or node.kwargs:
        return None
    source, index = node.args
    index = index.value if isinstance(index, DataNode) else index
    if not isinstance(index, tuple) or not all(map(_is_forward, index)):
        return None
    if node.func is getter and all(isinstance(cut, slice) and cut.stop for cut in index):
        return _Read(source, tuple(range(cut.stop)[cut] for cut in index))
    if node.func is getitem and isinstance(source, TaskRef):
        whole = _trace(graph, source.key)
        return None if whole is None else whole[index]
    return None


def _is_forward(cut: Any) -> bool:
    return (cut.step or 1) > 0 if isinstance(cut, slice) else isinstance(cut, int | np.integer)
