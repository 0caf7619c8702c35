"""Least squares on the terms' modes, for each cell on the samples observed in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from hsfd import budgets
from hsfd.arrays import BoolArray, FloatArray, IntArray, batches_by_size, split_evenly
from hsfd.inference.blocks import Arrow, Blocks, Columns, joined
from hsfd.sbf.estimating_equation import MOST_DENSE, spans
from hsfd.terms.series import CONSTANT, TermSeries

# Per sample. It keeps undetermined modes solvable, and gives them a vast variance.
_RIDGE = 1e-10


@dataclass(frozen=True, eq=False)
class Gaps:
    """Which samples each cell lacks.

    Attributes
    ----------
    bits
        ``(patterns, ceil(n / 8))``: the distinct patterns of missing samples, packed.
    pattern_of
        ``(cells,)``; -1 for a cell without a fit.
    rows
        Where the samples in use stand in a pattern.
    """

    bits: np.ndarray
    pattern_of: IntArray
    rows: IntArray

    def batches(self, values_each: int = 0) -> Iterator[tuple[BoolArray, IntArray]]:
        """Yield the missing samples ``(p, n)`` and the cells ``(p, c)`` of p patterns at a time.

        `values_each` is the size of the caller's arrays for one pattern, which limits p.
        """
        is_fitted = self.pattern_of >= 0
        order = np.argsort(self.pattern_of, kind="stable")[np.sum(~is_fitted) :]
        sizes = np.bincount(self.pattern_of[is_fitted])
        most = budgets.CACHE_VALUES // max(values_each, len(self.rows))
        for patterns, cells in batches_by_size(order, sizes, lambda _: most):
            yield np.unpackbits(self.bits[patterns], axis=1)[:, self.rows] == 1, cells

    def totals(self, values: Any) -> FloatArray:
        """Sum ``(n, k)`` over each cell's samples, to ``(k, cells)``; NaN without a fit."""
        totals = np.full((values.shape[1], len(self.pattern_of)), np.nan)
        for missing, cells in self.batches():
            totals[:, cells] = (values.T @ (1.0 - missing.T))[..., None]
        return totals

    @cached_property
    def observed(self) -> IntArray:
        """``(cells,)``: the number of samples; 0 without a fit."""
        return np.nan_to_num(self.totals(np.ones((len(self.rows), 1)))[0]).astype(np.intp)


@dataclass(frozen=True, eq=False)
class Solver:
    """The normal equations of one set of samples, or of several along a leading axis.

    Attributes
    ----------
    raw
        The inner products of all modes.
    shared, local
        ``(modes, free)``, for the shared modes and for a level's: they add to free coefficients the
        anchors that centre them over these samples.
    ridge
        ``(free, 1)``.
    meat
        The covariance of all modes' products with the errors, unless that is `raw`.
    """

    raw: Arrow
    shared: FloatArray
    local: FloatArray
    ridge: FloatArray
    meat: Arrow | None = None

    @cached_property
    def gram(self) -> Arrow:
        """The inner products of the centred free modes, with the ridge."""
        return self.raw.mapped(self.shared, self.local).plus(self.ridge)

    @cached_property
    def noise(self) -> Arrow:
        """The covariance of their products with the errors."""
        meat = self.meat
        return meat.mapped(self.shared, self.local).plus(self.ridge) if meat else self.gram

    def completed(self, free: FloatArray) -> FloatArray:
        """Turn coefficients ``(free, k)`` into those of all modes."""
        shared, local = self.gram.split(free)
        return joined(self.shared @ shared, self.local[..., None, :, :] @ local)

    def reduced(self, moments: FloatArray) -> FloatArray:
        """Turn products with all modes ``(modes, k)`` into those with the centred free ones."""
        shared, local = self.raw.split(moments)
        return joined(self.shared.mT @ shared, self.local.mT[..., None, :, :] @ local)

    def coefficients(self, moments: FloatArray) -> FloatArray:
        """Solve for the unpenalised coefficients of all modes."""
        return self.completed(self.gram.solve(self.reduced(moments)))


