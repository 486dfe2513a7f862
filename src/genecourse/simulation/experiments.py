"""Simulated experiments in which groups of responding genes lie among flat genes.

`plan_experiment` and `measure` generate benchmarks for the default analysis. `simulate_experiment`
and `simulate_gene_sets` generate the demo: a heat shock with an untreated control series.
"""

from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genecourse.arrays import Floats, Ints
from genecourse.data.table import Table, TimeCourse
from genecourse.errors import OptionError
from genecourse.simulation.scenarios import Simulation, create_rng

TIMES = (0, 1, 2, 4, 8, 16)
REPLICATE_COUNT = 3
# The minimum Euclidean distance between two centred shapes, and between a shape and zero.
MIN_SHAPE_DISTANCE = 2.5
_MEDIAN_READ_COUNT = 300

DEMO_TIMES = (0, 15, 30, 60, 90, 120, 180)
DEMO_CONDITIONS = ("control", "heat")
DEMO_REPLICATES = (1, 2, 3)
_DEMO_DISCORDANT_FRACTION = 0.005
# Changes that occur with or without the treatment, as the medium is depleted or after handling.
_DEMO_SHARED_FRACTION = 0.12
_DEMO_SHARED_LOG2_CHANGES = ((0, 0.1, 0.3, 0.7, 1.1, 1.5, 2.0), (0, 1.5, 1.7, 0.9, 0.4, 0.1, 0))
_HOUSEKEEPING_TERMS = ("ion transport", "vesicle traffic", "chromatin organisation", "RNA splicing")
_TERMS_BY_PREFIX = {
    "IEG": ("signal transduction", "transcription factor activity"),
    "HSP": ("response to heat", "protein folding"),
    "OXR": ("response to oxidative stress", "glutathione metabolism"),
    "ATG": ("autophagy", "protein catabolism"),
    "RBG": ("ribosome biogenesis", "rRNA processing"),
    "CYC": ("mitotic cell cycle", "DNA replication"),
    "LIP": ("lipid biosynthesis", "sterol transport"),
}


class GeneModule(NamedTuple):
    """A group of co-expressed genes in the demo.

    Attributes
    ----------
    prefix : str
        The prefix of the gene symbols.
    gene_fraction : float
        The expected fraction of all genes.
    log2_changes : tuple of float
        The log2 fold change against the control at each of `DEMO_TIMES`.
    """

    prefix: str
    gene_fraction: float
    log2_changes: tuple[float, ...]


DEMO_MODULES = (
    GeneModule("IEG", 0.030, (0, 2.8, 2.0, 0.7, 0.2, 0, 0)),
    GeneModule("HSP", 0.045, (0, 1.0, 2.6, 2.9, 1.7, 0.9, 0.4)),
    GeneModule("OXR", 0.035, (0, 1.5, 2.1, 2.3, 2.3, 2.2, 2.2)),
    GeneModule("ATG", 0.030, (0, 0, 0.1, 0.6, 1.4, 2.1, 2.7)),
    GeneModule("RBG", 0.055, (0, -1.8, -2.7, -1.9, -0.9, -0.4, -0.1)),
    GeneModule("CYC", 0.035, (0, -0.3, -1.1, -2.0, -2.3, -2.3, -2.2)),
    GeneModule("LIP", 0.020, (0, 0, -0.1, -0.4, -1.1, -1.8, -2.4)),
)


class ExperimentPlan(NamedTuple):
    """The ground truth of an experiment, from which `measure` draws independent data sets.

    Attributes
    ----------
    means : ndarray of shape (n_genes, 3, 6)
        Expected log2 values by replicate and time, relative to each gene's level.
    levels : ndarray of shape (n_genes,)
        Each gene's expression level, as a z-score.
    groups : ndarray of shape (n_genes,)
        1 and above for responding genes, 0 for flat genes and -1 for discordant genes.
    """

    means: Floats
    levels: Floats
    groups: Ints


