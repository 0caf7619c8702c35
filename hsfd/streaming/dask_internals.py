"""Everything that leans on what Dask does not document: its schedulers' hooks and its graphs.

Dask narrows a read only when a slice follows it directly. After ``open_mfdataset`` or arithmetic,
it would load a whole file for each part. It never joins reads, and a file with one step per chunk
has tens of thousands. A graph that is not recognised here is read as it is, only more slowly.
"""

import itertools
import operator
import sys
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array
import dask.multiprocessing
import dask.threaded
import numpy as np
from dask._task_spec import convert_legacy_graph
from dask.array.chunk import astype, getitem
from dask.array.core import getter
from dask.base import get_scheduler
from dask.callbacks import Callback
from dask.core import get_dependencies
from dask.local import get_async
from dask.optimization import cull
from dask.task_spec import Alias, DataNode, Task, TaskRef

# Starts the names of tasks that read a file opened without ``chunks=``. Its owner never asked for
# Dask, so no worker may be able to reach it. Names survive whatever is then done to the array.
LOCAL_PREFIX = "responses-"

# Besides ufuncs, the functions in a graph that work value by value.
_ELEMENTWISE = {
    *(np.where, astype, operator.neg, operator.invert, operator.or_, operator.and_),
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow),
    *(operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge),
}


def scheduler_for(*arrays: Any) -> Any:
    """Give Dask's choice of scheduler, or threads if only this process is sure to find the file."""
    return dask.threaded.get if must_stay(*arrays) else get_scheduler(collections=arrays)


def must_stay(*arrays: Any) -> bool:
    """Tell whether Dask would send away the reading of a file that was opened without chunks."""
    if not any(map(reads_locally, arrays)) or any(map(futures_of, arrays)):
        return False
    get = get_scheduler(collections=arrays)
    return get is dask.multiprocessing.get or client_of(get) is not None


def client_of(scheduler: Any) -> Any | None:
    """Give the ``distributed.Client`` whose ``get`` this scheduler is, if there is one."""
    owner, distributed = getattr(scheduler, "__self__", None), sys.modules.get("distributed")
    return owner if distributed and isinstance(owner, distributed.Client) else None


def after_each_task(scheduler: Any, call: Callable[[], object]) -> dict[str, Any]:
    """Give the options that have one of Dask's local schedulers `call`; none for any other."""
    local = (dask.get, dask.threaded.get, dask.multiprocessing.get, get_async)
    if getattr(scheduler, "func", scheduler) not in local:  # an executor's is a partial
        return {}
    # Entering a Callback is global, and would mix up two fits in two threads.
    return {"callbacks": [*Callback.active, (None, None, None, lambda *_: call(), None)]}


def futures_of(array: Any) -> dict[Any, Any]:
    """Find by key the chunks that a cluster holds for an array, as after ``persist``."""
    distributed = sys.modules.get("distributed")
    if distributed is None or client_of(get_scheduler(collections=[array])) is None:
        return {}
    return {future.key: future for future in distributed.futures_of(array)}


def _optimised_tasks(array: Any) -> dict[Any, Any]:
    """Give an array's fused tasks, with the futures that Dask drops and a cluster would free."""
    (optimised,) = dask.optimize(array)
    return dict(convert_legacy_graph(dict(optimised.dask))) | futures_of(array)


def with_own_tasks(data: Any) -> Any:
    """Copy an array so that it shares only its inputs, such as open files, with the original.

    ``dask.graph_manipulation.clone`` is meant for this, but breaks the links between task objects.
    """
    name, tasks = name_after("copy", data), _optimised_tasks(data)
    made = [key for key, task in tasks.items() if isinstance(task, Task | Alias)]
    keys: dict[Any, Any] = {key: (f"step-{name}", number) for number, key in enumerate(made)}
    copies = {
        keys.get(key, key): task.substitute(keys, key=keys[key]) if key in keys else task
        for key, task in tasks.items()
    }
    for index in np.ndindex(data.numblocks):
        chunk = (data.name, *index)
        copies[(name, *index)] = Alias((name, *index), keys.get(chunk, chunk))
    return dask.array.Array(copies, name, data.chunks, meta=data)


