"""Bands, contrasts and tests, labelled like the fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from html import escape
from numbers import Real
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from hsfd import budgets
from hsfd.arrays import FloatArray, split_evenly
from hsfd.forecasting.forecaster import Forecaster
from hsfd.inference import significance
from hsfd.inference.area import Area, AreaErrors
from hsfd.inference.sandwich import LEAST_UNITS, too_few
from hsfd.inference.series_fit import SeriesFit
from hsfd.inference.simultaneous import maxima, pointwise_rate
from hsfd.inference.undersmoothing import undersmoothed
from hsfd.inputs.labels import Layout
from hsfd.messages import warn
from hsfd.results.change import Change
from hsfd.results.effects import Axis, Effect
from hsfd.results.fit import Fit
from hsfd.results.labelling import along, label_flat
from hsfd.results.views import View
from hsfd.sbf.evaluation import Extrapolation
from hsfd.spaces.domain import Domain
from hsfd.streaming.scheduling import single_threaded_blas
from hsfd.terms.scales import Scale

_LONG_NAMES = {
    "lower": "lower confidence limit",
    "upper": "upper confidence limit",
    "stderr": "standard error",
    "corrected": "bias-corrected estimate",
    "pvalue": "two-sided p-value",
    "significant": "significant with the false-discovery rate controlled",
}


@dataclass(frozen=True, eq=False, repr=False)
class Inference:
    """The uncertainty of a fit, as `Fit.infer` returns it. It never reads the data again.

    Attributes
    ----------
    fit
        The fit that it describes.
    draws, seed
        The number of random draws behind simultaneous bands, and their seed.

    Examples
    --------
    >>> import hsfd
    >>> rng = np.random.default_rng(0)
    >>> X = {"x": rng.uniform(size=200)}
    >>> da = xr.DataArray(np.sin(6 * X["x"]) + rng.normal(size=200), dims="sample")
    >>> inference = da.hsbf.fit(X).infer(da, X)
    >>> list(inference.band("x"))
    ['estimate', 'lower', 'upper', 'stderr', 'corrected']
    >>> bool(inference.test().pvalue_linear["x"] < 0.05)
    True
    """

    fit: Fit
    _pilot: SeriesFit
    _forecaster: Forecaster
    _in_areas: AreaErrors
    draws: int
    seed: int
    _maxima: dict[tuple[int, int], FloatArray] = field(default_factory=dict)

    def __repr__(self) -> str:
        """Show the errors' units and autocorrelation, and the tests."""
        table = self._tests.to_string(float_format="{:.3g}".format)
        return f"<hsfd.Inference>\n{self._description}\n{table}"

    def _repr_html_(self) -> str:
        table = self._tests.to_html(float_format="{:.3g}".format)
        return (
            f"<div><strong>hsfd.Inference</strong><p>{escape(self._description)}</p>{table}</div>"
        )

    @property
    def block(self) -> int:
        """The given or chosen length of the errors' lag window; 1 if they count as independent."""
        return self._pilot.errors.block

    @property
    def autocorrelation(self) -> float:
        """The errors' lag-1 autocorrelation, averaged over the domain."""
        serial = self._pilot.errors.serial
        return serial.autocorrelation if serial else 0.0

    def band(self, name: str, level: float = 0.95, *, simultaneous: bool = False) -> xr.Dataset:
        """Return a confidence band for a component, centred over the samples as the fit's is.

        Parameters
        ----------
        level
            The probability of covering the true component.
        simultaneous
            Whether that holds for the whole grid and domain at once, or for each point.

        Returns
        -------
        xarray.Dataset
            Shaped like the component; for log-ratio spaces on the centred log-ratio scale.
            ``estimate`` is the fit's component, and ``corrected`` a less biased estimate with the
            standard error ``stderr``. ``lower`` and ``upper`` surround that, and are widened to
            hold ``estimate`` if need be.
        """
        from scipy.sparse import eye_array

        effect = self.fit._effect(name)
        view = View.of(effect, self.fit.domain)
        matrix = eye_array(effect.points, format="csr") if view.matrix is None else view.matrix
        values = self._band(effect, matrix, level, simultaneous)
        band = self._label(values, level, f"effect of {effect.name}", _grid(view.axes), [view.per])
        band = band.assign_attrs(coverage="simultaneous") if simultaneous else band
        return self.fit._on_own_grid(view.label(band), effect)

    def contrast(self, name: str, a: Any, b: Any, level: float = 0.95) -> xr.Dataset:
        """Return the component at `a` minus the component at `b`, with pointwise limits.

        Besides the variables of `band` it has ``pvalue``, and ``significant`` for stippling:
        of the cells that it marks, an expected share of at most ``1 - level`` has no true change.
        """
        _check_level(level)
        effect = self.fit._effect(name)
        change = Change.contrast(self.fit, effect, a, b, "auto")
        values = self._limits(effect, change.matrices(), (1 - level) / 2, True, change.flat())
        return self._label(
            values, level, f"change {change.words}", change.rows, [effect.multiplier]
        )

    def difference(
        self,
        a: Mapping[str, Any],
        b: Mapping[str, Any],
        level: float = 0.95,
        *,
        mean_over: Any = None,
    ) -> xr.Dataset:
        """Return `Fit.difference` between two settings, with the variables of `contrast`.

        Parameters
        ----------
        mean_over
            A mask over the domain, whose cells count by their measure; or weights. The result is
            then for the mean over that area, however the errors of its cells are correlated.
        """
        _check_level(level)
        change, area = Change.between(self.fit, a, b, "auto"), None
        if mean_over is not None:
            area = Area.of(self.fit.domain, mean_over, self._pilot.gaps.pattern_of >= 0)
        flat = np.asarray(change.flat()).reshape(change.rows.size, -1)
        values = self._limits(change.lead, change.matrices(), (1 - level) / 2, True, flat, area)
        long_name = f"{'area mean of the ' if area else ''}change {change.words}"
        return self._label(values, level, long_name, change.rows, (), area.domain if area else None)

    def derivative(self, name: str, level: float = 0.95) -> xr.Dataset:
        """Return the slope that `Fit.derivative` gives, with the variables of `contrast`."""
        _check_level(level)
        effect = self.fit._effect(name)
        matrix, axis = effect.derivative()
        values = self._limits(effect, {effect.name: matrix}, (1 - level) / 2, True)
        long_name, per = f"change per unit of {axis.name}", [effect.multiplier, axis.scale]
        if effect.own_range:
            factor = effect.stretch(self.fit.coefficients[self.fit._ends_of(effect)])
            values |= {k: v * factor.ravel() for k, v in values.items() if k != "pvalue"}
        slopes = self._label(values, level, long_name, _grid(effect.axes), per)
        return self.fit._on_own_grid(slopes, effect)

    def test(self) -> pd.DataFrame:
        """Test each term over the whole domain.

        ``pvalue`` is for "the component is zero", and ``pvalue_linear`` for "it is a straight
        line". The second is NaN for linear, periodic, categorical and interaction terms. Both
        are NaN, with a warning, for a term on which too few units bear.
        """
        self._warn_of(self._unjudged)
        return self._tests.copy()

    def forecast(
        self, X: Any, history: xr.DataArray, *, lead: int = 1, extrapolate: Extrapolation = "auto"
    ) -> xr.DataArray:
        """Return the prediction plus the error expected from past errors, for each row of `X`.

        Parameters
        ----------
        X
            Predictors for the samples of `history` and for those to forecast.
        history
            Observed responses, which may have gaps. If they are chunked, the result is lazy.
        lead
            A row uses only the responses of its own run that lie at least this many time steps
            before it. With none, it is `Fit.predict`.
        """
        return self._forecaster.forecast(X, history, lead, extrapolate)

    def prediction_band(
        self,
        X: Any,
        level: float = 0.9,
        *,
        history: xr.DataArray | None = None,
        lead: int = 1,
        extrapolate: Extrapolation = "auto",
    ) -> xr.Dataset:
        """Return pointwise limits for a new response at each row of `X`.

        ``estimate`` is the prediction or, with a `history`, the `forecast`. It, ``lower`` and
        ``upper`` are on the response's own scale, within the space's range, and lazy if the fit
        came from chunked data.
        """
        _check_level(level)
        return self._forecaster.band(X, level, history, lead, extrapolate)

    def simulate(
        self,
        X: Any,
        draws: int = 100,
        *,
        history: xr.DataArray | None = None,
        lead: int = 1,
        seed: int = 0,
        extrapolate: Extrapolation = "auto",
        chunks: Any = None,
    ) -> xr.DataArray:
        """Draw whole responses for each row of `X`, along a new dimension ``draw``.

        Without a `history` each draw is one path through time. With one, each row is drawn around
        its `forecast` at that `lead`. The values depend on the `seed`, and not on any chunks. They
        are lazy if they are large, if `chunks` are given, or if the data were chunked.
        """
        return self._forecaster.simulate(X, draws, history, lead, seed, extrapolate, chunks)

    def plot(self, name: str | None = None, **options: Any) -> Any:
        """Draw one component, or all, with bands or stippling.

        The options are those of `hsfd.plots.plot_inference`.
        """
        from hsfd.plots.figures import plot_inference

        return plot_inference(self, name, **options)

    def plot_forecast(self, X: Any, history: xr.DataArray | None = None, **options: Any) -> Any:
        """Draw a fan chart against what happened; see `hsfd.plots.plot_forecast`."""
        from hsfd.plots.forecasts import plot_forecast

        return plot_forecast(self, X, history, **options)

    def plot_residuals(self, *, ax: Any = None) -> Any:
        """Draw the training residuals through time, their size, autocorrelation and shape."""
        from hsfd.plots.forecasts import plot_residuals

        return plot_residuals(self, ax=ax)

    def to_netcdf(self, path: str | PathLike[str]) -> None:
        """Save it, with its fit, for `hsfd.open_inference`. The file holds training residuals."""
        from hsfd.io.saving import save_model

        save_model(self, path)

    @property
    def _description(self) -> str:
        units, used = self._pilot.errors.units, self.fit.training.used
        errors = f"lag-1 autocorrelation {self.autocorrelation:.2f}, block of {self.block}"
        errors = errors if self._pilot.errors.serial else "treated as independent"
        samples = f"{used:,} samples in " * (units.kind != "sample")
        reason = f". NaN for {self._unjudged}: {too_few(units)}" if self._unjudged else ""
        return f"{samples}{units}; errors between {units.kind}s: {errors}{reason}"

    @property
    def _unjudged(self) -> str:
        """The names of the terms that cannot be tested."""
        return ", ".join(map(repr, self._tests.index[self._tests.pvalue.isna()]))

    def _warn_of(self, names: str) -> None:
        units = self._pilot.errors.units
        if names and units.count >= LEAST_UNITS:  # with fewer, `infer` has said so
            warn(f"Limits and p-values are NaN for {names}: {too_few(units)}")

    @cached_property
    def _tests(self) -> pd.DataFrame:
        terms, measure = range(len(self.fit.effects)), self.fit.domain.cell_measure
        with single_threaded_blas():
            rows = [significance.term_pvalues(self._pilot, term, measure) for term in terms]
        names = pd.Index([effect.name for effect in self.fit.effects], name="term")
        return pd.DataFrame(rows, names, ["pvalue", "pvalue_linear"])

    @cached_property
    def _undersmoothed(self) -> dict[str, SeriesFit]:
        return undersmoothed(self._pilot)

    def _functionals(self, matrices: Mapping[str, Any]) -> Iterator[tuple[slice, FloatArray]]:
        """Yield some rows of the sum of components times matrices, as functionals of the series."""
        series, names = self._pilot.series, [effect.name for effect in self.fit.effects]
        *lead, count = np.broadcast_shapes(*(matrix.shape[:-1] for matrix in matrices.values()))
        if lead and not self.fit.training.by_cell:
            raise ValueError(
                "Limits for values that differ from cell to cell need a fit with a predictor by "
                "cell. Give single values, or broadcast the predictor over the response and refit."
            )
        for rows in split_evenly(count, budgets.BATCH_VALUES // series.columns.width):
            functionals = np.zeros((*lead, rows.stop - rows.start, series.columns.width))
            for name, matrix in matrices.items():
                term, some = names.index(name), rows if matrix.shape[-2] > 1 else slice(1)
                own = matrix[..., some, :] @ series.readout(term)
                functionals[..., series.parts[term]] = _dense(own)
            yield rows, functionals

    def _band(
        self,
        effect: Effect,
        matrix: FloatArray,
        level: float,
        simultaneous: bool,
        pvalues: bool = False,
    ) -> dict[str, Any]:
        """Work out ``(k, cells)`` arrays for a component times a matrix."""
        _check_level(level)
        values = self._limits(effect, {effect.name: matrix}, (1 - level) / 2, pvalues)
        if simultaneous:
            self._widen(values["lower"], values["upper"], effect, matrix, level)
        return values

    def _widen(
        self, lower: FloatArray, upper: FloatArray, effect: Effect, matrix: FloatArray, level: float
    ) -> None:
        """Move pointwise limits ``(points, cells)`` out to the simultaneous ones, in place."""
        term, reference = self.fit.effects.index(effect), self._undersmoothed["simultaneous"]
        errors, points = reference.errors, matrix.shape[0]
        sizes = points, len(errors.across_cells), max(int(errors.noisy.sum()), 1)
        with single_threaded_blas():
            drawn = self._drawn(reference, term, matrix)
            for rows, functionals in self._functionals({effect.name: matrix}):
                for cells, found in reference.estimates(term, functionals):
                    tail = pointwise_rate(drawn, float(np.median(found.df)), level, *sizes)
                    limits = found.limits(tail, lower[rows, cells], upper[rows, cells])
                    lower[rows, cells], upper[rows, cells] = limits

    def _drawn(self, reference: SeriesFit, term: int, matrix: Any) -> FloatArray:
        """Return the `maxima` of the errors of a component times a matrix.

        For many levels there are none. Those are all but independent, as Bonferroni takes them.
        """
        if matrix.shape[0] * len(reference.series.parts[term]) > budgets.KEPT_VALUES:
            return np.empty((2, 0))
        parts = self._functionals({self.fit.effects[term].name: matrix})
        readout = np.vstack([functionals for _, functionals in parts])
        if (key := (term, hash(readout.tobytes()))) not in self._maxima:
            along, across = reference.error_factor(readout), reference.errors.across_cells
            self._maxima[key] = maxima(along, across, self.draws, self.seed)
        return self._maxima[key]

    def _limits(
        self,
        effect: Effect,
        matrices: Mapping[str, FloatArray],
        tail: float,
        pvalues: bool,
        estimate: FloatArray | None = None,
        area: Area | None = None,
    ) -> dict[str, Any]:
        """Work out ``(k, cells)`` arrays for the sum of some components, each times its matrix.

        `estimate` is the fit's own value of that sum, if it is known. An `area` averages all.
        A matrix ``(k, points)`` may be ``(elements, k, points)`` for a term by cell.
        """
        fit, pilot = self.fit, self._pilot
        term, count = fit.effects.index(effect), max(m.shape[-2] for m in matrices.values())
        if estimate is None:
            parts = (fit._combined(fit._effect(name), matrix) for name, matrix in matrices.items())
            estimate = reduce(np.add, parts)
        estimate = np.asarray(estimate).reshape(count, -1)
        estimate = area.mean(estimate) if area else estimate
        names = ["lower", "upper", "stderr", "corrected"] + ["pvalue"] * pvalues
        values = {name: np.full(estimate.shape, np.nan) for name in names}
        with single_threaded_blas():
            for rows, functionals in self._functionals(matrices):
                for cells, found in (
                    self._in_areas.estimates(pilot, area, term, functionals)
                    if area
                    else self._undersmoothed["pointwise"].estimates(term, functionals)
                ):
                    fitted = estimate[rows, cells]
                    arrays = [*found.limits(tail, fitted, fitted), found.stderr, found.value]
                    arrays += [found.pvalues()] if pvalues else []
                    for name, array in zip(names, arrays, strict=True):
                        values[name][rows, cells] = array
        if np.isnan(values["stderr"][:, slice(None) if area else pilot.gaps.pattern_of >= 0]).any():
            self._warn_of(repr(effect.name))
        return {"estimate": estimate, **values}

    def _label(
        self,
        values: dict[str, np.ndarray],
        level: float,
        long_name: str,
        rows: Layout,
        per: Sequence[Scale | None],
        domain: Domain | None = None,
    ) -> xr.Dataset:
        domain = domain or self.fit.domain
        if "pvalue" in values:
            values["significant"] = significance.discoveries(values["pvalue"], 1 - level)
        if transform := domain.geometry.transform:
            long_name = f"{long_name} ({transform.scale})"
        long_names, bare = _LONG_NAMES | {"estimate": long_name}, ["pvalue", "significant"]
        result = label_flat(domain, values, rows, long_names, dict.fromkeys(bare), per)
        return result.assign_attrs(level=level, coverage="pointwise")


def _dense(matrix: Any) -> FloatArray:
    return np.asarray(matrix if isinstance(matrix, np.ndarray) else matrix.toarray())


def _grid(axes: Sequence[Axis]) -> Layout:
    return along({axis.name: axis.coordinate for axis in axes})


def _check_level(level: Any) -> None:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must be a number between 0 and 1, such as 0.95, not {level!r}.")
