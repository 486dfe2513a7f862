"""Choices, defaults and validation of the options.

The command line imports this module for ``--help``, so it must not import NumPy.
"""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import NamedTuple

from genecourse.errors import OptionError, check_choice, check_fraction, check_integer

# Preprocessing and gene tests.

VALUE_TYPES = (
    "auto",
    "counts",
    "intensities",
    "linear",
    "log",
    "ratios",
    "z-scores",
    "ct",
    "proportions",
)
LOG_BASES = {"2": 2.0, "e": math.e, "10": 10.0}
SCALINGS = ("auto", "centre", "none", "z-score", "first")
PROFILES = ("auto", "difference", "time", "joint")
TIME_AXES = ("linear", "log", "rank")
DEFAULT_TIME_AXIS = "rank"
DEFAULT_FDR = 0.05
DEFAULT_MIN_CHANGE = 0.58  # In log2 units: about 1.5-fold.
DEFAULT_MIN_COUNT = 10.0
DEFAULT_MAX_MISSING = 0.5

# Imputation.

IMPUTATION_METHODS = ("mixture", "knn", "bpca", "svd", "row-mean", "zero")
DEFAULT_IMPUTATION_METHOD = "mixture"
NO_ONTOLOGY = "none"
NO_IMPUTATION = "none"
# The missing-values paper calls a log2 ratio extreme above this absolute value.
EXTREME_LOG_RATIO = 1.5

# Clustering.

METHODS = ("stable", "cgr")
DEFAULT_METHOD = "stable"
DEFAULT_LINKAGE = "ward.D2"
DEFAULT_MAX_K = 50
CGR_METRIC = "cgr"
# Defaults of w. In scaled profiles the levels encode shape too, and slopes mostly add noise.
PUBLISHED_W, SCALED_W = 0.5, 0.75
# Each point of a difference has the noise of two groups, which slopes would amplify.
DIFFERENCE_W = 1.0

METRICS = (
    "euclidean",
    "sqeuclidean",
    "maximum",
    "manhattan",
    "canberra",
    "minkowski",
    "pearson",
    "spearman",
)
# From SciPy's metric names to those in METRICS.
METRIC_ALIASES = {"chebyshev": "maximum", "cityblock": "manhattan", "correlation": "pearson"}


class LinkageMethod(NamedTuple):
    """A linkage method.

    Attributes
    ----------
    rule : str
        The Lance-Williams update rule, which gives the distance to a merged cluster from the
        distances to its children.
    uses_squared_distances : bool
        Whether the rule is applied to squared distances. Heights are then their square roots.
    """

    rule: str
    uses_squared_distances: bool = False

    @property
    def reducible(self) -> bool:
        """Whether a merged cluster is never closer to a third one than both its children are."""
        return self.rule not in ("centroid", "median")


R_LINKAGES = {
    "ward.D2": LinkageMethod("ward", uses_squared_distances=True),
    "ward.D": LinkageMethod("ward"),
    "single": LinkageMethod("single"),
    "complete": LinkageMethod("complete"),
    "average": LinkageMethod("average"),
    "mcquitty": LinkageMethod("mcquitty"),
    "centroid": LinkageMethod("centroid"),
    "median": LinkageMethod("median"),
}
SCIPY_LINKAGES = {
    "single": LinkageMethod("single"),
    "complete": LinkageMethod("complete"),
    "average": LinkageMethod("average"),
    "weighted": LinkageMethod("mcquitty"),
    "centroid": LinkageMethod("centroid", uses_squared_distances=True),
    "median": LinkageMethod("median", uses_squared_distances=True),
    "ward": LinkageMethod("ward", uses_squared_distances=True),
}

# Report and figures.

REPORT_FILE, FIGURES_DIRECTORY = "report.html", "figures"  # Relative to the result directory.
FIGURE_NAMES = ("overview", "profiles", "dendrogram", "validation")
FIGURE_FORMATS = ("svg", "pdf", "png")
PLOT_TIME_AXES = ("linear", "even")