def plan_experiment(
    groups: int, seed: Any = 0, *, sizes: tuple[int, int] = (20, 200), discordant: float = 0.0
) -> ExperimentPlan:
    """Draw the ground truth of an experiment with equal numbers of responding and flat genes.

    Parameters
    ----------
    groups : int
        The number of groups of responding genes. Each group has a distinct shape.
    seed : int or numpy.random.Generator, default 0
        A non-negative seed, or a generator.
    sizes : tuple of (int, int), default (20, 200)
        The minimum and maximum number of genes in a group.
    discordant : float, default 0.0
        The number of discordant genes to add, as a fraction of the responding genes. In such a
        gene, one replicate has the opposite sign, or each replicate follows a different group.

    Returns
    -------
    ExperimentPlan
        `means` of shape (n_genes, 3, 6), and `levels` and `groups` of shape (n_genes,).

    Examples
    --------
    >>> plan_experiment(groups=2, sizes=(10, 10)).means.shape
    (40, 3, 6)
    """
    if groups < 1 or not 1 <= sizes[0] <= sizes[1]:
        raise OptionError(
            "groups must be >= 1, and sizes must be (min, max) with 1 <= min <= max; "
            f"got groups={groups} and sizes={sizes}."
        )
    rng = create_rng(seed)
    shapes = _draw_separated_shapes(groups, rng)
    responders = np.repeat(np.arange(1, groups + 1), rng.integers(*sizes, groups, endpoint=True))
    discordant_count = round(discordant * len(responders))
    labels = np.concatenate([responders, np.zeros_like(responders), np.full(discordant_count, -1)])
    rng.shuffle(labels)
    means = np.repeat(shapes[np.maximum(labels, 0), None], REPLICATE_COUNT, axis=1)
    for row in np.flatnonzero(labels < 0):
        if groups >= REPLICATE_COUNT and rng.random() < 0.5:
            means[row] = shapes[1 + rng.choice(groups, REPLICATE_COUNT, replace=False)]
        else:
            means[row] = shapes[rng.integers(1, groups + 1)]
            means[row, rng.integers(REPLICATE_COUNT)] *= -1
    return ExperimentPlan(means, rng.standard_normal(len(labels)), labels)


def measure(
    plan: ExperimentPlan, noise: float = 0.3, seed: Any = 0, *, counts: bool = False
) -> Simulation:
    """Simulate one data set of a planned experiment: 6 time points × 3 paired replicates.

    Parameters
    ----------
    plan : ExperimentPlan
        The result of `plan_experiment`.
    noise : float, default 0.3
        The standard deviation of a measurement, in log2 units.
    seed : int or numpy.random.Generator, default 0
        A non-negative seed, or a generator.
    counts : bool, default False
        Draw negative binomial counts with unequal library sizes instead of Gaussian log values.
        `noise` then sets the dispersion, and Poisson noise is additional.

    Returns
    -------
    course : TimeCourse
        Values of shape (n_genes, 18).
    truth : DataFrame of shape (n_genes, 3)
        `gene`, `group` (as in `plan.groups`) and `kind` ("responder", "flat" or "discordant").

    Examples
    --------
    >>> course, truth = measure(plan_experiment(groups=2, sizes=(10, 10)), counts=True)
    >>> course.values.shape
    (40, 18)
    """
    rng = create_rng(seed)
    means = plan.means.reshape(len(plan.means), -1)
    if counts:
        size_factors = rng.uniform(0.6, 1.6, means.shape[1])
        expected = _MEDIAN_READ_COUNT * np.exp2(means + 1.5 * plan.levels[:, None]) * size_factors
        inverse_dispersion = 1 / (noise * np.log(2)) ** 2
        probability = inverse_dispersion / (inverse_dispersion + expected)
        values = rng.negative_binomial(inverse_dispersion, probability).astype(np.float64)
    else:
        values = 8 + 1.5 * plan.levels[:, None] + rng.normal(means, noise)
    gene_ids = pd.Index([f"g{row + 1}" for row in range(len(values))], name="gene")
    samples = list(product(range(1, REPLICATE_COUNT + 1), TIMES))
    replicates, times = zip(*samples, strict=True)
    sample_names = [f"{time}h_rep{replicate}" for replicate, time in samples]
    kinds = np.array(["discordant", "flat", "responder"], dtype=object)[np.sign(plan.groups) + 1]
    return Simulation(
        TimeCourse(pd.DataFrame(values, gene_ids, sample_names), times, replicates, time_unit="h"),
        pd.DataFrame({"gene": gene_ids, "group": plan.groups, "kind": kinds}),
    )


