"""The two real data sets of Jeon and Park (2020)."""

import pandas as pd
import xarray as xr

from hsfd.datasets.files import FILES, Cache

_REFERENCE = "Jeon and Park (2020), Additive regression with Hilbertian responses, Ann. Statist."

# The file's headers are in Korean, so its columns are taken by position.
_VOTE_COLUMNS = {
    2: "district",
    3: "province",
    4: "ballot",
    8: "age",
    9: "education",
    10: "housing_price",
    11: "insurance_premium",
    12: "share",
}

_DISTRICT_ATTRS = {
    "age": {"long_name": "mean age of voters", "units": "years"},
    "education": {"long_name": "mean length of voters' education", "units": "years"},
    "housing_price": {"long_name": "mean housing price per square metre"},
    "insurance_premium": {"long_name": "mean national health insurance premium"},
}

_CANDIDATES_BY_BALLOT = {1: "Moon Jae-in", 2: "Hong Joon-pyo", 3: "Ahn Cheol-soo"}


def electricity(*, cache: Cache = None) -> xr.Dataset:
    """Korean households' mean daily electricity curve in each month of 2008 to 2016.

    The data are by KOSIS and the Korea Meteorological Administration, as published by Jeon and
    Park. They are read from ``$HSFD_DATA/paper`` if that variable is set, and otherwise
    downloaded once and checked against their SHA-256. Needs ``pip install ".[datasets]"``.

    Parameters
    ----------
    cache : path, optional
        The folder for downloads. By default it is the user's cache folder.

    Returns
    -------
    xarray.Dataset
        The response ``consumption`` (month, hour), unsmoothed and with a daily mean near
        1000, and the predictors ``temperature`` and ``cloudiness`` (month).

    Examples
    --------
    >>> electricity().consumption.shape  # doctest: +SKIP
    (108, 24)
    """
    curves = pd.read_excel(FILES["electricity.xlsx"].fetch(cache), index_col=0).T
    months = pd.to_datetime(curves.index, format="%Y. %m")

    def weather(name: str, **attrs: str) -> xr.Variable:
        table = pd.read_excel(FILES[f"{name}.xlsx"].fetch(cache), index_col=0)
        table.index = pd.to_datetime(table.index, format="%Y-%m")
        return xr.Variable("month", table[name].loc[months].to_numpy(float), attrs)

    return xr.Dataset(
        {
            "consumption": (
                ("month", "hour"),
                curves.to_numpy(float),
                {"long_name": "household consumption relative to the daily mean", "units": "1e-3"},
            ),
            "temperature": weather("temperature", long_name="mean temperature", units="degC"),
            "cloudiness": weather("cloudiness", long_name="mean amount of cloud"),
        },
        coords={
            "month": months.to_numpy(),
            "hour": ("hour", curves.columns.to_numpy(int), {"long_name": "hour of the day"}),
        },
        attrs={
            "title": "Household electricity consumption and weather in Korea, 2008-2016",
            "source": "Korean Statistical Information Service (KOSIS) and Korea Meteorological "
            "Administration, via github.com/jeong-min-jeon/Add-Reg-Hilbert-Res",
            "references": _REFERENCE,
        },
    )


def election(*, cache: Cache = None) -> xr.Dataset:
    """Vote shares in the 250 districts of Korea's 2017 presidential election.

    The data are by OhmyNews, and are found or downloaded into `cache` as for `electricity`.

    Returns
    -------
    xarray.Dataset
        The response ``share`` (district, candidate), among the three leading candidates, and the
        predictors ``age``, ``education``, ``housing_price`` and ``insurance_premium`` (district).

    Examples
    --------
    >>> election().share.shape  # doctest: +SKIP
    (250, 3)
    """
    rows = pd.read_csv(
        FILES["170509_Elec_Data-utf8.csv"].fetch(cache),
        header=0,
        usecols=list(_VOTE_COLUMNS),
        names=list(_VOTE_COLUMNS.values()),
    )
    districts = rows.drop_duplicates("district").set_index("district")
    by_ballot = rows.pivot(index="district", columns="ballot", values="share")
    shares = by_ballot.loc[districts.index, list(_CANDIDATES_BY_BALLOT)].to_numpy(float)
    return xr.Dataset(
        {
            "share": (
                ("district", "candidate"),
                shares / shares.sum(axis=1, keepdims=True),
                {"long_name": "share of the votes for the three leading candidates", "units": "1"},
            ),
            **{
                name: ("district", districts[name].to_numpy(float), attrs)
                for name, attrs in _DISTRICT_ATTRS.items()
            },
        },
        coords={
            "district": districts.index.to_numpy(object),
            "province": ("district", districts["province"].to_numpy(object)),
            "candidate": list(_CANDIDATES_BY_BALLOT.values()),
        },
        attrs={
            "title": "The 2017 presidential election in Korea, by district",
            "source": "OhmyNews, github.com/OhmyNews/2017-Election",
            "references": _REFERENCE,
        },
    )
