"""The fitted model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.fields import Field
from hsfd.inputs.alignment import Alignment, Samples, match_samples, match_values, read_samples
from hsfd.inputs.attributes import require_same_units
from hsfd.inputs.layout import as_dims
from hsfd.inputs.predictors import Predictor
from hsfd.problem import Problem, read_cell_weights
from hsfd.results import by_cell, residuals
from hsfd.results.effects import Axis, Effect, design_matrix, in_words
from hsfd.results.labelling import (
    Named,
    chunks_by_axis,
    chunks_by_name,
    label_along_axes,
    label_along_samples,
)
from hsfd.results.summary import Training, as_html, as_text, term_table
from hsfd.results.views import View
from hsfd.sbf.evaluation import Extrapolation
from hsfd.sbf.system import spans
from hsfd.spaces import Domain, Space
from hsfd.streaming.expansion import expand
from hsfd.streaming.scheduling import compute_if_local
from hsfd.terms.categorical import Categorical
from hsfd.terms.functional import Functional, PrincipalScores
from hsfd.terms.term import Key, Term
from hsfd.terms.vectors import CurveScale

if TYPE_CHECKING:
    from hsfd.inference.inference import Inference


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """An additive model, as ``da.hsbf.fit`` returns it. It holds no training responses.

    Attributes
    ----------
    domain
        The grid and space of the response.
    effects
        Each term's axes, tuning and diagnostics.
    coefficients
        The intercept and then every component's values, in flat coordinates: ``(rows, *shape)``.
        With gaps, each cell's range of every smooth predictor follows.
    projections
        The principal components of any functional predictors.
    training
        What the samples were, and how the bandwidths were chosen.
    weights, groups
        The sample weights and the number of each sample's group, if any were given.
    trials, changes
        The tables behind `selection` and `convergence`.
    """

    domain: Domain
    effects: tuple[Effect, ...]
    coefficients: Any
    projections: tuple[PrincipalScores, ...]
    training: Training
    weights: xr.DataArray | None
    groups: xr.DataArray | None = None
    trials: pd.DataFrame
    changes: pd.DataFrame | None

    def __post_init__(self) -> None:
        """Protect the weights, and the coefficients, of which results may be views."""
        for array in (self.coefficients, getattr(self.weights, "data", None)):
            if isinstance(array, np.ndarray):
                array.flags.writeable = False

    def __repr__(self) -> str:
        """Show the summary."""
        return as_text(self.domain, self.effects, self.training)

    def _repr_html_(self) -> str:
        return as_html(self.domain, self.effects, self.training)

    @property
    def space(self) -> Space:
        """The space of the responses."""
        return self.domain.space

    @property
    def intercept(self) -> xr.DataArray:
        """The mean response, less the mean effect of any varying coefficient."""
        flat, long_name = self.coefficients[:1], f"mean of {self.domain.subject}"
        return label_along_axes(self.domain, flat, (), name="intercept", long_name=long_name)

    @property
    def components(self) -> Mapping[str, xr.DataArray]:
        """Each term's effect, over its grid and the domain."""
        return Named([effect.name for effect in self.effects], self._component)

    @property
    def bandwidths(self) -> dict[str, Any]:
        """The bandwidth of each kernel term, in its predictor's units; days for times."""
        return {e.name: e.bandwidth for e in self.effects if e.bandwidth is not None}

    @property
    def terms(self) -> dict[Key, Term | Functional]:
        """The terms with their chosen bandwidths and degrees, to pass to another fit."""
        terms: dict[Key, Term | Functional] = {e.key: e.term for e in self.effects}
        terms |= {e.modifiers[0]: Categorical() for e in self.effects if e.nesting}
        for curves in self.projections:
            terms[curves.name] = Functional(len(curves.score_names), curves.domain.space)
        return terms

    @property
    def predictors(self) -> list[str]:
        """The names that `predict` needs in ``X``."""
        source = {score: p.name for p in self.projections for score in p.score_names}
        names = [source.get(name, name) for effect in self.effects for name in effect.predictors]
        return list(dict.fromkeys(names))

    @property
    def selection(self) -> pd.DataFrame:
        """A row for each combination of bandwidths and degrees tried, with its ``cv_error``."""
        return self.trials.copy()

    @property
    def convergence(self) -> pd.DataFrame | None:
        """Each component's mean squared change in each iteration, if the solver iterated."""
        return None if self.changes is None else self.changes.copy()

    def summary(self) -> pd.DataFrame:
        """Return a row for each term.

        ``edf`` is the trace of its hat matrix, ``share`` its mean squared norm over that of the
        centred response, and ``concurvity`` the R-squared of its fitted values on the other terms.
        """
        return term_table(self.effects)

    def predict(
        self, X: Any, *, extrapolate: Extrapolation = "auto", chunks: Any = None
    ) -> xr.DataArray:
        """Predict the response for each row of `X`; NaN where a predictor is missing.

        Parameters
        ----------
        X
            Predictors in any form that ``fit`` takes; scalars are repeated. The result has
            their sample dimensions.
        extrapolate
            Outside the range of a smooth component, in its level and its cell: ``"auto"``
            continues it as far as the data support and ``"hold"`` keeps its edge value, both with
            a warning. ``"linear"`` continues its last segment; or give ``"nan"``, or ``"raise"``.
        chunks
            Dask chunks, as for ``DataArray.chunk``. The result is lazy if they are given or the
            fit came from chunked data.
        """
        domain, samples = self.domain, self._read(X)
        by_axis, lazy = chunks_by_axis(chunks, domain, samples), self.training.chunked
        values = self._flat(samples, extrapolate, by_axis, lazy=lazy, project=True)
        long_name = f"predicted {domain.subject}"
        result = label_along_samples(domain, values, samples, name=domain.name, long_name=long_name)
        if chunks in (None, "auto") or len(samples.dims) == 1:
            return result
        return result.chunk(chunks_by_name(chunks, result.dims))

    def residuals(
        self, da: xr.DataArray, X: Any, *, extrapolate: Extrapolation = "auto"
    ) -> xr.DataArray:
        """Return observed minus predicted, in the space; lazy for chunked data."""
        problem = self._match(da, X).screened()
        values = residuals.residuals(problem, partial(self._flat, problem.samples, extrapolate))
        long_name = f"residual of {self.domain.subject}"
        return label_along_samples(
            self.domain, values, problem.samples, name="residual", long_name=long_name, change=True
        ).transpose(*da.dims)

    def mse(self, da: xr.DataArray, X: Any, *, extrapolate: Extrapolation = "auto") -> float:
        """Return the squared error, averaged over the samples and the observed domain."""
        problem = self._match(da, X).screened()
        predict = partial(self._flat, problem.samples, extrapolate)
        return residuals.mean_squared_error(problem, predict)

    def contrast(
        self, name: str, a: Any, b: Any, *, extrapolate: Extrapolation = "auto"
    ) -> xr.DataArray:
        """Return the component at `a` minus the component at `b`.

        For a component with two axes, single values fix the first and tuples fix both.
        Between two levels of a ``by`` factor it is the whole difference, with the factor's own.
        A value may be a DataArray over the domain. `extrapolate` is as for `predict`.
        """
        effect = self._effect(name)
        own = self._take(self._rows_of(effect), self._ends_of(effect))
        takes_curves = effect.predictors[0] in self._read_options["functional"]
        if effect.own_range or (by_cell.varies(effect, a, b) and not takes_curves):
            flat, axes = by_cell.contrast(effect, a, b, own, self.domain, extrapolate)
        else:
            both, axes = effect.compared(a, b, extrapolate, own)
            values = expand(both, own, element_ndim=self.domain.element_ndim)
            flat = values[: len(values) // 2] - values[len(values) // 2 :]
        if between_levels := effect.level_contrast(a, b):
            flat = flat + self._combined(self._effect(between_levels[0]), between_levels[1])
        long_name = (
            f"change in {self.domain.subject} from {effect.name} = {in_words(b)} to {in_words(a)}"
        )
        per = [effect.multiplier]
        return label_along_axes(
            self.domain, flat, axes, name="contrast", long_name=long_name, per=per
        )

    def derivative(self, name: str) -> xr.DataArray:
        """Return the component's slope on its grid, per unit of its predictor (day, for times)."""
        effect = self._effect(name)
        matrix, axis = effect.derivative()
        long_name = f"change in {self.domain.subject} per unit of {axis.name}"
        flat, per = self._combined(effect, matrix), [effect.multiplier, axis.scale]
        if effect.own_range:
            flat = flat * by_cell.stretch(effect, self.coefficients[self._ends_of(effect)])
        slopes = label_along_axes(
            self.domain, flat, effect.axes, name="derivative", long_name=long_name, per=per
        )
        return self._on_own_grid(slopes, effect)

    def infer(
        self,
        da: xr.DataArray,
        X: Any,
        *,
        block: Any = None,
        draws: int = 999,
        seed: int = 0,
        progress: bool | None = None,
    ) -> "Inference":
        """Work out bands, contrasts and tests from the data that the fit was trained on.

        Parameters
        ----------
        block
            The length, as a count or a duration, over which errors may be correlated. By default
            it follows the residuals.
        draws, seed
            The number of random draws behind simultaneous bands and tests, and their seed.
        """
        from hsfd.inference.reading import infer

        return infer(self, da, X, block=block, draws=draws, seed=seed, progress=progress)

    def plot(self, name: str | None = None, **options: Any) -> Any:
        """Draw one component, or all, in a way that suits the space and the domain.

        The options are those of `hsfd.plots.plot_fit`.
        """
        from hsfd.plots.figures import plot_fit

        return plot_fit(self, name, **options)

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        """Save the fit for `hsfd.open_fit`. An old file stays whole until the new one is."""
        from hsfd.io.saving import save_fit

        save_fit(self, path)

    def compute(self) -> "Fit":
        """Return the fit with its components in memory, no longer tied to any file."""
        return replace(self, coefficients=np.asarray(compute_if_local(self.coefficients)))

    def _flat(
        self,
        samples: Samples,
        extrapolate: Extrapolation,
        chunks: Any = None,
        *,
        lazy: bool = False,
        project: bool = False,
    ) -> Any:
        """Predict flat coordinates ``(m, *shape)`` or, with `project`, responses."""
        domain, shared = self.domain, self._shared_effects
        own, coefficients = [effect for effect in self.effects if effect.by_cell], self.coefficients
        finish, fields = domain.geometry.project if project else None, {}
        for name in samples.fields.keys() & {name for e in shared for name in e.predictors}:
            if not any(name in effect.by_cell for effect in own):
                raise ValueError(
                    f"{name!r} has dimensions of the response's domain, but the fit had one value "
                    "of it for each sample. Reduce it, or fit with it by cell."
                )
        if own:
            fields = by_cell.open_fields(own, samples, domain)
            parts = [*map(self._rows_of, shared), *map(self._ends_of, shared)]
            coefficients = self._take(slice(1), *parts)
            chunked = [field.data.chunks for field in fields.values() if field.values.chunked]
            chunks = chunks or next(iter(chunked), None)
        design = design_matrix(shared, samples.predictors, extrapolate, coefficients, samples.size)
        options = {"element_ndim": domain.element_ndim, "chunks": chunks, "lazy": lazy}
        total = expand(design, coefficients, finish=None if own else finish, **options)  # type: ignore[arg-type]
        if not own:
            return total
        parts = [part for e in own for part in (self._rows_of(e), self._ends_of(e))]
        return by_cell.add_effects(total, own, fields, self._take(*parts), extrapolate, finish)

    @property
    def _shared_effects(self) -> list[Effect]:
        """The terms without a predictor by cell."""
        return [effect for effect in self.effects if not effect.by_cell]

    def _take(self, *parts: slice) -> Any:
        """Return some runs of rows of `coefficients`."""
        runs = [self.coefficients[part] for part in parts if part.stop != part.start]
        return np.concatenate(runs) if runs[1:] else runs[0]

    def _on_own_grid(self, result: Any, effect: Effect) -> Any:
        """Give a result along a predictor by cell each cell's own grid."""
        ends = self.coefficients[self._ends_of(effect)] if effect.own_range else None
        return by_cell.with_own_grid(result, effect, ends, self.domain)

    def _effect(self, name: Key) -> Effect:
        """Look up a fitted term by name."""
        by_name = {effect.name: effect for effect in self.effects}
        return Named(list(by_name), by_name.__getitem__)[name]

    def _rows_of(self, effect: Effect) -> slice:
        """Return where a term's values stand in `coefficients`."""
        return spans([1, *(e.points for e in self.effects)])[1 + self.effects.index(effect)]

    def _ends_of(self, effect: Effect) -> slice:
        """Return where the cells' own ranges of a term stand in `coefficients`."""
        sizes = [1 + sum(e.points for e in self.effects), *(e.own_ends for e in self.effects)]
        return spans(sizes)[1 + self.effects.index(effect)]

    def _match(self, da: xr.DataArray, X: Any) -> Problem:
        """Match responses on the fit's domain to the predictors that the fit needs."""
        others = tuple(dim for dim in getattr(da, "dims", ()) if dim not in self.domain.dims)
        dim = others[0] if len(others) == 1 else self.training.dim
        if len(others) > 1 and set(as_dims(dim)) != set(others) and set(as_dims(dim)) & set(others):
            dim = others
        self.domain.arrange(da, dim)
        require_same_units("The response", self.domain.units, self.space.response_units(da))
        samples = self._with_scores(match_samples(da, X, dim=dim, **self._read_options))
        return Problem.on(self.domain, da, samples, None)

    def _match_training(self, da: xr.DataArray, X: Any) -> Problem:
        """Match the training data, and find the fit's weights and groups again among them."""
        problem = self._match(da, X)
        samples = problem.samples

        def found(values: xr.DataArray, what: str) -> Predictor:
            if len(values.dims) == len(samples.dims) == 1:
                values = values.rename({values.dims[0]: samples.dim})
            try:
                return match_values(da, values, dim=samples.dim, align="exact", what=what)
            except ValueError as error:
                raise ValueError(
                    "These are not the data that the fit was trained on: the samples differ from "
                    f"those that it has {what} for. Pass the same response and predictors as to "
                    "fit(), or fit these first."
                ) from error

        cells = read_cell_weights(da, self.weights, samples, self.domain)
        weights = None if self.weights is None or cells else found(self.weights, "weights").values
        fields = {
            name: Field.of(name, x, samples, self.domain) for name, x in samples.fields.items()
        }
        problem = replace(problem, fields=fields, cell_weights=cells, loss=self.training.loss)
        groups = None if self.groups is None else found(self.groups, "groups")
        return replace(problem, given_weights=weights, samples=replace(samples, groups=groups))

    def _read(self, X: Any) -> Samples:
        """Read the predictors that the fit needs, a row for each row of `X`."""
        domain = self.domain.dims if any(effect.by_cell for effect in self.effects) else ()
        samples = read_samples(X, dim=self.training.dim, domain=domain, **self._read_options)
        samples = self._with_scores(samples)
        if shared := [dim for dim in samples.dims if dim in self.domain.dims]:
            raise ValueError(
                f"X lies along {shared[0]!r}, a dimension of the response's domain. Rename it."
            )
        return samples

    @cached_property
    def _read_options(self) -> dict[str, Any]:
        """Say which columns of X to read, and how."""
        functional = [p.name for p in self.projections] + [s.name for s in self._curve_scales]
        align = Alignment(self.training.align, self.training.stamps)
        return {"align": align, "names": self.predictors, "functional": functional}

    @property
    def _curve_scales(self) -> list[CurveScale]:
        return [s for effect in self.effects for s in effect.scales if isinstance(s, CurveScale)]

    def _with_scores(self, samples: Samples) -> Samples:
        reduced: dict[str, Predictor] = {s.name: s.read(samples) for s in self._curve_scales}
        for projection in self.projections:
            reduced |= projection.scores(samples)
        return replace(samples, predictors=samples.predictors | reduced)

    def _component(self, name: str) -> xr.DataArray:
        return self._on_own_grid(self._on_common_grid(name), self._effect(name))

    def _on_common_grid(self, name: str) -> xr.DataArray:
        effect = self._effect(name)
        view, flat = View.of(effect, self.domain), self.coefficients[self._rows_of(effect)]
        if view.matrix is not None:
            flat = self._combined(effect, view.matrix)
        cause = name if view.per is None else f"one unit of {view.per.name}"
        long_name = f"effect of {cause} on {self.domain.subject}"
        return view.label(
            label_along_axes(
                self.domain, flat, view.axes, name="component", long_name=long_name, per=[view.per]
            )
        )

    def _contrast(
        self, effect: Effect, a: Any, b: Any
    ) -> tuple[dict[str, FloatArray], tuple[Axis, ...]]:
        """Return the matrix that a contrast applies to each component, and its own axes."""
        matrix, axes = effect.contrast(a, b)
        between_levels = effect.level_contrast(a, b)
        return {effect.name: matrix} | dict([between_levels] if between_levels else []), axes

    def _combined(self, effect: Effect, matrix: FloatArray) -> Any:
        from scipy.sparse import csr_array

        values = self.coefficients[self._rows_of(effect)]
        return expand(csr_array(matrix), values, element_ndim=self.domain.element_ndim)
