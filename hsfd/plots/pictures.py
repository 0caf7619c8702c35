"""What is drawn of a term, as a linear map of its values: what ``reference=`` and ``per=`` do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
import xarray as xr
from scipy import sparse

from hsfd.inputs import times
from hsfd.inputs.predictors import read_predictor
from hsfd.plots import style
from hsfd.results.change import Change
from hsfd.results.effects import Axis, Effect, in_words
from hsfd.results.fit import Fit
from hsfd.results.views import View
from hsfd.sbf.grids import Levels, Line
from hsfd.spaces.coordinates import geographic_axis
from hsfd.spaces.identifiers import is_identifier
from hsfd.terms.scales import LevelScale, Scale, TimeScale, continuous_scale
from hsfd.terms.term import STORED

_MOST_POINTS = 201
_YEARS = {"month": 1 / 12, "year": 1, "decade": 10, "century": 100}
_DAYS = {"hour": 1 / 24, "day": 1, "week": 7}
_DAYS_IN_YEAR = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366}


@dataclass(frozen=True, eq=False)
class Picture:
    """A term on axes that can be drawn.

    Attributes
    ----------
    source, effect
        The term as the fit holds it, and as it is shown.
    matrix
        Sparse, ``(points shown, points held)``. A row of NaN is left blank.
    per
        In words, the step of the predictor that the values are for, if they are slopes.
    reference, origin
        In words, the value that effects are measured from; and its place along the first axis.
    """

    source: Effect
    effect: Effect
    matrix: Any
    per: str = ""
    reference: str = ""
    origin: float | None = None

    @classmethod
    def of(cls, fit: Fit, source: Effect) -> Self:
        """Show a term on its own grids or, if its points are no grid, on even axes."""
        first = source.axes[0]
        table: Any = source.term.picture(first.scale, first.grid)
        if table is None:
            effect = source
            if source.own_range:
                lower, upper = np.asarray(fit.coefficients[fit._ends_of(source)][:2])
                line = Line(first.grid.size, np.nanmin(lower), np.nanmax(upper))
                effect = replace(source, axes=(replace(first, grid=line), *source.axes[1:]))
            return cls(source, effect, sparse.eye_array(source.points, format="csr"))
        dims = [dim for dim in table.dims if dim != STORED]
        dims.sort(key=lambda dim: geographic_axis(dim, table[dim].variable) != "longitude")
        for dim in dims:
            table = _evenly(table, dim)
        view: Any = View.of(source, fit.domain, table.transpose(*dims, STORED))
        axes = tuple(_axis(view.known[dim], source.name) for dim in view.known.dims)
        rug = source.rug if axes[0].name == source.name else ()
        effect = replace(source, axes=axes, multiplier=view.per, rug=rug, empty=())
        blank = np.where(view.known.values.reshape(-1, 1), 1, np.nan)
        return cls(source, effect, sparse.csr_array(view.matrix * blank))

    @property
    def is_straight(self) -> bool:
        """Whether one slope says all that there is to say."""
        return not self.source.term.holds_at_edge

    @property
    def follows_cells(self) -> bool:
        """Whether its first axis is one on which each cell has a grid of its own."""
        return self.source.own_range and not (self.per and self.is_straight)

    def relative_to(self, fit: Fit, value: Any) -> Self:
        """Subtract the component at one value of its predictor, as a contrast does."""
        source, first = self.source, self.source.axes[0]
        is_pair = len(source.read_ends(value, value)[0]) > 1
        if self.per or self.effect.multiplier != source.multiplier:
            raise ValueError(f"{source.name!r} is drawn as a slope, which needs no reference=.")
        if is_pair and source.modifiers:
            raise ValueError(f"Give one value of {first.name!r} as the reference, not {value!r}.")
        is_number = not is_pair and first.name == self.effect.axes[0].name
        origin = first.scale.locate(value) if is_number else None
        words = in_words(value)
        if isinstance(value, Real) and not isinstance(value, bool):
            words = style.amount(style.number(float(value)), first.scale.attrs.get("units"))
        matrix = self.matrix
        if not source.own_range:
            design, _ = Change.contrast(fit, source, value, value, "auto").ends
            there = design.matrices()[source.name]
            matrix = matrix - sparse.kron(np.ones((matrix.shape[0] // len(there), 1)), there, "csr")
        return replace(self, matrix=matrix, reference=words, origin=origin)

    def sloped(self, per: Any = None) -> Self:
        """Show the change for a step of the predictor: by default one unit, or a year of dates."""
        effect, source = self.effect, self.source
        if effect.multiplier != source.multiplier and effect.multiplier:
            size, words = _step(effect.multiplier, per)
            effect = replace(effect, multiplier=None)
            return replace(self, effect=effect, matrix=self.matrix * size, per=words)
        matrix, axis = source.derivative()
        if per is None and isinstance(axis.scale, TimeScale):
            per = "year" if np.ptp(axis.grid.points) > 365 else "day"
        if self.is_straight:
            effect = self.collapsed("", source.axes[1:]).effect
            matrix = matrix[: effect.points]
        size, words = _step(axis.scale, 1 if per is None else per)
        return replace(self, effect=effect, matrix=sparse.csr_array(matrix * size), per=words)

    def collapsed(self, words: str, rest: tuple[Axis, ...]) -> Self:
        """Lay out one slope or contrast for each point of the `rest` of the axes."""
        axes = (*rest, Axis(LevelScale(self.source.name, (words,)), Levels(1)))
        effect = replace(self.source, axes=axes, edges=None, empty=(), own_range=False)
        return replace(self, effect=effect)


def pictures_of(fit: Fit, effects: Sequence[Effect], reference: Any, per: Any) -> list[Picture]:
    """Apply ``per=`` and ``reference=``. A bare length of time serves every trend."""
    names = [effect.name for effect in effects]
    trends = [e.name for e in effects if e.key == e.name and isinstance(e.axes[0].scale, TimeScale)]
    if trends and not isinstance(per, Mapping | Real | None):
        per = dict.fromkeys(trends, per)
    pictures = {effect.name: Picture.of(fit, effect) for effect in effects}
    for name, step in by_name("per", per, names, len(names)).items():
        pictures[name] = pictures[name].sloped(step)
    for name, value in by_name("reference", reference, names, len(names)).items():
        pictures[name] = pictures[name].relative_to(fit, value)
    return list(pictures.values())


def by_name(option: str, value: Any, names: Sequence[str], terms: int) -> Mapping[str, Any]:
    """Read an option that is a mapping by name or, for one term, a bare value."""
    if value is not None and not isinstance(value, Mapping):
        if terms > 1:
            raise ValueError(f"Name one term, or give {option} as a mapping from any of {names}.")
        value = {names[0]: value}
    if unknown := [key for key in value or {} if key not in names]:
        raise ValueError(f"{option} names {unknown[0]!r}. Choose from {names}.")
    return value or {}


def _step(scale: Scale, per: Any) -> tuple[float, str]:
    """Return the size of ``per=`` in a predictor's encoded units, and its name."""
    if isinstance(per, Real) and np.isfinite(float(per)) and per:
        count = "" if per == 1 else f"{style.number(float(per))} "
        if scale.unit in (None, "1"):
            return float(per), f"{count}unit{'s' * bool(count)} of {scale.name}"
        return float(per), f"{count}{scale.unit}"
    if isinstance(per, str) and per == scale.unit:
        return 1, per
    year = _DAYS_IN_YEAR.get(getattr(scale, "calendar", ""), 365.25)
    days = _DAYS | {name: year * years for name, years in _YEARS.items()}
    own = "year" if scale.name == "year" and not scale.unit else str(scale.unit).removesuffix("s")
    if own in days and not isinstance(per, Real):
        if isinstance(per, str) and per in days:
            return days[per] / days[own], per
        if not (isinstance(per, str) and per.isalpha()):
            return times.duration_in_days(per) / days[own], str(per)
    raise ValueError(
        f"per={per!r} is no step of {scale.name!r}. Give a number of its units or, for a time, a "
        f"duration or one of {list(days)}."
    )


