"""Seeded generators with a known truth, and the two real data sets of Jeon and Park (2020)."""

from hsfd.datasets.generated import field, generation_mix, load_curves
from hsfd.datasets.published import election, electricity
from hsfd.datasets.scenarios import SCENARIOS, densities

__all__ = [
    "SCENARIOS",
    "densities",
    "election",
    "electricity",
    "field",
    "generation_mix",
    "load_curves",
]
