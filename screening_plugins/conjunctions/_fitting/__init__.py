"""From a table to gates, and from many searches to a model. Rows come in blocks, here or on Dask."""
