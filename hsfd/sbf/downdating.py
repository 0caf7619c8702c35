"""What each sample adds to a system, and so what a gap or a lower weight takes away.

A *shortfall* is the share of its weight that a sample lacks in one cell: 1, or True, in a gap.
"""

from collections.abc import Iterator

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray, IntArray
from hsfd.sbf.estimating_equation import System, spans


def list_gaps(shortfall: np.ndarray) -> tuple[IntArray, FloatArray]:
    """List the places that fall short in each row, padded with -1, and by how much."""
    flat = np.flatnonzero(shortfall)
    rows, columns = np.divmod(flat, max(shortfall.shape[1], 1))
    counts = np.bincount(rows, minlength=len(shortfall))
    listed = np.arange(counts.max()) < counts[:, None]
    places, shares = np.full(listed.shape, -1), np.zeros(listed.shape)
    places[listed], shares[listed] = columns, shortfall.ravel()[flat]
    return places, shares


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
        Their places in the system. A ``shortfall`` is ``(patterns, len(samples))``.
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

    def lost(self, shortfall: np.ndarray) -> tuple[FloatArray, FloatArray]:
        """Sum the column products and the features over what each pattern lacks."""
        (places, shares), size = list_gaps(shortfall), len(self.system.matrix)
        products = np.zeros((len(places), size, size))
        sums = np.zeros((len(places), len(self._totals)))
        step = max(budgets.BATCH_VALUES // (len(places) * self._width), 1)
        for start in range(0, places.shape[1], step):
            run, share = places[:, start : start + step], shares[:, start : start + step, None]
            columns, features = (table.reshape(*run.shape, -1) for table in self._take(run.ravel()))
            columns *= np.sqrt(share)
            products += columns.swapaxes(1, 2) @ columns
            sums += (share.mT @ features)[:, 0]
        return products, sums

    def remaining(
        self, lost: FloatArray, shortfall: np.ndarray
    ) -> tuple[list[FloatArray], FloatArray]:
        """Return each term's feature sums, and the mean weight of the samples that are left."""
        counts = np.count_nonzero(shortfall if shortfall.dtype == bool else shortfall == 1, axis=1)
        sums = [self._totals[part] - lost[:, part] for part in self._features]
        return sums, sums[0][:, 0] / (len(self.system.design.weights) - counts)
