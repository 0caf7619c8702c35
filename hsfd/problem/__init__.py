"""What is to be fitted: a response matched to its predictors, and how its samples are related."""

from hsfd.problem.problem import Problem, invalid_response, read_cell_weights, undetermined

__all__ = ["Problem", "invalid_response", "read_cell_weights", "undetermined"]
