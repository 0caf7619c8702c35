"""Symmetric matrices by Cholesky's method, which takes half the time of NumPy's general one.

One that is not positive definite, as one with Lagrange multipliers is not, gets the general one.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from hsfd.arrays import FloatArray


def inverse(matrix: FloatArray) -> FloatArray:
    """Invert a symmetric matrix."""
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    if failed:
        return np.linalg.inv(matrix)
    half = lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    whole: FloatArray = np.add(half, half.T, order="C")
    whole.ravel()[:: len(whole) + 1] = half.diagonal()
    return whole


def root_of_inverse(matrix: FloatArray, free: int) -> FloatArray:
    """Return F such that ``F F'`` is the inverse among the first `free` rows and columns.

    The others are those of Lagrange multipliers.
    """
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix[:free, :free].T, lower=True)
    if failed:
        values, vectors = np.linalg.eigh(np.linalg.inv(matrix)[:free, :free])
        return np.asarray(vectors * np.sqrt(values.clip(0)))
    root: FloatArray = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0].T
    if free == len(matrix):
        return root
    barred = np.linalg.qr((matrix[free:, :free] @ root).T)[0]
    return root - root @ barred @ barred.T


def solver(matrix: FloatArray) -> Callable[[FloatArray], FloatArray]:
    """Return what multiplies ``(size, r)`` by the inverse of a symmetric matrix."""
    from scipy.linalg import lapack

    factor, failed = lapack.dpotrf(matrix.T, lower=True)
    if failed:
        return partial(np.linalg.solve, matrix)
    return partial(_substitute, factor)


def _substitute(factor: FloatArray, sums: FloatArray) -> FloatArray:
    from scipy.linalg import lapack

    return np.asarray(lapack.dpotrs(factor, sums, lower=True)[0])
