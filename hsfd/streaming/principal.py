"""The leading eigenvectors of the responses' covariance, in a few reads.

They are exact where the covariance matrix or the Gram matrix is small, the latter by the method of
snapshots (Sirovich 1987). Otherwise they come from block Krylov iteration (Musco and Musco 2015),
which keeps every product that it has paid a read for, as SciPy's iterative solvers do not.
"""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, fit_box
from hsfd.geometry import Geometry
from hsfd.streaming.blocks import Arrays, Block, Reduction, Totals
from hsfd.streaming.passes import read_elements, reduce_blocks
from hsfd.streaming.responses import Responses

# Iteration goes on while a mode's relative residual exceeds this.
_TOLERANCE = 1e-3
_OVERSAMPLING = 30
_ROUNDING = 1e-12
_TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Projection:
    """Each sample's inner products ``(n, k)`` with some vectors, and its squared norm.

    Both leave out its `gaps`, a count of elements. `masks` locates them: for each block with any,
    the samples, the elements and the packed bits.
    """

    products: FloatArray
    squares: FloatArray
    gaps: IntArray
    masks: list[tuple[IntArray, IntArray, np.ndarray]]


@dataclass(frozen=True, eq=False)
class Centred:
    """The responses minus a mean, in flat coordinates.

    Attributes
    ----------
    weights
        ``(n,)``, summing to 1 where they weigh anything. A sample of weight zero is ignored.
    mean
        ``(elements, size)``, NaN for an element that is never observed, which counts as 0.
    fill
        Factors ``(n, k)`` and vectors ``(k, elements, size)`` whose product stands in the gaps.
        Without it they count as 0.
    """

    responses: Responses
    weights: FloatArray
    mean: FloatArray
    fill: tuple[FloatArray, FloatArray] | None = None

    @classmethod
    def of(cls, responses: Responses, weights: FloatArray) -> Self:
        """Read once, for each element's mean over the samples that have it."""
        sums = reduce_blocks(responses, weights, Reduction(_sum_block, rows=2)).by_element
        mean = sums["values"][0] / np.where(sums["weights"][0] > 0, sums["weights"][0], np.nan)
        return cls(responses, weights / weights.sum(), mean)

    def embed(self, vectors: FloatArray, elements: IntArray | slice = slice(None)) -> FloatArray:
        """Map k vectors on `elements` to ``(k, width)``, where dots are inner products."""
        vectors = vectors.reshape(len(vectors), -1, self.mean.shape[1])
        return _embed(self.responses.geometry, vectors, self.responses.measure[elements])

    def combine(self, factors: FloatArray) -> FloatArray:
        """Sum the samples times `factors`, ``(n, k)``, into ``(k, elements, size)``."""
        totals = self._reduce(_combine_block, {"factors": factors}, {}, rows=factors.shape[1])
        return np.asarray(totals.by_element["sums"])

    def project(self, vectors: FloatArray) -> Projection:
        """Take each sample's inner products with ``(k, elements, size)`` vectors."""
        embedded = self.embed(vectors).reshape(len(vectors), len(self.mean), -1)
        totals = self._reduce(_project_block, {}, {"vectors": embedded.swapaxes(0, 1)})
        return Projection(**totals.by_sample, masks=totals.notes)

    def pieces(self, shape: tuple[int, ...]) -> Iterator[tuple[IntArray, FloatArray]]:
        """Read boxes of samples and outer axes: their elements, and values times root weights."""
        responses, data = self.responses, self.responses.data
        positions = np.arange(len(self.mean)).reshape(responses.outer_shape)
        runs = [
            [slice(start, start + side) for start in range(0, size, side)]
            for size, side in zip(data.shape, shape, strict=False)
        ]
        for rows, *box in itertools.product(*runs):
            elements = positions[tuple(box)].ravel()
            present = np.flatnonzero(~np.isnan(self.mean[elements, 0]))
            if not len(present):
                continue
            piece = replace(responses, data=data[(rows, *box)], measure=responses.measure[elements])
            values, elements = read_elements(piece, present), elements[present]
            values[self.weights[rows] == 0] = np.nan
            values -= self.mean[elements]
            if self.fill:
                fill = np.tensordot(self.fill[0][rows], self.fill[1][:, elements], 1)
                np.copyto(values, fill, where=np.isnan(values))
            np.copyto(values, 0, where=np.isnan(values))
            values *= np.sqrt(self.weights[rows, None, None])
            yield elements, values

    def _reduce(
        self, function: Callable[[Block], Totals], samples: Arrays, elements: Arrays, rows: int = 1
    ) -> Totals:
        if self.fill:
            samples = samples | {"fill_factors": self.fill[0]}
            elements = elements | {"fill_vectors": self.fill[1].swapaxes(0, 1)}
        reduction = Reduction(function, samples, elements | {"mean": self.mean}, rows)
        return reduce_blocks(self.responses, self.weights, reduction)