@dataclass(frozen=True, eq=False)
class SeriesEstimator:
    """The intercept and all terms' modes at the samples.

    Attributes
    ----------
    local
        Which terms are held level by level: none, or a factor and then its curves.
    columns
        ``(n, modes)``, each row times the root of its sample's weight.
    """

    terms: Sequence[TermSeries]
    local: Sequence[int]
    columns: Columns

    @classmethod
    def of(
        cls,
        terms: Sequence[TermSeries],
        values: Sequence[FloatArray],
        weights: FloatArray,
        local: Sequence[int] = (),
    ) -> Self:
        """Evaluate the modes at each term's values."""
        (shared, own), count = _sides(terms, local), len(weights)
        levels = terms[local[0]].size if local else 1
        _require_room(count, levels, *(sum(t.size for t in side) for side in (shared, own)))
        roots = weights[:, None] ** 0.5
        others = [x for term, x in enumerate(values) if term not in local]
        labels = values[local[0]][:, 0].astype(np.intp) if local else np.zeros(count, np.intp)
        blocks = Blocks(_evaluate(own, [values[term] for term in local], roots), labels, levels)
        return cls(terms, local, Columns(_evaluate(shared, [roots, *others], roots), blocks))

    @cached_property
    def _sides(self) -> tuple[list[TermSeries], list[TermSeries]]:
        return _sides(self.terms, self.local)

    @cached_property
    def places(self) -> dict[int, slice]:
        """Each term's place among the shared modes, or among a level's."""
        shared, own = (spans([term.size for term in side]) for side in self._sides)
        others = [term for term in range(len(self.terms)) if term not in self.local]
        return dict(zip([*others, *self.local], shared[1:] + own, strict=True))

    @cached_property
    def parts(self) -> list[IntArray]:
        """Where each term's modes stand among all."""
        shared, local = self.gram.split(np.arange(float(self.columns.width))[:, None])
        return [
            (local[:, place].T if term in self.local else shared[place]).ravel().astype(np.intp)
            for term, place in sorted(self.places.items())
        ]

    def modes(self, term: int) -> TermSeries:
        """Return a term's modes, or those of one of its levels if it is `local`."""
        return self._sides[1][self.local.index(term)] if term in self.local else self.terms[term]

    def of_modes(self, name: str) -> np.ndarray:
        """List a property of the terms' modes, ``(modes,)``."""
        shared, own = ([getattr(term, name) for term in side] for side in self._sides)
        return np.concatenate(shared + own * self.columns.local.count)

    @cached_property
    def free(self) -> IntArray:
        """The modes that are not anchors."""
        return np.flatnonzero(~self.of_modes("anchors"))

    def readout(self, term: int) -> Any:
        """Return a term's modes on its grid, ``(points, modes of term)``; sparse if `local`."""
        from scipy.sparse import eye_array, kron

        table, levels = self.modes(term).readout, self.columns.local.count
        return kron(table, eye_array(levels), "csr") if term in self.local else table

    @cached_property
    def gram(self) -> Arrow:
        """The inner products of all modes."""
        return self.columns.gram()

    @cached_property
    def whole(self) -> Solver:
        """The equations of a cell without gaps."""
        return self.solver(self.gram)

    @cached_property
    def covariance_root(self) -> FloatArray:
        """R, where R'R is the shared free coefficients' covariance under white noise."""
        from scipy.linalg.lapack import dtrtri

        return np.asarray(dtrtri(self.whole.gram.root, lower=True)[0])

    @cached_property
    def span(self) -> Columns:
        """Orthonormal columns for all that the series can fit, and zeros.

        The shared ones are what the levels leave. They only weigh the errors, so that single
        precision is enough for many.
        """
        whole, columns, root = self.whole, self.columns, self.covariance_root.T
        own = np.linalg.inv(whole.gram.own_root).mT
        mixes = whole.completed(joined(root, -own @ whole.gram.reach @ root))
        is_large = columns.shared.nbytes + columns.local.values.nbytes > budgets.PROMOTE_BYTES
        shared = np.empty((len(columns), len(root)), np.float32 if is_large else float)
        for rows in split_evenly(len(columns), budgets.CACHE_VALUES // len(root)):
            shared[rows] = columns[rows] @ mixes
        local = columns.local.times(whole.local @ own).astype(shared.dtype)
        return Columns(shared, columns.local.holding(local))

    @cached_property
    def rank(self) -> int:
        """How many modes the samples determine."""
        return round(self.span.norms.sum())

    def solvers(self, gaps: Gaps, outputs: int = 0) -> Iterator[tuple[Solver, IntArray]]:
        """Yield the equations of p patterns at a time, with their cells ``(p, c)``.

        `outputs` is the number of right-hand sides that each is to be solved for.
        """
        for missing, cells in gaps.batches(self.columns.width * max(len(self.columns), outputs)):
            if not missing.any():
                yield self.whole, cells
                continue
            # Shorter lists of missing samples are padded with rows of zeros.
            rows = np.argsort(~missing, axis=1, kind="stable")[:, : missing.sum(axis=1).max()]
            removed, padding = self.columns[rows.ravel()], ~np.take_along_axis(missing, rows, 1)
            removed.shared[padding.ravel()] = removed.local.values[padding.ravel()] = 0
            yield self.solver(self.gram - removed.gram(len(rows))), cells

    def solve(self, moments: FloatArray, gaps: Gaps) -> FloatArray:
        """Turn ``columns.T @ Y``, ``(modes, cells)``, into unpenalised coefficients."""
        coefficients = np.full_like(moments, np.nan)
        for solver, cells in self.solvers(gaps):
            own = solver.coefficients(moments[:, cells].swapaxes(0, 1))
            coefficients[:, cells] = own.swapaxes(0, 1)
        return coefficients

    def solver(self, gram: Arrow, meat: Arrow | None = None) -> Solver:
        """Return the equations of modes with these inner products."""
        ridge = _RIDGE * len(self.columns)
        shared = _completion(self._sides[0], gram.shared, ridge)
        local = _completion(self._sides[1], gram.own.sum(axis=-3), ridge)
        # There is none on the intercept.
        sizes = np.sum(shared[..., 1:, :] ** 2, axis=-2), np.sum(local**2, axis=-2)
        sizes = sizes[0], np.tile(sizes[1], self.columns.local.count)
        return Solver(gram, shared, local, ridge * np.concatenate(sizes, axis=-1)[..., None], meat)

    def centred(self, solver: Solver, functionals: FloatArray) -> FloatArray:
        """Turn functionals ``(k, modes)`` into those of the free modes, ``(free, k)``."""
        own, functionals = solver.raw.own, functionals.mT
        if self.local:  # the levels' functions together average zero
            functionals = np.broadcast_to(functionals, own.shape[:-3] + functionals.shape).copy()
            local = solver.raw.split(functionals)[1]
            for place in (self.places[term] for term in self.local):
                sums, constant = (
                    own[..., place, place.start, None],
                    local[..., place.start, None, :],
                )
                means = sums / sums[..., :1, :].sum(axis=-3, keepdims=True)
                local[..., place, :] -= means * constant.sum(axis=-3, keepdims=True)
        return solver.reduced(functionals)


def _sides(
    terms: Sequence[TermSeries], local: Sequence[int]
) -> tuple[list[TermSeries], list[TermSeries]]:
    """Return the intercept and the shared terms, and what one level holds."""
    shared = [modes for term, modes in enumerate(terms) if term not in local]
    curves = [TermSeries(terms[term].axes[:1]) for term in local[1:]]
    return [CONSTANT, *shared], [CONSTANT, *curves] if local else []


def _evaluate(
    terms: Sequence[TermSeries], values: Sequence[FloatArray], roots: FloatArray
) -> FloatArray:
    sizes = [term.size for term in terms]
    columns = np.empty((len(roots), sum(sizes)))
    for term, x, part in zip(terms, values, spans(sizes), strict=True):
        for rows in split_evenly(len(x), 2 * budgets.STRIP_VALUES // term.size):
            np.multiply(term.columns(x[rows]), roots[rows], out=columns[rows, part])
    return columns


def _completion(terms: Sequence[TermSeries], gram: FloatArray, ridge: float) -> FloatArray:
    """Return the map ``(modes, free)`` that adds the anchors to these terms' free coefficients."""
    completion = np.broadcast_to(np.eye(gram.shape[-1]), gram.shape).copy()
    is_free = np.ones(gram.shape[-1], bool)
    for term, part in zip(terms, spans([term.size for term in terms]), strict=True):
        if len(anchors := part.start + np.flatnonzero(term.anchors)):
            constraints = term.centring(gram[..., anchors, part])
            among = constraints[..., term.anchors] + ridge * np.eye(len(anchors))
            completion[..., anchors, part] = -np.linalg.inv(among) @ constraints
            is_free[anchors] = False
    return completion.compress(is_free, axis=-1)


def _require_room(count: int, levels: int, shared: int, own: int) -> None:
    values = max(count, levels * own) * (shared + own)
    if shared > MOST_DENSE or values > budgets.SERIES_VALUES:
        raise ValueError(
            f"Inference on this model takes {shared + own:,} modes at each of {count:,} samples. "
            f"The limits are {MOST_DENSE:,} modes and {budgets.SERIES_VALUES:,} for the product of "
            "the two. The levels of one factor count once, in its own term and as a `by`, and "
            "others each count. Fit fewer levels, terms or samples at a time."
        )
