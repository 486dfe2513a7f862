"""The clustering stage, from scaled profiles to a tree, the choice of k and confidence.

`api` runs `cgr_method` or `stable_method`, and either returns a `types.Clustering`. In the stable
method, `embedding` maps profiles to points, `k_selection` chooses the number of clusters,
`refinement` optimises them with the soft k-means of `kmeans`, and `trees` builds a dendrogram that
contains them. `assignment` and `confidence` estimate their reproducibility, and `diagnostics`
formats the reason for k.
"""
