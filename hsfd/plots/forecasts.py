"""A fan chart against what happened, and diagnostics of the residuals."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hsfd.arrays import FloatArray
from hsfd.forecasting.autoregression import NO_HISTORY
from hsfd.forecasting.time_steps import TimeSteps
from hsfd.inference.inference import Inference
from hsfd.inputs import times
from hsfd.inputs.labels import describe_label
from hsfd.plots import page, style
from hsfd.plots.coordinates import Coordinate
from hsfd.plots.subdomain import FEW, Subdomain

# The last rows to show of curves and of single values; the most lags, and points of a Q-Q plot.
_CURVES, _VALUES, _LAGS, _QUANTILES = 7, 100, 30, 400
_BLUE, _ORANGE = style.PALETTE[:2]


def plot_forecast(
    inference: Inference,
    X: Any,
    history: xr.DataArray | None = None,
    *,
    lead: int = 1,
    observed: xr.DataArray | None = None,
    levels: Sequence[float] = (0.5, 0.9),
    sel: Mapping[Hashable, Any] | None = None,
    ax: Any = None,
) -> Figure:
    """Draw forecasts and their bands through time. Curves are laid end to end.

    Parameters
    ----------
    X, history, lead
        As for `Inference.prediction_band`.
    observed
        What happened, on the labels of `X`; by default the history.
    levels
        The probability of each band.
    sel
        Labels or slices of the sample dimensions and of the domain. By default it shows the last
        7 curves or 100 values of the first run, and the middle of a map.
    ax
        Axes to draw on, one for each panel.
    """
    domain, sel = inference.fit.domain, dict(sel or {})
    bands = [
        inference.prediction_band(X, level, history=history, lead=lead)
        for level in sorted(levels, reverse=True)
    ]
    if not bands:
        raise ValueError("levels is empty. Give the probability of each band, such as [0.5, 0.9].")
    if (observed := history if observed is None else observed) is not None:
        seen = _on_rows(observed, bands[0].estimate).variable
        bands = [band.assign(observed=seen) for band in bands]
    shown = xr.concat([band.to_array("_limit") for band in bands], "_level", join="exact")
    dims = [dim for dim in bands[0].estimate.dims if dim not in domain.dims]
    time_axis = inference._forecaster.kept.time_axis.name
    time = time_axis if time_axis in dims else max(dims, key=shown.sizes.__getitem__)
    rows = {dim: sel.pop(dim) for dim in dims if dim in sel}
    part = Subdomain.of(domain, sel)
    along, panelled, cells, words = _roles(part)

    shown = shown.sel(rows)
    shown = shown if time in shown.dims else shown.expand_dims([time])
    last = slice(None if time in rows else -(_CURVES if along else _VALUES), None)
    shown = shown.isel(cells | {time: last} | {d: 0 for d in dims if d in shown.dims and d != time})
    single = [dim for dim in dims if dim in shown.coords and shown[dim].size == 1]
    words += [f"{dim} = {describe_label(pd.Index(np.ravel(shown[dim])), 0)}" for dim in single]
    words += [] if history is None else [f"lead of {lead}"]
    labels = part.coords[panelled].words if panelled else [""]
    wide = 1, (2 * page.PANEL[0], page.PANEL[1])
    axes = page.find_axes(page.given_axes(ax), [len(labels)], wide)
    for place, one in enumerate(axes):
        own = shown.isel({panelled: place}) if panelled else shown
        x = _positions(one, own[time], part.coords[along] if along else None)
        own = own.transpose("_level", "_limit", time, ...).compute()
        handles, names = _draw_fan(one, x, own, sorted(levels, reverse=True))
        one.set_ylabel(style.plain(style.with_unit(domain.subject, domain.units), 28))
        style.set_title(one, ", ".join(filter(None, [labels[place], *words])))
    style.legend(axes[0], handles, ["prediction" if history is None else "forecast", *names], "")
    return page.figure_of(axes[0])


def plot_residuals(inference: Inference, *, ax: Any = None) -> Figure:
    """Draw the training residuals through time, their size, autocorrelation and shape.

    Residuals are divided by their cell's spread, and a large domain shows a sample of its cells.
    `ax` takes four axes.
    """
    from scipy.special import ndtri

    ar, spread = inference._forecaster.ar, inference._forecaster.spread
    history, time, picked = ar.whole(spread.training.errors), ar.time, ar.modes.picked
    scales = ar.modes.scales[picked]
    axes = page.find_axes(page.given_axes(ax), [4])
    course, size, lags, shape = axes

    first = np.flatnonzero(time.runs == time.runs[0])
    breaks = np.flatnonzero(np.diff(time.steps[first]) > 1) + 1
    values = np.ma.masked_invalid(history.sample[first] / scales)
    held_out = np.ma.masked_invalid(spread.at(NO_HISTORY).shapes[:, picked])
    held_out = held_out[:, (held_out != 0).any(axis=0).filled(False) | ~held_out.any()]
    held_out /= np.sqrt(np.mean(held_out**2)) or 1

    def line(one: Axes, y: np.ma.MaskedArray, **look: Any) -> None:
        pair = np.insert([time.steps[first], y.filled(np.nan)], breaks, np.nan, axis=1)
        one.plot(*pair, lw=0.8, **look)
        one.set_xlabel("time step")

    line(course, values.mean(axis=1), color=_BLUE)
    course.axhline(0, color=style.FAINT, lw=0.7, zorder=0)
    course.set_ylabel("residual / spread")
    line(size, np.sqrt((held_out[first] ** 2).mean(axis=1)), color=_BLUE)
    size.axhline(1, color=style.INK, lw=0.7)
    size.set(ylabel="root mean square / expected", ylim=(0, None))

    steps = np.arange(1, min(_LAGS, len(first) // 4 + 1) + 1)
    series = {"residuals": (time, history.sample / scales, _BLUE)}
    if len((plan := ar.within(history)).rows):
        left = plan.left(history.sample, picked)
        series["forecast errors"] = time[plan.rows], left / scales, _ORANGE
    for name, (own, errors, colour) in series.items():
        found = [_autocorrelation(own, errors, int(lag)) for lag in steps]
        lags.plot(steps, found, "o-", ms=2.5, lw=1, color=colour, label=name)
    lags.axhline(0, color=style.FAINT, lw=0.7, zorder=0)
    lags.set(xlabel="lag in time steps", ylabel="autocorrelation")
    lags.xaxis.set_major_locator(MaxNLocator(integer=True))
    lags.legend(frameon=False, fontsize=style.SMALL)

    shares = (np.arange(count := min(_QUANTILES, held_out.count())) + 0.5) / count
    shape.plot(ndtri(shares), np.quantile(held_out.compressed(), shares), ".", ms=3, color=_BLUE)
    shape.axline((0, 0), slope=1, color=style.INK, lw=0.7)
    shape.set(xlabel="normal quantile", ylabel="held-out error / expected")

    over = " over the domain" * (len(picked) > 1)
    titles = f"Mean residual{over}", f"Size of the errors{over}", "Memory", "Shape"
    for one, title in zip(axes, titles, strict=True):
        one.spines[["top", "right"]].set_visible(False)
        style.set_title(one, title)
    return page.figure_of(course)


def _on_rows(observed: xr.DataArray, like: xr.DataArray) -> xr.DataArray:
    """Lay responses on the rows of a forecast, by label or else from its start."""
    bare = [dim for dim in like.dims if dim not in like.indexes or dim not in observed.indexes]
    observed = observed.drop_vars(bare, errors="ignore")
    observed = observed.pad(
        {d: (0, like.sizes[d] - observed.sizes.get(d, 0)) for d in bare if d in observed.dims}
    )
    return observed.reindex_like(like).broadcast_like(like).transpose(*like.dims)


def _roles(part: Subdomain) -> tuple[Hashable | None, Hashable | None, dict[Any, Any], list[str]]:
    """Choose the dimension of a curve, that of the panels, the cells, and words for those held."""
    free = [dim for dim, cells in part.cells.items() if len(cells) > 1]
    few = [dim for dim in free if part.coords[dim].discrete and len(part.cells[dim]) <= FEW]
    curves = [dim for dim, coord in part.coords.items() if not coord.discrete]
    along = curves[0] if len(curves) == 1 and curves[0] in free and not part.globe else None
    panelled, cells, words = next(iter(few), None), {}, part.fixed_labels
    for dim, own in part.cells.items():
        cells[dim] = own if dim in (along, panelled) else own[len(own) // 2]
        if dim in free and dim not in (along, panelled):
            words.append(part.coords[dim].describe(part.coords[dim].positions[len(own) // 2]))
    return along, panelled, cells, words


def _positions(ax: Axes, time: xr.DataArray, curve: Coordinate | None) -> FloatArray:
    """Label the time axis, and return ``(rows, points)``: each curve fills its row's step."""
    stamps, name = time.to_numpy(), str(time.name)
    if times.is_time(stamps):
        calendar = times.calendar_of(stamps)
        x = times.to_days(stamps, calendar)
    elif stamps.dtype.kind in "iuf":
        x = stamps.astype(float)
    else:
        x, name = np.arange(float(len(stamps))), f"{name}, in the order shown"
    if curve:
        step, points = np.median(np.diff(x)) if len(x) > 1 else 1.0, curve.positions
        shares = (points - points[0]) / np.ptp(points) * (1 - 1 / len(points))
        x = np.add.outer(x, step * shares)
    ends = np.array([x.min(), x.max()]) + np.array([-0.5, 0.5]) * (x.size == 1)
    if curve and len(x) == 1:
        curve.lay_along_x(ax)
        return curve.positions[None]
    is_dated = times.is_time(stamps)
    axis = (
        Coordinate.of_times(name, name, ends, calendar)
        if is_dated
        else Coordinate(name, name, ends)
    )
    axis.lay_along_x(ax)
    return x.reshape(len(stamps), -1)


