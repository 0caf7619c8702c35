"""From a netCDF file back to a fit."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from hsfd.files.description import rebuild
from hsfd.files.layout import DESCRIPTION, FORMAT_VERSION, VERSION_ATTR
from hsfd.files.locking import NetcdfLock
from hsfd.model.fit import Fit
from hsfd.passes.storage import resolve_chunks
from hsfd.spaces import Domain

# What following a wrong description, or reading a damaged variable, can raise.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)
# The description says what is a time; xarray would guess from the units.
_UNDECODED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "decode_coords"), False
)


def open_fit(path: str | PathLike[str], *, chunks: Any = None) -> Fit:
    """Read a fit that `Fit.to_netcdf` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path
        A local file.
    chunks
        By default the fit is loaded and the file closed. With ``"auto"``, a size, or a mapping
        from the domain's dimensions to sizes, the components are Dask arrays that read the file
        until `Fit.compute`.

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
    file = Path(path).expanduser().absolute()
    with NetcdfLock(), ExitStack() as closing:
        dataset = closing.enter_context(_open(file))
        _check_version(dataset, file)
        with _reporting_damage(file):
            description = json.loads(dataset.variables[DESCRIPTION].to_numpy().item())
            names = description.pop("coefficients")
            parts = {key: rebuild(node, dataset) for key, node in description.items()}
            domain = parts["domain"]
            leading = [(), *(effect.shape for effect in parts["effects"])]
            for name, shape in zip(names, leading, strict=True):
                _check_shape(dataset.variables[name], shape, domain)
        stored = dataset[names]
        if chunks is not None:
            stored = _chunked(stored, names[0], domain, sum(map(np.prod, leading)), chunks)
        with _reporting_damage(file):
            rows = [_rows(stored.variables[name], domain) for name in names]
            fit = Fit(coefficients=np.concatenate(rows), **parts)
            repr(fit)  # touches every part, so that one of the wrong type shows now
        if chunks is not None:
            closing.pop_all()
    return fit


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


def _check_version(dataset: xr.Dataset, file: Path) -> None:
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


@contextmanager
def _reporting_damage(file: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise ValueError(
            f"The fit in {str(file)!r} is damaged or was edited ({type(error).__name__}: {error}). "
            "Copy it again, or save the fit again."
        ) from error


def _check_shape(variable: xr.Variable, leading: tuple[int, ...], domain: Domain) -> None:
    expected = (*leading, *(domain.shape[domain.dims.index(dim)] for dim in domain.order))
    if variable.shape != expected or variable.dtype.kind != "f":
        raise ValueError(f"expected floats of shape {expected} along {variable.dims}")


def _chunked(
    stored: xr.Dataset, intercept: str, domain: Domain, rows: int, chunks: Any
) -> xr.Dataset:
    """Cut all variables alike, along the domain only: a prediction needs all rows of a cell."""
    wanted = chunks if isinstance(chunks, Mapping) else dict.fromkeys(domain.order, chunks)
    if unknown := [dim for dim in wanted if dim not in domain.order]:
        raise ValueError(
            f"chunks names {unknown[0]!r}, but the fit's domain has the dimensions {domain.order}."
        )
    like = stored.variables[intercept]
    sizes = (-1, *(wanted.get(dim, "auto") for dim in domain.order))
    _, *cuts = resolve_chunks(sizes, (int(rows), *like.shape))
    return stored.chunk(dict.fromkeys(stored.dims, -1) | dict(zip(like.dims, cuts, strict=True)))


def _rows(variable: xr.Variable, domain: Domain) -> Any:
    """Turn ``(*axes, *domain.order)`` into ``(points, *domain.shape)``."""
    count = variable.ndim - len(domain.order)
    axes = [*range(count), *(count + domain.order.index(dim) for dim in domain.dims)]
    return variable.data.transpose(axes).reshape(-1, *domain.shape)
