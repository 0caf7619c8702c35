"""Reading predictors and matching them to the samples of a response."""

from hsfd.inputs.alignment import Samples, match_samples, match_values, read_samples
from hsfd.inputs.predictors import Predictor, parse_dates, read_predictor
from hsfd.inputs.stamps import Align, Alignment, Stamps

__all__ = [
    "Align",
    "Alignment",
    "Predictor",
    "Samples",
    "Stamps",
    "match_samples",
    "match_values",
    "parse_dates",
    "read_predictor",
    "read_samples",
]
