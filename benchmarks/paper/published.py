"""Figures quoted from Jeon and Park (2020), Annals of Statistics 48(5)."""

from typing import NamedTuple


class Case(NamedTuple):
    """A row of Tables 1 and 2."""

    scenario: str
    d: int
    n: int


class Row(NamedTuple):
    """Table 1 (minutes, percent, MSPE of the full search over CBS), then Table 2 (MSPE x 1000)."""

    cbs_minutes: float
    full_minutes: float
    agreement: int
    error_ratio: float | None
    sbf: float
    nw: float
    knn: float


SIMULATIONS = {
    Case("additive", 2, 100): Row(0.02, 0.07, 97, 1.00, 0.1422, 0.2573, 0.2660),
    Case("additive", 2, 400): Row(0.38, 1.29, 99, 0.99, 0.1020, 0.1310, 0.1377),
    Case("additive", 3, 100): Row(0.06, 2.71, 94, 1.02, 0.1698, 0.6862, 0.7017),
    Case("additive", 3, 400): Row(1.41, 65.12, 97, 1.00, 0.1060, 0.2834, 0.2963),
    Case("interaction", 2, 100): Row(0.02, 0.07, 100, None, 0.1879, 0.2541, 0.2658),
    Case("interaction", 2, 400): Row(0.39, 1.29, 100, None, 0.1409, 0.1345, 0.1458),
    Case("interaction", 3, 100): Row(0.06, 2.72, 94, 0.98, 0.3308, 0.8287, 0.8435),
    Case("interaction", 3, 400): Row(1.38, 66.16, 93, 0.99, 0.2360, 0.3258, 0.3406),
    Case("single-index", 2, 100): Row(0.02, 0.06, 91, 1.00, 0.1143, 0.1367, 0.1440),
    Case("single-index", 2, 400): Row(0.34, 1.17, 98, 1.01, 0.1010, 0.1067, 0.1096),
    Case("single-index", 3, 100): Row(0.05, 2.34, 83, 1.00, 0.1580, 0.2856, 0.2970),
    Case("single-index", 3, 400): Row(1.27, 58.62, 99, 1.00, 0.1299, 0.1558, 0.1628),
}

ELECTRICITY = {
    "B-SBF with CBS": 315.54,
    "Additive splines (pffr)": 355.46,
    "Multiple-index model": 355.64,
    "k-NN": 361.99,
    "Nadaraya-Watson": 425.19,
    "Linear model": 704.90,
}

ELECTION = {
    "B-SBF with CBS": 0.82,
    "Alpha regression": 1.07,
    "Kullback-Leibler regression": 1.07,
    "Dirichlet regression": 1.07,
    "Least-squares logit": 1.08,
}
