"""Narrow matrices that stand in for the responses when choosing bandwidths."""

import numpy as np

from hsfd.core.arrays import FloatArray

_ROUNDING = 1e-14


def centre(factor: FloatArray, weights: FloatArray) -> FloatArray:
    """Subtract the weighted mean row."""
    mean = weights @ factor / weights.sum()
    is_centred = mean @ mean * len(factor) <= _ROUNDING**2 * np.vdot(factor, factor)
    return factor if is_centred else factor - mean


def narrow(centred: FloatArray, width: int | None = None) -> FloatArray:
    """Return the principal-component scores, which have the same Gram matrix.

    With `width`, the leading half of the columns are kept and the rest are summed into the other
    half. They are orthogonal, so this keeps their total variance, and with it the noise that a
    narrow bandwidth must pay for.
    """
    wide = centred.shape[1] > len(centred)
    variances, vectors = np.linalg.eigh(centred @ centred.T if wide else centred.T @ centred)
    rank = max(int(np.sum(variances > _ROUNDING * variances[-1])), 1)
    variances, vectors = variances[::-1][:rank], vectors[:, ::-1][:, :rank]
    source = None if wide else centred
    if wide:
        vectors = vectors * np.sqrt(np.abs(variances))
    if width is not None and rank > width:
        # Eigenvectors have arbitrary signs, and the sums must not depend on rounding.
        pattern = np.cos(np.arange(len(centred)) ** 2.0)
        signs = np.sign((pattern if source is None else pattern @ source) @ vectors)
        kept, column = width // 2, np.arange(rank)
        target = np.where(column < kept, column, kept + (column - kept) % (width - kept))
        vectors = (vectors * signs) @ (target[:, None] == np.arange(width))
    return vectors if source is None else source @ vectors
