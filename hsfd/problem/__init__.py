"""What is to be fitted: a response matched to its predictors, and how its samples are related."""

from hsfd.problem.cell_estimator import CellEstimator, out_of_fold_residuals
from hsfd.problem.problem import Problem, invalid_response, read_cell_weights, undetermined
from hsfd.problem.records import CellModel, Records

__all__ = [
    "CellEstimator",
    "CellModel",
    "Problem",
    "Records",
    "invalid_response",
    "out_of_fold_residuals",
    "read_cell_weights",
    "undetermined",
]
