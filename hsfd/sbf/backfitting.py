"""The paper's iteration (2.6): block Gauss-Seidel on the linear system."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np

from hsfd.arrays import FloatArray
from hsfd.messages import is_whole
from hsfd.sbf.estimating_equation import System


@dataclass(frozen=True, kw_only=True)
class Backfitting:
    """Solve by the iteration (2.6) of Jeon and Park (2020), not directly.

    It starts from the marginal estimates and stops as in section 5 of the paper. The changes
    are kept in ``fit.convergence``.

    Parameters
    ----------
    tol
        Stop once every component changes by less than this, in mean squared norm. It is in the
        response's squared units; the default is the paper's.
    max_iter
        Raise an error if that takes more iterations.
    relative
        Take `tol` as a fraction of the response's variance instead.

    Examples
    --------
    >>> Backfitting(tol=1e-8)
    Backfitting(tol=1e-08, max_iter=1000, relative=False)
    """

    tol: float = 1e-4
    max_iter: int = 1000
    relative: bool = False

    def __post_init__(self) -> None:
        """Refuse a stopping rule that can never be met."""
        if not (self.tol > 0 and is_whole(self.max_iter) and self.max_iter >= 1):
            raise ValueError(
                f"Backfitting needs tol > 0 and a whole max_iter >= 1, not tol={self.tol!r} and "
                f"max_iter={self.max_iter!r}."
            )

    def solve(self, system: System, factor: FloatArray) -> tuple[FloatArray, FloatArray]:
        """Iterate on centred responses ``(n, r)`` until the stopping rule is met.

        Returns
        -------
        solution
            The matrix that does as many iterations on any right-hand side, in place of the inverse.
        changes
            ``(iterations, terms)``: the mean squared change of each component.
        """
        weights = system.design.weights
        scale = np.average(np.square(factor).sum(axis=1), weights=weights) if self.relative else 1
        # Only inner products count, so as many columns as there are rows will do.
        triangle = np.asarray(np.linalg.qr(system.moments(factor).T, mode="r"))
        iterates = _iterates(system, triangle.T)
        previous, changes = next(iterates), []
        for current in islice(iterates, self.max_iter):
            step = current - previous
            squares = [np.vdot(step[p], system.matrix[p, p] @ step[p]) for p in system.parts[1:]]
            changes.append(np.array(squares) / weights.sum())
            if changes[-1].max() <= self.tol * scale:
                everything = _iterates(system, np.eye(len(system.matrix)))
                return next(islice(everything, len(changes), None)), np.array(changes)
            previous = current
        raise ValueError(
            f"Backfitting did not converge in {self.max_iter} iterations: the last change was "
            f"{changes[-1].max():.3g}, against a tolerance of {self.tol * scale:.3g}. Raise "
            "max_iter or tol, or use solver='direct'."
        )


def read_solver(solver: Backfitting | str) -> Backfitting | None:
    """Return the iteration that ``solver=`` asks for, or None for the direct solution."""
    if isinstance(solver, Backfitting):
        return solver
    if solver not in ("direct", "backfitting"):
        raise ValueError(
            f"solver must be 'direct', 'backfitting' or hsfd.Backfitting(...), not {solver!r}."
        )
    return None if solver == "direct" else Backfitting(tol=1e-26, max_iter=100_000, relative=True)


def _iterates(system: System, moments: FloatArray) -> Iterator[FloatArray]:
    """Yield the starting value and then every iterate."""
    matrix, parts = system.matrix, system.parts
    inverses = [np.linalg.inv(matrix[part, part]) for part in parts]
    theta = np.zeros_like(moments)
    theta[0] = moments[0] / matrix[0, 0]
    centred = moments - matrix[:, :1] * theta[:1]
    for part, inverse in zip(parts[1:], inverses[1:], strict=True):
        theta[part] = inverse @ centred[part]
    while True:
        yield theta.copy()
        for part, inverse in zip(parts, inverses, strict=True):
            theta[part] += inverse @ (moments[part] - matrix[part] @ theta)
