"""What each sample adds to a system, and so what a gap takes away."""

from collections.abc import Iterator

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.system import System, spans


def list_gaps(missing: BoolArray) -> IntArray:
    """List the places that are true in each row of a mask, padded with -1."""
    rows, columns = np.divmod(np.flatnonzero(missing), missing.shape[1])
    counts = np.bincount(rows, minlength=len(missing))
    places = np.full((len(missing), counts.max()), -1)
    places[np.arange(places.shape[1]) < counts[:, None]] = columns
    return places


def batches(costs: IntArray, budget: int) -> Iterator[IntArray]:
    """Group items of similar cost, so that each group padded to its dearest fits the budget."""
    order = np.argsort(-costs, kind="stable")
    while len(order):
        count = max(budget // costs[order[0]], 1)
        yield order[:count]
        order = order[count:]


class Shares:
    """The columns and features of the samples that can be missing, kept if they are few enough.

    Attributes
    ----------
    samples
        Their places in the system. A mask ``missing`` is ``(patterns, len(samples))``.
    table
        Their columns times the roots of their weights, and their features times their weights.
    """

    def __init__(self, system: System, samples: IntArray) -> None:
        self.system, self.samples = system, samples
        self._totals = np.concatenate(system.sums)
        self._features = spans([len(sums) for sums in system.sums])
        self._width = len(system.matrix) + len(self._totals)
        self.table: tuple[FloatArray, FloatArray] | None = None
        if 0 < len(samples) * self._width <= budgets.PIECE_VALUES:
            self.table = self._take(np.arange(len(samples)))

    def _take(self, places: IntArray) -> tuple[FloatArray, FloatArray]:
        if self.table is not None:
            return self.table[0][places], self.table[1][places]
        design = self.system.design.take(self.samples[places])
        pairs = zip(self.system.bases, design.values, strict=True)
        tables = zip(*(basis.tabulate(values) for basis, values in pairs), strict=True)
        columns, features = map(np.hstack, tables)
        columns *= np.sqrt(design.weights)[:, None]
        features *= design.weights[:, None]
        return columns, features

    def batches(self, counts: IntArray) -> Iterator[IntArray]:
        """Group patterns with similar numbers of gaps, as many as `lost` can take at once."""
        heights = np.maximum(counts, len(self.system.matrix))
        return batches(np.maximum(heights * self._width, len(self.samples)), budgets.BATCH_VALUES)

    def lost(self, missing: BoolArray) -> tuple[FloatArray, FloatArray]:
        """Sum the column products and the features over the missing samples of each pattern."""
        places, size = list_gaps(missing), len(self.system.matrix)
        products = np.zeros((len(missing), size, size))
        sums = np.zeros((len(missing), len(self._totals)))
        step = max(budgets.BATCH_VALUES // (len(missing) * self._width), 1)
        for start in range(0, places.shape[1], step):
            run = places[:, start : start + step]
            columns, features = (table.reshape(*run.shape, -1) for table in self._take(run.ravel()))
            columns[run < 0] = features[run < 0] = 0
            products += columns.swapaxes(1, 2) @ columns
            sums += features.sum(axis=1)
        return products, sums

    def remaining(self, lost: FloatArray, counts: IntArray) -> tuple[list[FloatArray], FloatArray]:
        """Return each term's feature sums and the mean weight, without `counts` lost samples."""
        sums = [self._totals[part] - lost[:, part] for part in self._features]
        return sums, sums[0][:, 0] / (len(self.system.design.weights) - counts)
