"""Seeded generators with a known truth, and real data sets from public files."""

from hsfd.datasets.generated import field, generation_mix, load_curves
from hsfd.datasets.korea import election, electricity
from hsfd.datasets.records import canada, hadisst, ipsl, ontario, victoria
from hsfd.datasets.scenarios import SCENARIOS, densities

__all__ = [
    "SCENARIOS",
    "canada",
    "densities",
    "election",
    "electricity",
    "field",
    "generation_mix",
    "hadisst",
    "ipsl",
    "load_curves",
    "ontario",
    "victoria",
]
