"""Fitted trees with the names and conventions of R: `hclust` for any metric, and Algorithm CGR."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import pandas as pd

from genecourse.arrays import Floats, Ints, convert_to_matrix
from genecourse.data.table import TimeCourse
from genecourse.errors import InputError, OptionError, check_choice
from genecourse.hierarchy import partitions
from genecourse.hierarchy.cgr_distance import build_cgr_space, compute_term_matrices
from genecourse.hierarchy.distances import Space, build_metric_space
from genecourse.hierarchy.linkage import build_tree
from genecourse.hierarchy.validation import compute_validation_scores
from genecourse.options import R_LINKAGES

DEFAULT_MAX_VALIDATION_K = 50


class Fit:
    """A hierarchical clustering of genes, as returned by `hclust`.

    Attributes
    ----------
    linkage : ndarray of shape (n_genes - 1, 4)
        The linkage matrix in SciPy's layout, with R's heights.

    Examples
    --------
    >>> import genecourse as gc
    >>> fit = gc.hclust([[0], [1], [5]], "single")
    >>> fit
    Fit(3 genes, single linkage)
    >>> fit.linkage
    array([[0., 1., 1., 2.],
           [2., 3., 4., 3.]])
    """

    def __init__(self, space: Space, linkage: str) -> None:
        self._space, self._linkage_name = space, linkage
        self.linkage = build_tree(space, R_LINKAGES[linkage])

    def cut(self, k: int | None = None, *, height: float | None = None) -> Ints:
        """Cut the tree into clusters, as R's ``cutree`` does.

        Parameters
        ----------
        k : int, optional
            The number of clusters. There are exactly `k`, even if heights are tied or inverted.
        height : float, optional
            Instead of `k`: cut just before the first merge above this height.

        Returns
        -------
        ndarray of shape (n_genes,)
            The cluster of each gene, numbered from 1 in order of first appearance.

        Examples
        --------
        >>> import genecourse as gc
        >>> fit = gc.hclust([[0], [1], [5]], "single")
        >>> fit.cut(2), fit.cut(height=0.5)
        (array([1, 1, 2]), array([1, 2, 3]))
        """
        if k is not None and height is None:
            return partitions.cut_tree(self.linkage, k)
        if k is None and height is not None:
            return partitions.cut_at_height(self.linkage, height)
        raise OptionError(f"Pass either k or height; got k={k!r} and height={height!r}.")

    def leaf_order(self) -> Ints:
        """Return the order of the genes in the dendrogram.

        Returns
        -------
        ndarray of shape (n_genes,)
            Zero-based row indices, from left to right.

        Examples
        --------
        >>> import genecourse as gc
        >>> gc.hclust([[0], [1], [5]]).leaf_order()
        array([2, 0, 1])
        """
        return partitions.compute_leaf_order(self.linkage)

    def to_r(self) -> partitions.RTree:
        """Convert the tree to the components of R's ``hclust`` object.

        Returns
        -------
        RTree
            A named tuple of ``merge`` (n_genes - 1, 2), ``height`` (n_genes - 1,) and ``order``
            (n_genes,), with one-based indices.

        Examples
        --------
        >>> import genecourse as gc
        >>> gc.hclust([[0], [1], [5]]).to_r().order
        array([3, 1, 2])
        """
        return partitions.to_r_tree(self.linkage)

    def validation(self, ks: Iterable[int] | None = None) -> pd.DataFrame:
        """Compute the validation scores of Algorithm CGR for several numbers of clusters.

        Parameters
        ----------
        ks : iterable of int, optional
            The numbers of clusters, each from 2 to the number of genes. By default, 2 to 50.

        Returns
        -------
        DataFrame of shape (len(ks), 6)
            The columns ``k``, ``sum_within`` (the maximum sum of the distances within a cluster),
            ``min_between`` (the minimum distance between genes of different clusters),
            ``mean_between`` (the minimum mean distance between two clusters), ``vd1``
            (``sum_within / min_between``) and ``vd2`` (``sum_within / mean_between``).

        Examples
        --------
        >>> import genecourse as gc
        >>> gc.hclust([[0], [1], [5]]).validation([2]).round(2)
           k  sum_within  min_between  mean_between   vd1   vd2
        0  2         1.0          4.0           4.5  0.25  0.22
        """
        if ks is None:
            ks = range(2, min(DEFAULT_MAX_VALIDATION_K, len(self._space)) + 1)
        return compute_validation_scores(self._space, self.linkage, ks)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._space):,} genes, {self._linkage_name} linkage)"


class CgrDistances(NamedTuple):
    """The distance matrices of Algorithm CGR.

    Attributes
    ----------
    level, slope : ndarray of shape (n_genes, n_genes)
        D and S of the paper's equations 1 and 2, not yet divided by their maxima.
    combined : ndarray of shape (n_genes, n_genes)
        The CGR distance, ``w D / max D + (1 - w) S / max S``.
    """

    level: Floats
    slope: Floats
    combined: Floats


class CgrFit(Fit):
    """A `Fit` on the CGR distance, as returned by `cgr`. It adds the method `distances`.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.cgr([[0, 0], [1, 3]], times=[0, 2])
    CgrFit(2 genes, ward.D2 linkage)
    """

    def __init__(self, course: TimeCourse, w: float, linkage: str) -> None:
        super().__init__(build_cgr_space(course.values, course.design, w), linkage)
        self._course = course

    def distances(self) -> CgrDistances:
        """Compute the level, slope and combined distance matrices, which take 24 n² bytes.

        Returns
        -------
        CgrDistances
            A named tuple of ``level``, ``slope`` and ``combined``, each of shape
            (n_genes, n_genes). If any value is missing, ``level`` and ``slope`` are means over the
            terms defined for both genes, or NaN if there is no such term.

        Examples
        --------
        >>> import genecourse as gc
        >>> gc.cgr([[0, 0], [1, 3]], times=[0, 2]).distances().level
        array([[ 0., 10.],
               [10.,  0.]])
        """
        level, slope = compute_term_matrices(self._course.values, self._course.design)
        return CgrDistances(level, slope, self._space.to_matrix())


def cgr(
    values: Any,
    times: Iterable[float] | None = None,
    replicates: Iterable[Any] | None = None,
    conditions: Iterable[Any] | None = None,
    *,
    w: float = 0.5,
    linkage: str = "ward.D2",
) -> CgrFit:
    """Cluster genes by level and slope with Algorithm CGR (Cinar, Ilk and Iyigun 2018).

    Without missing values, memory is linear in the number of genes.

    Parameters
    ----------
    values : array-like of shape (n_genes, n_samples), or TimeCourse
        Expression values, with NaN for missing values.
    times : iterable of float, optional
        The time of each sample, in any order. Required unless `values` is a `TimeCourse`.
    replicates, conditions : iterable, optional
        One label per sample; see `Design`.
    w : float, default 0.5
        The weight of the level term, from 0 (slopes only) to 1 (levels only).
    linkage : str, default "ward.D2"
        A method of R's ``hclust``. The default is that of the authors' R package.

    Returns
    -------
    CgrFit
        The tree, with methods to cut, validate and convert it.

    Raises
    ------
    InputError
        If `values` or the design is invalid.
    OptionError
        If `w` or `linkage` is invalid, or if a design is passed along with a `TimeCourse`.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.cgr([[1, 2, 3], [1, 2, 4], [3, 2, 1]], times=[0, 1, 4]).cut(2)
    array([1, 1, 2])
    """
    check_choice("linkage", linkage, R_LINKAGES)
    if isinstance(values, TimeCourse):
        if not (times is None and replicates is None and conditions is None):
            raise OptionError(
                "values is a TimeCourse, which includes its design. "
                "Omit times, replicates and conditions."
            )
        return CgrFit(values, w, linkage)
    if times is None:
        raise InputError("times is missing. Pass the time of each sample, or a TimeCourse.")
    return CgrFit(TimeCourse(values, times, replicates, conditions), w, linkage)


def hclust(
    values: Any, linkage: str = "ward.D2", metric: str = "euclidean", *, p: float = 2
) -> Fit:
    """Cluster genes hierarchically, as R's ``hclust(dist(values, metric), linkage)`` does.

    Parameters
    ----------
    values : array-like of shape (n_genes, n_samples)
        Expression values, with NaN for missing values. If any value is missing, distances are
        means over the samples observed in both genes (the distance d*).
    linkage : str, default "ward.D2"
        "ward.D2", "ward.D", "single", "complete", "average", "mcquitty", "centroid" or "median".
    metric : str, default "euclidean"
        "euclidean", "sqeuclidean", "maximum", "manhattan", "canberra", "minkowski", "pearson" or
        "spearman".
    p : float, default 2
        The exponent of the Minkowski distance.

    Returns
    -------
    Fit
        The tree, with methods to cut, validate and convert it.

    Raises
    ------
    InputError
        If `values` is not a numeric matrix, or contains an infinite value.
    OptionError
        If `linkage`, `metric` or `p` is invalid.
    TooLargeError
        If a distance matrix is needed and does not fit in memory.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.hclust([[0], [1], [5]], "complete").to_r().merge
    array([[-1, -2],
           [-3,  1]])
    """
    check_choice("linkage", linkage, R_LINKAGES)
    return Fit(build_metric_space(convert_to_matrix(values), metric, p, r_canberra=True), linkage)
