"""The compiled algorithms of agglomerative clustering. They do not validate their input.

- `forest`: the merge state and priority queue that all algorithms share.
- `rules`: the codes of the Lance-Williams update rules.
- `moments`, `kd_index`, `neighbours`: cluster summaries and exact nearest-neighbour search.
- `merging`, `spanning_tree`: trees from points, without a distance matrix.
- `distance_kernels`, `distance_matrix`: trees from the rows of a distance matrix.
"""
