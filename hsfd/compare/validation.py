"""Out-of-fold predictions and errors of B-SBF and of its yardsticks."""

import inspect
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Literal, get_args

import numpy as np
import xarray as xr

from hsfd.arrays import FloatArray, IntArray
from hsfd.compare import additive
from hsfd.compare.backtest import backtest, loaded, with_unobserved
from hsfd.compare.neighbours import FixedWindows, NearestWindows, Windows, local_average
from hsfd.compare.out_of_fold import FoldFit, Trainer, blaming, check_fold_count, out_of_fold
from hsfd.compare.rolling import Rolling
from hsfd.fitting.fitting import check_solver, fit
from hsfd.inputs.alignment import Alignment
from hsfd.messages import check_count
from hsfd.problem.problem import Problem
from hsfd.results.labelling import label_along_samples
from hsfd.sbf.backfitting import Backfitting, read_solver
from hsfd.selection.folds import Folds, Rule, make_folds, read_rule
from hsfd.selection.gram_factor import factor_width
from hsfd.selection.selector import Selector
from hsfd.streaming.first_pass import Summary
from hsfd.streaming.scheduling import progress_bar, single_threaded_blas

Method = Literal["sbf", "nw", "knn", "linear", "mean"]

_WINDOWS: dict[str, type[Windows]] = {"nw": FixedWindows, "knn": NearestWindows}


def cross_validate(
    da: xr.DataArray,
    X: Any,
    folds: Any,
    *,
    method: Method = "sbf",
    lead: int | None = None,
    **fit_options: Any,
) -> xr.Dataset:
    """Predict every sample from a model that was tuned and trained without its fold.

    Parameters
    ----------
    X
        The predictors, as for ``fit``.
    folds
        A number of shuffled folds, ``"loo"``, `Blocks`, one fold label per sample, None for
        the folds of the default rule, or `Rolling` for a backtest.
    method
        ``"sbf"`` is the model of ``fit``. The yardsticks are ``"nw"`` (Nadaraya-Watson) and
        ``"knn"`` (kernel k-nearest neighbours), which do not assume additivity, ``"linear"``
        and ``"mean"``.
    lead
        In a backtest, forecast each sample from the responses at least so many time steps before
        it, as `Inference.forecast` does.
    **fit_options
        Any options of ``fit``. ``cv`` is the rule for tuning within each training set. A
        yardstick ignores those that it has no use for, so one set serves all methods.

    Returns
    -------
    Dataset
        ``prediction``, shaped like the response and lazy if that is chunked, and ``error``, each
        sample's squared error, averaged over its observed domain. Both are NaN for a sample that
        is left out.

    Notes
    -----
    Beyond a training set's support a component continues as in ``predict``, and a level that
    the training set lacks has no effect. Neither gives a warning.

    Examples
    --------
    >>> da = xr.DataArray([0.0, 2.0, 4.0, 6.0], dims="sample")
    >>> X = {"x": [0, 1, 2, 3]}
    >>> da.hsbf.cross_validate(X, "loo", method="mean").error.values.round(2)
    array([16.  ,  1.78,  1.78, 16.  ])
    """
    if not isinstance(method, str) or method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}.")
    options = _with_defaults(fit_options)
    matching = {name: options[name] for name in ("dim", "space", "terms", "weights", "groups")}
    matching["loss"] = options["loss"] if method in ("sbf", "linear") else "squared"
    problem = Problem.of(da, X, align=Alignment(options["align"], options["stamps"]), **matching)
    selector = Selector.of(da, problem.samples, **{k: options[k] for k in ("cv", "search", "seed")})
    iteration = read_solver(options["solver"])
    iteration = iteration if method == "sbf" else None
    is_rolling, progress = isinstance(folds, Rolling), options["progress"]
    outer = None if folds is None or is_rolling else read_rule(folds, da, problem.samples, "folds")
    if lead is not None:
        check_count("lead", lead)
        if not is_rolling:
            raise ValueError("lead= is for a backtest. Give folds=hsfd.Rolling(start, step).")
    if method == "mean" and folds is not None:
        problem = replace(problem, fields={})
    if is_rolling:
        problem = loaded(problem, lead)
    with single_threaded_blas():
        # Only tuning and the edges of smooth terms read the Gram factor.
        is_read = folds is None or method not in ("linear", "mean")
        width = factor_width(problem.samples.size, exact=selector.rule is not None)
        summary = problem.first_pass(
            factor_width=width if is_read and not problem.is_by_cell else None,
            seed=selector.sketch_seed,
            progress=progress,
        )
        problem = problem.checked(summary)
        if problem.is_by_cell:
            check_solver(problem, iteration)
        if is_rolling:
            model = _method(method, with_unobserved(problem))
            fits = backtest(model, problem, summary, selector, folds, lead, progress)
            rule = repr(folds) + (f" at lead {lead}" if lead else "")
        else:
            if method == "sbf" or outer is None:
                summary = selector.fill(problem, summary, progress)
            train = _trainer(method, problem, summary, selector, iteration)
            division = _divide(problem, summary, outer, selector.seed)
            fits, rule = _train_all(train, problem, division.labels, progress), division.rule
        prediction, errors = out_of_fold(problem, fits)
    errors = np.where(problem.weights > 0, errors, np.nan)
    if np.isnan(errors).all() and not (is_rolling and problem.no_response.any()):
        raise ValueError(
            "No cell of the response has the samples to determine a fit without a fold. Use more "
            "folds, fewer terms or coarser cells."
        )
    problem.warn_of_omissions()
    result = _label(problem, prediction, errors).transpose(*da.dims)
    return result.assign_attrs(method=method, folds=rule)


