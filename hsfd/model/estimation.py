"""The pass that turns a solved system and the responses into coefficients."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from hsfd.core.arrays import FloatArray
from hsfd.core.gaps import GapSolver
from hsfd.core.gaps.determinacy import parameters
from hsfd.core.system import System
from hsfd.model.binding import Model
from hsfd.model.problem import Problem
from hsfd.model.procedure import Solved
from hsfd.model.survey import Survey
from hsfd.passes import project

# Past this many of the weights of equation (2.8), it is cheaper to sum first and solve afterwards.
_MOST_WEIGHTS = 2**22
_NARROW_CELLS = 2048


@dataclass(frozen=True, eq=False)
class Estimator:
    """The fit as a linear map of the responses: ``after @ (operator @ Y)``.

    Attributes
    ----------
    operator
        ``(k, n)`` over all samples, dense or sparse.
    after
        ``(rows, k)``, or None for the identity.
    """

    operator: Any
    after: Any

    @classmethod
    def of(
        cls, problem: Problem, model: Model, system: System, solution: FloatArray
    ) -> "Estimator":
        """Map responses to ``solution @ Phi' W Y``."""
        count = problem.samples.size
        narrow = np.prod(problem.domain.shape) <= _NARROW_CELLS
        if narrow and len(solution) * count > _MOST_WEIGHTS:
            from scipy.sparse import eye_array

            outer, inner = system.pooled_columns
            if len(model.rows) < count:
                inner = inner @ eye_array(count, format="csr")[model.rows]
            return cls(inner, solution @ outer)
        weights = system.sample_weights(solution)
        if len(model.rows) == count:
            return cls(weights, None)
        operator = np.zeros((len(weights), count))
        operator[:, model.rows] = weights
        return cls(operator, None)

    def complete(self, products: FloatArray) -> FloatArray:
        """Turn ``operator @ Y``, of any trailing shape, into the estimate."""
        return products if self.after is None else np.tensordot(self.after, products, 1)


def estimate(
    survey: Survey, model: Model, solved: Solved, *, lazy: bool, progress: bool | None
) -> Any:
    """Return the levels ``(levels, *shape)`` or, if `lazy`, the components ``(points, *shape)``."""
    problem, system, solution = survey.problem, solved.system, solved.solution
    run = partial(project, problem.responses, problem.weights, lazy=lazy, progress=progress)
    rows = solution[system.levels]
    readout = system.readout(np.eye(len(rows))) if lazy else None
    if survey.gappy.any():
        moments = Estimator.of(problem, model, system, np.eye(len(solution)))
        finish = _SolveGappyTile(
            moments.after, GapSolver(system, model.skeleton, model.rows), readout
        )
        most, needed = int(survey.scan.observed_by_element.max()), parameters(model.skeleton) + 1
        if most < needed:
            raise _undetermined(f"none has more than {most}, and the terms need {needed}")
        found = run(moments.operator, finish=finish, rows=len(rows if readout is None else readout))
        if not lazy and np.isnan(found[0]).all():
            raise _undetermined("each lacks a level of a factor, or the spread of a predictor")
        return found
    estimator = Estimator.of(problem, model, system, rows if readout is None else readout @ rows)
    if lazy and estimator.after is not None:
        return run(
            estimator.operator, finish=_CompleteTile(estimator.after), rows=len(estimator.after)
        )
    return estimator.complete(run(estimator.operator))


def _undetermined(reason: str) -> ValueError:
    return ValueError(
        f"No cell of the response has the samples to determine a fit: {reason}. Use fewer terms, "
        "merge rare levels, or put the samples on common cells, as with coarsen or hsbf.smooth."
    )


@dataclass(frozen=True, eq=False)
class _CompleteTile:
    """`Estimator.complete` inside a task, without carrying the operator there."""

    after: Any

    def __call__(self, products: FloatArray, missing_bits: np.ndarray) -> FloatArray:
        return np.where(missing_bits.any(axis=0), np.nan, self.after @ products)


@dataclass(frozen=True, eq=False)
class _SolveGappyTile:
    """Turns a tile's sums into levels or components, each cell on the samples that it has."""

    after: Any
    solver: GapSolver
    readout: FloatArray | None

    def __call__(self, products: FloatArray, missing_bits: np.ndarray) -> FloatArray:
        levels = self.solver(
            products if self.after is None else self.after @ products, missing_bits
        )
        return levels if self.readout is None else self.readout @ levels
