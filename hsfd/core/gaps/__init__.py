"""Responses with gaps: each cell gets the fit on the samples observed in that cell."""

from hsfd.core.gaps.determinacy import parameters
from hsfd.core.gaps.filling import fill_gaps
from hsfd.core.gaps.solver import GapSolver

__all__ = ["GapSolver", "fill_gaps", "parameters"]