def simulate_experiment(seed: Any = 0, genes: int = 6000) -> Simulation:
    """Simulate the demo's log2 intensities: 7 time points × 3 paired replicates × 2 conditions.

    Most genes do not respond to heat (group 0). Independently of that, 12% of the genes change over
    time in both conditions alike, and a few change in one replicate only. Low intensities are
    noisier, about 2% of the values are missing, and a few genes are missing in nearly all samples.
    """
    rng = create_rng(seed)
    fractions = [module.gene_fraction for module in DEMO_MODULES]
    groups = rng.choice(len(fractions) + 1, genes, p=[1 - sum(fractions), *fractions])
    group_changes = np.array(
        [np.zeros(len(DEMO_TIMES)), *(module.log2_changes for module in DEMO_MODULES)]
    )
    shape = (genes, len(DEMO_CONDITIONS), len(DEMO_REPLICATES), len(DEMO_TIMES))

    gene_changes = group_changes[groups] * rng.lognormal(0, 0.18, (genes, 1))
    gene_changes += rng.normal(0, 0.15, gene_changes.shape) * (groups > 0)[:, None]
    levels = rng.normal(10, 1.6, (genes, 1, 1, 1))
    noise_sd = 0.16 + 0.25 / (1 + np.exp(levels - 8))
    values = levels + noise_sd * rng.normal(size=shape) + rng.normal(0, 0.1, (*shape[:3], 1))
    values[:, DEMO_CONDITIONS.index("heat")] += gene_changes[:, None, :]

    is_shared = rng.random(genes) < _DEMO_SHARED_FRACTION
    shared_scales = is_shared * rng.choice([-1, 1], genes) * rng.lognormal(0, 0.18, genes)
    shared_changes = shared_scales[:, None] * rng.choice(_DEMO_SHARED_LOG2_CHANGES, genes)
    values += shared_changes[:, None, None, :]

    is_discordant = (groups == 0) & ~is_shared & (rng.random(genes) < _DEMO_DISCORDANT_FRACTION)
    for row in np.flatnonzero(is_discordant):
        values[row, :, rng.integers(len(DEMO_REPLICATES))] += 1.3 * rng.choice(group_changes[1:])
    missing_probability = np.where(rng.random((genes, 1, 1, 1)) < 0.004, 0.93, 0.017)
    values[rng.random(shape) < missing_probability] = np.nan

    samples = list(product(DEMO_CONDITIONS, DEMO_REPLICATES, DEMO_TIMES))
    conditions, replicates, times = zip(*samples, strict=True)
    sample_names = tuple(
        f"{condition}_{time}min_rep{replicate}" for condition, replicate, time in samples
    )
    gene_ids = pd.Index([f"SIM{row:05}" for row in range(1, genes + 1)], name="gene")
    annotations = pd.DataFrame({"symbol": _generate_symbols(groups)})
    table = Table(values.reshape(genes, -1).round(3), gene_ids, sample_names, annotations)
    kinds = np.select(
        [groups > 0, is_shared, is_discordant], ["pattern", "shared", "dissimilar"], "constant"
    )
    truth = pd.DataFrame({"gene": gene_ids, "group": groups, "kind": kinds})
    return Simulation(TimeCourse(table, times, replicates, conditions, time_unit="min"), truth)


def simulate_gene_sets(truth: pd.DataFrame, seed: Any = 0) -> dict[str, list[str]]:
    """Simulate the demo's gene sets: two enriched in each gene module, and four random ones."""
    rng = create_rng(seed)
    masks = {term: rng.random(len(truth)) < 0.03 for term in _HOUSEKEEPING_TERMS}
    for group, module in enumerate(DEMO_MODULES, start=1):
        for term, fraction in zip(_TERMS_BY_PREFIX[module.prefix], (0.3, 0.12), strict=True):
            probability = np.where(truth["group"] == group, fraction, 0.008)
            masks[term] = rng.random(len(truth)) < probability
    return {term: truth["gene"][mask].tolist() for term, mask in masks.items()}


def _draw_separated_shapes(shape_count: int, rng: np.random.Generator) -> Floats:
    """Return a row of zeros, then `shape_count` centred shapes found by rejection sampling."""
    shapes = np.zeros((1, len(TIMES)))
    sd = 1.0
    while len(shapes) <= shape_count:
        candidate = rng.normal(0, sd, len(TIMES))
        candidate -= candidate.mean()
        if np.linalg.norm(shapes - candidate, axis=1).min() >= MIN_SHAPE_DISTANCE:
            shapes = np.vstack([shapes, candidate])
        else:
            sd *= 1.001  # Guarantees termination for any shape_count.
    return shapes


def _generate_symbols(groups: Ints) -> list[str]:
    prefixes = ["ORF", *(module.prefix for module in DEMO_MODULES)]
    numbers = pd.Series(groups).groupby(groups).cumcount() + 1
    return [f"{prefixes[group]}{number}" for group, number in zip(groups, numbers, strict=True)]
