"""Choosing bandwidths for predictors by cell, on some cells that stand in for all.

Predictors by cell tend to be strongly correlated, as temperatures and their running means are. So
each candidate is fitted together with all other terms, which are eliminated once for a visit.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product
from typing import Any, Self

import numpy as np

from hsfd.arrays import TINY, FloatArray, IntArray, batches_by_size
from hsfd.messages import counted
from hsfd.problem.dependence import Units
from hsfd.problem.records import CellModel, Records
from hsfd.sbf.diagnostics import Diagnostics
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.own_terms import OwnTerm
from hsfd.selection.criterion import Noise, noise_cap
from hsfd.selection.folds import Folds
from hsfd.selection.search import (
    MOST_TRIED,
    NARROWEST_SCANNED,
    TIE,
    Choice,
    Selection,
    downhill,
    trial_table,
)
from hsfd.selection.spectra import Spectra
from hsfd.terms.term import Tuning

# The trace of the hat matrix is much the same in like cells, so it is taken from so many.
_TRACED = 2

# A residual is scaled up as if its sample were left out (HC3), within reason.
_MOST_LEVERAGE = 0.8

# Sweeps go on while any term gains what so many degrees of freedom cost.
_WORTH_A_SWEEP, _MOST_SWEEPS = 4, 3

# Of the diagonal. It settles what a cell or a fold leaves open.
_RIDGE = 1e-9


@dataclass(frozen=True, eq=False)
class _Terms:
    """Some terms in m cells: Phi and E, ``(m, n, size)``, times the root weights, and M."""

    columns: FloatArray
    evaluation: FloatArray
    matrix: FloatArray
    is_supported: bool = True

    @classmethod
    def joined(cls, terms: Sequence[Self]) -> Self:
        columns = evaluation = np.concatenate([term.columns for term in terms], axis=-1)
        if not all(term.is_symmetric for term in terms):
            evaluation = np.concatenate([term.evaluation for term in terms], axis=-1)
        matrix = np.stack([own.T @ own for own in columns])
        for term, part in zip(terms, spans([t.matrix.shape[1] for t in terms]), strict=True):
            matrix[:, part, part] = term.matrix
        return cls(columns, evaluation, matrix, all(term.is_supported for term in terms))

    @property
    def is_symmetric(self) -> bool:
        return self.evaluation is self.columns

    @cached_property
    def inverse(self) -> FloatArray:
        return np.linalg.inv(self.matrix)

    def solve(self, responses: FloatArray) -> FloatArray:
        return self.inverse @ (self.columns.mT @ responses)

    def residuals(self, responses: FloatArray) -> FloatArray:
        return responses - self.evaluation @ self.solve(responses)

    def __getitem__(self, cells: IntArray) -> Self:
        columns = self.columns[cells]
        evaluation = columns if self.is_symmetric else self.evaluation[cells]
        return type(self)(columns, evaluation, self.matrix[cells])

    @property
    def leverages(self) -> FloatArray:
        return np.asarray(np.vecdot(self.columns @ self.inverse, self.evaluation))

    def trace(self, covariances: Sequence[Any]) -> FloatArray:
        """Return ``tr(H R)`` in each cell, given each one's sparse R."""
        cells = zip(self.columns @ self.inverse, covariances, self.evaluation, strict=True)
        return np.array([np.vdot(weights, noise @ own) for weights, noise, own in cells])

    def less(self, others: Self, loadings: FloatArray, matrix: FloatArray) -> Self:
        """Return what is left of these terms once the `others` are eliminated."""
        columns = evaluation = self.columns - others.columns @ loadings
        if not (self.is_symmetric and others.is_symmetric):
            evaluation = self.evaluation - others.evaluation @ loadings
        return type(self)(columns, evaluation, matrix)

    def held_out(self, responses: FloatArray, folds: Sequence[IntArray]) -> FloatArray:
        """Return the errors out of fold, for `folds` as arrays ``(folds of one size, size)``."""
        theta = self.solve(responses)
        misfit, errors = responses - self.columns @ theta, responses - self.evaluation @ theta
        for rows in folds:
            lost, own = self.columns[:, rows], misfit[:, rows]
            if rows.shape[1] > len(theta[0]):
                change = np.linalg.solve(self.matrix[:, None] - lost.mT @ lost, lost.mT @ own)
            else:  # the same by Woodbury's identity
                reach = (lost.reshape(len(lost), rows.size, -1) @ self.inverse).reshape(lost.shape)
                change = reach.mT @ np.linalg.solve(np.eye(rows.shape[1]) - reach @ lost.mT, own)
            errors[:, rows] += self.evaluation[:, rows] @ change
        return errors


