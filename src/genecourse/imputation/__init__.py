"""Imputation of missing values.

`api` holds the public functions, and `imputer` the steps that all methods have in common. The
methods are in `mixture` (the default), `knn` and `low_rank`; each is imported on first use.
`overview` summarises the missing values of a table, and `comparison` scores the methods on it.
"""
