"""Passes over the responses, in memory or in chunks: the only part of hsfd that knows Dask.

A pass reads `responses` once. It cuts the domain into tiles and the samples into slabs, and applies
a reduction to the `blocks` of each. `passes` runs one; `first_pass` is the one that starts a fit.
The modules named ``dask_*`` are imported only when the data are in chunks.
"""