class Source:
    """An optimised Dask array whose chunks can be read several to a task.

    A file with one step per chunk has tens of thousands of reads. As separate tasks they cost the
    scheduler time, and memory that grows with the square of their number, since it lists for every
    running total the reads behind it.
    """

    def __init__(self, array: Any) -> None:
        self._tasks = _optimised_tasks(array)
        self.array: Any = dask.array.Array(self._tasks, array.name, array.chunks, meta=array)
        self._users = Counter(need for key in self._tasks for need in self._needs(key))

    def gather(self, key: Any, indices: Iterable[tuple[int, ...]]) -> Task:
        """Make the task that gives the chunks at `indices` as a tuple. Ask for each only once."""
        return Task(key, _collect, *(self._read((self.array.name, *index)) for index in indices))

    def _read(self, chunk: Any) -> Task | TaskRef:
        """Give the chunk's own task if it is a plain read that nothing else uses, else a link."""
        key, users = chunk, 0
        while key in self._tasks and self._users[key] == users:
            task = self._tasks[key]
            if isinstance(task, Alias):
                key, users = task.target, 1
            elif isinstance(task, Task) and all(map(self._is_shared_input, self._needs(key))):
                return task
            else:
                break
        return TaskRef(chunk)

    def _is_shared_input(self, key: Any) -> bool:
        """Tell an input such as an open file from chunks, which must not wait for a whole slab."""
        return isinstance(key, str) and key in self._tasks and not self._needs(key)

    def _needs(self, key: Any) -> set[Any]:
        return get_dependencies(self._tasks, key)


def _collect(*chunks: np.ndarray) -> tuple[np.ndarray, ...]:
    return chunks


@dataclass(frozen=True)
class _Read:
    """A stored array's key, what to take on each of its axes, and the order of those that stay."""

    stored: Any
    positions: tuple[Any, ...]  # a range, or one position
    axes: tuple[Any, ...]  # None for a new one, as ``xr.concat`` adds to each run

    def __getitem__(self, index: tuple[slice | int | None, ...]) -> "_Read":
        positions, left = list(self.positions), list(self.axes)
        axes = []
        for cut in index:
            if (axis := None if cut is None else left.pop(0)) is not None:
                positions[axis] = positions[axis][cut]
            if cut is None or isinstance(cut, slice):
                axes.append(axis)
        return _Read(self.stored, tuple(positions), (*axes, *left))

    def followed_by(self, other: "_Read") -> "_Read | None":
        """Give one read of both, if `other` continues this one along its first axis."""
        if (other.stored, other.axes) != (self.stored, self.axes):
            return None
        axis = self.axes[0]
        own, then = self.positions[axis], other.positions[axis]
        before, after = self.positions[:axis], self.positions[axis + 1 :]
        both = range(own.start, then.stop, own.step)
        if (both[: len(own)], both[len(own) :]) != (own, then):
            return None
        if other.positions != (*before, then, *after):
            return None
        return replace(self, positions=(*before, both, *after))

    def task(self) -> Task:
        index = [
            slice(p.start, p.stop, p.step) if isinstance(p, range) else p for p in self.positions
        ]
        read = Task(None, getter, TaskRef(self.stored), DataNode(None, tuple(index)))
        order = [sorted(self.axes).index(axis) for axis in self.axes]
        return read if order == sorted(order) else Task(None, np.transpose, read, tuple(order))


def narrow_reads(data: Any, axis: int, runs: list[list[slice]]) -> Any | None:
    """Cut each chunk along `axis` into its `runs`, each of which reads only what it needs.

    Give None unless all chunks are reads, selections and arithmetic, as in padded or masked files.
    """
    graph = convert_legacy_graph(dict(data.dask))
    try:
        rows = [
            [_Part(graph).task(key, axis - data.ndim, run) for key in _keys(data, axis, number)]
            for number, own in enumerate(runs)
            for run in own
        ]
    except NotImplementedError:
        return None
    return _from_tasks(data, axis, rows, [run.stop - run.start for run in itertools.chain(*runs)])


