"""Products with the centred responses, from which principal components are found."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray, fit_box
from hsfd.geometry import Geometry
from hsfd.streaming.blocks import Block, Reduction, Tile, Totals
from hsfd.streaming.passes import read_elements, reduce_blocks
from hsfd.streaming.responses import Responses

# A cross product needs whole samples or whole records in memory, and takes this many values.
PIECE_VALUES = 2**24


@dataclass(frozen=True, eq=False)
class Centred:
    """The responses minus a mean, in flat coordinates, with 0 wherever either is missing.

    Attributes
    ----------
    weights
        ``(n,)``, summing to 1 where they weigh anything. A sample of weight zero is ignored.
    mean
        ``(elements, size)``, NaN for an element that is never observed.
    """

    responses: Responses
    weights: FloatArray
    mean: FloatArray

    @classmethod
    def of(cls, responses: Responses, weights: FloatArray) -> Self:
        """Read once, for each element's mean over the samples that have it."""
        sums = reduce_blocks(responses, weights, Reduction(_sum_block, rows=2)).by_element
        mean = sums["values"][0] / np.where(sums["weights"][0] > 0, sums["weights"][0], np.nan)
        return cls(responses, weights / weights.sum(), mean)

    def embed(self, vectors: FloatArray) -> FloatArray:
        """Map ``(k, elements, size)`` to ``(k, width)``, where dots are inner products."""
        return _embed(self.responses.geometry, vectors, self.responses.measure)

    def combine(self, factors: FloatArray) -> FloatArray:
        """Sum the samples times `factors`, ``(n, k)``, into ``(k, elements, size)``."""
        reduction = Reduction(
            _combine_block, {"factors": factors}, {"mean": self.mean}, rows=factors.shape[1]
        )
        return np.asarray(reduce_blocks(self.responses, self.weights, reduction).by_element["sums"])

    def scores(self, vectors: FloatArray) -> tuple[FloatArray, BoolArray]:
        """Return the inner products ``(n, k)`` with `vectors`, and which samples have a gap."""
        embedded = self.embed(vectors).reshape(len(vectors), len(self.mean), -1)
        inputs = {"mean": self.mean, "vectors": embedded.swapaxes(0, 1)}
        reduction = Reduction(_score_block, element_inputs=inputs)
        sums = reduce_blocks(self.responses, self.weights, reduction).by_sample
        return sums["scores"], sums["gaps"] > 0

    def covariance(self, elements: IntArray) -> FloatArray:
        """Return the covariance of the flat coordinates of some elements."""
        total = np.zeros((len(elements) * self.mean.shape[1],) * 2)
        (step,) = self._sides(along_samples=True)
        for start in range(0, len(self.weights), step):
            rows = slice(start, start + step)
            piece = replace(self.responses, data=self.responses.data[rows])
            values = _weigh(read_elements(piece, elements), self.mean[elements], self.weights[rows])
            flat = values.reshape(len(values), -1)
            total += flat.T @ flat
        return total

    def gram(self, samples: IntArray) -> FloatArray:
        """Return the inner products of some samples, each times the root of its weight."""
        responses, total = self.responses, np.zeros((len(samples),) * 2)
        for box in self._boxes():
            elements = Tile((), box, (), ()).elements(responses.outer_shape)
            present = np.flatnonzero(~np.isnan(self.mean[elements, 0]))
            if not len(present):
                continue
            data, measure = responses.data[(slice(None), *box)], responses.measure[elements]
            values = read_elements(replace(responses, data=data, measure=measure), present)
            values = _weigh(values, self.mean[elements[present]], self.weights)
            flat = _embed(responses.geometry, values[samples], measure[present])
            total += flat @ flat.T
        return total

    def reads(self, *, along_samples: bool) -> int:
        """Tell how often `covariance` (along samples) or `gram` reads each chunk."""
        pairs = zip(self._cut(along_samples)[1], self._sides(along_samples), strict=True)
        return math.prod(math.ceil(chunk / side) for chunk, side in pairs)

    def _cut(self, along_samples: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Give the lengths and the chunk sizes of the axes that are cut into pieces."""
        data = self.responses.data
        axes = slice(1) if along_samples else slice(1, data.ndim - self.responses.element_ndim)
        chunks = data.chunksize if self.responses.chunked else (1,) * data.ndim
        return data.shape[axes], chunks[axes]

    def _sides(self, along_samples: bool) -> tuple[int, ...]:
        """Shape a piece from whole chunks, or as part of one that is too large."""
        shape, chunks = self._cut(along_samples)
        limit = PIECE_VALUES * math.prod(shape) // self.responses.data.size
        if limit < math.prod(chunks):
            return fit_box(chunks, limit)
        counts = [math.ceil(size / chunk) for size, chunk in zip(shape, chunks, strict=True)]
        box = fit_box(counts, limit // math.prod(chunks))
        return tuple(chunk * count for chunk, count in zip(chunks, box, strict=True))

    def _boxes(self) -> Iterator[tuple[slice, ...]]:
        pairs = zip(self.responses.outer_shape, self._sides(along_samples=False), strict=True)
        runs = [
            [slice(a, min(a + side, size)) for a in range(0, size, side)] for size, side in pairs
        ]
        return itertools.product(*runs)


def _embed(geometry: Geometry, vectors: FloatArray, measure: FloatArray) -> FloatArray:
    return (geometry.embed(vectors) * np.sqrt(measure)[:, None]).reshape(len(vectors), -1)


def _weigh(values: FloatArray, mean: FloatArray, weights: FloatArray) -> FloatArray:
    """Centre `values` in place, and scale each sample by the root of its weight."""
    values[weights == 0] = np.nan
    values -= mean
    values *= np.sqrt(weights)[:, None, None]
    np.copyto(values, 0, where=np.isnan(values))
    return values


def _sum_block(block: Block) -> Totals:
    values, weights = block.encoded(), block.inputs["weights"]
    observed = ~np.isnan(values[..., :1])
    terms = {"values": np.where(observed, values, 0), "weights": observed}
    return Totals({name: np.tensordot(weights[None], term, 1) for name, term in terms.items()})


def _centre(block: Block) -> tuple[FloatArray, BoolArray]:
    """Give a block's centred values, and where it lacks an element that has a mean."""
    values = block.encoded() - block.inputs["mean"]
    missing = ~np.isfinite(values).all(axis=-1)
    np.copyto(values, 0, where=missing[..., None])
    return values, missing & ~np.isnan(block.inputs["mean"][:, 0])


def _combine_block(block: Block) -> Totals:
    return Totals({"sums": np.tensordot(block.inputs["factors"].T, _centre(block)[0], 1)})


def _score_block(block: Block) -> Totals:
    # Samples that training ignored are scored too, and their values may be invalid.
    with np.errstate(all="ignore"):
        values, gaps = _centre(block)
    vectors = block.inputs["vectors"].swapaxes(1, 2)
    embedded = _embed(block.geometry, values, block.inputs["measure"])
    scores = embedded @ vectors.reshape(embedded.shape[1], -1)
    return Totals(by_sample={"scores": scores, "gaps": gaps.sum(axis=1)})
