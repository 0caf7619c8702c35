"""The system of a growing set of samples, from running sums."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import numpy as np

from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.estimating_equation import Products, System, spans
from hsfd.sbf.forms import Form
from hsfd.sbf.tabulation import Design

# One factorisation serves for this many more samples.
_MOST_ADDED = 96

_LEAST_PIVOT, _TOLERANCE, _MOST_STEPS = 1e-10, 1e-7, 60


def growing(
    bases: Sequence[Basis], design: Design, windows: Iterable[BoolArray], responses: FloatArray
) -> Iterator[tuple[System, FloatArray]]:
    """Yield the system and ``Phi' W Y`` of each window, tabulating every sample only once.

    Each window flags some samples of the design, and all those of the window before.
    """
    seen = np.zeros(len(design.weights), bool)
    matrix, moments, *sums = [np.zeros(1)] * (2 + len(bases))
    for window in windows:
        if len(new := np.flatnonzero(window & ~seen)):
            added = System(bases, design.take(new))
            matrix, moments = matrix + added.matrix, moments + added.moments(responses[new])
            sums = [total + more for total, more in zip(sums, added.products.sums, strict=True)]
            seen, own = window, design.take(np.flatnonzero(window))
            system = System(bases, own, known=Products(matrix, sums))
        yield system, moments


def solutions(
    bases: Sequence[Basis],
    tables: Sequence[tuple[FloatArray, FloatArray]],
    weights: FloatArray,
    responses: FloatArray,
    counts: IntArray,
) -> FloatArray:
    """Solve the first k samples' system for each k in `counts`: ``(size, windows, s)``.

    `tables` are the terms' columns and features. With so few `responses` ``(n, s)``, factorising
    each window would be the whole cost. So one window's Cholesky factor preconditions conjugate
    gradients for the next ones, all at once. A window that fails either step is NaN.
    """
    from scipy.linalg import lapack

    parts, roots = spans([basis.size for basis in bases]), np.sqrt(weights)[:, None]
    columns, responses = np.hstack([own for own, _ in tables]) * roots, responses * roots
    found = np.full((columns.shape[1], len(counts), responses.shape[1]), np.nan)
    matrix, seen, first = np.zeros((len(found), len(found))), 0, 0
    while first < len(counts):
        start = counts[first]
        reach = counts <= start + min(_MOST_ADDED, start // 4)
        own = counts[first : min(np.count_nonzero(reach), first + _MOST_ADDED)]
        matrix += columns[seen:start].T @ columns[seen:start]
        new, is_in = slice(start, own[-1]), np.arange(start, own[-1]) < own[:, None]
        sums = [weights[:start] @ f[:start] + (is_in * weights[new]) @ f[new] for _, f in tables]
        unit = sums[0][:, 0] / own.clip(1)
        for basis, part, totals in zip(bases, parts, sums, strict=True):
            matrix[part, part] = basis.block(totals[:1], unit[:1])[0]
        factor, failure = lapack.dpotrf(matrix)
        if failure or np.min(np.diag(factor) ** 2 / np.diag(matrix)) < _LEAST_PIVOT:
            seen, first = start, first + 1
            continue
        forms = [b.form(totals, unit) for b, totals in zip(bases, sums, strict=True)]
        change = partial(_change, matrix, parts, forms, columns[new], is_in)
        for k, y in enumerate(responses.T):
            targets = y[:start] @ columns[:start] + (is_in * y[new]) @ columns[new]
            found[:, first : first + len(own), k] = _iterate(factor, change, targets).T
        seen, first = start, first + len(own)
    return found


def _change(
    matrix: FloatArray,
    parts: Sequence[slice],
    forms: Sequence[Form],
    added: FloatArray,
    is_in: BoolArray,
    vectors: FloatArray,
) -> FloatArray:
    """Multiply each row by its window's matrix less the first's. `is_in` flags the `added` rows."""
    effects = [(vectors[:, part] @ added[:, part].T) * is_in for part in parts]
    total, result = sum(effects), np.empty_like(vectors)
    for part, form, own in zip(parts, forms, effects, strict=True):
        block = form.apply(vectors[:, part]) - vectors[:, part] @ matrix[part, part]
        result[:, part] = block + (total - own) @ added[:, part]
    return result


def _iterate(
    factor: FloatArray, change: Callable[[FloatArray], FloatArray], targets: FloatArray
) -> FloatArray:
    """Run conjugate gradients from the first row's solution. Each row stops on its own."""
    from scipy.linalg import lapack

    first = lapack.dpotrs(factor, targets[0])[0]
    solution = np.tile(first, (len(targets), 1))
    if len(targets) == 1:
        return solution
    residual = targets - targets[0] - change(solution)
    # `image` is the first window's matrix times `direction`, which needs no product.
    direction, image = np.zeros((2, *targets.shape))
    previous: FloatArray = np.full(len(targets), np.inf)
    enough = _TOLERANCE**2 * (first @ targets[0]) + np.finfo(float).tiny
    for _ in range(_MOST_STEPS):
        correction = lapack.dpotrs(factor, residual.T)[0].T
        energy = np.vecdot(residual, correction)
        if not (is_open := energy > enough).any():
            break
        momentum = (energy / previous)[:, None]
        direction, image = correction + momentum * direction, residual + momentum * image
        whole, previous = image + change(direction), np.where(is_open, energy, np.inf)
        length = energy / np.where(is_open, np.vecdot(direction, whole), np.inf)
        solution += length[:, None] * direction
        residual -= length[:, None] * whole
    solution[is_open] = np.nan
    return np.asarray(solution + correction)
