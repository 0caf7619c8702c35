"""Weighted cross-products between terms, for several groups of samples at once.

A term's *table* has a row for each of its `rows`. With few samples these are the samples
themselves. With many they are the term's distinct values, and samples enter only through
cross-tabulations, so the work for each table no longer grows with their number.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from hsfd.arrays import FloatArray, IntArray


@dataclass(frozen=True, eq=False)
class Design:
    """The samples as the array core sees them.

    Attributes
    ----------
    values
        For each term, ``(n, k)``: its predictors as numbers.
    weights
        ``(n,)``, all positive.
    """

    values: Sequence[FloatArray]
    weights: FloatArray

    def take(self, rows: IntArray | slice) -> "Design":
        """Return the design of some samples."""
        return Design([values[rows] for values in self.values], self.weights[rows])


class Tabulation(ABC):
    """Samples in `groups` 0, 1, ..., ready for cross-products within each group."""

    def __init__(self, design: Design, groups: IntArray) -> None:
        self.count = np.bincount(groups)
        self.weight = np.bincount(groups, design.weights)

    @abstractmethod
    def rows(self, term: int) -> FloatArray:
        """Return the values ``(groups or 1, u, k)`` at which to tabulate a term."""

    @abstractmethod
    def weights(self, term: int) -> FloatArray:
        """Return the weight ``(groups, u)`` that each group puts on the term's rows."""

    @abstractmethod
    def gather(self, term: int, other: int, table: FloatArray) -> FloatArray:
        """Sum the `table` of an `other` term onto a term's rows: ``(groups, u, q)``, weighted."""

    @abstractmethod
    def responses(self, term: int) -> FloatArray:
        """Sum the responses onto a term's rows: ``(groups, u, r)``, weighted."""

    def sums(self, term: int, table: FloatArray) -> FloatArray:
        """Return the weighted column sums ``(groups, p)``."""
        return (self.weights(term)[:, None, :] @ table)[:, 0]

    def cross(self, term: int, table: FloatArray, other: int, others: FloatArray) -> FloatArray:
        """Return the weighted cross-product ``(groups, p, q)`` of two terms' tables."""
        if table.shape[1] > others.shape[1]:
            return self.cross(other, others, term, table).mT
        return table.mT @ self.gather(term, other, others)


class BySample(Tabulation):
    """A row for each sample; shorter groups are padded with rows of no weight."""

    def __init__(self, design: Design, groups: IntArray, responses: FloatArray) -> None:
        super().__init__(design, groups)
        place = np.arange(self.count.max())
        real = place < self.count[:, None]
        first = np.cumsum(self.count) - self.count
        layout = np.argsort(groups, kind="stable")[first[:, None] + place * real]
        self._rows = [values[layout] for values in design.values]
        self._weights = design.weights[layout] * real
        self._responses = responses[layout] * self._weights[..., None]

    def rows(self, term: int) -> FloatArray:
        """Return each group's samples."""
        return self._rows[term]

    def weights(self, term: int) -> FloatArray:
        """Return the samples' weights."""
        return self._weights

    def gather(self, term: int, other: int, table: FloatArray) -> FloatArray:
        """Weight the table, whose rows are already the term's."""
        return table * self._weights[..., None]

    def responses(self, term: int) -> FloatArray:
        """Return the weighted responses."""
        return self._responses


class ByValue(Tabulation):
    """A row for each distinct value of a term's predictors."""

    def __init__(self, design: Design, groups: IntArray, responses: FloatArray) -> None:
        super().__init__(design, groups)
        self._pools = [pool(values) for values in design.values]
        self._groups, self._sample_weights, self._responses = groups, design.weights, responses
        self._pairs: dict[tuple[int, int], Any] = {}
        self._sums: dict[int, FloatArray] = {}
        self._weights = [
            np.bincount(self._slots(term), design.weights, self._height(term)).reshape(
                len(self.count), -1
            )
            for term in range(len(self._pools))
        ]

    def _height(self, term: int) -> int:
        return len(self.count) * len(self._pools[term][0])

    def _slots(self, term: int) -> IntArray:
        distinct, index = self._pools[term]
        return self._groups * len(distinct) + index

    def _pair(self, term: int, other: int) -> Any:
        if (term, other) not in self._pairs:
            distinct, index = self._pools[other]
            shape = self._height(term), len(distinct)
            self._pairs[term, other] = cross_tabulate(
                self._slots(term), index, self._sample_weights, shape
            )
        return self._pairs[term, other]

    def rows(self, term: int) -> FloatArray:
        """Return the distinct values, which all groups share."""
        return self._pools[term][0][None]

    def weights(self, term: int) -> FloatArray:
        """Return each group's total weight at each distinct value."""
        return np.asarray(self._weights[term])

    def gather(self, term: int, other: int, table: FloatArray) -> FloatArray:
        """Multiply the table by the cross-tabulation of the two terms."""
        if term == other:
            return table * self._weights[term][..., None]
        summed: FloatArray = self._pair(term, other) @ table[0]
        return summed.reshape(len(self.count), -1, table.shape[-1])

    def responses(self, term: int) -> FloatArray:
        """Return the weighted responses, summed at each distinct value."""
        if term not in self._sums:
            summed = summation(self._slots(term), self._sample_weights, self._height(term))
            shape = len(self.count), -1, self._responses.shape[1]
            self._sums[term] = (summed @ self._responses).reshape(shape)
        return self._sums[term]


def cross_tabulate(
    rows: IntArray, columns: IntArray, weights: FloatArray, shape: tuple[int, int]
) -> Any:
    """Cross-tabulate, densely unless the table would be mostly empty."""
    from scipy.sparse import coo_array

    cells = shape[0] * shape[1]
    if cells > max(8 * len(rows), 2**14):
        table = coo_array((weights, (rows, columns)), shape=shape)
        # Merging equal entries takes longer than a product with a short list of them.
        return table if len(rows) < 2**12 else table.tocsr()
    return np.bincount(rows * shape[1] + columns, weights, cells).reshape(shape)


def summation(slots: IntArray, weights: FloatArray, height: int) -> Any:
    """Return the sparse ``(height, n)`` matrix that adds each weighted sample to its slot."""
    from scipy.sparse import csc_array

    return csc_array((weights, slots, np.arange(len(slots) + 1)), shape=(height, len(slots)))


def pool(values: FloatArray) -> tuple[FloatArray, IntArray]:
    """Return the distinct rows of `values`, and which of them each sample has."""
    index = np.zeros(len(values), np.intp)
    for axis, column in enumerate(values.T):
        codes, distinct = pd.factorize(column)
        index = pd.factorize(index * len(distinct) + codes)[0] if axis else codes
        if len(distinct) == len(values):
            break
    example = np.zeros(index.max() + 1, np.intp)
    example[index] = np.arange(len(values))
    return values[example], index
