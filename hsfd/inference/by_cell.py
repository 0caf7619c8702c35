"""The series estimator where each cell has a design of its own.

Each cell's estimates, and their variance under a working model of the errors, come from its own
design. How far that model is wrong is judged on a typical cell's design, with the residuals of all.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from hsfd import budgets
from hsfd.arrays import TINY, FloatArray, IntArray, split_evenly
from hsfd.forecasting.training_errors import own_predictor
from hsfd.inference.blocks import Arrow
from hsfd.inference.errors import PRIOR_DF, Binned, Errors, Residuals, sampled_cells
from hsfd.inference.series import Gaps, SeriesEstimator
from hsfd.inference.series_fit import CellDesigns
from hsfd.problem import CellModel, Records
from hsfd.problem.dependence import Units
from hsfd.problem.problem import Problem
from hsfd.results.by_cell import own_stencil
from hsfd.results.effects import Effect
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.evaluation import Evaluation, Query
from hsfd.sbf.grids import Levels
from hsfd.sbf.robust import huber_weights
from hsfd.sbf.tabulation import summation
from hsfd.terms.bins import Bins

Moments = dict[str, np.ndarray]

# Weights need not be inverse variances, so the weighted residuals' size may follow them.
_BY_WEIGHT = Bins((2.0 ** np.arange(-3, 4),))

# The common shape is refined this often, and each time keeps at least this share.
_ROUNDS, _LEAST_CHANGE = 2, 0.25


@dataclass(frozen=True, eq=False)
class CellSeries:
    """Fits the series to whole records, and keeps their moments.

    Attributes
    ----------
    series, binnings
        The modes in a typical cell, and each term's bins.
    units, block
        As for `Errors`.
    slots, rows
        ``(n,)``: which sum of residuals each sample joins, or -1; and the samples whose errors
        are wanted.
    shape
        The relative variance that cells have in common, in the bins of the weight and of each term
        by cell.
    errors
        Of some cells, to show how the errors depend on each other.
    """

    cells: CellModel
    effects: Sequence[Effect]
    series: SeriesEstimator
    binnings: Sequence[Bins]
    units: Units
    block: int | None
    slots: IntArray
    rows: IntArray
    shape: FloatArray | None = None
    errors: Errors | None = None

    @cached_property
    def bins(self) -> Binned:
        """Each term's bins. A term by cell has one, as its residuals are scaled."""
        terms, pairs = self.cells.model.terms, zip(self.effects, self.binnings, strict=True)
        binnings = [Bins((np.zeros(1),)) if effect.by_cell else own for effect, own in pairs]
        return Binned(binnings, [term.values for term in terms])

    @cached_property
    def _design(self) -> Any:
        """Evaluates the intercept and the shared components, from all components."""
        queries = [Query.intercept(len(self.series.columns))]
        for effect, term in zip(self.effects, self.cells.model.terms, strict=True):
            query = Query.of([axis.grid for axis in effect.axes], term.values)
            queries.append(replace(query, scale=query.scale * (not effect.by_cell)))
        return Evaluation.of(queries).matrix

    def _fitted(self, records: Records, coefficients: FloatArray) -> FloatArray:
        """Evaluate the fit ``(e, n, size)``, given its coefficients ``(rows, e, size)``."""
        parts = spans([1, *(effect.points for effect in self.effects)])
        components, shape = coefficients[: parts[-1].stop], (-1, *coefficients.shape[1:])
        fitted = (self._design @ components.reshape(len(components), -1)).reshape(shape)
        for effect, part in zip(self.effects, parts[1:], strict=True):
            if effect.by_cell:
                values, mapped = records.values[effect.name], replace(effect, own_range=False)
                matrix, _ = own_stencil(mapped, values.swapaxes(0, 1), components[:0], "hold")
                fitted += (matrix @ components[part].reshape(-1, shape[2])).reshape(shape)
        return np.asarray(fitted.swapaxes(0, 1))

    def _columns(self, records: Records) -> FloatArray:
        typical = self.series.columns.shared / self.series.columns.shared[:, :1]
        columns = np.repeat(typical[None], len(records), axis=0)
        for effect, modes, part in zip(
            self.effects, self.series.terms, self.series.places.values(), strict=True
        ):
            if effect.by_cell:
                values = records.values[effect.name]
                own = modes.columns(values.reshape(-1, values.shape[2]))
                columns[..., part] = own.reshape(*values.shape[:2], -1)
        return columns

    def _variances(
        self, records: Records, columns: FloatArray, reach: FloatArray, squares: FloatArray
    ) -> tuple[FloatArray, FloatArray]:
        """Model the errors' variance ``(e, n)`` by a factor for the weight and each term by cell.

        A cell's factors are moderated towards the common `shape`. Also give ``(e, bins,
        bins + 1)``: the normal equations of its `squares`' excess on the bins.
        """
        pairs = zip(self.effects, self.binnings, strict=True)
        along = [(_BY_WEIGHT, columns[..., :1] ** 2)]
        along += [(binning, records.values[e.name]) for e, binning in pairs if e.by_cell]
        binned = [b.at(x.reshape(-1, x.shape[2])).reshape(*squares.shape, -1) for b, x in along]
        variances, parts = np.ones(squares.shape), spans([bins.shape[2] for bins in binned])
        equations = np.zeros((len(squares), parts[-1].stop, parts[-1].stop + 1))
        for bins, part in zip(binned, parts, strict=True):
            variances *= 1 if self.shape is None else bins @ self.shape[part]
        # A residual holds some of the other samples' errors, which may be far larger than its own.
        roots = np.sqrt(variances)[..., None]
        covariances = roots * self._correlated(columns * roots)
        change = np.vecdot(reach @ (columns.mT @ covariances) - 2 * covariances, reach)
        left = (1 + change / variances).clip(0)
        left *= records.weights > 0
        for bins, part in zip(binned, parts, strict=True):
            relative = squares / variances
            relative *= (left.sum(axis=1) / relative.sum(axis=1).clip(TINY))[:, None]
            sums, counts = np.moveaxis(np.stack([relative, left], axis=1) @ bins, 1, 0)
            equations[:, part, part] = (bins * left[..., None]).mT @ bins
            equations[:, part, -1] = sums - counts
            excess = (sums - counts) / (counts + PRIOR_DF)
            variances *= 1 + np.vecdot(bins, excess[:, None])
        return variances, equations

    def moments(self, records: Records, coefficients: FloatArray) -> Moments:
        """Return what is kept of e elements, each ``(e, ...)``, given the fit's coefficients."""
        geometry, observed = self.cells.geometry, records.weights > 0
        weights = records.weights * self.cells.model.weights
        weights *= (observed.sum(axis=1) / weights.sum(axis=1).clip(TINY))[:, None]
        roots = np.sqrt(weights)[..., None]
        fitted = self._fitted(records, np.nan_to_num(coefficients))
        responses, errors = records.responses, records.responses - fitted
        if self.cells.is_robust:
            # Least squares on these has the variance of Huber's estimate.
            shares = huber_weights(np.sqrt(geometry.square(errors * roots)[..., 0]), observed)
            slope = np.sum(observed & (shares == 1), axis=1) / observed.sum(axis=1).clip(1)
            responses = fitted + errors * (shares / slope.clip(0.5)[:, None])[..., None]

        columns, responses = self._columns(records) * roots, responses * roots
        gram = columns.mT @ columns
        gram[:, 0, 0] += ~observed.any(axis=1)
        solver = self.series.solver(Arrow.of(gram))
        inverse = solver.completed(solver.gram.solve(solver.shared.mT))
        shift = np.nan_to_num(coefficients[0])[:, None]  # spares the digits of a large mean
        responses = responses - shift * roots
        reach = columns @ inverse
        found = reach.mT @ responses
        residuals = responses - columns @ found
        found[:, :1] += shift
        squares = geometry.square(residuals)[..., 0]
        variances, shape = self._variances(records, columns, reach, squares)
        residuals /= np.sqrt(variances)[..., None]

        present = np.ones(gram.shape[:2])
        for effect, part in zip(self.effects, self.series.parts, strict=True):
            if effect.own_range and effect.multiplier is None:
                present[:, part] = np.diff(records.ranges[effect.name]) > 0
        is_kept, flat = self.slots >= 0, residuals.swapaxes(0, 1).reshape(len(self.slots), -1)
        sums = {
            "sums": summation(self.slots.clip(0), is_kept * 1.0, self.slots.max() + 1) @ flat,
            "squares": self.bins.stacked.T @ flat**2,
            "kept": is_kept[None] @ flat**2,
        }
        meat = self._meat(columns * np.sqrt(variances)[..., None])
        return {
            "coefficients": found,
            "grams": CellDesigns.packed(gram, meat),
            "present": present,
            "gaps": np.packbits(~observed, axis=1),
            **{
                name: each.reshape(len(each), len(records), -1).swapaxes(0, 1)
                for name, each in sums.items()
            },
            "errors": np.where(observed[..., None], errors, np.nan)[:, self.rows],
            "residuals": np.where(observed[..., None], residuals, np.nan),
            "shape": shape,
            **{
                f"values of {e.name}": own_predictor(e, records.values[e.name][:, self.rows])[
                    ..., None
                ]
                for e in self.effects
                if e.by_cell
            },
        }

    def _correlated(self, columns: FloatArray) -> FloatArray:
        return self.errors.correlated(columns) if self.errors else columns

    def _meat(self, columns: FloatArray) -> FloatArray:
        """Return the covariance of the errors' products with ``(e, n, modes)``."""
        return np.asarray(columns.mT @ self._correlated(columns))

    def strips(self, records: Records) -> list[slice]:
        """Cut some records into as many elements as suit the cache."""
        return split_evenly(len(records), budgets.CACHE_VALUES // self.series.columns.shared.size)

    def read(
        self,
        problem: Problem,
        coefficients: FloatArray,
        picks: IntArray,
        records: Records,
        progress: bool | None,
    ) -> tuple[Moments, Residuals, CellDesigns]:
        """Return all elements' `moments`, given the `records` of some `picks` among them."""
        own = coefficients.reshape(len(coefficients), len(problem.domain.measure), -1)[:, picks]
        size, count = own.shape[2], len(self.slots)
        cells, some = sampled_cells(picks, size)

        def of_picks(source: CellSeries) -> tuple[Moments, Residuals]:
            parts = [source.moments(records[run], own[:, run]) for run in self.strips(records)]
            found = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
            sample = self._as_typical(by_cell(found.pop("residuals"))[:, some])
            return found, self._residuals(found, sample, some)

        source, (found, residuals) = self, of_picks(self)
        for _ in range(_ROUNDS if problem.arrays_by_cell else 0):
            # A regression on the bins reaches the far tail, where their own means fall short.
            gram, excess = np.hsplit(found["shape"].sum(axis=0), [-1])
            change = np.linalg.solve(gram + PRIOR_DF * np.eye(len(gram)), excess[:, 0])
            shape = (1 + change).clip(_LEAST_CHANGE) * (1 if source.shape is None else source.shape)
            gaps = Gaps(found["gaps"], np.arange(len(picks)).repeat(size), np.arange(count))
            given = self.units, self.bins, residuals, by_cell(found["coefficients"]), self.block
            source = replace(self, shape=shape, errors=Errors.of(self.series, gaps, *given))
            found, residuals = of_picks(source)
        del found["shape"]
        if len(picks) < len(problem.domain.measure):
            pack = _Packed(source, {name: values.shape[1:] for name, values in found.items()})
            packed = problem.map_records(pack, coefficients, rows=pack.rows, progress=progress)
            found = pack.unpack(packed)
        typical = source._meat(self.series.columns.shared[None])[0]
        designs = CellDesigns(found["grams"].copy(), typical, found["present"].copy())
        return found, self._residuals(found, residuals.sample, cells[some]), designs

    def _residuals(self, found: Moments, sample: FloatArray, sampled: IntArray) -> Residuals:
        squares, kept, sums = (by_cell(found[name]) for name in ("squares", "kept", "sums"))
        return Residuals(squares, kept[0], sums, self.slots, sample, sampled)

    def _as_typical(self, residuals: FloatArray) -> FloatArray:
        """Give residuals the typical cell's leverages, by taking what its series could fit."""
        filled, span = np.nan_to_num(residuals), self.series.span.shared
        return _resized(filled - span @ (span.T @ filled), filled, self.units) + 0 * residuals


def by_cell(values: FloatArray) -> FloatArray:
    """Turn ``(elements, k, size)`` into ``(k, cells)``."""
    return values.swapaxes(0, 1).reshape(values.shape[1], -1)


def typical_values(
    effects: Sequence[Effect], values: Sequence[FloatArray], records: Records
) -> list[FloatArray]:
    """Replace the `values` of continuous terms by cell with those of one of the `records`.

    It is a well-observed one of like spread, and the next such fill its gaps. Unlike `values`, it
    has a real cell's correlations, between its predictors and between its samples.
    """
    own = {
        term: records.values[effect.name]
        for term, effect in enumerate(effects)
        if effect.by_cell and not isinstance(effect.axes[0].grid, Levels)
    }
    observed = records.weights > 0
    distance = 1 - observed.mean(axis=1)
    for term, x in own.items():
        spread = x[..., 0].std(axis=1, where=observed) + TINY
        distance += np.abs(np.log(spread / (values[term][:, 0].std() + TINY)))
    order = np.argsort(distance.round(9), kind="stable")
    chosen, is_seen = order[observed[order].argmax(axis=0)], observed.T.any(axis=1, keepdims=True)
    return [
        np.where(is_seen, own[term][chosen, np.arange(len(x))], x) if term in own else x
        for term, x in enumerate(values)
    ]


def _resized(values: FloatArray, like: FloatArray, units: Units) -> FloatArray:
    """Give each column the norms of `like`, both between units and within them."""
    between = [(units.sum(x) / units.sizes[:, None])[units.of_sample] for x in (values, like)]
    within = values - between[0], like - between[1]
    parts = (
        own * np.linalg.norm(wanted, axis=0) / np.linalg.norm(own, axis=0).clip(TINY)
        for own, wanted in (between, within)
    )
    return np.asarray(sum(parts))


@dataclass(frozen=True, eq=False)
class _Packed:
    """Gives the moments with these `shapes`, one element's each, as ``(rows, e, size)``."""

    source: CellSeries
    shapes: Mapping[str, tuple[int, ...]]

    @property
    def rows(self) -> int:
        """How many rows they take."""
        return math.ceil(
            sum(map(math.prod, self.shapes.values())) / self.source.cells.geometry.size
        )

    def __call__(self, records: Records, coefficients: FloatArray) -> FloatArray:
        """Take the records of a tile, and the fit's coefficients there."""
        _, count, size = coefficients.shape
        packed = np.zeros((count, self.rows * size))
        for run in self.source.strips(records):
            found = self.source.moments(records[run], coefficients[:, run])
            flat = np.hstack([found[name].reshape(len(found[name]), -1) for name in self.shapes])
            packed[run, : flat.shape[1]] = flat
        return packed.reshape(count, -1, size).swapaxes(0, 1)

    def unpack(self, packed: FloatArray) -> Moments:
        """Turn ``(rows, *shape)`` back into arrays ``(elements, ...)``."""
        size = self.source.cells.geometry.size
        flat = packed.reshape(len(packed), -1, size).swapaxes(0, 1).reshape(-1, len(packed) * size)
        parts = spans(list(map(math.prod, self.shapes.values())))
        pairs = zip(self.shapes.items(), parts, strict=True)
        return {name: flat[:, part].reshape(len(flat), *shape) for (name, shape), part in pairs}