def _draw_fan(
    ax: Axes, x: FloatArray, shown: xr.DataArray, levels: Sequence[float]
) -> tuple[list[Any], list[str]]:
    """Draw bands ``(level, limit, time, ...)``. Return handles, and words for all but the first."""
    bands, x = shown.to_numpy().reshape(*shown.shape[:2], -1), x.ravel()
    marker = "o" if len(x) == 1 else None
    handles: list[Any] = ax.plot(x, bands[0, 0], color=_BLUE, lw=1.3, marker=marker)
    words = []
    for place, (level, (_, lower, upper, *_)) in enumerate(zip(levels, bands, strict=True)):
        alpha = 0.18 + 0.22 * place / len(levels)
        handles.append(ax.fill_between(x, lower, upper, color=_BLUE, alpha=alpha, lw=0))
        words.append(f"{100 * level:g}% band")
    for seen in bands[0, 3:]:
        handles += ax.plot(x, seen, ".-" if len(x) <= _VALUES else "-", c=style.INK, lw=0.8, ms=3)
        words.append("observed")
    ax.spines[["top", "right"]].set_visible(False)
    return handles, words


def _autocorrelation(time: TimeSteps, errors: FloatArray, lag: int) -> float:
    earlier, ages = time.latest(time, lag)
    products = np.ma.masked_invalid(errors[ages == lag] * errors[earlier[ages == lag]])
    return float(np.ma.filled(products.mean() / (np.nanmean(errors**2) or 1), np.nan))
