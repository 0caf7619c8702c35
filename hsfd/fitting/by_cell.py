"""The steps of a fit with predictors by cell, weights by cell or Huber's loss."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from hsfd import budgets
from hsfd.arrays import FloatArray
from hsfd.problem.by_cell import CellEstimator, CellModel, Records
from hsfd.problem.problem import Problem, undetermined
from hsfd.results.assembly import finished
from hsfd.results.effects import Effect
from hsfd.results.fit import Fit
from hsfd.sbf.backfitting import Backfitting
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.edges import Edges, Ranking
from hsfd.selection.by_cell import CellSearch, diagnose, stand_ins
from hsfd.selection.continuation import edges_of, rankings
from hsfd.selection.folds import make_folds
from hsfd.selection.search import Selection
from hsfd.selection.selector import Selector
from hsfd.streaming.first_pass import Summary, first_pass
from hsfd.streaming.whole_records import map_records
from hsfd.terms.term import Tuning

# A large domain has a stand-in for so many cells, and any has from the least to the most.
_CELLS_A_STAND_IN, _STAND_INS = 200, (5, 64)

# Roughly what a stand-in's solve costs, and how many columns it holds for each sample.
_SAMPLES_A_SOLVE, _DRAFT_COLUMNS = 200, 64

# With shared terms alone they are a Gram factor, which can afford more.
_FACTOR_COLUMNS = 128

# For tuning, outliers are pulled in to this multiple of Huber's threshold. Any nearer, and a sharp
# feature that the provisional fit missed would be lost with them.
_LENIENCE = 2


def fit_by_cell(problem: Problem, selector: Selector, progress: bool | None) -> Fit:
    """Validate the responses, choose on some cells, and then solve each on its whole record."""
    summary = problem.first_pass(progress=progress)
    problem = replace(problem.checked(summary), observed=summary.observed_by_element > 0)
    selector.check_size(problem.model)
    cells, model = CellModel.of(problem), problem.model
    given, shares = _read_stand_ins(problem, summary, cells)
    selection = Selection.given(model)
    records, tunings = given, _starts(cells)
    # What a coarse fit misses passes for outliers, so Huber's loss is tuned a second time.
    for _ in range(1 + (cells.is_robust and not model.is_tuned)):
        records = _winsorised(cells, given, tunings) if cells.is_robust else given
        if selector.rule is not None or not model.is_tuned:
            selection = _select(problem, summary, selector, cells, records, shares)
        tunings = selection.tunings

    estimator = CellEstimator.of(cells, selection.tunings)
    coefficients, squares, gappy = _solve(problem, estimator, progress)
    edges = _choose_edges(problem, estimator, records, shares, gappy=gappy > 0)
    described = diagnose(cells, records, shares, problem.units, selection.tunings)
    effects = []
    for j, (term, basis) in enumerate(zip(model.terms, estimator.bases, strict=True)):
        (edf, concurvity), share = described[j], squares[j] / (summary.variance or np.inf)
        diagnostics = Diagnostics(edf, float(share), concurvity)
        filled = np.ones(basis.size)
        effect = Effect.of(term, basis, selection.tunings[j], diagnostics, edges[j], filled)
        effects.append(
            effect.in_cells(
                cells.fields_of(term),
                as_share=term.spec.scales_with_range,
                own_range=cells.has_own_range(term),
            )
        )
    unfitted = np.isnan(coefficients[0].reshape(len(problem.domain.measure), -1)[:, 0])
    problem.warn_of_omissions()
    lost = int(np.sum(unfitted & problem.observed))
    return finished(problem, summary, selection, effects, coefficients, gappy + lost, lost)


def require_direct(iteration: Backfitting | None) -> None:
    """Refuse the paper's iteration for a problem in which each cell has its own system."""
    if iteration is not None:
        raise ValueError(
            "The backfitting iteration cannot take predictors by cell, weights by cell or "
            "loss='huber'. Leave solver='direct', which gives the same estimate."
        )


def _select(
    problem: Problem,
    summary: Summary,
    selector: Selector,
    cells: CellModel,
    records: Records,
    shares: FloatArray,
) -> Selection:
    model, rule = cells.model, selector.rule
    if not cells.own:
        factor = _as_factor(problem, summary, cells, records, shares)
        return replace(selector.select(problem, factor, model), is_exact=False)
    folds = None if rule is None else make_folds(rule, problem.samples, model.rows, selector.seed)
    search = CellSearch(cells, records, shares, problem.units)
    return search.select(folds, full=selector.search == "grid")


