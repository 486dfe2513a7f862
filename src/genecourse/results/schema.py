"""The fields of a result, and the types of its structured fields."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, NotRequired, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genecourse._version import __version__
from genecourse.arrays import Bools, Floats, Floats32, Ints
from genecourse.data.design import Design
from genecourse.data.table import Source
from genecourse.results.contrasts import ContrastMatrices

# The values of the column `status`, and their descriptions.
STATUSES = {
    "clustered": "assigned to a cluster",
    "shared_response": "changes over time, but does not differ from the reference",
    "constant_difference": "differs between conditions, but does not change over time",
    "flat": "no significant change, or one below --min-change",
    "uncertain": "among the strongest changes that were not selected",
    "discordant": "paired replicates disagree in shape",
    "low_expression": "too few reads to test",
    "too_many_gaps": "too many missing values",
    "not_selected": "not in the gene list, or a decoy or control",
}


class Units(NamedTuple):
    """How to interpret `Result.values` or `GeneProfiles.values`.

    Attributes
    ----------
    log2 : bool
        Whether a difference of 1 is a twofold change.
    from_zero : bool
        Whether they are ratios to a baseline that has no column, so that each profile starts at 0.
    difference : bool
        Whether they are differences from a reference condition, so that 0 means no effect.
    """

    log2: bool = False
    from_zero: bool = False
    difference: bool = False

    @property
    def has_origin(self) -> bool:
        """Whether 0 means no change, so that axes and colour scales must include it."""
        return self.from_zero or self.difference


class GeneProfiles(NamedTuple):
    """One profile per input row, with the meaning of its columns.

    Attributes
    ----------
    values : ndarray of shape (n_genes, n_columns)
    design : Design
        The columns: samples, or fitted values with one column per condition and time.
    filled : ndarray of shape (n_genes, n_columns)
        True for the cells that were imputed, or computed mostly from imputed ones.
    value_label : str
        The name of the scale, for an axis label.
    units : Units
    """

    values: Floats
    design: Design
    filled: Bools
    value_label: str
    units: Units


class Step(NamedTuple):
    """One command or Python call of those that produced a result.

    Attributes
    ----------
    language : {"shell", "python"}
    code : str
    inputs : tuple of str
        The relative paths of the files that `code` reads.
    """

    language: str
    code: str
    inputs: tuple[str, ...] = ()


class KChoice(TypedDict):
    """How k was chosen. The keys are part of the saved format.

    Attributes
    ----------
    suggested : int
        The k that the data suggest, or 0 if no gene was clustered.
    clear : bool
        Whether the evidence for `suggested` is clear.
    reason : str
        That evidence, in words.
    runners_up : list of int
        Alternative values of k. Method "stable" only.
    lowest, largest_decrease : dict
        For "vd1" and "vd2", the k with the lowest score and the k with its largest decrease.
    """

    suggested: int
    clear: bool
    reason: str
    runners_up: NotRequired[list[int]]
    lowest: NotRequired[dict[str, int]]
    largest_decrease: NotRequired[dict[str, int]]


class RecutSettings(TypedDict, total=False):
    """The argument of one call to `recut`. Exactly one key is present."""

    k: int
    split: list[int]
    merge: list[list[int]]


class GeneSetSettings(TypedDict):
    """How gene sets were matched. `advice` is the warning that was issued, or empty."""

    source: str | None
    match_on: str
    matched: int
    summary: str
    advice: str
    ontology: NotRequired[str]


class RunSettings(TypedDict):
    """The options of a run, with "auto" resolved. The keys are part of the saved format."""

    method: str
    k: int | None
    max_k: int
    w: float
    linkage: str
    metric: str
    p: float
    impute: str
    max_missing: float
    seed: int
    genes: list[str] | None
    # Method "stable" only.
    values: NotRequired[str]
    log_base: NotRequired[str | None]
    control_genes: NotRequired[list[str] | None]
    pseudocount: NotRequired[float]
    scale: NotRequired[str]
    time_axis: NotRequired[str]
    fdr: NotRequired[float]
    min_change: NotRequired[float]
    min_count: NotRequired[float]
    keep_all: NotRequired[bool]
    keep_samples: NotRequired[bool]
    profile: NotRequired[str]
    reference: NotRequired[str | None]
    period: NotRequired[float | None]
    shape_prior: NotRequired[bool]
    # Present if that step ran.
    reading: NotRequired[dict[str, Any]]
    imputation: NotRequired[dict[str, Any]]
    gene_sets: NotRequired[GeneSetSettings]
    recuts: NotRequired[list[RecutSettings]]
    labelled_genes: NotRequired[list[str]]


@dataclass(frozen=True, eq=False, kw_only=True)
class Embedding:
    """The map from profiles to the points whose squared distances method "stable" clusters.

    Attributes
    ----------
    columns : ndarray of shape (n_used_columns,)
        The columns of `Result.gene_profiles` that are used, in design order.
    origin : ndarray of shape (n_used_columns,)
        The profile that maps to the zero vector.
    projection : ndarray of shape (n_used_columns, n_axes)
        The linear map that is applied after subtracting `origin`.
    asinh_scale : float
        A point of norm r is rescaled to the norm ``asinh_scale * asinh(r / asinh_scale)``.
        Infinity disables this.
    """

    columns: Ints
    origin: Floats
    projection: Floats
    asinh_scale: float


@dataclass(frozen=True, eq=False, kw_only=True)
class ProfileNoiseModel:
    """The measurement and imputation errors of the profiles, from which confidence is simulated.

    Attributes
    ----------
    gene_scales : ndarray of shape (n_genes,)
        Each gene's noise standard deviation on the scale of the profiles; NaN if not analysed.
    covariance_factor : ndarray of shape (n_used_samples, n_used_columns)
        The noise of gene i is ``gene_scales[i] * z @ covariance_factor`` for standard normal z.
    imputation_error_draws : ndarray of shape (n_draws, n_imputed_cells)
        Draws of the errors of the imputed cells, in row-major order over `sample_columns`.
    sample_projection : ndarray of shape (n_used_samples, n_used_columns)
        The linear map from a gene's log2 samples to its profile. It has been applied to
        `covariance_factor`, but not to `imputation_error_draws`.
    sample_columns : ndarray of shape (n_used_samples,)
        The columns of `Result.values` that it reads, in design order.
    """

    gene_scales: Floats
    covariance_factor: Floats
    imputation_error_draws: Floats32
    sample_projection: Floats
    sample_columns: Ints


@dataclass(frozen=True, eq=False, kw_only=True)
class Refinement:
    """The soft k-means solution of the original run, which no recut changes.

    Attributes
    ----------
    labels : ndarray of shape (n_genes,)
        Each gene's cluster from 1, before numbering by shape; 0 if it was not clustered.
    alternative_centres : ndarray of shape (n_alternatives, k, n_axes)
        The centres of other local optima with nearly the same objective value.
    selection_probability : ndarray of shape (n_genes,)
        The probability that a repeated experiment would select the gene, which sets its weight.
    """

    labels: Ints
    alternative_centres: Floats
    selection_probability: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class MatchedGeneSets:
    """Gene sets matched to the background: the distinct measured genes of a result.

    Attributes
    ----------
    terms : DataFrame
        One row per set: term, description, size.
    genes : DataFrame
        One row per background gene: name, and symbol if the sets provide one.
    members : ndarray of shape (sum of sizes,)
        The indices in `genes` of the members of each set, concatenated.
    gene_of_row : ndarray of shape (n_genes,)
        The index in `genes` of each input row, or -1.
    unmeasured_symbols : DataFrame or None
        The row and symbol of each gene outside the background for which the sets provide one.
    """

    terms: pd.DataFrame
    genes: pd.DataFrame
    members: NDArray[np.int32]
    gene_of_row: Ints
    unmeasured_symbols: pd.DataFrame | None = None

    def split_members(self) -> list[NDArray[np.int32]]:
        """Split `members` into one array per set."""
        return np.split(self.members, self.terms["size"].to_numpy().cumsum())[:-1]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ResultFields:
    """The data of a `Result`, which documents them.

    `serialisation` depends on this class, so that `Result.save` can depend on `serialisation`.
    """

    genes: pd.DataFrame
    annotation_columns: tuple[str, ...] = ()
    clusters: pd.DataFrame
    profiles: pd.DataFrame
    validation: pd.DataFrame
    samples: pd.DataFrame
    enrichment: pd.DataFrame | None = None
    design: Design
    values: Floats
    value_label: str = "value"
    units: Units = field(default_factory=Units)
    filled: Bools
    tree: Floats
    settings: RunSettings
    choice: KChoice
    notes: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()
    citations: tuple[str, ...] = ()
    sources: tuple[Source, ...] = ()
    embedding: Embedding | None = None
    noise_model: ProfileNoiseModel | None = None
    refinement: Refinement | None = None
    gene_sets: MatchedGeneSets | None = None
    is_measured: Bools | None = None
    question: str = ""
    derived_profiles: GeneProfiles | None = None
    normalised_values: Floats | None = None
    excluded_values: Floats | None = None
    contrast_matrices: ContrastMatrices | None = None
    rhythms: pd.DataFrame | None = None
    steps: tuple[Step, ...] = ()
    version: str = __version__

    @property
    def gene_profiles(self) -> GeneProfiles:
        """The profiles that were clustered: `derived_profiles` if any, or else `values`."""
        return self.derived_profiles or GeneProfiles(
            self.values, self.design, self.filled, self.value_label, self.units
        )

    @cached_property
    def contrasts(self) -> pd.DataFrame | None:
        """The table of contrasts.tsv; None for method "cgr" and for results of format 1."""
        if self.contrast_matrices is None:
            return None
        return self.contrast_matrices.to_frame(self.genes["gene"])

    @property
    def normalised(self) -> pd.DataFrame | None:
        """The table of normalised.tsv, indexed by gene; None where `contrasts` is."""
        if self.normalised_values is None:
            return None
        return pd.DataFrame(self.normalised_values, self.genes["gene"], self.design.samples)

    @property
    def k(self) -> int:
        """The number of clusters; 0 if no gene was clustered."""
        return len(self.clusters)

    @property
    def labels(self) -> Ints:
        """The cluster of each input row, from 1; 0 if the row was not clustered."""
        return self.genes["cluster"].to_numpy(dtype=np.int64, na_value=0)

    @property
    def rows(self) -> Ints:
        """The indices of the input rows that were clustered."""
        return np.flatnonzero(self.labels)

    @property
    def counts(self) -> dict[str, int]:
        """The number of genes with each status."""
        status_counts = self.genes["status"].value_counts()
        return {status: int(status_counts.get(status, 0)) for status in STATUSES}
