"""Fixtures for the tests of hierarchical clustering."""

import pytest

from genecourse.hierarchy import linkage
from genecourse.hierarchy.engine import distance_matrix, merging


@pytest.fixture(params=["brute-force", "matrix", "indexed", "rows-on-demand"])
def algorithm(request, monkeypatch):
    """Force each of the algorithms that are otherwise selected by the size of the input."""
    name = request.param
    for predicate in ("_should_use_prim", "_should_use_brute_force"):
        monkeypatch.setattr(linkage, predicate, lambda *_: name == "brute-force")
    monkeypatch.setattr(linkage, "_should_use_matrix", lambda *_: name in ("brute-force", "matrix"))
    if name in ("indexed", "rows-on-demand"):
        divisor = 4 if name == "indexed" else 10
        monkeypatch.setattr(
            distance_matrix,
            "compute_matrix_capacity",
            lambda point_count, _: max(point_count // divisor, 2),
        )
    if name == "rows-on-demand":
        monkeypatch.setattr(merging, "_LARGE_CLUSTER_SIZE", 1)
        monkeypatch.setattr(merging, "_MIN_MERGE_FRACTION", 1e9)
