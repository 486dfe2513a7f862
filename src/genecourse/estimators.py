"""Clustering and imputation as scikit-learn estimators.

A row of `X` is a gene (a sample in scikit-learn's terms), and a column is a biological sample
(a feature).
"""

from typing import Any, Self

import numpy as np

from genecourse.arrays import Floats
from genecourse.data.table import TimeCourse
from genecourse.errors import InputError
from genecourse.imputation.api import fit_imputer
from genecourse.options import DEFAULT_IMPUTATION_METHOD, DEFAULT_METHOD
from genecourse.pipeline.run import cluster
from genecourse.readers.files import import_optional_module

import_optional_module("sklearn", "sklearn", "genecourse.estimators")

from sklearn.base import (  # noqa: E402
    BaseEstimator,
    ClusterMixin,
    OneToOneFeatureMixin,
    TransformerMixin,
)
from sklearn.utils.validation import check_is_fitted, validate_data  # noqa: E402

_VALIDATION_OPTIONS: dict[str, Any] = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
_FORWARDED_PARAMETERS = ("method", "profile", "reference", "period", "values", "scale", "w", "seed")


class _NanTolerantEstimator(BaseEstimator):
    """Base class that declares support for NaN in `X`."""

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


class CourseClustering(ClusterMixin, _NanTolerantEstimator):
    """Cluster the genes of a time course: `genecourse.cluster` as an estimator.

    Parameters
    ----------
    n_clusters : int, optional
        The number of clusters. By default it is selected from the data.
    times : array-like of shape (n_samples,), optional
        The time of each column. By default the columns are one series of evenly spaced times.
    replicates, conditions : array-like of shape (n_samples,), optional
        The replicate and the condition of each column. Both require `times`.
    method, values, scale : str, optional
        As in `genecourse.cluster`.
    profile : {"auto", "difference", "time", "joint"}, default "auto"
        What is clustered if there are several `conditions`, as in `genecourse.cluster`.
    reference : str, optional
        The condition that the others are compared with. By default, one named like a control.
    period : float, optional
        Also fit a rhythm of this period; see ``result_.rhythms``.
    keep_all : bool, default True
        Whether to assign every gene to a cluster, as scikit-learn's clusterers do. If False, flat,
        discordant and weakly expressed genes are excluded, as in `genecourse.cluster`.
    w : float, optional
        As in `genecourse.cluster`.
    seed : int, default 0
        As in `genecourse.cluster`.

    Attributes
    ----------
    labels_ : ndarray of shape (n_genes,)
        The zero-based cluster of each gene, or -1 for an excluded gene.
    n_clusters_ : int
        The number of clusters.
    confidence_ : ndarray of shape (n_genes,)
        The confidence of each assignment, from 0 to 1, or NaN if it was not computed.
    result_ : Result
        The full result, whose cluster numbers are one-based. Its `gene_profiles` are what was
        clustered, and its `profiles` are their means per cluster.

    Examples
    --------
    >>> import numpy as np
    >>> from genecourse.estimators import CourseClustering
    >>> profiles = np.repeat([[0, 3, 1], [0, -2, -3]], [30, 20], axis=0)
    >>> X = np.tile(profiles, 2) + np.random.default_rng(0).normal(0, 0.2, (50, 6))
    >>> clustering = CourseClustering(2, times=[0, 2, 8] * 2, replicates=list("aaabbb"))
    >>> np.bincount(clustering.fit_predict(X)).tolist()
    [30, 20]
    """

    def __init__(
        self,
        n_clusters: int | None = None,
        *,
        times: Any = None,
        replicates: Any = None,
        conditions: Any = None,
        method: str = DEFAULT_METHOD,
        profile: str = "auto",
        reference: str | None = None,
        period: float | None = None,
        values: str = "auto",
        scale: str = "auto",
        keep_all: bool = True,
        w: float | None = None,
        seed: int = 0,
    ) -> None:
        self.n_clusters = n_clusters
        self.times = times
        self.replicates = replicates
        self.conditions = conditions
        self.method = method
        self.profile = profile
        self.reference = reference
        self.period = period
        self.values = values
        self.scale = scale
        self.keep_all = keep_all
        self.w = w
        self.seed = seed

    def fit(self, X: Any, y: Any = None) -> Self:
        """Cluster the rows of `X`.

        Parameters
        ----------
        X : array-like of shape (n_genes, n_samples)
            Expression values. NaN marks a missing value. A DataFrame's index gives the gene ids.
        y : None
            Ignored.

        Returns
        -------
        CourseClustering
            The fitted estimator.
        """
        matrix = validate_data(
            self, X, ensure_min_samples=2, ensure_min_features=2, **_VALIDATION_OPTIONS
        )
        if self.times is None and not (self.replicates is None and self.conditions is None):
            raise InputError(
                "replicates and conditions require times; got times=None. Pass one time for each "
                "column of X."
            )
        times = range(matrix.shape[1]) if self.times is None else self.times
        table = X if hasattr(X, "iloc") else matrix
        course = TimeCourse(table, times, self.replicates, self.conditions)
        options = {name: getattr(self, name) for name in _FORWARDED_PARAMETERS}
        if self.reference is not None:  # Like the labels in `conditions`, it may be a number.
            options["reference"] = str(self.reference)
        if self.keep_all and self.method != "cgr":  # Method "cgr" does not filter genes.
            options |= {"keep_all": True, "min_count": 0}
        self.result_ = cluster(course, self.n_clusters, **options)
        self.labels_ = self.result_.labels - 1
        self.n_clusters_ = self.result_.k
        self.confidence_ = self.result_.genes["confidence"].to_numpy(float, na_value=np.nan)
        return self


