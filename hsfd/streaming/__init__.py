"""Passes over the responses, in memory or in chunks: the only part of hsfd that knows Dask."""
