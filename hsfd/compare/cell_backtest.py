"""The steps of a backtest with predictors or weights by cell.

Each cell has running sums of its own, which begin anew when its range of a predictor grows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray
from hsfd.cell_model import CellEstimator, CellModel, Records
from hsfd.compare import additive
from hsfd.compare.method import Cells
from hsfd.compare.step import Step
from hsfd.fitting_by_cell import edges_by_cell
from hsfd.inputs.predictors import read_predictor
from hsfd.problem import Problem
from hsfd.results.by_cell import own_stencil
from hsfd.results.effects import Effect
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.grids import Continuum
from hsfd.sbf.running import solutions
from hsfd.sbf.system import spans
from hsfd.selection.search import Selection
from hsfd.terms.categorical import Categorical
from hsfd.terms.model import named_terms

# Fewer steps are quicker to fit afresh, all cells at once.
_FEWEST_STEPS = 4


def as_of(problem: Problem, terms: object, later: BoolArray) -> Problem:
    """Blank the `later` values of predictors by cell, so that their grids are those of a slice."""
    fields, constants, named = dict(problem.fields), {}, named_terms(terms)
    for name, field in problem.fields.items():
        if field.reader.distinct is None and not isinstance(named.get(name), Categorical):
            data = np.where(later, np.nan, field.values.data.T).T
            fields[name] = replace(field, values=replace(field.values, data=data))
            if not (np.diff(fields[name].ranges, axis=0) > 0).any():
                constants[name] = read_predictor(name, np.zeros(len(later)))
                del fields[name]
    samples = replace(problem.samples, predictors=problem.samples.predictors | constants)
    missing = np.isnan(problem.responses.data[~later & (problem.weights > 0)]).all(axis=0)
    observed = ~missing.reshape(len(problem.domain.measure), -1)[:, 0]
    return replace(problem, samples=samples, fields=fields, observed=observed)


def most_steps(window: Problem, count: int) -> int:
    """Return how many of `count` steps to take from one set of sums, or 0 to fit each afresh."""
    cells = CellModel.of(window)
    is_plain = all(
        len(t.margins) == 1 and isinstance(t.margins[0].outline, Continuum) for t in cells.own
    )
    # A single binned term is solved from counts, faster than sums could carry it.
    is_quick = cells.is_large and len(cells.own) < 2
    points = sum(term.candidates.basis_at(0).points for term in cells.model.terms)
    most = min(count, budgets.FACTOR_VALUES // (points * math.prod(window.domain.shape)))
    return most * (is_plain and not cells.is_robust and not is_quick and most >= _FEWEST_STEPS)


def gaps_of(problem: Problem) -> np.ndarray:
    """Return each element's samples without a response, a predictor or a weight, as bits."""
    elements = problem.samples.size, len(problem.domain.measure), -1
    missing = np.isnan(problem.responses.data.reshape(elements)[..., 0])
    for field in problem.arrays_by_cell:
        numbers = field.data.reshape(missing.shape)
        missing |= ~(numbers > 0) if field is problem.cell_weights else np.isnan(numbers)
    return np.packbits(missing, axis=0)


