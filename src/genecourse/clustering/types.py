"""The output of the clustering stage, which both methods return and a saved result restores."""

from dataclasses import dataclass

import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.results.schema import Embedding, KChoice, ProfileNoiseModel, Refinement


@dataclass(frozen=True, eq=False, kw_only=True)
class Clustering:
    """A tree over the selected genes, and the k at which to cut it.

    Attributes
    ----------
    rows : ndarray of shape (n_selected,)
        The input indices of the tree's leaves, in ascending order.
    tree : ndarray of shape (n_selected - 1, 4)
        A SciPy linkage matrix.
    k : int
        The number of clusters; 0 if no gene was selected.
    validation : DataFrame
        The table of validation.tsv.
    choice : KChoice
    embedding, noise_model, refinement : dataclass or None
        The inputs of the confidence simulation. None for method "cgr", or if `k` is 0.
    """

    rows: Ints
    tree: Floats
    k: int
    validation: pd.DataFrame
    choice: KChoice
    embedding: Embedding | None = None
    noise_model: ProfileNoiseModel | None = None
    refinement: Refinement | None = None