def edges_by_cell(problem: Problem) -> list[Edges | None]:
    """Return the edges that a fit with nothing to choose would give its terms by cell."""
    cells = CellModel.of(problem)
    summary = first_pass(problem.responses, problem.weights, progress=False)
    estimator = CellEstimator.of(cells, Selection.given(cells.model).tunings)
    found = _choose_edges(
        problem, estimator, *_read_stand_ins(problem, summary, cells), gappy=False
    )
    return [own for term, own in zip(cells.model.terms, found, strict=True) if term in cells.own]


def _read_stand_ins(
    problem: Problem, summary: Summary, cells: CellModel
) -> tuple[Records, FloatArray]:
    """Read some well-observed elements in which the predictors vary, and give each its share."""
    measure, observed = problem.domain.measure, summary.observed_by_element
    eligible = (observed >= observed.max() / 2) & (measure > 0)
    varies = [np.diff(field.ranges, axis=0)[0] > 0 for field in problem.fields.values()]
    eligible = eligible & np.any(varies, axis=0) if varies else eligible
    if problem.cell_weights is not None:
        eligible &= problem.cell_weights.ranges[1] > 0
    eligible = eligible if eligible.any() else observed > 0
    count = _stand_in_count(cells, int(eligible.sum()))
    elements, shares = stand_ins(eligible, measure + np.finfo(float).tiny, count)
    records = cells.read(problem, elements)
    counts = np.count_nonzero(records.weights, axis=1)
    if counts.max() <= cells.parameters:
        raise undetermined(
            f"they have about {counts.max()}, and the terms need {cells.parameters + 1}"
        )
    kept = counts > max(cells.parameters, counts.max() / 4)
    return records[kept], shares[kept] / shares[kept].sum()


