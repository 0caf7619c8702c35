"""The leading eigenvectors of the responses' covariance, from whichever side is smaller."""

import itertools
from dataclasses import dataclass

import numpy as np

from hsfd.arrays import FloatArray, IntArray
from hsfd.streaming.covariance import Centred

EXACT_SIDE = 4096

MOST_READS = 16

_SPARE_VECTORS = 30

_ROUNDING = 1e-12

# Past MOST_READS, iteration goes on only while a relative residual exceeds this.
_TOLERANCE = 1e-3

_TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Modes:
    """Principal components, in order of variance.

    Attributes
    ----------
    vectors
        ``(k, elements, size)``: orthonormal flat coordinates, 0 where never observed.
    variances
        ``(k,)``.
    error
        0 if exact. Otherwise the largest residual of an eigenvector, relative to its variance.
    """

    vectors: FloatArray
    variances: FloatArray
    error: float


def leading_modes(centred: Centred, count: int, *, precision: float) -> Modes:
    """Find `count` modes, or as many as exceed the values' relative rounding error `precision`."""
    samples = np.flatnonzero(centred.weights)
    elements = np.flatnonzero(~np.isnan(centred.mean[:, 0]))
    cells = len(elements) * centred.mean.shape[1]
    count = min(count, len(samples), cells)
    by_cells = cells <= EXACT_SIDE and centred.reads(along_samples=True) <= MOST_READS
    by_samples = len(samples) <= EXACT_SIDE and centred.reads(along_samples=False) <= MOST_READS
    if by_cells and (cells <= len(samples) or not by_samples):
        rough = _from_covariance(centred, elements, count)
    elif by_samples:
        rough = _from_gram(centred, samples, count)
    else:
        rough = _from_krylov(centred, count)
    noise = np.square(precision * centred.embed(np.nan_to_num(centred.mean)[None])).sum()
    rank = np.count_nonzero(rough.variances > max(_ROUNDING * rough.variances[0], noise))
    vectors = rough.vectors[:rank]
    return Modes(_standardise(centred, vectors), rough.variances[:rank], rough.error)


def _leading(matrix: FloatArray, count: int) -> tuple[FloatArray, FloatArray]:
    from scipy.linalg import eigh

    values, vectors = eigh(matrix, subset_by_index=(max(len(matrix) - count, 0), len(matrix) - 1))
    return values[::-1], vectors[:, ::-1]


def _from_covariance(centred: Centred, elements: IntArray, count: int) -> Modes:
    geometry, roots = centred.responses.geometry, np.sqrt(centred.responses.measure[elements])

    def embed(rows: FloatArray) -> FloatArray:
        embedded = geometry.embed(rows.reshape(len(rows), len(elements), -1)) * roots[:, None]
        return embedded.reshape(len(rows), -1)

    # The embedding need have no inverse, so the modes come from the covariance of flat coordinates.
    mixed = embed(centred.covariance(elements)).T
    variances, directions = _leading(embed(mixed), count)
    vectors = np.zeros((count, *centred.mean.shape))
    vectors[:, elements] = (directions.T @ mixed).reshape(count, len(elements), -1)
    return Modes(vectors, variances, 0.0)


def _from_gram(centred: Centred, samples: IntArray, count: int) -> Modes:
    variances, directions = _leading(centred.gram(samples), count)
    factors = np.zeros((len(centred.weights), count))
    factors[samples] = directions * np.sqrt(centred.weights[samples, None])
    return Modes(centred.combine(factors), variances, 0.0)


def _from_krylov(centred: Centred, count: int) -> Modes:
    """Project the Gram matrix on a growing block Krylov space, at two reads a step."""
    roots = np.sqrt(centred.weights)[:, None]
    block = np.random.default_rng(0).standard_normal((len(roots), count + _SPARE_VECTORS))
    basis = images = np.empty((len(roots), 0))
    for reads in itertools.count(2, 2):
        fresh = np.linalg.qr(np.hstack([basis, block]))[0][:, basis.shape[1] :]
        block = roots * centred.scores(centred.combine(roots * fresh))[0]
        basis, images = np.hstack([basis, fresh]), np.hstack([images, block])
        variances, mixture = _leading(basis.T @ images, count)
        residuals = np.linalg.norm(images @ mixture - basis @ mixture * variances, axis=0)
        real = variances > _ROUNDING * variances[0]
        error = np.max(residuals[real] / variances[real], initial=0)
        exact = residuals.max() <= _ROUNDING * variances[0] or basis.shape[1] == len(basis)
        if exact or (reads >= MOST_READS and error <= _TOLERANCE):
            break
    return Modes(centred.combine(roots * (basis @ mixture)), variances, float(error))


def _standardise(centred: Centred, vectors: FloatArray) -> FloatArray:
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
