"""The fitted model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.labels import Layout
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples, match_values
from hsfd.problem.fields import Field
from hsfd.problem.problem import Problem, read_cell_weights
from hsfd.results.change import Change
from hsfd.results.effects import Effect
from hsfd.results.function import AdditiveFunction
from hsfd.results.labelling import (
    Named,
    along_axes,
    chunks_by_axis,
    chunks_by_name,
    for_predictors,
    for_responses,
    label_along_samples,
    label_terms,
    label_vectors,
)
from hsfd.results.residuals import Comparison
from hsfd.results.score import score
from hsfd.results.summary import as_html, as_text, term_table
from hsfd.results.views import View, with_own_grid
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.space import Space
from hsfd.streaming.scheduling import compute_if_local, single_threaded_blas
from hsfd.terms.categorical import Categorical
from hsfd.terms.functional import Functional
from hsfd.terms.scales import Scale
from hsfd.terms.term import Key, Specification

if TYPE_CHECKING:
    from hsfd.inference.inference import Inference


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(AdditiveFunction):
    """An additive model, as ``da.hsbf.fit`` returns it. It holds no training responses.

    Attributes
    ----------
    weights, groups
        The sample weights and the number of each sample's group, if any were given.
    trials, changes
        The tables behind `selection` and `convergence`.
    """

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
        return label_vectors(
            self.domain, flat, along_axes(()), name="intercept", long_name=long_name
        )

    @property
    def components(self) -> Mapping[str, xr.DataArray]:
        """Each term's effect, over its grid and the domain."""
        return Named([effect.name for effect in self.effects], self._component)

    @property
    def bandwidths(self) -> dict[str, Any]:
        """The bandwidth of each kernel term, in its predictor's units; days for times."""
        return {e.name: e.bandwidth for e in self.effects if e.bandwidth is not None}

    @property
    def terms(self) -> dict[Key, Specification]:
        """The terms with their chosen bandwidths and degrees, to pass to another fit."""
        terms: dict[Key, Specification] = {e.key: e.term for e in self.effects}
        terms |= {e.modifiers[0]: Categorical() for e in self.effects if e.nesting}
        for curves in self.projections:
            terms[curves.name] = Functional(len(curves.score_names), curves.domain.space)
        return terms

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
        return self._evaluate(X, self._read(X), extrapolate, chunks)

    def decompose(
        self, X: Any, terms: Any = None, *, extrapolate: Extrapolation = "auto", chunks: Any = None
    ) -> xr.Dataset:
        """Return each term's effect for each row of `X`.

        With the fit's `intercept` they add up, in the space, to `predict`. `terms` names one term
        or several, and only their predictors are needed. A curve predictor's scores are summed.
        The options are as for `predict`.
        """
        groups = self._groups(terms)
        samples = self._read(X, list(chain(*groups.values())))
        evaluate = partial(self._evaluate, X, samples, extrapolate, chunks)
        return label_terms({name: evaluate(name, effects) for name, effects in groups.items()})

    def residuals(
        self, da: xr.DataArray, X: Any, *, extrapolate: Extrapolation = "auto"
    ) -> xr.DataArray:
        """Return observed minus predicted, in the space; lazy for chunked data."""
        return self._compared(da, X, extrapolate).residuals().transpose(*da.dims)

    def remove(
        self, da: xr.DataArray, X: Any, terms: Any, *, extrapolate: Extrapolation = "auto"
    ) -> xr.DataArray:
        """Return the response less the effects of `terms`, in the space; lazy for chunked data.

        It keeps its labels and its mean level. Only the predictors of those terms are needed.
        """
        groups = self._groups(terms)
        effects = list({e.name: e for e in chain(*groups.values())}.values())
        result = self._compared(da, X, extrapolate, effects).remainder(da.name, list(groups))
        return result.transpose(*da.dims).reset_coords(drop=True).assign_coords(da.coords)

    def score(self, da: xr.DataArray, X: Any, *, extrapolate: Extrapolation = "auto") -> xr.Dataset:
        """Measure the fit against responses in each cell, in one read; lazy for chunked data.

        Returns
        -------
        xarray.Dataset
            ``count``, ``bias`` (predicted minus observed), ``rmse`` and ``r2``; and along ``term``,
            ``explained``: each term's share of the variance that the others leave. For log-ratio
            spaces they are on the centred log-ratio scale.
        """
        return score(self._compared(da, X, extrapolate), self._groups())

    def mse(self, da: xr.DataArray, X: Any, *, extrapolate: Extrapolation = "auto") -> float:
        """Return the squared error, averaged over the samples and the observed domain."""
        return self._compared(da, X, extrapolate).mean_squared_error()

    def contrast(
        self, name: str, a: Any, b: Any, *, extrapolate: Extrapolation = "auto"
    ) -> xr.DataArray:
        """Return the component at `a` minus the component at `b`.

        For a component with two axes, single values fix the first and tuples fix both.
        Between two levels of a ``by`` factor it is the whole difference, with the factor's own.
        A value may be a DataArray over the domain. `extrapolate` is as for `predict`.
        """
        effect = self._effect(name)
        change = Change.contrast(self, effect, a, b, extrapolate)
        long_name = f"change in {self.domain.subject} {change.words}"
        return self._label_change(
            "contrast", long_name, change.flat(), change.rows, effect.multiplier
        )

    def difference(
        self, a: Mapping[str, Any], b: Mapping[str, Any], *, extrapolate: Extrapolation = "auto"
    ) -> xr.DataArray:
        """Return the prediction at the setting `a` minus that at `b`, in the space.

        A setting maps predictors to values, as ``{"nino": 2, "season": "2000-01-15"}`` does. Both
        name the predictors that change, and those that share a term with one. Several values
        give a row each. `extrapolate` is as for `predict`.
        """
        change = Change.between(self, a, b, extrapolate)
        flat = change.flat(lazy=self.training.chunked)
        long_name = f"change in {self.domain.subject} {change.words}"
        return self._label_change("difference", long_name, flat, change.rows)

    def derivative(self, name: str) -> xr.DataArray:
        """Return the component's slope on its grid, per unit of its predictor (day, for times)."""
        effect = self._effect(name)
        matrix, axis = effect.derivative()
        long_name = f"change in {self.domain.subject} per unit of {axis.name}"
        flat, per = self._combined(effect, matrix), [effect.multiplier, axis.scale]
        if effect.own_range:
            flat = flat * effect.stretch(self.coefficients[self._ends_of(effect)])
        slopes = self._label_change("derivative", long_name, flat, along_axes(effect.axes), *per)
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
            How far the errors' correlation is estimated freely, as a number of units or a duration.
            1 declares them independent. By default it follows the residuals.
        draws, seed
            The number of random draws behind simultaneous bands, and their seed.
        progress
            Whether to show a progress bar; by default only for long passes.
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
        from hsfd.io.saving import save_model

        save_model(self, path)

    def compute(self) -> "Fit":
        """Return the fit with its components in memory, no longer tied to any file."""
        with single_threaded_blas():
            return replace(self, coefficients=np.asarray(compute_if_local(self.coefficients)))

    def _evaluate(
        self,
        X: Any,
        samples: Samples,
        extrapolate: Extrapolation,
        chunks: Any,
        term: str | None = None,
        effects: Sequence[Effect] | None = None,
    ) -> xr.DataArray:
        """Label the prediction, or the sum of the `effects` of one `term`."""
        domain = for_predictors(self.domain, X)
        values = self._design(samples, extrapolate, effects).flat(
            domain.geometry.decode if term else domain.geometry.project,
            chunks=chunks_by_axis(chunks, domain, samples),
            lazy=self.training.chunked,
        )
        long_name = f"{f'effect of {term} on' if term else 'predicted'} {domain.subject}"
        result = label_along_samples(
            domain, values, samples, name=domain.name, long_name=long_name, change=bool(term)
        )
        if chunks in (None, "auto") or len(samples.dims) == 1:
            return result
        return result.chunk(chunks_by_name(chunks, result.dims))

    def _compared(
        self, da: xr.DataArray, X: Any, rule: Extrapolation, effects: Sequence[Effect] | None = None
    ) -> Comparison:
        """Put responses beside some terms, by default the whole fit."""
        problem = self._match(da, X, effects).screened()
        design = self._design(problem.samples, rule, effects, observed=True)
        return Comparison(for_responses(self.domain, da), problem, design)

    def _on_own_grid(self, result: Any, effect: Effect) -> Any:
        """Give a result along a predictor by cell each cell's own grid."""
        ends = self.coefficients[self._ends_of(effect)] if effect.own_range else None
        return with_own_grid(result, effect, ends, self.domain)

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

    def _component(self, name: str) -> xr.DataArray:
        return self._on_own_grid(self._on_common_grid(name), self._effect(name))

    def _on_common_grid(self, name: str) -> xr.DataArray:
        effect = self._effect(name)
        view, flat = View.of(effect, self.domain), self.coefficients[self._rows_of(effect)]
        if view.matrix is not None:
            flat = self._combined(effect, view.matrix)
        cause = name if view.per is None else f"one unit of {view.per.name}"
        long_name = f"effect of {cause} on {self.domain.subject}"
        rows = along_axes(view.axes)
        return view.label(self._label_change("component", long_name, flat, rows, view.per))

    def _label_change(
        self, name: str, long_name: str, flat: Any, rows: Layout, *per: Scale | None
    ) -> xr.DataArray:
        about = {"name": name, "long_name": long_name, "per": per}
        return label_vectors(self.domain, flat, rows, change=True, **about)