def _stand_in_count(cells: CellModel, elements: int) -> int:
    samples, (least, most) = len(cells.model.rows), _STAND_INS
    if not cells.own:
        count = max(_FACTOR_COLUMNS // cells.geometry.size, least)
        return min(count, max(budgets.TABLE_VALUES // samples, 2))
    kernels = max(sum(not term.spec.is_parametric for term in cells.model.terms), 1)
    affordable = budgets.STAND_IN_VALUES // ((samples + _SAMPLES_A_SOLVE) * kernels)
    count = max(affordable, elements // _CELLS_A_STAND_IN, least)
    return min(count, most, max(budgets.TABLE_VALUES // (samples * _DRAFT_COLUMNS), 2))


def _starts(cells: CellModel) -> Sequence[Tuning]:
    return [term.draft.tunings[term.draft.start] for term in cells.model.terms]


def _provisional(
    cells: CellModel, records: Records, tunings: Sequence[Tuning]
) -> tuple[FloatArray, FloatArray]:
    """Return the fitted values, and the weights that the loss gave."""
    fitted, weights = np.full(records.responses.shape, np.nan), records.weights.copy()
    for some, fit in CellEstimator.of(cells, tunings).fits(records):
        fitted[some], weights[some] = sum(fit.effects), fit.weights
    mean = records.responses.sum(1, keepdims=True) / (records.weights > 0).sum(1)[:, None, None]
    return np.where(np.isnan(fitted), mean, fitted), weights


def _winsorised(cells: CellModel, records: Records, tunings: Sequence[Tuning]) -> Records:
    """Pull outliers in, so that least squares can tune Huber's loss (Oh, Nychka and Lee 2007)."""
    fitted, weights = _provisional(cells, records, tunings)
    shares = np.divide(weights, records.weights, out=np.zeros(weights.shape), where=weights > 0)
    pulled = fitted + (records.responses - fitted) * (_LENIENCE * shares).clip(max=1)[..., None]
    return replace(records, responses=pulled * (weights > 0)[..., None])


def _as_factor(
    problem: Problem, summary: Summary, cells: CellModel, records: Records, shares: FloatArray
) -> Summary:
    """Make the stand-ins a complete Gram factor, with errors as large as their weights imply."""
    fitted, _ = _provisional(replace(cells, is_robust=False), records, _starts(cells))
    roots = np.sqrt(records.weights / records.weights.mean(axis=1, keepdims=True))[..., None]
    columns = cells.geometry.embed(fitted + (records.responses - fitted) * roots)
    observed = summary.observed_by_element > 0
    columns = columns * np.sqrt(shares * problem.domain.measure[observed].sum())[:, None, None]
    factor = np.zeros((problem.samples.size, len(columns) * columns.shape[2]))
    factor[cells.model.rows] = np.hstack(list(columns))
    complete = observed * np.count_nonzero(summary.observed_by_sample)
    return replace(summary, factor=factor, observed_by_element=complete)


@dataclass(frozen=True, eq=False)
class _Tile:
    """Fits some elements. The rows are a fit's, then each term's mean square, then a flag for gaps.

    `ranked` has the curves of each term whose range in a cell is that of the samples it has.
    """

    estimator: CellEstimator
    ranked: Sequence[Sequence[Ranking]]

    @property
    def sizes(self) -> list[int]:
        """The number of rows of the components, of each term's ends, and of the rest."""
        cells, terms = self.estimator.cells, self.estimator.cells.model.terms
        pairs = zip(terms, self.ranked, strict=True)
        ends = [2 * (len(curves) + cells.has_own_range(term)) for term, curves in pairs]
        return [1 + sum(basis.points for basis in self.estimator.bases), *ends, len(terms) + 1]

    def __call__(self, responses: np.ndarray, *columns: np.ndarray) -> FloatArray:
        cells, geometry = self.estimator.cells, self.estimator.cells.geometry
        records = cells.encoded(responses, *columns)
        result = np.full((sum(self.sizes), *responses.shape[1:]), np.nan)
        for some, fit in self.estimator.fits(records):
            own = records[some]
            gaps, rest = np.packbits(own.weights.T == 0, axis=0), []
            for term, curves in zip(cells.model.terms, self.ranked, strict=True):
                rest += [own.ranges[term.name].T] if term.name in own.ranges else []
                rest += [curve.ends(gaps) for curve in curves]
            weights = own.weights * cells.model.weights
            weights /= weights.sum(axis=1, keepdims=True)
            rest += [np.vecdot(geometry.square(e)[..., 0], weights) for e in fit.effects[1:]]
            components = np.concatenate(self.estimator.components(own, fit))
            rest = np.vstack([*rest, gaps.any(axis=0)])[..., None] + 0 * components[:1]
            result[:, some] = np.concatenate([components, rest])
        return result


def _solve(
    problem: Problem, estimator: CellEstimator, progress: bool | None
) -> tuple[FloatArray, FloatArray, int]:
    """Return the coefficients, each term's mean squared norm, and how many elements have gaps."""
    cells, domain = estimator.cells, problem.domain
    counted = replace(cells.model, rows=np.arange(len(cells.model.rows)))
    ranked = [
        [] if t in cells.own else rankings(replace(counted, terms=[t])) for t in counted.terms
    ]
    tile, arrays = _Tile(estimator, ranked), [f.data for f in problem.arrays_by_cell]
    found = map_records(
        tile,
        [problem.responses.data, *arrays],
        element_ndim=domain.element_ndim,
        rows=sum(tile.sizes),
        progress=progress,
    )
    if np.isnan(found[0]).all():
        raise undetermined("each lacks a level of a factor, or has an empty kernel window")
    *kept, rest = tile.sizes
    *squares, gappy = np.nan_to_num(found[-rest:].reshape(rest, len(domain.measure), -1)[..., 0])
    # Without gaps, every cell has the whole range of a shared predictor.
    needed = np.repeat([True, *(gappy.any() or not curves for curves in ranked)], kept)
    coefficients = found[:-rest] if needed.all() else found[:-rest][needed]
    return coefficients, np.array(squares) @ domain.measure, int(gappy.sum())


def _choose_edges(
    problem: Problem, estimator: CellEstimator, records: Records, shares: FloatArray, *, gappy: bool
) -> list[Edges | None]:
    cells, model = estimator.cells, estimator.cells.model
    if not any(term.spec.continues for term in model.terms):
        return [None] * len(model.terms)
    plain = replace(estimator, cells=replace(cells, is_robust=False))
    fit, roots = plain.fit(records), np.sqrt(shares * len(shares))[:, None, None]

    def scaled(flat: FloatArray) -> FloatArray:
        return cells.geometry.embed(np.nan_to_num(flat)) * roots

    components = np.concatenate(plain.components(records, fit)).swapaxes(0, 1)
    components[:, 0] = 0
    shape = len(records), len(model.rows)
    values = [records.values.get(term.name, term.values) for term in model.terms]
    found = edges_of(
        model,
        estimator.bases,
        [np.broadcast_to(x, (*shape, x.shape[-1])) for x in values],
        records.weights * model.weights,
        scaled(components),
        scaled(records.responses - fit.heights[0]),
        problem.dates,
        gappy=gappy,
    )
    pairs = zip(model.terms, found, strict=True)
    return [replace(e, by_cell=False) if e and t in cells.own else e for t, e in pairs]
