"""The fitted function: how it reads new data, and how all or some of its terms are evaluated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import xarray as xr

from hsfd.arrays import FloatArray
from hsfd.inputs.alignment import Alignment
from hsfd.inputs.labels import as_dims
from hsfd.inputs.predictors import Predictor
from hsfd.inputs.samples import Samples, match_samples, read_samples, refuse_flags
from hsfd.inputs.units import require_same_units
from hsfd.problem.fields import Field
from hsfd.problem.problem import Problem
from hsfd.results.by_cell import Column
from hsfd.results.design import Design
from hsfd.results.effects import Effect
from hsfd.results.labelling import Named
from hsfd.results.summary import Training
from hsfd.sbf.estimating_equation import spans
from hsfd.sbf.evaluation import Extrapolation
from hsfd.sbf.grids import Continuum
from hsfd.spaces.domain import Domain
from hsfd.streaming.expansion import expand
from hsfd.terms.functional import PrincipalScores
from hsfd.terms.scales import Scale
from hsfd.terms.term import Key
from hsfd.terms.vectors import CurveScale


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AdditiveFunction:
    """An intercept plus a component for each term.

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
    """

    domain: Domain
    effects: tuple[Effect, ...]
    coefficients: Any
    projections: tuple[PrincipalScores, ...]
    training: Training

    @property
    def predictors(self) -> list[str]:
        """The names that `predict` needs in ``X``."""
        return self._sources(self.effects)

    def _sources(self, effects: Sequence[Effect]) -> list[str]:
        """Name the columns of X that some terms read."""
        source = {score: p.name for p in self.projections for score in p.score_names}
        names = [source.get(name, name) for effect in effects for name in effect.predictors]
        return list(dict.fromkeys(names))

    def _groups(self, terms: Any = None) -> dict[str, list[Effect]]:
        """Look up one term or several, by default all. A curve predictor stands for its scores."""
        source = {score: p.name for p in self.projections for score in p.score_names}
        groups: dict[str, list[Effect]] = {}
        for effect in self.effects:
            groups.setdefault(source.get(effect.name, effect.name), []).append(effect)
        if terms is None:
            return groups
        groups |= {effect.name: [effect] for effect in self.effects}
        is_key = isinstance(terms, tuple) and ":".join(map(str, terms)) in groups
        if is_key or isinstance(terms, str) or not isinstance(terms, Iterable):
            terms = [terms]
        if not (names := list(map(Named(list(groups), str).__getitem__, terms))):
            raise ValueError(f"terms is empty. Name one or more of {list(groups)}.")
        return {name: groups[name] for name in names}

    def _design(
        self,
        samples: Samples,
        extrapolate: Extrapolation,
        effects: Sequence[Effect] | None = None,
        *,
        observed: bool = False,
    ) -> Design:
        """Place some terms at the samples; by default all, and the intercept.

        If the samples were `observed`, rows outside the range of just some cells get no warning:
        they are mostly those cells' gaps.
        """
        chosen = self.effects if effects is None else effects
        wanted = samples.fields.keys() & self._sources(chosen) if samples.fields else ()
        fields = {n: Field.of(n, samples.fields[n], samples, self.domain) for n in wanted}
        values = [(effect, self._encoded(effect, samples, fields)) for effect in chosen]
        design = self._placed(values, samples.size, extrapolate, intercept=effects is None)
        design.report(chosen, by_cell=not observed)
        return design

    def _placed(
        self,
        values: Sequence[tuple[Effect, FloatArray | Sequence[Column]]],
        size: int,
        extrapolate: Extrapolation,
        *,
        intercept: bool = False,
    ) -> Design:
        """Place terms at encoded values of their predictors."""
        terms: list[Any] = [(None, None, slice(0, 1), slice(0, 0))] * intercept
        terms += [(effect, x, *self._places[effect.name]) for effect, x in values]
        return Design.of(terms, self.coefficients, size, extrapolate, self.domain.element_ndim)

    def _encoded(
        self, effect: Effect, samples: Samples, fields: Mapping[str, Field]
    ) -> FloatArray | list[Column]:
        """Check a term's new predictors, and give them as numbers: ``(m, k)``, or else by cell."""
        for scale in effect.scales:
            if scale.name not in fields:
                _refuse_unlike(effect, scale, samples.predictors[scale.name])
            elif not effect.by_cell:
                raise ValueError(
                    f"{scale.name!r} has dimensions of the response's domain, but the fit had one "
                    "value of it for each sample. Reduce it, or fit with it by cell."
                )
        if not effect.by_cell:
            return effect.encode(samples.predictors)
        return [
            Column.of(scale, fields[scale.name])
            if scale.name in fields
            else Column.repeated(scale.encode(samples.predictors[scale.name])[:, None], self.domain)
            for scale in effect.scales
        ]

    def _flat(self, samples: Samples, extrapolate: Extrapolation, **options: Any) -> Any:
        """Predict flat coordinates ``(m, *shape)``, with the `options` of `Design.flat`."""
        return self._design(samples, extrapolate).flat(**options)

    def _effect(self, name: Key) -> Effect:
        """Look up a fitted term by name."""
        by_name = {effect.name: effect for effect in self.effects}
        return Named(list(by_name), by_name.__getitem__)[name]

    @cached_property
    def _places(self) -> dict[str, tuple[slice, slice]]:
        """Where each term's values stand in `coefficients`, and its cells' own ranges."""
        effects, count = self.effects, len(self.effects)
        _, *runs = spans([1, *(e.points for e in effects), *(e.own_ends for e in effects)])
        return {effect.name: (runs[j], runs[count + j]) for j, effect in enumerate(effects)}

    def _rows_of(self, effect: Effect) -> slice:
        return self._places[effect.name][0]

    def _ends_of(self, effect: Effect) -> slice:
        return self._places[effect.name][1]

    def _combined(self, effect: Effect, matrix: FloatArray) -> Any:
        """Return a matrix ``(k, points)`` times a component, ``(k, *shape)``."""
        from scipy.sparse import csr_array

        values = self.coefficients[self._rows_of(effect)]
        return expand(csr_array(matrix), values, element_ndim=self.domain.element_ndim)

    def _match(self, da: xr.DataArray, X: Any, effects: Sequence[Effect] | None = None) -> Problem:
        """Match responses on the fit's domain to the predictors of some terms, by default all."""
        others = tuple(dim for dim in getattr(da, "dims", ()) if dim not in self.domain.dims)
        dim = others[0] if len(others) == 1 else self.training.dim
        if len(others) > 1 and set(as_dims(dim)) != set(others) and set(as_dims(dim)) & set(others):
            dim = others
        self.domain.require_same(da, dim)
        require_same_units("The response", self.domain.units, self.domain.space.response_units(da))
        samples = self._with_scores(match_samples(da, X, dim=dim, **self._read_options(effects)))
        return Problem.on(self.domain, da, samples, None)

    def _read(self, X: Any, effects: Sequence[Effect] | None = None) -> Samples:
        """Read the predictors of some terms, by default all, a row for each row of `X`."""
        by_cell = {name for effect in effects or self.effects for name in effect.by_cell}
        domain = self.domain.dims if by_cell else ()
        samples = read_samples(
            X, dim=self.training.dim, domain=domain, **self._read_options(effects)
        )
        samples = self._with_scores(samples)
        if len(samples.dims) > len(known := as_dims(self.training.dim)):
            # Beside a missing dimension of the domain, a new one is more likely another grid's.
            for name in by_cell:
                dims = set(getattr(X if isinstance(X, xr.DataArray) else X[name], "dims", ()))
                lacking = [dim for dim in self.domain.outer_sizes if dim not in dims]
                if lacking and len(dims & set(samples.dims)) > len(known):
                    new = sorted(dims - {*domain, *known}, key=str)
                    raise ValueError(
                        f"{name!r} has {new} but not {lacking[0]!r}, so it seems to be on another "
                        "grid. Rename or regrid it, or broadcast it over the domain if those hold "
                        "samples."
                    )
        if shared := [dim for dim in samples.dims if dim in self.domain.dims]:
            raise ValueError(
                f"X lies along {shared[0]!r}, a dimension of the response's domain. Rename it."
            )
        return samples

    def _read_options(self, effects: Sequence[Effect] | None) -> dict[str, Any]:
        """Say which columns of X to read, and how."""
        names, training = self._sources(effects or self.effects), self.training
        align = Alignment(training.align, training.stamps, training.unbounded)
        return {"align": align, "names": names, "functional": self._curve_domains.keys() & names}

    @cached_property
    def _curve_scales(self) -> list[CurveScale]:
        return [s for effect in self.effects for s in effect.scales if isinstance(s, CurveScale)]

    @cached_property
    def _curve_domains(self) -> dict[str, Domain]:
        """The domain of each predictor whose values are whole curves or fields."""
        domains = {projection.name: projection.domain for projection in self.projections}
        return domains | {scale.name: scale.principal.domain for scale in self._curve_scales}

    def _with_scores(self, samples: Samples) -> Samples:
        """Reduce the curves that were read to the numbers that their terms take."""
        if not (curves := samples.curves):
            return samples
        scales = [scale for scale in self._curve_scales if scale.name in curves]
        reduced: dict[str, Predictor] = {scale.name: scale.read(samples) for scale in scales}
        for projection in self.projections:
            reduced |= projection.scores(samples) if projection.name in curves else {}
        return replace(samples, predictors=samples.predictors | reduced)


def _refuse_unlike(effect: Effect, scale: Scale, predictor: Predictor) -> None:
    """Refuse a new predictor in other units than in training, or with a flag such as -999."""
    require_same_units(repr(scale.name), scale.attrs.get("units"), predictor.attrs.get("units"))
    grid = next((axis.grid for axis in effect.axes if axis.name == scale.name), None)
    if grid is None:
        refuse_flags(predictor)
    elif isinstance(grid, Continuum):
        refuse_flags(predictor, trained_on=(grid.points[0], grid.points[-1]))
