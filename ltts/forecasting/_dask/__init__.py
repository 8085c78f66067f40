"""Dask DataFrames as input. `mapping` imports Dask, so it is imported on use."""
