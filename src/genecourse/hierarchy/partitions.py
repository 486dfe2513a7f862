"""Cut and convert linkage matrices, and score the agreement between two clusterings.

Trees are linkage matrices in SciPy's layout: of n leaves, row i merges two nodes into node n + i.
No function recurses, so trees may have any depth, and none needs a compiled kernel.
"""

import heapq
from collections import Counter
from typing import Any, NamedTuple, Self

import numpy as np

from genecourse.arrays import Floats, Ints
from genecourse.errors import InputError, OptionError, check_fraction, check_integer

# The defaults of de Brevern et al. (2004): the fraction of genes in K^algo, and f in CPP_f.
K_ALGO_GENE_FRACTION = 0.8
CPP_F_MAX_CLUSTERS = 5


class RTree(NamedTuple):
    """The components of R's ``hclust`` object.

    Attributes
    ----------
    merge : ndarray of shape (n_genes - 1, 2)
        The children of each merge: -i for gene i, and j for merge j. Both are one-based.
    height : ndarray of shape (n_genes - 1,)
        The height of each merge.
    order : ndarray of shape (n_genes,)
        One-based gene indices, from left to right in the dendrogram.
    """

    merge: Ints
    height: Floats
    order: Ints


def check_k(k: int, gene_count: int, min_k: int = 1) -> None:
    """Raise unless `k` is an integer from `min_k` to `gene_count`."""
    check_integer("k", k, min_k)
    if k > gene_count:
        raise InputError(
            f"k is {k}, but there are {gene_count:,} genes to cluster. Choose a smaller k."
        )


def validate_linkage(tree: Any) -> Floats:
    """Return `tree`, or its `linkage` attribute, as a validated linkage matrix."""
    linkage = np.asarray(getattr(tree, "linkage", tree), dtype=np.float64)
    if linkage.ndim == 2 and linkage.shape[1] == 4:
        children, parents = linkage[:, :2], np.arange(len(linkage)) + len(linkage) + 1
        is_permutation = np.array_equal(np.sort(children, axis=None), np.arange(children.size))
        if is_permutation and (children < parents[:, None]).all():
            return linkage
    raise InputError(
        "tree must be a linkage matrix in SciPy's layout, or a fit from hclust or cgr."
    )


def cut_tree(linkage: Floats, k: int) -> Ints:
    """Return the labels of k clusters, from 1 in order of first appearance, as R's cutree does.

    The last k − 1 merges are undone, so there are exactly k clusters even if heights are tied or
    inverted.

    >>> cut_tree(np.array([[1, 2, 1.0, 2], [0, 3, 4.0, 3]]), 2)
    array([1, 2, 2])
    """
    _, first_rows, labels = np.unique(
        find_cluster_nodes(linkage, k), return_index=True, return_inverse=True
    )
    return first_rows.argsort().argsort()[labels] + 1


def cut_at_height(linkage: Floats, height: float) -> Ints:
    """Return the labels of the clusters that exist just before the first merge above `height`."""
    if np.isnan(height):
        raise OptionError("height must be a number; got NaN.")
    merge_count = np.searchsorted(np.maximum.accumulate(linkage[:, 2]), height, side="right")
    return cut_tree(linkage, len(linkage) + 1 - int(merge_count))


def find_cluster_nodes(linkage: Floats, k: int) -> Ints:
    """Return, for each leaf, the node of its cluster when the tree is cut into k clusters."""
    leaf_count = len(linkage) + 1
    check_k(k, leaf_count)
    ancestors = np.arange(2 * leaf_count - k)
    ancestors[linkage[: leaf_count - k, :2].astype(np.int64)] = ancestors[leaf_count:, None]
    while not np.array_equal(higher_ancestors := ancestors[ancestors], ancestors):
        ancestors = higher_ancestors
    return ancestors[:leaf_count]