def join_reads(data: Any, limit: int) -> Any | None:
    """Join chunks along the first axis, up to `limit` long, where they are neighbours in a file."""
    graph = convert_legacy_graph(dict(data.dask))
    joined: list[list[Any]] = []
    lengths: list[int] = []
    for number, length in enumerate(data.chunks[0]):
        row: list[Any] = [_trace(graph, key) for key in _keys(data, 0, number)]
        if not all(read and None not in read.axes for read in row):
            return None
        has_room = joined and lengths[-1] + length <= limit
        if has_room and all(longer := list(map(_Read.followed_by, joined[-1], row))):
            joined[-1], lengths[-1] = longer, lengths[-1] + length
        else:
            joined.append(row)
            lengths.append(length)
    return _from_tasks(data, 0, [[read.task() for read in row] for row in joined], lengths)


def _keys(data: Any, axis: int, number: int) -> list[tuple[Any, ...]]:
    """List the chunks that stand at `number` along `axis`."""
    others = np.ndindex(*data.numblocks[:axis], *data.numblocks[axis + 1 :])
    return [(data.name, *index[:axis], number, *index[axis:]) for index in others]


def _from_tasks(data: Any, axis: int, rows: list[list[Task]], lengths: list[int]) -> Any:
    name, tasks = name_after("read", data), {}
    for number, row in enumerate(rows):
        for (_, *index), task in zip(_keys(data, axis, number), row, strict=True):
            tasks[name, *index] = task.substitute({}, key=(name, *index))
    graph, _ = cull(dict(data.dask) | tasks, list(tasks))
    chunks = (*data.chunks[:axis], tuple(lengths), *data.chunks[axis + 1 :])
    return dask.array.Array(graph, name, chunks, meta=data)