def from_sums(
    problem: Problem, window: Callable[[Step], Problem], steps: Sequence[Step], cells: Cells
) -> Iterator[FloatArray]:
    """Yield the fitted values of steps whose windows differ in their cells' ranges at most."""
    last, labels = window(steps[-1]), steps[0].labels
    model, shape = CellModel.of(last), (len(labels), len(problem.domain.measure), -1)
    estimator = CellEstimator.of(model, Selection.given(model.model).tunings)
    flat = np.where(cells.missing, np.nan, cells.values).reshape(shape)
    columns = [field.data.reshape(shape) for field in last.arrays_by_cell]
    numbers = np.array([step.number for step in steps])

    # Each term's predictor (n, e), and the range (steps, 2, e) of each cell in each window.
    values, ranges = [], []
    observed = model.records(flat, *columns).weights.T > 0
    order = np.argsort(labels[model.model.rows], kind="stable")
    counts = np.searchsorted(labels[model.model.rows][order], numbers)
    for term in model.own:
        field = problem.fields[term.name]
        values.append(term.margins[0].scale.encode(field.reader(field.data)).reshape(shape[:2]))
        seen = np.where(observed, values[-1][model.model.rows], np.nan)[order]
        ranges.append(np.stack([end.accumulate(seen)[counts - 1] for end in (np.fmin, np.fmax)], 1))
    mapped = [own for own, t in zip(ranges, model.own, strict=True) if model.has_own_range(t)]
    changes = (
        np.nan_to_num(
            np.diff(np.hstack([np.zeros((len(steps), 1, shape[1])), *mapped]), axis=0), nan=1.0
        )
        != 0
    )

    shared = estimator.solver.system
    tables = [b.tabulate(x) for b, x in zip(shared.bases, shared.design.values, strict=True)]
    points = [1, *(basis.points for basis in estimator.bases)]
    components = np.full((sum(points), len(steps), *flat.shape[1:]), np.nan)
    for cell in np.flatnonzero(observed.any(axis=0)):
        cuts = [0, *np.flatnonzero(changes[..., cell].any(axis=1)) + 1, len(steps)]
        own = flat[:, [cell]], *(column[:, [cell]] for column in columns)
        for run in map(slice, cuts, cuts[1:]):
            components[:, run, cell] = _solve(estimator, tables, own, labels, numbers[run])

    parts = dict(zip([None, *model.model.terms], spans(points), strict=True))
    common = np.r_[parts[None], *(parts[term] for term in model.shared.terms)]
    beyond = np.zeros(len(steps), bool)
    for term, x, ends in zip(model.own, values, ranges, strict=True):
        for k, step in enumerate(steps if term.spec.continues else ()):
            beyond[k] |= ((x[step.held_out] < ends[k, 0]) | (x[step.held_out] > ends[k, 1])).any()
    cuts = [0, *np.flatnonzero(changes.any(axis=(1, 2)) | beyond[:-1]) + 1, len(steps)]
    for first, stop in pairwise(cuts):
        rows = np.unique(np.concatenate([step.rows for step in steps[first:stop]]))
        design = additive.evaluation(
            last, model.shared, shared.bases, [None] * len(model.shared.terms), rows
        ).matrix
        effects = _effects(window(steps[stop - 1]), continued=beyond[stop - 1])
        stencils = [
            own_stencil(effect, x[rows, :, None], ends[first], "auto")[0]
            for effect, x, ends in zip(effects, values, ranges, strict=True)
        ]
        for k in range(first, stop):
            fitted = design @ components[common, k].reshape(len(common), -1)
            for term, stencil in zip(model.own, stencils, strict=True):
                own = components[parts[term], k].reshape(-1, flat.shape[2])
                fitted += (stencil @ own).reshape(fitted.shape)
            yield fitted[np.searchsorted(rows, steps[k].rows)]


def _solve(
    estimator: CellEstimator,
    shared: Sequence[tuple[FloatArray, FloatArray]],
    columns: Sequence[FloatArray],
    labels: FloatArray,
    numbers: IntArray,
) -> FloatArray:
    """Return one element's components ``(points, steps, s)`` in steps that leave its ranges."""
    cells, system = estimator.cells, estimator.solver.system

    def before(number: int) -> Records:
        seen = np.where(labels[:, None, None] < number, columns[0], np.nan)
        return cells.records(seen, *columns[1:])

    records, labels_used = before(numbers[-1]), labels[cells.model.rows]
    rows = np.flatnonzero(records.weights[0])
    rows = rows[np.argsort(labels_used[rows], kind="stable")]
    counts = np.searchsorted(labels_used[rows], numbers)
    points = 1 + sum(basis.points for basis in estimator.bases)
    found = np.full((points, len(numbers), columns[0].shape[2]), np.nan)
    if not (usable := counts > cells.parameters).any():
        return found
    pairs = zip(estimator.own, cells.own, strict=True)
    own = [term.at(records.values[t.name][:, rows], records.widening(t)) for term, t in pairs]
    bases = [*system.bases, *(term.basis for term in own)]
    tables = [(a[rows], b[rows]) for a, b in shared] + [(t.columns[0], t.features[0]) for t in own]
    weights, responses = (
        (records.weights[0] * cells.model.weights)[rows],
        records.responses[0, rows],
    )
    # Without its level, a pressure is solved as accurately as an anomaly.
    theta = solutions(bases, tables, weights, responses - responses[0], counts[usable])
    theta[0] += responses[0]
    solved = dict(
        zip([*cells.shared.terms, *cells.own], spans([b.size for b in bases])[1:], strict=True)
    )
    heights = [theta[0].reshape(1, -1)] + [
        basis.readout(theta[solved[term]][: basis.heights].reshape(basis.heights, -1))
        for term, basis in zip(cells.model.terms, estimator.bases, strict=True)
    ]
    found[:, usable] = np.vstack(heights).reshape(points, -1, found.shape[2])
    for k in np.flatnonzero(usable & np.isnan(found[0, :, 0])):
        found[:, k] = np.concatenate(
            estimator.components(records := before(numbers[k]), estimator.fit(records))
        )[:, 0]
    return found


def _effects(window: Problem, *, continued: bool) -> list[Effect]:
    """Describe the terms by cell; only if they are `continued` does that take the responses."""
    cells, effects = CellModel.of(window), []
    edges = edges_by_cell(window) if continued else [None] * len(cells.own)
    for term, own in zip(cells.own, edges, strict=True):
        basis, (tuning,) = term.candidates.basis_at(0), term.candidates.tunings
        effect = Effect.of(term, basis, tuning, Diagnostics(0, 0, 0), own, np.ones(basis.size))
        effects.append(replace(effect, own_range=cells.has_own_range(term)))
    return effects
