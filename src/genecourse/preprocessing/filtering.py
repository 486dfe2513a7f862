"""Filter genes and samples before any test: by missing values, or by the user's gene list."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.design import Design
from genecourse.data.identifiers import NameIndex, strip_version
from genecourse.data.table import Table
from genecourse.errors import InputError
from genecourse.results.diagnostics import GeneListMatched
from genecourse.stats.linear_model import ModelMatrix
from genecourse.text import format_count, format_example_names

# The hyphen and five digits distinguish spike-ins from the genes ERCC1 to ERCC8.
_SPIKE_IN_PATTERN = re.compile(r"ERCC[-_.]\d{5}(?!\d)", re.IGNORECASE)


def find_sparse_genes(values: Floats, model: ModelMatrix, max_missing: float) -> Bools:
    """Return a mask of the genes observed at under 2 times, or missing at too many points.

    A point is observed if any replicate has a value, so a protein detected in one replicate of
    three is not sparse. `max_missing` is a fraction of the points at which any gene is observed.
    """
    observed = ~np.isnan(values) @ model.point_indicators > 0
    times = model.point_times
    observed_time_counts = sum(observed[:, times == time].any(axis=1) for time in np.unique(times))
    point_count = observed.any(axis=0).sum()
    missing_point_counts = point_count - observed.sum(axis=1)
    return (observed_time_counts < 2) | (missing_point_counts > max_missing * point_count)


def match_gene_list(
    table: Table, genes: Collection[str], role: str = "listed"
) -> tuple[Bools, GeneListMatched]:
    """Return a mask of the rows named in `genes`, by the column that matches most of them.

    The ids and every text annotation are tried. Case and Ensembl version suffixes are ignored
    for a gene that has no exact match.
    """
    names = {str(gene) for gene in genes}
    best_match: tuple[Bools, GeneListMatched] | None = None
    min_unmatched_count = len(names)
    for column, cells in _iterate_identifier_columns(table):
        row_names = [str(cell) for cell in cells]
        row_keys = [strip_version(name) for name in row_names]
        key_by_name = NameIndex(dict(zip(row_keys, row_keys, strict=True))).match_names(names)
        if len(unmatched := names - key_by_name.keys()) < min_unmatched_count:
            min_unmatched_count = len(unmatched)
            exact_names = names.intersection(row_names)
            listed_keys = {key for name, key in key_by_name.items() if name not in exact_names}
            is_listed = np.array(
                [
                    name in exact_names or key in listed_keys
                    for name, key in zip(row_names, row_keys, strict=True)
                ]
            )
            best_match = is_listed, GeneListMatched(len(names), column, unmatched, role)
        if not min_unmatched_count:
            break
    if best_match is None:
        listed = (
            f"The list has ids such as {format_example_names(names)}"
            if names
            else "The list is empty"
        )
        raise InputError(
            f"No {role} gene is in the table. {listed}, and the table has ids such as "
            f"{format_example_names([str(gene) for gene in table.genes[:100]])}."
        )
    return best_match


def find_spike_ins(table: Table) -> Bools:
    """Return a mask of the rows whose id is that of an ERCC spike-in, such as ERCC-00002."""
    return np.array([bool(_SPIKE_IN_PATTERN.search(str(gene))) for gene in table.genes.tolist()])


def check_gene_count(
    table: Table, gene_count: int, k: int | None, *, min_count: int, exclusion_hint: str
) -> None:
    """Raise InputError if the `gene_count` genes to cluster are fewer than `min_count` or `k`.

    `exclusion_hint` says why the other rows of `table` are not clustered.
    """
    if gene_count >= max(min_count, k or min_count):
        return
    source_names = ", ".join(source.name for source in table.sources)
    cause = f"{source_names or 'The table'} has {format_count(gene_count, 'gene')} to cluster"
    if excluded_count := len(table.values) - gene_count:
        cause += f" (and {excluded_count:,} {exclusion_hint})"
    if gene_count < min_count:
        raise InputError(f"{cause}, and clustering needs at least {min_count}.")
    raise InputError(f"{cause}, but k is {k:,}. Choose a k of at most {gene_count:,}.")


def subset_design(design: Design, columns: Ints) -> Design:
    """Return the design of the samples at `columns`, in that order."""

    def take_labels(labels: tuple[str, ...]) -> list[str]:
        return [labels[column] for column in columns]

    return Design(
        design.times[columns],
        take_labels(design.replicates),
        take_labels(design.conditions),
        samples=take_labels(design.samples),
        covariates={name: take_labels(labels) for name, labels in design.covariates.items()},
        numeric_covariates={
            name: numbers[columns] for name, numbers in design.numeric_covariates.items()
        },
        period=design.period,
        time_unit=design.time_unit,
        time_labels=design.time_labels,
    )


def _iterate_identifier_columns(table: Table) -> Iterator[tuple[str | None, list[object]]]:
    """Yield the name and cells of each text annotation, after the ids, whose name is None."""
    yield None, table.genes.tolist()
    for name, column in table.annotations.items():
        if column.dtype.kind == "O":
            yield str(name), column.tolist()