def _with_defaults(given: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(fit).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    if unknown := [name for name in given if name not in defaults]:
        raise TypeError(
            f"cross_validate() has no option {' or '.join(map(repr, unknown))}. It takes method, "
            f"lead and the options of fit: {', '.join(defaults)}."
        )
    return defaults | given


def _method(method: str, problem: Problem) -> additive.Formula | type[Windows]:
    if problem.is_by_cell and method not in ("sbf", "linear"):
        raise ValueError(
            f"method={method!r} cannot take predictors or weights by cell. Give it one value a "
            "sample, or compare with method='linear'."
        )
    return _WINDOWS.get(method) or additive.formula_of(method, problem)


def _trainer(
    method: str,
    problem: Problem,
    summary: Summary,
    selector: Selector,
    iteration: Backfitting | None,
) -> Trainer:
    if not isinstance(model := _method(method, problem), additive.Formula):
        return local_average(model, problem, summary, selector)
    if method == "sbf":
        # A fault of the whole data is reported as `fit` would, and not blamed on a fold.
        selector.check_size(problem.model)
    return lambda rows: additive.train(model.on(problem, rows), summary, selector, iteration, rows)


def _divide(problem: Problem, summary: Summary, rule: Rule | None, seed: int) -> Folds:
    """Divide the samples in use, in the same way whatever the method."""
    samples, rows = problem.samples, np.flatnonzero(problem.weights)
    if rule is not None:
        return make_folds(rule, samples, rows, seed)
    default, unit = Selector(None, "cbs", seed), problem.units.kind
    if problem.is_by_cell:
        length = additive.quiet_fit(problem, default).training.block or 1
    else:
        length = default.select(problem, summary, problem.model).block or 1
    labels = problem.units.folds(length, seed)
    words = f"folds of blocks of {length} {unit}s" if length > 1 else "shuffled folds"
    return Folds(labels, f"{labels.max() + 1} {words}")


def _train_all(
    train: Trainer, problem: Problem, labels: IntArray, progress: bool | None
) -> Iterator[FoldFit]:
    rows, count = np.flatnonzero(problem.weights), int(labels.max()) + 1
    check_fold_count(problem, count)
    with progress_bar(progress, count) as bar:
        bar.set_description("Fitting folds", refresh=False)
        for fold in range(count):
            with blaming(partial("Without fold {} of {}".format, fold + 1, count)):
                trained = train(rows[labels == fold])
            yield trained
            bar.update()


def _label(problem: Problem, prediction: Any, errors: FloatArray) -> xr.Dataset:
    samples = problem.samples
    labelled = label_along_samples(
        problem.domain, prediction, samples, name="prediction", long_name="out-of-fold prediction"
    )
    error = samples.label(errors).assign_attrs(long_name="squared out-of-fold error").variable
    if taken := {"prediction", "error"} & set(labelled.coords):
        raise ValueError(f"The response has a coordinate {min(taken)!r}, as results do. Rename it.")
    return labelled.to_dataset().assign(error=error)
