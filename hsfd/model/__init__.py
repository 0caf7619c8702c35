"""The labelled estimator: from a DataArray and predictors to a `Fit`, and back."""