def leading_modes(
    centred: Centred, count: int, precision: float, *, spare: int
) -> tuple[FloatArray, FloatArray]:
    """Find `count` modes, or as many as exceed the values' relative rounding error `precision`.

    Give them as orthonormal ``(k, elements, size)``, 0 where never observed, and their variances.
    Up to `spare` more follow, which need not be as accurate.
    """
    samples = np.count_nonzero(centred.weights)
    cells = np.count_nonzero(~np.isnan(centred.mean))
    most = int(min(samples, cells))
    spare = max(min(spare, most - count), 0)
    count = min(count, most) + spare
    rows, row_reads = _piece_shape(centred.responses, cut=slice(1))
    columns, column_reads = _piece_shape(centred.responses, cut=slice(1, None))
    by_cells = cells <= budgets.EXACT_SIDE and row_reads <= budgets.MODE_READS
    by_samples = samples <= budgets.EXACT_SIDE and column_reads <= budgets.MODE_READS
    if by_cells and (cells <= samples or not by_samples):
        variances, vectors = _from_covariance(centred, rows, count)
    else:
        variances, directions = (
            _from_gram(centred, columns, count)
            if by_samples
            else _from_krylov(centred, count, count - spare)
        )
        vectors = centred.combine(np.sqrt(centred.weights)[:, None] * directions)
    noise = np.square(precision * centred.embed(np.nan_to_num(centred.mean)[None])).sum()
    real = variances > max(_ROUNDING * variances[0], noise)
    return orthonormalise(centred, vectors[real]), variances[real]


