"""Forecasts, prediction bands and draws, from a fit and its training errors."""