class GapImputer(OneToOneFeatureMixin, TransformerMixin, _NanTolerantEstimator):
    """Impute missing values: `genecourse.impute` as a transformer.

    No row or column is dropped: one without observed values remains NaN.

    Parameters
    ----------
    method : {"mixture", "knn", "bpca", "svd", "row-mean", "zero"}, default "mixture"
        The imputation method.
    k, rank : int, optional
        As in `genecourse.impute`.
    weighted, log, censored : bool, optional
        As in `genecourse.impute`.

    Attributes
    ----------
    settings_ : dict
        The method and its options, as given or as selected from the data.

    Examples
    --------
    >>> import numpy as np
    >>> from genecourse.estimators import GapImputer
    >>> imputer = GapImputer("knn", k=1).fit([[1.0, 2.0, 3.0], [7.0, 8.0, 9.0]])
    >>> imputer.transform([[1.5, np.nan, 3.5]])
    array([[1.5, 2. , 3.5]])
    """

    def __init__(
        self,
        method: str = DEFAULT_IMPUTATION_METHOD,
        *,
        k: int | None = None,
        weighted: bool | None = None,
        rank: int | None = None,
        log: bool | None = None,
        censored: bool | None = None,
    ) -> None:
        self.method = method
        self.k = k
        self.weighted = weighted
        self.rank = rank
        self.log = log
        self.censored = censored

    def fit(self, X: Any, y: Any = None) -> Self:
        """Fit the imputation model to `X`.

        Parameters
        ----------
        X : array-like of shape (n_genes, n_samples)
            Expression values. NaN marks a missing value.
        y : None
            Ignored.

        Returns
        -------
        GapImputer
            The fitted transformer.
        """
        matrix = validate_data(self, X, **_VALIDATION_OPTIONS)
        self._imputer = fit_imputer(matrix, **self.get_params())
        self.settings_ = self._imputer.settings
        return self

    def transform(self, X: Any) -> Floats:
        """Impute the missing values of `X` with the fitted model.

        Parameters
        ----------
        X : array-like of shape (n_genes, n_samples)
            Any genes, with the same columns as in `fit`.

        Returns
        -------
        ndarray of shape (n_genes, n_samples)
            An imputed copy of `X`.
        """
        check_is_fitted(self)
        matrix = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        return self._imputer.complete(matrix).values
