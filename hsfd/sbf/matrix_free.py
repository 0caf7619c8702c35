"""Solving a large system without writing its matrix out, by conjugate gradients.

The preconditioner is the terms' own blocks, which are banded, so that a step is one round of
backfitting. Its cost is linear in the samples, the terms and the levels of a factor.
"""

from collections.abc import Sequence

import numpy as np

from hsfd.arrays import BoolArray, FloatArray
from hsfd.sbf.basis import Basis
from hsfd.sbf.factored import Factors, joint_mixing

TOLERANCE = 1e-11
"""Of the residual, relative to the centred right-hand side."""

MOST_STEPS = 2000

# It keeps a singular own block from failing the preconditioner, and has no part in the solution.
_RIDGE = 1e-12
# Right-hand sides that are solved together, and the most that are kept to start others from.
_BATCH = 64


class MatrixFree:
    """M as the products of the terms' columns, with their own blocks put in place.

    Attributes
    ----------
    between_nodes
        That of each term's columns.
    constraints
        How many constraints centre each term.
    column_sums
        The first column of M, ``(size, 1)``.
    work
        About how many multiplications a step takes for each right-hand side.
    """

    def __init__(
        self,
        bases: Sequence[Basis],
        factors: Sequence[Factors],
        weights: FloatArray,
        parts: Sequence[slice],
        nodes: Sequence[slice],
    ) -> None:
        """Take each term's place among the coefficients, and among the nodes of the columns."""
        from scipy import sparse
        from scipy.sparse.linalg import splu

        self._columns, self._weights = [each.columns for each in factors], weights[:, None]
        self._nodes = nodes
        # Lagrange multipliers follow a term's other coefficients, and have no columns.
        pairs = list(zip(parts, self._columns, strict=True))
        self._parts = [slice(part.start, part.start + columns.width) for part, columns in pairs]
        self._multipliers = np.setdiff1d(np.arange(parts[-1].stop), np.r_[*self._parts])

        self._mixing = joint_mixing(self._columns)
        self.between_nodes = [columns.between_nodes(weights) for columns in self._columns]
        self._own = sparse.block_diag(self.between_nodes, format="csr")

        unit = weights.mean(keepdims=True)
        forms = [b.form(f.sums, unit).sparse() for b, f in zip(bases, factors, strict=True)]
        self._shifts = [(p, form.shift) for p, form in zip(parts, forms, strict=True) if form.shift]
        rows = [
            sparse.coo_array((0, basis.size) if form.constraints is None else form.constraints)
            for basis, form in zip(bases, forms, strict=True)
        ]
        self.constraints = [each.shape[0] for each in rows]
        self._centring = sparse.block_diag(rows, format="csr")
        self._banded = sparse.block_diag([form.banded for form in forms], format="csc")
        self._border = self._banded[:, self._multipliers]
        ridge = sparse.diags_array(_RIDGE * self._banded.diagonal())
        self.solve_own = splu(self._banded + ridge, "MMD_AT_PLUS_A", diag_pivot_thresh=1e-3).solve

        self.work = 2 * self._mixing.nnz + sum(c.nodes * c.shapes[0][1] for c in self._columns) // 4
        self.column_sums = self @ np.eye(parts[-1].stop, 1)
        self._first: tuple[FloatArray, FloatArray] | None = None

    def __matmul__(self, theta: FloatArray) -> FloatArray:
        """Multiply ``(size, r)`` by M."""
        terms = list(zip(self._columns, self._parts, self._nodes, strict=True))
        values = np.concatenate([columns.at_nodes(theta[part]) for columns, part, _ in terms])
        others = self._mixing.T @ (self._weights * (self._mixing @ values))
        others -= self._own @ values
        result = self._banded @ theta + self._centring.T @ (self._centring @ theta)
        for columns, part, nodes in terms:
            result[part] += columns.from_nodes(others[nodes])
        return np.asarray(result)

    def solve(self, moments: FloatArray) -> FloatArray:
        """Return the coefficients ``(size, t)``; NaN for a right-hand side that holds any."""
        solution = np.full(moments.shape, np.nan)
        finite = np.flatnonzero(np.isfinite(moments).all(axis=0))
        for start in range(0, len(finite), _BATCH):
            some = finite[start : start + _BATCH]
            # A large mean would use up the tolerance.
            means = moments[0, some] / self.column_sums[0]
            solution[:, some] = self._solve_centred(moments[:, some] - self.column_sums * means)
            solution[0, some] += means
        return solution

    def _solve_centred(self, moments: FloatArray) -> FloatArray:
        """Start from the first solutions (Fischer 1998), as a fit meets its responses twice."""
        start = np.zeros(moments.shape)
        if self._first is not None:
            known, solved = self._first
            start = solved @ np.linalg.lstsq(known, moments, rcond=1e-6)[0]
        solution = self.iterate(moments, start, TOLERANCE)
        self._first = self._first or (moments, solution)
        if not self._shifts:
            return solution
        # The other terms take up the constants that the curves of a by= give away.
        shifted, others = solution.copy(), np.ones((len(solution), 1), bool)
        for part, shift in self._shifts:
            shifted[part], others[part] = shift(solution[part]), False
        return self.iterate(moments, shifted, TOLERANCE, others)

    def iterate(
        self,
        moments: FloatArray,
        start: FloatArray,
        tolerance: float = TOLERANCE,
        kept: BoolArray | bool = True,
    ) -> FloatArray:
        """Solve for the coefficients that are `kept`, ``(size, r)``, and hold the rest."""
        solution, residual = start.copy(), moments * kept
        whole = _dot(moments, self._precondition(moments.copy())[0])
        if start.any():
            residual -= (self @ start) * kept
        direction, previous = np.zeros(moments.shape), np.ones(moments.shape[1])
        for _ in range(MOST_STEPS):
            step, forces = self._precondition(residual)
            solution[self._multipliers] += forces
            size = _dot(residual, step)
            # Rounding can leave the preconditioner indefinite, and the steps then go astray.
            if not np.all((size >= -tolerance * whole) & (size <= whole / TOLERANCE)):
                break
            if not (active := size > tolerance**2 * whole).any():
                return solution
            direction = step + direction * (active * size / previous)
            image = (self @ direction) * kept
            length = active * size / np.where(active, _dot(direction, image), 1)
            solution += length * direction
            residual -= length * image
            previous = np.where(active, size, 1)
        raise np.linalg.LinAlgError(
            "The fit did not converge: some terms can all but stand in "
            "for others. Drop one of the most closely related, or use wider bandwidths."
        )

    def _precondition(self, residual: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Return a step within the constraints, and its multipliers.

        Their forces are taken out of the `residual`, where they would drown what is left of it
        (Gould, Hribar and Nocedal 2001).
        """
        step = np.ascontiguousarray(self.solve_own(residual))
        forces = step[self._multipliers]
        if len(forces):
            residual -= self._border @ forces
            step[self._multipliers] = residual[self._multipliers] = 0
        return step, forces


def _dot(a: FloatArray, b: FloatArray) -> FloatArray:
    return np.asarray(np.einsum("ir,ir->r", a, b))
