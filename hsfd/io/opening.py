"""From a netCDF file back to a fit or an inference."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from math import prod
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import NDPointIndex, PandasMultiIndex

from hsfd.forecasting.forecaster import Forecaster
from hsfd.inference.inference import Inference
from hsfd.inputs.xarray_internals import NetcdfLock
from hsfd.io.checksums import CELL_CHECKSUMS, checksum, verified
from hsfd.io.format_1 import from_format_1
from hsfd.io.schema import ARRAYS, DESCRIPTION, FORMAT_VERSION, RECORDS, VERSION_ATTR
from hsfd.io.values import Node, decode_value, from_storable
from hsfd.results.fit import Fit
from hsfd.spaces.domain import Domain
from hsfd.streaming.expansion import resolve_chunks

# What following a wrong description, or reading a damaged variable, can raise.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)

# The description says what is a time or an index; xarray would guess.
_UNDECODED: dict[str, Any] = dict.fromkeys(
    (
        "mask_and_scale",
        "decode_times",
        "decode_timedelta",
        "decode_coords",
        "create_default_indexes",
    ),
    False,
)


def open_fit(path: str | PathLike[str], *, chunks: Any = None) -> Fit:
    """Read a saved fit, or that of a saved inference. Nothing in the file is run as code.

    Parameters
    ----------
    path
        A local file.
    chunks
        By default the fit is loaded and the file closed. With ``"auto"``, a size, or a mapping
        from the domain's dimensions to sizes, the components are Dask arrays that read the file
        until `Fit.compute`, and check each chunk as they read it.

    Raises
    ------
    FileNotFoundError
        If there is no such file.
    ValueError
        If the file is not a fit, is damaged, or has a newer format.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "fit.nc"
    >>> x = np.linspace(0, 1, 50)
    >>> xr.DataArray(2 * x, dims="sample").hsbf.fit({"x": x}).to_netcdf(path)
    >>> open_fit(path).predict({"x": [0.25]}).values.round(6)
    array([0.5])
    """
    return _read(path, chunks, with_inference=False)[0]


def open_inference(path: str | PathLike[str]) -> Inference:
    """Read an inference that `Inference.to_netcdf` wrote. Nothing in the file is run as code.

    It is loaded, and the file closed. The errors are those of `open_fit`.

    Examples
    --------
    >>> path = getfixture("tmp_path") / "inference.nc"
    >>> X = {"x": np.linspace(0, 1, 50)}
    >>> da = xr.DataArray(np.sin(99 * X["x"]), dims="sample")
    >>> da.hsbf.fit(X).infer(da, X).to_netcdf(path)
    >>> open_inference(path).simulate({"x": [0.25]}, draws=3).shape
    (3, 1)
    """
    fit, parts = _read(path, None, with_inference=True)
    with _reporting_damage(Path(path)):
        forecaster = Forecaster(fit, parts["training_errors"])
        pilot, in_areas = parts["series_fit"], parts["area_errors"]
        return Inference(fit, pilot, forecaster, in_areas, parts["draws"], parts["seed"])


def _read(path: str | PathLike[str], chunks: Any, *, with_inference: bool) -> tuple[Fit, Node]:
    """Return the fit in a file, and the parts of its inference if they are wanted."""
    file = Path(path).expanduser().absolute()
    with NetcdfLock(), ExitStack() as closing:
        dataset = closing.enter_context(_open(file))
        version = _version(dataset, file)
        with _reporting_damage(file):
            description = _description(dataset, version, with_inference)
            if with_inference and "inference" not in description:
                raise ValueError(
                    f"{str(file)!r} holds a fit, but no inference. Save one with "
                    "fit.infer(da, X).to_netcdf(path), or with 'hsfd fit --infer'."
                )
            wanted = description["inference"] if with_inference else {}
            inference = {key: _rebuild(node, dataset) for key, node in wanted.items()}
            parts = _fields(description["fit"], dataset)
            names, domain = parts.pop("coefficients"), parts["domain"]
            grids = [(), *(effect.shape for effect in parts["effects"])]
            grids += [(effect.own_ends,) for effect in parts["effects"] if effect.own_ends]
            for name, shape in zip(names, grids, strict=True):
                _check_shape(dataset.variables[name], shape, domain)
            by_cell = description["checksums"]["by_cell"]
            stored = {name: dataset.variables[name] for name in by_cell or names}
        if chunks is not None:
            stored = _chunked(stored, names[0], domain, sum(map(prod, grids)), chunks)
        with _reporting_damage(file):
            # Loaded now, so that another fit that takes the file's place cannot pass for it.
            expected = dataset.variables[CELL_CHECKSUMS].load() if by_cell else ()
            for name, sums in zip(by_cell, expected, strict=True):
                complaint = _damaged(file, f"{name!r} fails its checksum")
                stored[name] = verified(stored[name], sums, complaint)
            rows = [_rows(stored[name], domain) for name in names]
            fit = Fit(coefficients=np.concatenate(rows), **parts)
            repr(fit)  # touches every part, so that one of the wrong type shows now
        if chunks is not None:
            closing.pop_all()
    return fit, inference


def read_attrs(path: str | PathLike[str]) -> dict[str, Any]:
    """Return the global attributes of a saved fit."""
    with NetcdfLock(), _open(Path(path)) as dataset:
        return dict(dataset.attrs)


def _open(file: Path) -> xr.Dataset:
    file.open("rb").close()  # the usual errors for a missing or forbidden file
    try:
        return xr.open_dataset(file, engine="netcdf4", cache=False, lock=NetcdfLock(), **_UNDECODED)
    except (OSError, *_DAMAGE) as error:
        raise ValueError(
            f"Cannot read {str(file)!r} as a fit: it is truncated, damaged or not a netCDF file "
            f"({getattr(error, 'strerror', error)}). Copy it again, or save the fit again."
        ) from error


def _version(dataset: xr.Dataset, file: Path) -> int:
    version = dataset.attrs.get(VERSION_ATTR)
    if not isinstance(version, Integral) or int(version) < 1:
        raise ValueError(
            f"{str(file)!r} is a netCDF file but not an hsfd fit: it has no valid {VERSION_ATTR}. "
            "Give a file from fit.to_netcdf(), and open data with xarray."
        )
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{str(file)!r} has format version {version}, newer than this hsfd reads "
            f"({FORMAT_VERSION}). Upgrade hsfd."
        )
    return int(version)


@contextmanager
def _reporting_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if repr(str(file)) in str(error):  # it is worded already
            raise
        raise ValueError(_damaged(file, f"{type(error).__name__}: {error}")) from error


def _damaged(file: Path, reason: str) -> str:
    return (
        f"The fit in {str(file)!r} is damaged or was edited ({reason}). Copy it again, or save "
        "the fit again."
    )


def _description(dataset: xr.Dataset, version: int, with_inference: bool) -> Node:
    """Read the description in the current format, and load all that has one checksum."""
    text = dataset.variables[DESCRIPTION].compute()
    if version == 1:
        return from_format_1(text.data.item())
    if checksum(text) != text.attrs.get("crc32"):
        raise ValueError("the description fails its checksum")
    description = json.loads(text.data.item())
    for name, expected in description["checksums"]["whole"].items():
        is_wanted = with_inference or name != ARRAYS
        if is_wanted and checksum(dataset.variables[name].load()) != expected:
            raise ValueError(f"{name!r} fails its checksum")
    return description


def _rebuild(node: Node, dataset: xr.Dataset) -> Any:
    """Return what a part of the description stands for, given the file without decoding."""
    match node:
        case list():
            return tuple(_rebuild(item, dataset) for item in node)
        case {"kind": "domain"}:
            return _domain(node, dataset)
        case {"kind": "labelled_array"}:
            values, coords = _variable(node["data"], dataset), _coords(node["coords"], dataset)
            name = decode_value(node["name"])
            return xr.DataArray(values.data, coords, values.dims, name, values.attrs)
        case {"kind": "table", "columns": columns, "first": first}:
            table = pd.DataFrame(dict(_rebuild(columns, dataset)))
            return table.set_axis(pd.RangeIndex(first, first + len(table), name=node["index"]))
        case {"kind": "array", "start": start, "shape": shape, "layout": layout}:
            laid = np.frombuffer(dataset.variables[ARRAYS].data, node["dtype"], prod(shape), start)
            return laid.reshape(shape).transpose(np.argsort(layout))
        case {"kind": "numbers", "variable": name}:
            return dataset.variables[name].to_numpy()
        case {"kind": kind}:
            return RECORDS[kind].build(**_fields(node, dataset))
        case {"variable": _}:
            return _variable(node, dataset).data
    return decode_value(node)


def _fields(record: Node, dataset: xr.Dataset) -> dict[str, Any]:
    fields = RECORDS[record["kind"]].fields
    return {fields[key]: _rebuild(part, dataset) for key, part in record.items() if key != "kind"}


def _variable(node: Node, dataset: xr.Dataset) -> xr.Variable:
    values = from_storable(dataset.variables[node["variable"]], node)
    return xr.Variable(decode_value(node["dims"]), values, decode_value(node["attrs"]))


def _coords(node: Node, dataset: xr.Dataset) -> xr.Coordinates:
    named = {decode_value(entry["name"]): entry for entry in node["variables"]}
    found = xr.Dataset(coords={name: _variable(entry, dataset) for name, entry in named.items()})
    for names in decode_value(node["stacks"]):
        found = found.assign_coords(
            _stacked({name: found.variables[name] for name in names}, named)
        )
    for names in decode_value(node["points"]):
        found = found.drop_indexes(names, errors="ignore").set_xindex(names, NDPointIndex)
    for name, entry in named.items():
        if entry["indexed"] and name not in found.xindexes and found[name].ndim == 1:
            found = found.set_xindex([name])
    return found.coords


def _stacked(labels: Mapping[Any, xr.Variable], nodes: Node) -> xr.Coordinates:
    """Join coordinates in a MultiIndex, on the levels that were saved with them."""
    stack = PandasMultiIndex.from_variables(labels, options={})
    levels: list[Any] = []
    codes: list[Any] = []
    for name, used in zip(labels, stack.index.levels, strict=True):
        whole = decode_value(nodes[name].get("levels")) or used
        levels.append(pd.Index(list(whole), dtype=used.dtype, tupleize_cols=False))
        codes.append(levels[-1].get_indexer(stack.index.get_level_values(name)))
    index = pd.MultiIndex(levels, codes, names=list(labels))
    stack = PandasMultiIndex(index, stack.dim, {name: v.dtype for name, v in labels.items()})
    variables = stack.create_variables(labels)
    return xr.Coordinates(variables, dict.fromkeys(variables, stack))


def _domain(node: Node, dataset: xr.Dataset) -> Domain:
    dims, sample = dict(decode_value(node["dims"])), object()
    values = np.broadcast_to(0.0, (1, *(dataset.sizes[dim] for dim in dims.values())))
    name, attrs = decode_value(node["name"]), decode_value(node["attrs"])
    like = xr.DataArray(values, _coords(node["coords"], dataset), (sample, *dims), name, attrs)
    return Domain.of(like, sample, _rebuild(node["space"], dataset))


def _check_shape(variable: xr.Variable, leading: tuple[int, ...], domain: Domain) -> None:
    expected = (*leading, *(domain.shape[domain.dims.index(dim)] for dim in domain.order))
    if variable.shape != expected or variable.dtype.kind != "f":
        raise ValueError(f"expected floats of shape {expected} along {variable.dims}")


def _chunked(
    stored: Mapping[str, xr.Variable], intercept: str, domain: Domain, rows: int, chunks: Any
) -> dict[Any, xr.Variable]:
    """Cut all variables alike, along the domain only: a prediction needs all rows of a cell."""
    wanted = chunks if isinstance(chunks, Mapping) else dict.fromkeys(domain.order, chunks)
    if unknown := [dim for dim in wanted if dim not in domain.order]:
        raise ValueError(
            f"chunks names {unknown[0]!r}, but the fit's domain has the dimensions {domain.order}."
        )
    like = stored[intercept]
    sizes = (-1, *(wanted.get(dim, "auto") for dim in domain.order))
    _, *cuts = resolve_chunks(sizes, (rows, *like.shape))
    whole, along = xr.Dataset(stored), dict(zip(like.dims, cuts, strict=True))
    return dict(whole.chunk(dict.fromkeys(whole.dims, -1) | along).variables)


def _rows(variable: xr.Variable, domain: Domain) -> Any:
    """Turn ``(*axes, *domain.order)`` into ``(points, *domain.shape)``."""
    count = variable.ndim - len(domain.order)
    axes = [*range(count), *(count + domain.order.index(dim) for dim in domain.dims)]
    return variable.data.transpose(axes).reshape(-1, *domain.shape)
