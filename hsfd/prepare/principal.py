"""Functional principal components in any space."""

from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

from hsfd.inputs.labels import Layout, carry_coords
from hsfd.messages import check_count
from hsfd.prepare.raw import describe
from hsfd.spaces.domain import Domain
from hsfd.spaces.principal import Curves
from hsfd.spaces.space import Space

_NEW_NAMES = ("mode", "mean", "modes", "scores", "variance")


def fpca(
    da: xr.DataArray, dim: Hashable, n_components: int, *, space: Space | str = "l2"
) -> xr.Dataset:
    """Find the principal components of curves, fields, densities or compositions.

    Cells that are always missing stay NaN, and a sample with no values gets NaN scores. Any other
    gap is filled by its conditional expectation given the rest of its sample (Yao, Muller and Wang
    2005). Chunked data are read a few times, more if they have gaps, and never held whole.

    Parameters
    ----------
    dim
        The sample dimension, or a tuple of several. All others form the domain.
    n_components
        How many modes; at most the rank of the centred samples.
    space
        A space such as ``Sobolev("hour")``, or ``"l2"``, ``"density"`` or ``"simplex"``.

    Returns
    -------
    xarray.Dataset
        ``mean`` over the domain; ``modes`` (mode, domain), orthonormal in the space and with their
        largest value positive; ``scores`` (dim, mode); and ``variance`` (mode), the scores' mean
        square. Its attribute ``total`` is the variance of all modes together.

    Examples
    --------
    >>> da = xr.DataArray(np.outer([-1, 0, 1], [3, 4]), dims=("day", "slot"))
    >>> da.hsbf.fpca("day", 1).modes.values.round(6)
    array([[0.6, 0.8]])
    """
    check_count("n_components", n_components)
    layout = Layout.of(da, dim)
    if taken := [name for name in _NEW_NAMES if name in da.dims or name in da.coords]:
        raise ValueError(f"{describe(da)} has {taken[0]!r}, a name that fpca adds. Rename it.")
    if not layout.size:
        raise ValueError(f"{describe(da)} is empty along {dim!r}. Select some samples.")
    domain = Domain.of(da, dim, space)
    curves = Curves.on(domain, da, dim, describe(da))
    summary = curves.summarise(np.ones(layout.size))
    used, count = summary.observed_by_sample > 0, int(n_components)
    found = curves.decompose(used * 1.0, count, exactly=True, for_gaps=bool(summary.gappy.any()))
    scores = np.where(used[:, None], found.scores[:, :count], np.nan).reshape(*layout.shape, -1)

    flat = found.vectors[: 1 + count]
    decoded = domain.geometry.decode(flat.reshape(len(flat), -1, domain.geometry.size))
    vectors = decoded.reshape(flat.shape)
    subject, numbers = domain.subject, pd.RangeIndex(1, len(vectors), name="mode")
    mean_attrs = {"long_name": f"mean of {subject}"}
    if domain.units is not None:
        mean_attrs["units"] = domain.units
    mode_attrs = {"long_name": f"principal mode of {subject}"}
    score_attrs = {"long_name": f"principal-component score of {subject}"}
    variance_attrs = {
        "long_name": f"variance along each mode of {subject}",
        # Filled values lack their noise, so the total comes from the observed ones.
        "total": max(summary.variance, float(found.variances[:count].sum())),
    }
    return xr.Dataset(
        {
            "mean": domain.label(vectors[0], {}, name=None, attrs=mean_attrs),
            "modes": domain.label(vectors[1:], {"mode": numbers}, name=None, attrs=mode_attrs),
            "scores": xr.DataArray(
                scores,
                carry_coords([da], layout.dims, load=True),
                (*layout.dims, "mode"),
                attrs=score_attrs,
            ).transpose(*da.dims, "mode", missing_dims="ignore"),
            "variance": ("mode", found.variances[:count], variance_attrs),
        }
    )
