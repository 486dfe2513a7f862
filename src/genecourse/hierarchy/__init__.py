"""Hierarchical clustering: distances, linkage, tree cuts and validation scores.

- `distances`, `cgr_distance`: a metric applied to the rows of a matrix, as a `Space`.
- `linkage`: the tree of a `Space`, computed by the algorithms in `engine`.
- `partitions`, `validation`: cut a tree, compare clusterings and score each k.
- `fits`: `hclust` and `cgr`, with the conventions of R.
"""