# Studies.

STUDY_DEFAULT_METHOD = "default"
STUDY_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0)
STUDY_METRICS = ("euclidean", "maximum", "manhattan", "canberra", "minkowski")
STUDY_METHODS = ("cgr", *STUDY_METRICS, STUDY_DEFAULT_METHOD)
# In the order of Table 2 of the missing-values paper.
STUDY_LINKAGES = ("single", "centroid", "average", "median", "mcquitty", "ward.D", "complete")
STUDY_IMPUTERS = ("zero", "knn", "mixture")
STUDY_PATTERNS = ("anywhere", "extreme", "several")
STUDY_SUBSETS = range(1, 8)
STUDY_EXTREME_THRESHOLD = EXTREME_LOG_RATIO
STUDY_MAX_GENES = 7000


class ScenarioStudySize(NamedTuple):
    """The number of data sets per scenario, in total and for the slower default method."""

    sets: int
    default_sets: int


class MissingStudySize(NamedTuple):
    """The size of the missing-values study.

    Attributes
    ----------
    runs, default_runs : int
        The number of runs per rate, in total and for the slower default method.
    rates : tuple of float
        The fractions of cells that are masked.
    knn_validation_cells : int
        The maximum number of cells on which the KNN neighbour count is cross-validated.
    """

    runs: int
    default_runs: int
    rates: tuple[float, ...]
    knn_validation_cells: int


QUICK_SCENARIOS, FULL_SCENARIOS = ScenarioStudySize(10, 2), ScenarioStudySize(1000, 20)
QUICK_MISSING = MissingStudySize(10, 2, (0.01, 0.05, 0.1, 0.25, 0.5), 5000)
FULL_MISSING = MissingStudySize(100, 10, (0.01, *(step / 20 for step in range(1, 11))), 60_000)


def format_log_base(log_base: str | float | None) -> str | None:
    """Return the key of `LOG_BASES` for a base that is given as a number or as that key."""
    names = {base: name for name, base in LOG_BASES.items()}
    if isinstance(log_base, Real) and float(log_base) in names:
        return names[float(log_base)]
    return None if log_base is None else str(log_base)


def collect_gene_ids(genes: Iterable[str] | None) -> Collection[str] | None:
    """Return `genes` as a list. A string is left for `AnalysisOptions` to reject."""
    return genes if genes is None or isinstance(genes, str) else list(genes)