class CellSearch:
    """The terms' candidates in some stand-in cells, each of which has a `share` in the error."""

    def __init__(
        self, cells: CellModel, records: Records, shares: FloatArray, units: Units
    ) -> None:
        self._cells, self._model, self._records, self._units = cells, cells.model, records, units
        self._weights = records.weights * cells.model.weights
        self._weights /= self._weights.sum(axis=1, keepdims=True) / self._counts[:, None]
        self._roots = np.sqrt(self._weights)[..., None]
        responses = cells.geometry.embed(records.responses)
        mean = self._weights[:, None] @ responses / self._counts[:, None, None]
        self._responses = (responses - mean) * self._roots
        self._shares = self._says = shares  # the second is capped for wild cells
        self._built: dict[tuple[int, int], _Terms] = {}
        self._trials: dict[Choice, float] = {}
        matrix = self._counts[:, None, None] * 1.0
        self._intercept = _Terms(self._roots, self._roots, matrix)
        self.choice = [term.draft.start for term in self._model.terms]

    @cached_property
    def _counts(self) -> IntArray:
        return np.count_nonzero(self._records.weights, axis=1)

    @cached_property
    def _series_noise(self) -> FloatArray:
        return Spectra(self._cells)(self._records)[1, :, 0]

    def _term(self, place: int, index: int) -> _Terms:
        if (place, index) not in self._built:
            term, records = self._model.terms[place], self._records
            basis = term.draft.basis_at(index)
            values = records.values.get(term.name, term.values[None])
            values = np.broadcast_to(values, (len(records), *term.values.shape))
            own = OwnTerm(basis, term.may_pool).at(values, records.widening(term))
            matrix, supported = own.block(self._weights)
            diagonal = np.einsum("cii->ci", matrix)
            diagonal += _RIDGE * np.abs(diagonal).max(axis=1, keepdims=True).clip(1)
            columns = evaluation = own.columns * self._roots
            if not (basis.is_symmetric or term.spec.is_parametric):
                evaluation = np.zeros(columns.shape)
                evaluation[..., : basis.heights] = own.evaluation * self._roots
            self._built[place, index] = _Terms(columns, evaluation, matrix, bool(supported.all()))
        return self._built[place, index]

    def _joined(self, without: Sequence[int] = ()) -> _Terms:
        terms = [self._term(*pair) for pair in enumerate(self.choice) if pair[0] not in without]
        return _Terms.joined([self._intercept, *terms])

    def _mean_square(self, residuals: FloatArray, shares: FloatArray | None = None) -> float:
        squares = np.einsum("cns,cns->c", residuals, residuals) / self._counts
        return float(squares @ (self._says if shares is None else shares))

    def _measure_noise(self) -> None:
        """Measure the errors' covariance, and cap the say of any wild cell."""
        whole = self._joined()
        residuals = whole.residuals(self._responses)
        noise = np.einsum("cns,cns->c", residuals, residuals) / self._counts
        cap = noise_cap(noise, np.square(self._responses).mean(axis=1).sum(axis=1))
        # What this fit misses of a strong effect is no noise, and must cost the cell no say.
        least = noise if noise.max() <= cap else np.minimum(noise, self._series_noise)
        self._says = self._shares * np.divide(
            cap, least, out=np.ones(len(noise)), where=least > cap
        )
        self._scale = float(self._shares @ noise / (self._says @ noise)) if cap < math.inf else 1.0
        pooled = np.hstack(list(residuals * np.sqrt(self._says)[:, None, None]))
        self._noise = Noise.of(pooled, np.ones(len(pooled)), self._units)
        self._traced = traced, _ = _representatives(self._records, self._says * noise)
        leverages = whole[traced].leverages.clip(0, _MOST_LEVERAGE)[..., None]
        self._covariances = _covariances(self._noise, residuals[traced] / (1 - leverages))

    def _by_criterion(self, place: int) -> Callable[[_Terms], float]:
        """Return the default criterion as a function of one term's candidate."""
        others, responses = self._joined([place]), self._responses
        moments, residuals = others.columns.mT @ responses, others.residuals(responses)
        rounding, count = TIE * self._mean_square(responses), responses.shape[1]
        traced, shares = self._traced
        traced_others = others[traced]
        trace = traced_others.trace(self._covariances)

        def score(term: _Terms) -> float:
            cross = others.columns.mT @ term.columns
            loadings = others.inverse @ cross
            matrix = term.matrix - cross.mT @ loadings
            theta = np.linalg.solve(matrix, term.columns.mT @ responses - loadings.mT @ moments)
            left = residuals - term.evaluation @ theta + others.evaluation @ (loadings @ theta)
            added = term[traced].less(traced_others, loadings[traced], matrix[traced])
            df = (trace + added.trace(self._covariances)) / self._counts[traced] @ shares * count
            squares = (self._mean_square(left) + rounding) * count
            return self._scale * self._noise.criterion(squares, df)

        return score if others.is_supported else lambda _: math.inf

    def _scorer(self, place: int) -> Callable[[_Terms], float]:
        """Return the error on the user's folds, if there are any, or else the criterion."""
        if (folds := self._folds) is None:
            return self._by_criterion(place)
        order, sizes = np.argsort(folds.labels, kind="stable"), np.bincount(folds.labels)
        groups = [rows for _, rows in batches_by_size(order, sizes, lambda _: len(sizes))]
        others = self._joined([place])
        return lambda term: self._mean_square(
            _Terms.joined([others, term]).held_out(self._responses, groups), self._shares
        )

    def _visit(self, place: int, search: Callable[[Callable[[int], float]], int]) -> bool:
        """Move a term to the candidate that `search` finds, and tell whether that gained much."""
        score, drafts = cache(partial(self._scorer, place)), self._model.terms[place].draft
        before, (present, *after) = self.choice[:place], self.choice[place:]

        def error(index: int) -> float:
            if (choice := (*before, index, *after)) not in self._trials:
                is_small = drafts.fractions is None or drafts.basis_at(index).size <= MOST_TRIED
                usable = (is_small or index == present) and self._term(place, index).is_supported
                self._trials[choice] = score()(self._term(place, index)) if usable else math.inf
            return self._trials[choice]

        best = self.choice[place] = search(error)
        gained = error(present) > error(best) * (1 + 2 * _WORTH_A_SWEEP / len(self._model.rows))
        # Only the neighbours of the present choice are likely to be wanted again.
        self._built = {k: v for k, v in self._built.items() if abs(k[1] - self.choice[k[0]]) < 2}
        return gained

    def _sweep(self, narrowest: float | None) -> bool:
        """Walk each term downhill, after a scan down to `narrowest`; tell whether any gained."""
        drafts, gained = [term.draft for term in self._model.terms], False
        for j in [j for j, own in enumerate(drafts) if own.tunings[1:]] or [0]:
            walk = partial(downhill, drafts[j], self.choice[j], narrowest=narrowest)
            gained |= self._visit(j, walk)
        return gained

    def _try_every_combination(self) -> None:
        sizes = [len(term.draft.tunings) for term in self._model.terms]
        longest = int(np.argmax(sizes))
        for choice in product(*(range(1 if j == longest else n) for j, n in enumerate(sizes))):
            self.choice = list(choice)
            self._visit(longest, lambda error: min(range(sizes[longest]), key=error))
        self.choice = list(min(self._trials, key=self._trials.__getitem__))

    def select(self, folds: Folds | None, *, full: bool) -> Selection:
        """Improve one term at a time or, with `full`, try every combination."""
        self._folds = folds
        self._measure_noise()
        self._sweep(max(NARROWEST_SCANNED, 3 / len(self._model.rows)))
        if folds is None:
            # What the first fit missed passed for noise.
            self._measure_noise()
            self._trials.clear()
        for _ in range(_MOST_SWEEPS):
            if not self._sweep(None):
                break
        if full:
            self._try_every_combination()

        def tunings(choice: Sequence[int]) -> list[Tuning]:
            return [t.draft.tunings[i] for t, i in zip(self._model.terms, choice, strict=True)]

        trials, units = self._trials, self._units
        table = trial_table(self._model, list(map(tunings, trials)), list(trials.values()))
        rule = f"generalised, on {units}" if folds is None else folds.rule
        rule += f", in {counted(len(self._records), 'cell')}"
        block = units.block_length(self._noise.between) if folds is None else None
        return Selection(tunings(self.choice), table, rule, trials[tuple(self.choice)], block)

    def diagnose(self) -> list[Diagnostics]:
        """Return each term's degrees of freedom and concurvity, averaged over the cells."""
        whole = self._joined()
        theta, reach = whole.solve(self._responses), whole.columns.mT @ whole.evaluation
        traces, found = np.einsum("cij,cji->ci", whole.inverse, reach), []
        sizes = [self._term(*pair).matrix.shape[1] for pair in enumerate(self.choice)]
        parts = spans([1, *sizes])
        for part, dependants in zip(parts[1:], self._model.dependants, strict=True):
            effect = whole.evaluation[..., part] @ theta[:, part]
            # The fit without this term, from the inverse of the system with it.
            gone, refit = np.r_[part, *(parts[j] for j in dependants)], whole.solve(effect)
            columns = whole.inverse[..., gone]
            refit -= columns @ np.linalg.solve(columns[:, gone], refit[:, gone])
            square = self._mean_square(self._intercept.residuals(effect), self._shares)
            left = self._mean_square(effect - whole.evaluation @ refit, self._shares)
            concurvity = float(np.clip(1 - left / square, 0, 1)) if square > 0 else 0.0
            edf = max(float(traces[:, part].sum(axis=1) @ self._shares), 0)
            found.append(Diagnostics(edf, 0.0, concurvity))
        return found