def _piece_shape(responses: Responses, cut: slice) -> tuple[tuple[int, ...], int]:
    """Shape pieces that divide only the axes `cut`, and count the reads of each chunk."""
    data = responses.data
    sides = [len(data), *responses.outer_shape]
    chunks = (data.chunksize if responses.chunked else (1,) * data.ndim)[: len(sides)][cut]
    limit = budgets.PIECE_VALUES * math.prod(sides[cut]) // data.size
    if limit < math.prod(chunks):
        sides[cut] = fit_box(chunks, limit)
    else:
        counts = [math.ceil(size / chunk) for size, chunk in zip(sides[cut], chunks, strict=True)]
        sides[cut] = map(operator.mul, chunks, fit_box(counts, limit // math.prod(chunks)))
    reads = math.prod(math.ceil(a / b) for a, b in zip(chunks, sides[cut], strict=True))
    return tuple(sides), reads


def _leading(matrix: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    from scipy.linalg import eigh

    values, vectors = eigh(matrix, subset_by_index=(max(len(matrix) - count, 0), len(matrix) - 1))
    return values[::-1], vectors[:, ::-1]


def _from_covariance(
    centred: Centred, shape: tuple[int, ...], count: int
) -> tuple[FloatArray, FloatArray]:
    """Give the variances and the modes, from pieces that hold whole samples."""
    elements = np.flatnonzero(~np.isnan(centred.mean[:, 0]))
    covariance = np.zeros((centred.mean[elements].size,) * 2)
    for _, values in centred.pieces(shape):
        flat = values.reshape(len(values), -1)
        covariance += flat.T @ flat
    # The embedding need have no inverse, so the modes come from the covariance of flat coordinates.
    mixed = centred.embed(covariance, elements).T
    variances, directions = _leading(centred.embed(mixed, elements), count)
    vectors = np.zeros((count, *centred.mean.shape))
    vectors[:, elements] = (directions.T @ mixed).reshape(count, len(elements), -1)
    return variances, vectors


def _from_gram(
    centred: Centred, shape: tuple[int, ...], count: int
) -> tuple[FloatArray, FloatArray]:
    """Give the Gram matrix's leading eigenpairs, from pieces that hold all samples."""
    samples = np.flatnonzero(centred.weights)
    gram = np.zeros((len(samples),) * 2)
    for elements, values in centred.pieces(shape):
        flat = centred.embed(values[samples], elements)
        gram += flat @ flat.T
    directions = np.zeros((len(centred.weights), count))
    variances, directions[samples] = _leading(gram, count)
    return variances, directions


def _from_krylov(centred: Centred, count: int, wanted: int) -> tuple[FloatArray, FloatArray]:
    """Iterate for the Gram matrix's `count` leading eigenpairs, until `wanted` are accurate."""
    roots = np.sqrt(centred.weights)[:, None]
    block = np.random.default_rng(0).standard_normal((len(roots), wanted + _OVERSAMPLING))
    basis = images = np.empty((len(roots), 0))
    for reads in itertools.count(2, 2):
        fresh = np.linalg.qr(np.hstack([basis, block]))[0][:, basis.shape[1] :]
        block = roots * centred.project(centred.combine(roots * fresh)).products
        basis, images = np.hstack([basis, fresh]), np.hstack([images, block])
        variances, mixture = _leading(basis.T @ images, count)
        residuals = np.linalg.norm(images @ mixture - basis @ mixture * variances, axis=0)
        real = np.flatnonzero(variances > _ROUNDING * variances[0])[:wanted]
        error = np.max(residuals[real] / variances[real], initial=0)
        is_exact = residuals[:wanted].max() <= _ROUNDING * variances[0]
        is_close = reads >= budgets.MODE_READS and error <= _TOLERANCE
        if is_exact or is_close or basis.shape[1] == len(basis):
            break
    return variances, basis @ mixture


def orthonormalise(centred: Centred, vectors: FloatArray) -> FloatArray:
    """Make nearly orthogonal vectors orthonormal, each with its largest value positive."""
    if not len(vectors):
        return vectors
    embedded = centred.embed(vectors)
    lengths = np.linalg.norm(embedded, axis=1, keepdims=True)
    embedded /= lengths
    flat = vectors.reshape(len(vectors), -1) / lengths
    flat = np.linalg.solve(np.linalg.cholesky(embedded @ embedded.T), flat)
    # A symmetric mode has two largest values, and rounding must not choose between them.
    sizes = np.abs(flat)
    first = np.argmax(sizes >= (1 - _TIE) * sizes.max(axis=1, keepdims=True), axis=1)
    flat *= np.sign(flat[np.arange(len(flat)), first])[:, None]
    return flat.reshape(vectors.shape)


def _embed(geometry: Geometry, vectors: FloatArray, measure: FloatArray) -> FloatArray:
    return (geometry.embed(vectors) * np.sqrt(measure)[:, None]).reshape(len(vectors), -1)


def _sum_block(block: Block) -> Totals:
    values, weights = block.encoded(), block.inputs["weights"]
    observed = ~np.isnan(values[..., :1])
    terms = {"values": np.where(observed, values, 0), "weights": observed}
    return Totals({name: np.tensordot(weights[None], term, 1) for name, term in terms.items()})


def _centre(block: Block) -> tuple[FloatArray, BoolArray]:
    """Give a block's centred and filled values, and where it lacks an element that has a mean."""
    inputs = block.inputs
    values = block.encoded() - inputs["mean"]
    missing = ~np.isfinite(values).all(axis=-1)
    fill: FloatArray | float = 0.0
    if "fill_factors" in inputs:
        fill = np.tensordot(inputs["fill_factors"], inputs["fill_vectors"], (1, 1))
    np.copyto(values, fill, where=missing[..., None])
    return values, missing & ~np.isnan(inputs["mean"][:, 0])


def _combine_block(block: Block) -> Totals:
    return Totals({"sums": np.tensordot(block.inputs["factors"].T, _centre(block)[0], 1)})


def _project_block(block: Block) -> Totals:
    # Samples that training ignored are scored too, and their values may be invalid.
    with np.errstate(all="ignore"):
        values, gaps = _centre(block)
        embedded = _embed(block.geometry, values, block.inputs["measure"])
        squares = np.vecdot(embedded, embedded)
    products = embedded @ block.inputs["vectors"].swapaxes(1, 2).reshape(embedded.shape[1], -1)
    counts = gaps.sum(axis=1)
    rows = counts > 0
    masks = (
        [(block.samples[rows], block.elements, np.packbits(gaps[rows], 1))] if rows.any() else []
    )
    return Totals(by_sample={"products": products, "squares": squares, "gaps": counts}, notes=masks)