def compute_leaf_order(linkage: Floats) -> Ints:
    """Return the zero-based leaf indices from left to right in the dendrogram."""
    leaf_count = len(linkage) + 1
    children = linkage[:, :2].astype(np.int64)
    sizes = np.concatenate([np.ones(leaf_count), linkage[:, 3]]).astype(np.int64)
    ancestors = np.arange(2 * leaf_count - 1)
    ancestors[children] = ancestors[leaf_count:, None]
    # A leaf's position is the total size of the left siblings on its path to the root, which is
    # summed by pointer jumping.
    positions = np.zeros(2 * leaf_count - 1, np.int64)
    positions[children[:, 1]] = sizes[children[:, 0]]
    while (ancestors < 2 * leaf_count - 2).any():
        positions, ancestors = positions + positions[ancestors], ancestors[ancestors]
    order = np.empty(leaf_count, np.int64)
    order[positions[:leaf_count]] = np.arange(leaf_count)
    return order


def to_r_tree(linkage: Floats) -> RTree:
    """Convert a linkage matrix to the components of R's ``hclust`` object."""
    leaf_count = len(linkage) + 1
    children = linkage[:, :2].astype(np.int64)
    merge = np.where(children < leaf_count, -children - 1, children - leaf_count + 1)
    return RTree(merge, linkage[:, 2].copy(), compute_leaf_order(linkage) + 1)


def k_algo(
    tree: Any, share: float = K_ALGO_GENE_FRACTION, largest: int = 10, start: int = 500
) -> int:
    """Compute K^algo, the number of clusters of de Brevern et al. (2004).

    It is the maximum k, up to `start`, at which the `largest` largest clusters contain at least
    the fraction `share` of the genes.

    Parameters
    ----------
    tree : array-like of shape (n_genes - 1, 4), or Fit
        A linkage matrix, or a fit from `hclust` or `cgr`.
    share : float, default 0.8
        The minimum fraction of genes in the largest clusters, from 0 to 1.
    largest : int, default 10
        How many of the largest clusters are counted.
    start : int, default 500
        The k from which the search descends.

    Returns
    -------
    int
        The number of clusters.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.k_algo([[0, 1, 1, 2], [2, 4, 2, 3], [3, 5, 9, 4]], share=0.75, largest=1)
    2
    """
    check_fraction("share", share)
    check_integer("largest", largest, minimum=1)
    check_integer("start", start, minimum=1)
    linkage = validate_linkage(tree)
    gene_count = len(linkage) + 1
    k = min(start, gene_count)
    sizes = Counter(find_cluster_nodes(linkage, k).tolist())
    while sum(heapq.nlargest(largest, sizes.values())) / gene_count < share:
        children = linkage[gene_count - k, :2]
        sizes[2 * gene_count - k] = sum(sizes.pop(int(child)) for child in children)
        k -= 1
    return k