class _Part:
    """The steps to a run along one axis of a chunk. Axes count from the last, as they broadcast."""

    def __init__(self, graph: dict[Any, Any]) -> None:
        self._graph = graph
        self._steps: dict[str, Any] = {}

    def task(self, key: Any, axis: int, run: slice) -> Any:
        """Give all steps as one task, so that no part holds memory for another."""
        self._step(TaskRef(key), axis, run)
        return Task.fuse(*self._steps.values())

    def _step(self, node: Any, axis: int, run: slice) -> Any:
        """Narrow an argument. One that is used twice, as in ``da.where(da > 0)``, is made once."""
        if not isinstance(node, TaskRef | Alias):
            return self._narrow(node, axis, run)
        key = node.key if isinstance(node, TaskRef) else node.target
        if isinstance(target := self._graph.get(key), Alias):
            return self._step(target, axis, run)
        if (own := f"{key}-{axis}-{run}") not in self._steps:
            self._steps[own] = self._narrow(target, axis, run).substitute({}, key=own)
        return TaskRef(own)

    def _narrow(self, node: Any, axis: int, run: slice) -> Any:
        def cut(shape: Sequence[int]) -> tuple[slice, ...]:
            is_broadcast = len(shape) < -axis or shape[axis] == 1
            return () if is_broadcast else (*[slice(None)] * (len(shape) + axis), run)

        if isinstance(value := _value(node), np.ndarray | np.generic | int | float):
            return DataNode(
                None,
                value[cut(value.shape)] if isinstance(value, np.ndarray) and value.ndim else value,
            )
        if not isinstance(node, Task):
            raise NotImplementedError
        if (read := _trace_task(self._graph, node)) and None not in read.axes:
            return read[cut([len(read.positions[own]) for own in read.axes])].task()
        if node.func in _ELEMENTWISE or getattr(node.func, "signature", "") is None:  # or a ufunc
            parts = [self._step(argument, axis, run) for argument in node.args]
            return Task(None, node.func, *parts, **node.kwargs)
        match [*map(_value, node.args), *node.kwargs.values()]:
            case [source, tuple(order)] if node.func is np.transpose and len(order) >= -axis:
                part = self._step(source, order[axis] - len(order), run)
                return Task(None, np.transpose, part, DataNode(None, order))
            case [source, tuple(index)] if node.func is getitem:
                return self._select(source, list(index), axis, run)
            case [source, TaskRef(key=str(taker))] if taker.startswith("shuffle-taker"):
                return self._select(source, list(self._graph[taker].value[1]), axis, run)
        raise NotImplementedError

    def _select(self, source: Any, index: list[Any], axis: int, run: slice) -> Task:
        """Narrow ``source[index]``, taking from the source only the span that the run selects."""
        kept = [i for i, own in enumerate(index) if not isinstance(own, int | np.integer)]
        if len(kept) < -axis or index[place := kept[axis]] is None:
            # It is broadcast, as a mask or a mean is, so all parts share it as it was.
            return Task(None, getitem, source, DataNode(None, tuple(index)))
        chosen, index[place] = index[place], slice(None)
        if not all(own is None or _is_forward(own) for own in index):
            raise NotImplementedError
        if isinstance(chosen, np.ndarray) and (chosen[1:] >= chosen[:-1]).all():
            taken = (chosen[run] if len(chosen) > 1 else chosen).astype(np.intp)
            run, index[place] = slice(int(taken[0]), int(taken[-1]) + 1), taken - taken[0]
        elif isinstance(chosen, slice) and chosen.stop and _is_forward(chosen):
            span = range(chosen.stop)[chosen]
            span = span[run] if len(span) > 1 else span
            run, index[place] = slice(span[0], span[-1] + 1), slice(None, None, span.step)
        elif not isinstance(chosen, slice) or chosen != slice(None):
            raise NotImplementedError  # out of order, each part could span the whole source
        part = self._step(source, -sum(own is not None for own in index[place:]), run)
        return Task(None, getitem, part, DataNode(None, tuple(index)))


def _value(node: Any) -> Any:
    return node.value if isinstance(node, DataNode) else node


def _trace(graph: dict[Any, Any], key: Any) -> _Read | None:
    """Follow a chunk back to its file, through concatenation, transposes and forward slices."""
    node = graph.get(key)
    if isinstance(node, Alias):
        return _trace(graph, node.target)
    return _trace_task(graph, node) if isinstance(node, Task) else None


def _trace_task(graph: dict[Any, Any], task: Task) -> _Read | None:
    match [*map(_value, task.args), *task.kwargs.values()]:
        case [TaskRef(key=str(stored)), tuple(index)] if task.func is getter:
            if all(isinstance(cut, slice) and cut.stop and _is_forward(cut) for cut in index):
                positions = tuple(range(cut.stop)[cut] for cut in index)
                return _Read(stored, positions, tuple(range(len(index))))
        case [TaskRef(key=key), tuple(index)] if task.func is getitem:
            if all(cut is None or _is_forward(cut) for cut in index) and (
                whole := _trace(graph, key)
            ):
                return whole[index]
        case [TaskRef(key=key), tuple(order)] if task.func is np.transpose:
            if whole := _trace(graph, key):
                return replace(whole, axes=tuple(whole.axes[axis] for axis in order))
    return None


def _is_forward(cut: Any) -> bool:
    return (cut.step or 1) > 0 if isinstance(cut, slice) else isinstance(cut, int | np.integer)


def reads_locally(array: Any) -> bool:
    """Tell whether a Dask array comes from a file that hsfd chunked itself."""
    return any(str(layer).startswith(LOCAL_PREFIX) for layer in array.dask.layers)


def name_after(label: str, source: Any) -> str:
    """Give a new name to an array whose graph is rebuilt from that of `source`."""
    return f"{LOCAL_PREFIX if reads_locally(source) else ''}{label}-{uuid.uuid4().hex}"
