"""Narrow matrices that stand in for the responses when choosing bandwidths."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.problem.problem import Problem
from hsfd.sbf.basis import Constant
from hsfd.sbf.cells import CellSolver
from hsfd.sbf.estimating_equation import System
from hsfd.sbf.estimator import Completion, Estimator
from hsfd.streaming.first_pass import Summary
from hsfd.streaming.passes import apply_operator
from hsfd.terms.model import Model
from hsfd.terms.term import Tuning

_ROUNDING = 1e-14
_SKETCH_WIDTH = 128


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
    if wide:  # they are the scores already, but for their size
        vectors = vectors * np.sqrt(np.abs(variances))
    if width is not None and rank > width:
        # Eigenvectors have arbitrary signs, and the sums must not depend on rounding.
        pattern = np.cos(np.arange(len(centred)) ** 2.0)
        signs = np.sign((pattern if wide else pattern @ centred) @ vectors)
        kept, column = width // 2, np.arange(rank)
        target = np.where(column < kept, column, kept + (column - kept) % (width - kept))
        vectors = (vectors * signs) @ (target[:, None] == np.arange(width))
    return vectors if wide else centred @ vectors


def factor_width(samples: int, *, exact: bool) -> int:
    """Return how wide a factor may be. If `exact`, only very large responses get sketched."""
    width = int(np.clip(budgets.FACTOR_VALUES // samples, 32, _SKETCH_WIDTH))
    return max(width, budgets.EXACT_FACTOR_VALUES // samples) if exact else width


def gram_factor(summary: Summary, model: Model, tunings: Sequence[Tuning] = ()) -> FloatArray:
    """Return rows with the inner products of the model's samples, or nearly so.

    A cell that is observed a share p of the time counts as ``p * fitted + residual``, from a pilot
    fit at `tunings` and with a residual of 0 in its gaps. That is p times the augmented
    inverse-probability-weighted response (Robins, Rotnitzky and Zhao 1994), in which detail and
    noise weigh against each other as in the cell's own fit. A sketch needs `fill`.
    """
    factor = np.asarray(summary.factor)
    factor = factor if len(model.rows) == len(factor) else factor[model.rows]
    if not summary.gappy.any():
        return factor
    if summary.missing is not None:
        return filled_factor(summary, model, tunings)[0]
    return np.asarray(factor / np.sqrt(np.mean(summary.coverage**2)))


def filled_factor(
    summary: Summary, model: Model, tunings: Sequence[Tuning] = ()
) -> tuple[FloatArray, float]:
    """Return the exact `gram_factor` with gaps, and the pilot's squared errors expected in them."""
    factor, missing = (np.asarray(own)[model.rows] for own in (summary.factor, summary.missing))
    fitted, gaps = np.zeros_like(factor, float), missing.sum(axis=0)
    if not (pilot := _pilot(model, tunings)).unsupported():
        solver = CellSolver(pilot, model.null_space, np.arange(len(factor)), not model.is_tuned)
        heights = solver(pilot.moments(factor), np.packbits(missing, axis=0))
        fitted = pilot.evaluate(np.nan_to_num(heights))
    residuals = (factor - fitted) * ~missing
    errors = model.weights @ residuals**2 @ (gaps / (len(factor) - gaps).clip(1))
    factor = residuals + (1 - gaps / len(factor)) * fitted
    return factor / np.sqrt(np.mean(summary.coverage**2)), float(errors)


def read_pilot(
    problem: Problem, tunings: Sequence[Tuning], progress: bool | None
) -> tuple[System, FloatArray | None]:
    """Return a pilot's system and, after a read, its heights; none if a kernel window is empty."""
    model, responses = problem.model, problem.responses
    if (pilot := _pilot(model, tunings)).unsupported():
        return pilot, None
    sums = Estimator.of(pilot, None, model.rows, responses.data.shape)
    solver = CellSolver(pilot, model.null_space, model.rows, is_rough=not model.is_tuned)
    finish = Completion(sums.after, solver)
    options: dict[str, Any] = {"finish": finish, "rows": len(pilot.heights), "progress": progress}
    return pilot, apply_operator(responses, problem.weights, sums.operator, **options)


def fill(problem: Problem, summary: Summary, pilot: System, heights: FloatArray | None) -> Summary:
    """Fill the gaps in a sketch as `gram_factor` describes, given every cell's `pilot` fit."""
    model, responses, sketch = problem.model, problem.responses, summary.sketch
    if sketch is None or heights is None:
        return summary
    count, factor, gappy = len(pilot.heights), np.array(summary.factor), summary.gappy
    heights = responses.geometry.embed(heights[:count].reshape(count, len(responses.measure), -1))
    heights = heights * np.sqrt(responses.measure)[:, None]
    heights[0] -= summary.means
    np.copyto(heights, 0, where=np.isnan(heights) | ~gappy[:, None])

    # Take each cell's missing share of its fit from all samples, and add the whole fit in its gaps.
    lost = 1 - summary.observed_by_element[gappy, None] / len(model.rows)
    whole = sketch.apply(heights[:, gappy] * lost, np.flatnonzero(gappy))
    factor[model.rows] -= pilot.evaluate(whole)
    for note in summary.gaps:
        used, cells = problem.weights[note.samples] > 0, gappy[note.elements]
        if used.any() and cells.any():
            samples, elements = note.samples[used], note.elements[cells]
            evaluation = pilot.evaluation(np.searchsorted(model.rows, samples))
            fitted = np.tensordot(evaluation, heights[:, elements], 1)
            fitted *= np.broadcast_to(note.unpack(), (len(used), len(cells)))[used][:, cells, None]
            factor[samples] += sketch.apply(fitted, elements)
    return replace(summary, factor=factor, gaps=())


def _pilot(model: Model, tunings: Sequence[Tuning]) -> System:
    """Return the system of some drafts, by default those that a search begins with."""
    if model.is_tuned:
        return model.system()
    tunings = tunings or [term.draft.tunings[term.draft.start] for term in model.terms]
    bases = [term.draft.basis(tuning) for term, tuning in zip(model.terms, tunings, strict=True)]
    return System([Constant(), *bases], model.final_design(tunings))
