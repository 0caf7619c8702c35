"""Reading predictors and matching them to the samples of a response."""