def _axis(labels: xr.DataArray, term: str = "") -> Axis:
    """Describe labels as levels, and ascending numbers or times as a line."""
    name = str(labels.name)
    if name.endswith("_predictor"):  # Its label would be that of the response's own dimension.
        label = labels.attrs.get("long_name", name.removesuffix("_predictor"))
        labels = labels.assign_attrs(long_name=f"{label} ({term})")
    index = labels.to_index()
    column = read_predictor(name, list(map(str, index)) if index.nlevels > 1 else labels)
    if column.kind == "label" or is_identifier(name, labels.variable) or labels.size < 2:
        return Axis(LevelScale(name, tuple(column.values.tolist())), Levels(labels.size))
    scale = continuous_scale(column)
    x = scale.encode(column)
    return Axis(scale, Line(min(labels.size, _MOST_POINTS), x.min(), x.max()))


def _evenly(table: xr.DataArray, dim: Any) -> xr.DataArray:
    """Take the nearest values to an even grid along a dimension that is continuous."""
    axis = _axis(table[dim])
    if not isinstance(axis.grid, Line):
        return table
    x = axis.scale.encode(read_predictor(axis.name, table[dim]))
    nearest = np.abs(axis.grid.points[:, None] - x).argmin(axis=1)
    return table.isel({dim: nearest}).assign_coords({dim: axis.coordinate})
