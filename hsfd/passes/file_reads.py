"""Resize the reads behind a Dask array that comes straight from files.

Dask narrows a read only when a slice follows it directly. After ``open_mfdataset`` or a selection,
it would load a whole file for each part. It never joins reads, and a file with one step per chunk
has tens of thousands.
"""

import itertools
import uuid
from dataclasses import dataclass
from typing import Any

import dask.array
import numpy as np
from dask.array.chunk import getitem
from dask.array.core import getter
from dask.task_spec import Alias, DataNode, Task, TaskRef


@dataclass(frozen=True)
class _Read:
    """The key of a stored array, and the positions or one position to take on each axis."""

    stored: Any
    positions: tuple[range | int, ...]

    def __getitem__(self, index: tuple[slice | int, ...]) -> "_Read":
        cuts = iter(index)
        kept = [p[next(cuts, slice(None))] if isinstance(p, range) else p for p in self.positions]
        return _Read(self.stored, tuple(kept))

    def followed_by(self, other: "_Read") -> "_Read | None":
        """Give one read of both, if `other` continues this one along its first axis."""
        axis = next(i for i, p in enumerate(self.positions) if isinstance(p, range))
        own: Any = self.positions[axis]
        before, after = self.positions[:axis], self.positions[axis + 1 :]
        then = other.positions[axis] if other.stored == self.stored else None
        if not isinstance(then, range) or then.start != own[-1] + own.step:
            return None
        if then.step != own.step or other.positions != (*before, then, *after):
            return None
        return _Read(self.stored, (*before, range(own.start, then.stop, own.step), *after))

    def task(self, key: Any) -> Task:
        index = [
            slice(p.start, p.stop, p.step) if isinstance(p, range) else p for p in self.positions
        ]
        return Task(key, getter, TaskRef(self.stored), DataNode(None, tuple(index)))


def narrow_reads(data: Any, axis: int, runs: list[list[slice]]) -> Any | None:
    """Cut each chunk along `axis` into its `runs`, or give None if some chunk is no plain read."""
    if (rows := _trace_all(data, axis)) is None:
        return None
    cut = [
        [read[(*[slice(None)] * axis, run)] for read in row]
        for row, own in zip(rows, runs, strict=True)
        for run in own
    ]
    return _from_reads(data, axis, cut, [run.stop - run.start for run in itertools.chain(*runs)])


def join_reads(data: Any, limit: int) -> Any | None:
    """Join chunks along the first axis, up to `limit` long, where they are neighbours in a file."""
    if (rows := _trace_all(data, 0)) is None:
        return None
    joined, lengths = rows[:1], [data.chunks[0][0]]
    for row, length in zip(rows[1:], data.chunks[0][1:], strict=True):
        longer = [first.followed_by(then) for first, then in zip(joined[-1], row, strict=True)]
        if lengths[-1] + length <= limit and all(longer):
            joined[-1] = [read for read in longer if read]
            lengths[-1] += length
        else:
            joined.append(row)
            lengths.append(length)
    return _from_reads(data, 0, joined, lengths)


def _indices(data: Any, axis: int, number: int) -> list[tuple[int, ...]]:
    """List the chunks that stand at `number` along `axis`."""
    others = np.ndindex(*data.numblocks[:axis], *data.numblocks[axis + 1 :])
    return [(*index[:axis], number, *index[axis:]) for index in others]


def _trace_all(data: Any, axis: int) -> list[list[_Read]] | None:
    """Give a row of reads for each chunk along `axis`, or None unless all are plain reads."""
    graph, rows = dict(data.dask), []
    for number in range(data.numblocks[axis]):
        row = [_trace(graph, (data.name, *index)) for index in _indices(data, axis, number)]
        if not all(row):
            return None
        rows.append([read for read in row if read])
    return rows


def _from_reads(data: Any, axis: int, rows: list[list[_Read]], lengths: list[int]) -> Any:
    name = f"read-{uuid.uuid4().hex}"
    tasks: dict[Any, Task] = {}
    for number, row in enumerate(rows):
        for index, read in zip(_indices(data, axis, number), row, strict=True):
            tasks[(name, *index)] = read.task((name, *index))
    files = {key: data.dask[key] for task in tasks.values() for key in task.dependencies}
    chunks = (*data.chunks[:axis], tuple(lengths), *data.chunks[axis + 1 :])
    return dask.array.Array(files | tasks, name, chunks, meta=data)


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
    if not isinstance(source, TaskRef):
        return None
    if not isinstance(index, tuple) or not all(map(_is_forward, index)):
        return None
    if node.func is getter and not isinstance(source.key, str):
        return None
    if node.func is getter and all(isinstance(cut, slice) and cut.stop for cut in index):
        return _Read(source.key, tuple(range(cut.stop)[cut] for cut in index))
    if node.func is getitem:
        whole = _trace(graph, source.key)
        return None if whole is None else whole[index]
    return None


def _is_forward(cut: Any) -> bool:
    return (cut.step or 1) > 0 if isinstance(cut, slice) else isinstance(cut, int | np.integer)
