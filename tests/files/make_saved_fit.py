"""Write the saved fit of the current format version: python tests/files/make_saved_fit.py

Run it once for each new version. The files of earlier versions stay, to show that they still open.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

import hsfd
from hsfd.files.layout import FORMAT_VERSION


def main():
    rng = np.random.default_rng(0)
    time = pd.date_range("2001-01-01", periods=80, freq="10D")
    x, group = rng.permutation(np.linspace(0, 4, 80)), np.tile(["a", "b"], 40)
    # Local linear smoothing gives back a linear truth exactly, so the tests know every value.
    values = (
        np.outer(x, [1, 2, 3])
        + np.outer(group == "b", [10, 20, 30])
        + np.outer((time - time[0]).days, [0.01, 0, -0.01])
    )
    da = xr.DataArray(values, {"time": time, "depth": [0, 5, 20]}, name="t", attrs={"units": "K"})
    X = {"x": x, "group": group, "trend": da.time, "season": da.time}
    terms = {
        "x": hsfd.Smooth([2.0, 3.0], degree=1, grid=9),
        "trend": hsfd.Linear(),
        "season": hsfd.Periodic("year", pd.Timedelta("120D"), degree=0, grid=8),
    }
    fit = da.hsbf.fit(X, terms=terms, cv=4, align="day")
    fit.to_netcdf(Path(__file__).with_name(f"format_{FORMAT_VERSION}.nc"))


if __name__ == "__main__":
    main()
