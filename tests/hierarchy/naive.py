"""Naive reference implementations of distances, linkage and validation scores."""

import numpy as np
from numpy.testing import assert_allclose
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

R_LINKAGES = (
    "ward.D2",
    "ward.D",
    "single",
    "complete",
    "average",
    "mcquitty",
    "centroid",
    "median",
)
SCIPY_LINKAGES = ("single", "complete", "average", "weighted", "centroid", "median", "ward")


def compute_squared_differences(values):
    return (values[:, None] - values[None]) ** 2


def compute_level_and_slope_terms(values, times, replicates):
    """Return the squared differences in values and in slopes, of shape (gene, gene, term)."""
    times, replicates, slopes = np.asarray(times, float), np.asarray(replicates), []
    for replicate in np.unique(replicates):
        columns = np.flatnonzero(replicates == replicate)
        columns = columns[np.argsort(times[columns])]
        slopes.append(np.diff(values[:, columns]) / np.diff(times[columns]))
    return compute_squared_differences(values), compute_squared_differences(np.hstack(slopes))


def compute_cgr_distances(values, times, replicates, w):
    level, slope = (
        term.sum(axis=2) for term in compute_level_and_slope_terms(values, times, replicates)
    )
    return w * level / (level.max() or 1) + (1 - w) * slope / (slope.max() or 1)


def compute_r_hclust(distances, linkage):
    """Compute R's hclust of a square distance matrix with SciPy."""
    condensed = squareform(distances, checks=False)
    method = {"ward.D2": "ward", "ward.D": "ward", "mcquitty": "weighted"}.get(linkage, linkage)
    if linkage not in ("ward.D", "centroid", "median"):
        return hierarchy.linkage(condensed, method)
    tree = hierarchy.linkage(np.sqrt(condensed), method)
    tree[:, 2] **= 2
    return tree


def assert_same_tree(tree, expected):
    assert np.array_equal(tree[:, [0, 1, 3]], expected[:, [0, 1, 3]])
    assert_allclose(tree[:, 2], expected[:, 2], rtol=1e-9, atol=1e-12 * expected[:, 2].max())


def assert_merges_closest_pairs(tree, distances, linkage):
    """Replay a tree with R's update rules: each merge must be a closest pair, at its height."""
    is_squared = linkage == "ward.D2"
    matrix = distances**2 if is_squared else distances.copy()
    leaf_count, atol = len(matrix), 1e-12 * tree[:, 2].max()
    np.fill_diagonal(matrix, np.inf)
    sizes, row_by_node = np.ones(leaf_count), dict(enumerate(range(leaf_count)))
    for step, (first, second, height, size) in enumerate(tree):
        kept, removed = row_by_node.pop(int(first)), row_by_node.pop(int(second))
        actual = np.array([matrix[kept, removed], matrix.min()]).clip(0) ** (
            0.5 if is_squared else 1
        )
        assert_allclose(actual, height, rtol=1e-9, atol=atol, err_msg=f"merge {step}")
        assert size == sizes[kept] + sizes[removed]
        row = _compute_union_distances(linkage, matrix, sizes, kept, removed)
        row[[kept, removed]] = np.inf
        matrix[kept] = matrix[:, kept] = row
        matrix[removed] = matrix[:, removed] = np.inf
        row_by_node[leaf_count + step], sizes[kept] = kept, size


def _compute_union_distances(linkage, matrix, sizes, kept, removed):
    """Apply the Lance-Williams formula of `linkage` to two rows of `matrix`."""
    to_kept, to_removed, height = matrix[kept], matrix[removed], matrix[kept, removed]
    merged_size = sizes[kept] + sizes[removed]
    if linkage == "single":
        return np.minimum(to_kept, to_removed)
    if linkage == "complete":
        return np.maximum(to_kept, to_removed)
    if linkage in ("ward.D", "ward.D2"):
        weighted_sum = (sizes[kept] + sizes) * to_kept + (sizes[removed] + sizes) * to_removed
        return (weighted_sum - sizes * height) / (merged_size + sizes)
    if linkage in ("mcquitty", "median"):
        kept_weight = removed_weight = 0.5
    else:
        kept_weight, removed_weight = sizes[kept] / merged_size, sizes[removed] / merged_size
    correction = kept_weight * removed_weight * height if linkage in ("centroid", "median") else 0
    return kept_weight * to_kept + removed_weight * to_removed - correction


def compute_validation_scores(distances, labels):
    """Return sum_within, min_between and mean_between."""
    groups = [labels == label for label in np.unique(labels)]
    blocks = [
        distances[group][:, other] for index, group in enumerate(groups) for other in groups[:index]
    ]
    within = max(distances[group][:, group].sum() / 2 for group in groups)
    return within, min(block.min() for block in blocks), min(block.mean() for block in blocks)
