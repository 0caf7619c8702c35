"""The tasks that read a Dask array, gathered a slab at a time."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import dask
import numpy as np
from dask.core import get_dependencies
from dask.task_spec import Alias, Task, TaskRef


class Source:
    """An optimised Dask array whose chunks can be read several to a task.

    A file with one step per chunk has tens of thousands of reads. As separate tasks they cost the
    scheduler time, and memory that grows with the square of their number, since it lists for every
    running total the reads behind it.
    """

    def __init__(self, array: Any) -> None:
        (self.array,) = dask.optimize(array)
        self._tasks = dict(self.array.dask)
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