class ContingencyTable(NamedTuple):
    """The non-empty cells of the contingency table of two clusterings.

    Attributes
    ----------
    reference_clusters, new_clusters : ndarray of shape (n_cells,)
        The zero-based cluster of each cell in the reference clustering and in the new one.
    genes : ndarray of shape (n_cells,)
        The number of genes in each cell.
    """

    reference_clusters: Ints
    new_clusters: Ints
    gene_counts: Ints

    @classmethod
    def from_codes(cls, reference_codes: Ints, new_codes: Ints) -> Self:
        """Cross-tabulate two arrays of non-negative integers, without validating them."""
        column_count = int(new_codes.max()) + 1
        cells, counts = np.unique(reference_codes * column_count + new_codes, return_counts=True)
        return cls(cells // column_count, cells % column_count, counts)

    def swap_clusterings(self) -> ContingencyTable:
        """Return the table with the roles of the two clusterings exchanged."""
        return ContingencyTable(self.new_clusters, self.reference_clusters, self.gene_counts)

    def compute_max_overlaps(self) -> Ints:
        """Return, for each reference cluster, its maximum gene count in one new cluster."""
        max_counts = np.zeros(self.reference_clusters.max() + 1, np.int64)
        np.maximum.at(max_counts, self.reference_clusters, self.gene_counts)
        return max_counts

    def compute_cpp(self) -> float:
        """Return the Conserved Pairs Proportion."""
        return float(self.compute_max_overlaps().sum() / self.gene_counts.sum())

    def count_misclustered(self) -> int:
        """Count the genes that are outside the majority reference cluster of their new cluster."""
        return int(self.gene_counts.sum() - self.swap_clusterings().compute_max_overlaps().sum())

    def compute_adjusted_rand(self) -> float:
        """Return the adjusted Rand index."""
        common_pairs, all_pairs = (
            _count_pairs(self.gene_counts),
            _count_pairs(self.gene_counts.sum()),
        )
        reference_pairs = _count_pairs(np.bincount(self.reference_clusters, self.gene_counts))
        new_pairs = _count_pairs(np.bincount(self.new_clusters, self.gene_counts))
        numerator = 2 * (common_pairs * all_pairs - reference_pairs * new_pairs)
        denominator = (reference_pairs + new_pairs) * all_pairs - 2 * reference_pairs * new_pairs
        return numerator / denominator if denominator else 1.0


def cpp(reference_labels: Any, labels: Any) -> float:
    """Compute the Conserved Pairs Proportion (CPP) of de Brevern et al. (2004).

    It is the fraction of genes that are in the new cluster that best matches their reference
    cluster. It is also 1 if all genes are in one new cluster, so report it with `adjusted_rand`.

    Parameters
    ----------
    reference_labels, labels : array-like of shape (n_genes,)
        The cluster of each gene in the reference clustering and in the new one.

    Returns
    -------
    float
        A value from 0 to 1.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.cpp([1, 1, 1, 2], [5, 5, 6, 6])
    0.75
    """
    return _cross_tabulate_labels(reference_labels, labels).compute_cpp()


def cpp_f(reference_labels: Any, tree: Any, k: int, f: int = CPP_F_MAX_CLUSTERS) -> float:
    """Compute CPP_f, the variant of `cpp` that also counts clusters adjacent to the best match.

    `tree` is cut into `k` clusters. The best match of each reference cluster is extended to the
    largest subtree that contains it and has at most `f` clusters.

    Parameters
    ----------
    reference_labels : array-like of shape (n_genes,)
        The cluster of each gene in the reference clustering.
    tree : array-like of shape (n_genes - 1, 4), or Fit
        The new tree: a linkage matrix, or a fit from `hclust` or `cgr`.
    k : int
        The number of clusters that `tree` is cut into.
    f : int, default 5
        The maximum number of clusters in a match. With 1, the result equals `cpp`.

    Returns
    -------
    float
        A value from 0 to 1.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.cpp_f([1, 1, 1, 2], [[0, 1, 1, 2], [2, 4, 2, 3], [3, 5, 9, 4]], k=3, f=2)
    1.0
    """
    check_integer("f", f, minimum=1)
    linkage, reference_codes = validate_linkage(tree), encode_labels(reference_labels)
    if len(reference_codes) != len(linkage) + 1:
        raise InputError(
            f"tree has {len(linkage) + 1:,} genes, "
            f"but reference_labels has {len(reference_codes):,} labels."
        )
    table = ContingencyTable.from_codes(reference_codes, find_cluster_nodes(linkage, k))
    return compute_cpp_f(table, linkage, k, f)


def misclustering(groups: Any, labels: Any) -> float:
    """Compute the fraction of genes whose true group is not the majority group of their cluster.

    It is also 0 if every cluster contains one gene.

    Parameters
    ----------
    groups : array-like of shape (n_genes,)
        The true group of each gene.
    labels : array-like of shape (n_genes,)
        The cluster of each gene.

    Returns
    -------
    float
        A value from 0 to 1.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.misclustering(["up", "up", "down", "down"], [1, 1, 1, 2])
    0.25
    """
    table = _cross_tabulate_labels(groups, labels)
    return table.count_misclustered() / int(table.gene_counts.sum())


def adjusted_rand(reference_labels: Any, labels: Any) -> float:
    """Compute the adjusted Rand index of two clusterings.

    Parameters
    ----------
    reference_labels, labels : array-like of shape (n_genes,)
        The cluster of each gene in the two clusterings.

    Returns
    -------
    float
        1 for identical partitions, and about 0 for independent ones.

    Examples
    --------
    >>> import genecourse as gc
    >>> gc.adjusted_rand([1, 1, 2, 2], ["b", "b", "a", "a"])
    1.0
    """
    return _cross_tabulate_labels(reference_labels, labels).compute_adjusted_rand()


def encode_labels(labels: Any) -> Ints:
    """Validate one label per gene, and encode the labels as 0, 1, ... in sorted order."""
    import pandas as pd

    if np.ndim(labels) != 1 or not len(labels):
        raise InputError(
            f"Labels must be a 1-D array with one label per gene; got shape {np.shape(labels)}."
        )
    codes, _ = pd.factorize(np.asarray(labels), sort=True)
    if (codes < 0).any():
        raise InputError(
            f"Gene {codes.argmin() + 1} has no label. Compare only the genes that both runs "
            "clustered, or assign the others a separate label."
        )
    return codes.astype(np.int64)


def compute_cpp_f(table: ContingencyTable, linkage: Floats, k: int, f: int) -> float:
    """Compute CPP_f from a contingency table whose new clusters are nodes of `linkage`."""
    subtrees = _find_enclosing_subtrees(linkage, k, f)[table.new_clusters]
    group_keys = table.reference_clusters * (2 * len(linkage) + 1) + subtrees
    _, cell_groups = np.unique(group_keys, return_inverse=True)
    subtree_counts = np.bincount(cell_groups, table.gene_counts).astype(np.int64)[cell_groups]
    # Among tied best matches the best subtree counts, so the result ignores the label values.
    is_best_match = table.gene_counts == table.compute_max_overlaps()[table.reference_clusters]
    extended_table = ContingencyTable(
        table.reference_clusters, table.new_clusters, subtree_counts * is_best_match
    )
    return float(extended_table.compute_max_overlaps().sum() / table.gene_counts.sum())


def _cross_tabulate_labels(reference_labels: Any, labels: Any) -> ContingencyTable:
    reference_codes, new_codes = encode_labels(reference_labels), encode_labels(labels)
    if len(reference_codes) != len(new_codes):
        raise InputError(
            f"Both clusterings must label the same genes; got {len(reference_codes):,} "
            f"and {len(new_codes):,} labels."
        )
    return ContingencyTable.from_codes(reference_codes, new_codes)


def _count_pairs(sizes: Any) -> int:
    """Count the unordered pairs within groups of the given `sizes`."""
    return int((sizes * (sizes - 1)).sum()) // 2


def _find_enclosing_subtrees(linkage: Floats, k: int, f: int) -> Ints:
    """Return, for each node, its highest ancestor that contains at most f of the k clusters."""
    leaf_count = len(linkage) + 1
    node_count = 2 * leaf_count - 1
    upper_nodes = np.arange(2 * leaf_count - k, node_count)
    children = linkage[leaf_count - k :, :2].astype(np.int64)
    # A subtree of f clusters is at most f − 1 merges deep, so the counts converge in f − 1 passes.
    cluster_counts, ancestors = np.ones(node_count, np.int64), np.arange(node_count)
    cluster_counts[upper_nodes] = f + 1
    for _ in range(min(f, k) - 1):
        child_sums = cluster_counts[children[:, 0]] + cluster_counts[children[:, 1]]
        cluster_counts[upper_nodes] = np.minimum(child_sums, f + 1)
    is_within_limit = cluster_counts[upper_nodes] <= f
    ancestors[children[is_within_limit]] = upper_nodes[is_within_limit, None]
    for _ in range(int(f).bit_length()):
        ancestors = ancestors[ancestors]
    return ancestors