def diagnose(
    cells: CellModel, records: Records, shares: FloatArray, units: Units, tunings: Sequence[Tuning]
) -> list[Diagnostics]:
    """Return each term's degrees of freedom and concurvity, averaged over a few stand-ins."""
    pairs = zip(cells.model.terms, tunings, strict=True)
    terms = [replace(term, draft=replace(term.draft, tunings=[t], start=0)) for term, t in pairs]
    cells = replace(cells, model=replace(cells.model, terms=terms))
    some, shares = _representatives(records, shares)
    return CellSearch(cells, records[some], shares, units).diagnose()


def _covariances(pooled: Noise, errors: FloatArray) -> list[Any]:
    """Return each cell's sparse R: the pooled correlations, and its own errors' variances."""
    from scipy.sparse import csr_array, diags_array

    (first, second, values), squares = pooled.entries, np.vecdot(errors, errors)
    between = csr_array((values * (first != second), (first, second)), (squares.shape[1],) * 2)
    return [between + diags_array(s * np.count_nonzero(s) / (s.sum() + TINY)) for s in squares]


def _representatives(records: Records, says: FloatArray) -> tuple[IntArray, FloatArray]:
    """Pick the cells with most say among those in which the same predictors vary; give shares.

    A term spends no degrees of freedom where its predictor or its ``by`` is 0, as at night.
    """
    varying = np.hstack([records.varying(name) for name in records.values])
    kinds, says = np.unique(varying, axis=0, return_inverse=True)[1].ravel(), says + TINY
    order = np.argsort(-says, kind="stable")
    chosen = np.concatenate([order[kinds[order] == kind][:_TRACED] for kind in np.unique(kinds)])
    shares = np.bincount(kinds, says) / np.bincount(kinds[chosen]) / says.sum()
    return chosen, shares[kinds[chosen]]