@dataclass(frozen=True, kw_only=True)
class AnalysisOptions:
    """The validated options of one analysis. `genecourse.cluster` documents each of them."""

    method: str = DEFAULT_METHOD
    k: int | None = None
    seed: int = 0
    values: str = "auto"
    log_base: str | None = None
    control_genes: Collection[str] | None = None
    scale: str = "auto"
    time_axis: str = DEFAULT_TIME_AXIS
    fdr: float = DEFAULT_FDR
    min_change: float = DEFAULT_MIN_CHANGE
    min_count: float = DEFAULT_MIN_COUNT
    keep_all: bool = False
    keep_samples: bool = False
    genes: Collection[str] | None = None
    profile: str = "auto"
    reference: str | None = None
    period: float | None = None
    shape_prior: bool = True
    w: float | None = None
    linkage: str = DEFAULT_LINKAGE
    metric: str = CGR_METRIC
    p: float = 2
    impute: str = DEFAULT_IMPUTATION_METHOD
    max_missing: float = DEFAULT_MAX_MISSING
    max_k: int = DEFAULT_MAX_K

    def __post_init__(self) -> None:
        self._check_clustering_options()
        self._check_preprocessing_options()
        if self.method == "cgr":
            self._reject_stable_only_options()
        else:
            self._reject_cgr_only_options()

    @property
    def selects_by_test(self) -> bool:
        """Whether the gene test decides which genes are clustered."""
        return self.method == "stable" and not self.keep_all and self.genes is None

    def get_level_weight(self, clusters_differences: bool = False) -> float:
        """Return `w`, or its default for the profiles that are clustered."""
        if self.w is not None:
            return self.w
        if clusters_differences:
            return DIFFERENCE_W
        return PUBLISHED_W if self.method == "cgr" or self.scale == "none" else SCALED_W

    def _check_clustering_options(self) -> None:
        check_choice("method", self.method, METHODS)
        check_choice("linkage", self.linkage, R_LINKAGES)
        check_choice("metric", self.metric, (CGR_METRIC, *METRICS))
        check_choice("impute", self.impute, (*IMPUTATION_METHODS, NO_IMPUTATION))
        if self.k is not None:
            check_integer("k", self.k, minimum=1)
        check_integer("max_k", self.max_k, minimum=2)
        check_integer("seed", self.seed, minimum=0)
        if self.w is not None:
            check_fraction("w", self.w)
        check_fraction("max_missing", self.max_missing)

    def _check_preprocessing_options(self) -> None:
        check_choice("values", self.values, VALUE_TYPES)
        check_choice("scale", self.scale, SCALINGS)
        check_choice("time_axis", self.time_axis, TIME_AXES)
        check_choice("profile", self.profile, PROFILES)
        if self.reference is not None and not isinstance(self.reference, str):
            raise OptionError(f"reference must be a string; got {self.reference!r}.")
        if self.period is not None and not (
            isinstance(self.period, Real) and 0 < float(self.period) < math.inf
        ):
            raise OptionError(f"period must be a finite number > 0; got {self.period!r}.")
        if not isinstance(self.fdr, Real) or not 0 < self.fdr <= 1:
            raise OptionError(f"fdr must be > 0 and <= 1, such as 0.05; got {self.fdr!r}.")
        for name, value in (("min_change", self.min_change), ("min_count", self.min_count)):
            if not isinstance(value, Real) or not 0 <= float(value) < math.inf:
                raise OptionError(f"{name} must be a finite number >= 0; got {value!r}.")
        for name, ids in (("genes", self.genes), ("control_genes", self.control_genes)):
            if isinstance(ids, str):
                raise OptionError(f"{name} must be a list of ids; got the string {ids!r}.")
        if self.log_base is not None:
            check_choice("log_base", self.log_base, LOG_BASES)
            if self.values not in ("auto", "log", "ratios", "counts"):
                raise OptionError(
                    f"--log-base applies to logs, but --values is {self.values}. Remove one of "
                    "the two options."
                )
        if self.keep_all and self.genes is not None:
            raise OptionError("Pass either --genes or --keep-all, not both.")

    def _reject_stable_only_options(self) -> None:
        """Raise OptionError for an option that method "cgr" would silently ignore."""
        for flag, value, accepted_values in (
            ("--values", self.values, ("auto",)),
            ("--log-base", self.log_base, (None,)),
            ("--control-genes", self.control_genes, (None,)),
            ("--scale", self.scale, ("auto", "none")),
            ("--time-axis", self.time_axis, (DEFAULT_TIME_AXIS, "linear")),
            ("--reference", self.reference, (None,)),
            ("--period", self.period, (None,)),
            ("--fdr", self.fdr, (DEFAULT_FDR,)),
            ("--min-change", self.min_change, (DEFAULT_MIN_CHANGE,)),
            ("--min-count", self.min_count, (DEFAULT_MIN_COUNT,)),
        ):
            if value not in accepted_values:
                raise OptionError(
                    f"--method cgr clusters the values as given, so {flag} has no effect; got "
                    f"{value!r}. Remove one of the two options."
                )

    def _reject_cgr_only_options(self) -> None:
        for flag, value, requires_cgr in (
            ("--linkage", self.linkage, self.linkage != DEFAULT_LINKAGE),
            ("--metric", self.metric, self.metric != CGR_METRIC),
            ("--impute", self.impute, self.impute == NO_IMPUTATION),
        ):
            if requires_cgr:
                raise OptionError(
                    f"{flag} {value} needs --method cgr. The default method imputes missing "
                    "values and refines Ward's clusters on the CGR distance."
                )
