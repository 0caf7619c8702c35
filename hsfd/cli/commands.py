"""What each command does, and how it reports a mistake."""

import json
import math
import shlex
import sys
import warnings
from argparse import Namespace
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr

from hsfd import budgets, datasets
from hsfd.cli.arguments import build_parser, read_cv, read_space, read_terms
from hsfd.cli.sources import Sources
from hsfd.inference.inference import Inference
from hsfd.io.netcdf import destination
from hsfd.io.opening import open_fit, open_inference, read_attrs
from hsfd.io.saving import save_model, save_results
from hsfd.messages import check_count
from hsfd.results.fit import Fit
from hsfd.streaming.scheduling import on_cluster
from hsfd.terms.periodic import Periodic

# The attribute by which `predict` learns that, say, "season" was read from "time".
_VARIABLES_ATTR = "predictor_variables"

_NETCDF_SUFFIXES = ("", ".nc", ".nc4", ".netcdf", ".cdf", ".h5", ".hdf5")

_DEMO_VARIABLES = {name: name for name in ("temperature", "weekday", "holiday")} | {"season": "day"}

# What bad options, bad data, a missing extra or a full disk raise. Anything else is a bug.
_MISTAKES = (ImportError, MemoryError, OSError, TypeError, ValueError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Mistakes and warnings take one line each."""
    words = sys.argv[1:] if argv is None else list(argv)
    options = build_parser().parse_args(words)
    options.history = shlex.join(["hsfd", *words])
    run = {c.__name__: c for c in (demo, fit, predict, forecast, show)}[options.command]
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            run(options)
        except _MISTAKES as error:
            _report("error", error)
            return 1
        except KeyboardInterrupt:
            _report("error", "interrupted")
            return 130
    return 0


def demo(options: Namespace) -> None:
    """Fit two years of generated load curves, and test on a third."""
    _check_output(options.output, [])
    if options.output.exists() and not (options.force or _is_demo(options.output)):
        raise FileExistsError(
            f"{str(options.output)!r} exists and is not from an earlier demo. Choose another "
            "--output, or add --force to replace it."
        )
    data = datasets.load_curves(1096)
    train, test = data.sel(day=slice("2021")), data.sel(day="2022")
    X = {name: data[variable] for name, variable in _DEMO_VARIABLES.items()}
    model = train.demand.hsbf.fit(X, terms={"season": Periodic("year")})
    # A new year has a few days outside the training range, which is no cause for a warning here.
    predicted = model.predict(X, extrapolate="linear").sel(day=test.day)
    print(model)
    print(f"\nHeld-out error on {test.sizes['day']} later days (root mean square, MW):")
    rivals = {"this fit": predicted, "mean curve": model.intercept, "true model": test.true_mean}
    for label, guess in rivals.items():
        print(f"  {label:<12}{float(((test.demand - guess) ** 2).mean()) ** 0.5:6.1f}")
    _save(model, options, _DEMO_VARIABLES)


def fit(options: Namespace) -> None:
    """Fit a variable of the inputs, and save the fit."""
    _check_output(options.output, [*options.inputs, *options.predictor_files])
    terms, space = read_terms(options.terms), read_space(options.space)
    variables = _read_variables(options.predictors)
    with (
        on_cluster(options.scheduler),
        _sources(options.inputs, options) as inputs,
        _sources(options.predictor_files, options) as others,
    ):
        response = _find(inputs, options.response)
        # The response's own times come first, as another file may stamp its months differently.
        places: list[Any] = [dict(response.coords), others, inputs]
        find = partial(_find, ChainMap(*places))
        stated = (axis.attrs.get("stamps") for axis in response.coords.values())
        groups = options.groups
        X = {name: find(variable) for name, variable in variables.items()}
        model = response.hsbf.fit(
            X,
            dim=options.dim,
            space=space,
            terms=terms,
            weights=None if options.weights is None else find(options.weights),
            groups=groups if groups in (None, *response.dims) else find(groups),
            cv=read_cv(options.cv, find),
            search=options.search,
            loss=options.loss,
            solver=options.solver,
            align=options.align,
            stamps=options.stamps or next(filter(None, stated), None),
            compute=not options.lazy,
            progress=options.progress,
            seed=options.seed,
        )
        print(model)
        if options.infer:
            model = model.infer(response, X, seed=options.seed, progress=options.progress)
        _save(model, options, variables)


def predict(options: Namespace) -> None:
    """Stream a saved fit's predictions to a file."""
    _check_output(options.output, [options.fit, *options.inputs])
    model = _open_fit(options)
    with on_cluster(options.scheduler), _sources_for(model, options) as inputs:
        X = _predictors(model, options, inputs)
        sizes = {dim: size for x in X.values() for dim, size in x.sizes.items()}
        sizes |= zip(model.domain.dims, model.domain.shape, strict=True)
        chunks = "auto" if 8 * math.prod(sizes.values()) > _most_bytes(options) else None
        result = model.predict(X, extrapolate=options.extrapolate, chunks=chunks)
        _write({result.name or "prediction": result}, options)


def forecast(options: Namespace) -> None:
    """Write a saved inference's forecasts, and any limits and draws, from the history given."""
    _check_output(options.output, [options.fit, *options.inputs])
    if options.last is not None:
        check_count("--last", options.last)
    inference = open_inference(options.fit)
    model, rule = inference.fit, options.extrapolate
    with on_cluster(options.scheduler), _sources_for(model, options) as inputs:
        name = options.response or model.domain.name
        history = _find(inputs, str(name), " Name the observed responses with --response.")
        # The predictors reach beyond the history, so their own times come first.
        found = _predictors(model, options, inputs).values()
        places: list[Any] = [dict(x.coords) for x in found if x.name not in x.coords]
        X = _predictors(model, options, ChainMap(*places, inputs))  # type: ignore[arg-type]
        given = {"history": history, "lead": options.lead, "extrapolate": rule}
        results = {name: inference.forecast(X, **given)}
        if options.level is not None:
            band = inference.prediction_band(X, options.level, **given)
            results |= {f"{name}_{end}": band[end] for end in ("lower", "upper")}
        if options.draws is not None:
            draws = inference.simulate(X, options.draws, seed=options.seed, **given)
            results[f"{name}_draws"] = draws
        if options.last:
            time, result = inference._forecaster.training.time_axis.name, results[name]
            dims = result[time].dims if time in result.coords else result.dims
            last = {[d for d in dims if d not in model.domain.dims][-1]: slice(-options.last, None)}
            results = {key: values.isel(last) for key, values in results.items()}
        _write(results, options)


def show(options: Namespace) -> None:
    """Print a saved fit's summary, without reading large components."""
    print(_open_fit(options))


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    _report("warning", message)


def _report(kind: str, message: object) -> None:
    print(f"hsfd: {kind}:", *(str(message) or repr(message)).split(), file=sys.stderr)


def _most_bytes(options: Namespace) -> int:
    """Return the size up to which an array is simply loaded, which spares starting a scheduler."""
    return 0 if vars(options).get("scheduler") or vars(options).get("lazy") else budgets.LOAD_BYTES


def _open_fit(options: Namespace) -> Fit:
    is_large = options.fit.stat().st_size > _most_bytes(options)
    return open_fit(options.fit, chunks="auto" if is_large else None)


@contextmanager
def _sources(paths: Sequence[Path], options: Namespace) -> Iterator[Sources]:
    with ExitStack() as closing:
        yield Sources(paths, options.dim or (), options.stamps, _most_bytes(options), closing)


def _sources_for(model: Fit, options: Namespace) -> AbstractContextManager[Sources]:
    if options.dim is None and isinstance(model.training.dim, tuple):
        options.dim = model.training.dim
    return _sources(options.inputs, options)


def _predictors(
    model: Fit, options: Namespace, inputs: Mapping[str, xr.DataArray]
) -> dict[str, xr.DataArray]:
    """Find each predictor under the name given, the one that it was fitted from, or its own."""
    given, needed = _read_variables(options.predictors), model.predictors
    if unknown := [name for name in given if name not in needed]:
        raise ValueError(f"The fit has no predictor {unknown[0]!r}. Choose from {needed}.")
    X, remembered = {}, json.loads(read_attrs(options.fit).get(_VARIABLES_ATTR, "{}"))
    for name in needed:
        usual = remembered.get(name)
        variable = given.get(name, usual if usual in inputs else name)
        X[name] = _find(inputs, variable, f" Name another with --predictor {name}=VARIABLE.")
    return X


def _write(results: Mapping[Any, xr.DataArray], options: Namespace) -> None:
    save_results(results, options.output, attrs={"history": options.history})
    print(f"Wrote {options.output}")


def _save(model: Fit | Inference, options: Namespace, variables: Mapping[str, str]) -> None:
    attrs = {"history": options.history, _VARIABLES_ATTR: json.dumps(variables)}
    save_model(model, options.output, attrs=attrs)
    print(f"\nWrote {options.output}")


def _is_demo(path: Path) -> bool:
    try:
        return str(read_attrs(path).get("history")).startswith("hsfd demo")
    except ValueError:
        return False


def _check_output(output: Path, inputs: Sequence[Path]) -> None:
    """Refuse, before any work, an output that is misnamed, cannot be written, or is an input."""
    if (suffix := output.suffix.lower()) not in _NETCDF_SUFFIXES and not suffix[1:].isdecimal():
        raise ValueError(
            f"The output is netCDF, which {str(output)!r} would hide. Name it "
            f"{str(output.with_suffix('.nc'))!r}, and convert it afterwards."
        )
    target = destination(output)
    for path in inputs:
        if target.exists() and target.samefile(path):
            raise ValueError(
                f"The output {str(output)!r} is the input {str(path)!r}, which would be "
                "overwritten. Choose another --output."
            )


def _read_variables(items: Sequence[str]) -> dict[str, str]:
    """Map each predictor to its variable, from ``NAME`` and ``NAME=VARIABLE`` items."""
    variables: dict[str, str] = {}
    for name, _, variable in (item.partition("=") for item in items):
        if name in variables:
            raise ValueError(f"--predictor gives {name!r} twice. Rename one: NAME=VARIABLE.")
        variables[name] = variable or name
    return variables


def _find(sources: Mapping[str, xr.DataArray], name: str, remedy: str = "") -> xr.DataArray:
    if name not in sources:
        raise ValueError(f"The files have no variable {name!r}, only {list(sources)}.{remedy}")
    return sources[name]
