"""Labels for the report and the figures: genes, times, values, clusters and their top gene sets."""

import re
from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from genecourse.annotation.enrichment import ENRICHMENT_FDR, compute_enrichment
from genecourse.arrays import Bools, Ints
from genecourse.data.design import Design
from genecourse.data.identifiers import NameIndex, convert_to_names, list_name_columns, split_names
from genecourse.readers.gene_sets import GO_ASPECTS
from genecourse.results.result import Result
from genecourse.results.schema import MatchedGeneSets

# In order of precedence.
_SYMBOL_COLUMN_PATTERNS = (
    r"symbol",
    r"(gene|public|common|standard|display|preferred).?names?$",
    r"^(input_)?(gene|name|alias)s?$",
)
_MAX_MEDIAN_SYMBOL_LENGTH = 15
_ACCESSION_PATTERN = re.compile(r"[A-Za-z-]*[:_-]?\d+")

_MAX_TERMS = 8
_MAX_CANDIDATE_TERMS = 300
# A larger set, such as "cytoplasm", gets a small p-value from its size and is uninformative.
_MAX_SPECIFIC_TERM_SIZE = 500
# A set is redundant if the higher-ranked sets together contain this fraction of its genes in the
# cluster, as they do for a descendant term, or for an ancestor that adds few genes.
_REDUNDANT_FRACTION = 0.6


class Term(NamedTuple):
    """A gene set that is enriched in a cluster.

    Attributes
    ----------
    term_index : int
        Row of the set in `MatchedGeneSets.terms`.
    rank : int
        Priority, from 0. A display limited to n sets shows those with ``rank < n``.
    name : str
        Name of the set in the input file.
    label : str
        Display name: the description if `name` is only an accession.
    overlap : int
        Number of measured genes in both the set and the cluster.
    size : int
        Number of measured genes in the set.
    fold_enrichment : float
        `overlap` divided by its expected value.
    adjusted_p : float
        Adjusted p-value.
    significance : float
        −log10 of the adjusted p-value, at most 300.
    """

    term_index: int
    rank: int
    name: str
    label: str
    overlap: int
    size: int
    fold_enrichment: float
    adjusted_p: float
    significance: float


def convert_to_strings(column: pd.Series) -> pd.Series:
    """Convert `column` to Python strings, with "" for missing values."""
    return column.astype(object).where(column.notna(), "").map(str).astype(object)


def capitalise_first(text: str) -> str:
    """Capitalise the first character of `text`. Unlike `str.capitalize`, keep the rest as is."""
    return text[:1].upper() + text[1:]


def format_title(identifier: str) -> str:
    """Format a snake_case `identifier` as a title."""
    return capitalise_first(identifier.replace("_", " "))


def find_symbol_column(result: Result) -> str | None:
    """Return the annotation column that holds gene symbols, by its name and its entries' length."""
    for pattern in _SYMBOL_COLUMN_PATTERNS:
        for name in result.annotation_columns:
            if re.search(pattern, name, re.IGNORECASE):
                cells = result.genes[name].dropna()
                lengths = convert_to_strings(cells[cells != ""].head(2000)).str.len()
                if lengths.any() and lengths.median() <= _MAX_MEDIAN_SYMBOL_LENGTH:
                    return name
    return None


def get_gene_ids(result: Result, rows: np.ndarray | slice = slice(None)) -> list[str]:
    """Return the gene id of each input row in `rows`."""
    return convert_to_strings(result.genes["gene"].iloc[rows]).tolist()


def get_gene_symbols(result: Result, rows: np.ndarray | slice = slice(None)) -> list[str]:
    """Return the gene symbol of each input row in `rows`, or "" if it has none.

    Symbols come from the annotation columns, or else from the gene sets.
    """
    if column := find_symbol_column(result):
        return convert_to_strings(result.genes[column].iloc[rows]).tolist()
    if matched_sets := result.gene_sets:
        # An unmatched row has gene index -1, which selects the appended "".
        symbol_lookup = np.array([*matched_sets.genes["symbol"], ""], dtype=object)
        symbols = symbol_lookup[matched_sets.gene_of_row]
        if (unmeasured := matched_sets.unmeasured_symbols) is not None:
            symbols[unmeasured["row"].to_numpy(int)] = unmeasured["symbol"]
        return symbols[rows].tolist()
    return [""] * len(result.genes.index[rows])


def find_gene_rows(result: Result, names: Iterable[str]) -> dict[str, list[int]]:
    """Return the input rows of each of `names` that is an id, a symbol or another annotation.

    An id takes precedence over a symbol, and an exact match over one in another case.
    """
    names = list(names)
    other_columns = list_name_columns(result.genes, result.annotation_columns)
    sources = chain(
        (get_gene_ids(result), get_gene_symbols(result)),
        (convert_to_names(result.genes[column]) for column in other_columns if column != "gene"),
    )
    exact: dict[str, list[int]] = {}
    inexact: dict[str, list[int]] = {}
    for cells in sources:
        rows_by_name: dict[str, list[int]] = {}
        for row, cell in enumerate(cells):
            for name in {cell, *split_names(cell)} - {""}:
                rows_by_name.setdefault(name, []).append(row)
        exact = {name: rows_by_name[name] for name in names if name in rows_by_name} | exact
        if len(exact) == len(set(names)):
            break
        index = NameIndex(rows_by_name)
        for name in set(names) - inexact.keys():
            inexact |= index.match_names([name])
    return inexact | exact


def format_times(design: Design, times: Iterable[float], with_unit: bool = False) -> list[str]:
    """Return a label for each of `times`: its stage name if it has one, otherwise its value."""

    def format_numeric_time(time: float) -> str:
        text = f"{time:g}".replace("-", "−")
        if not with_unit:
            return text
        return f"{text} {design.time_unit}" if design.time_unit else f"t = {text}"

    return [design.time_labels.get(time) or format_numeric_time(time) for time in times]


def format_time_title(design: Design) -> str:
    """Return the title of a time axis."""
    if design.time_labels:
        return "Stage"
    return f"Time ({design.time_unit})" if design.time_unit else "Time"


def format_value_title(result: Result) -> str:
    """Return the title of an axis that shows `result.gene_profiles`.

    A single condition has no legend, so the title of its difference names it.
    """
    profiles = result.gene_profiles
    label, conditions = profiles.value_label, set(profiles.design.conditions)
    if len(conditions) == 1 < len(set(result.design.conditions)):
        label = label.replace(" against ", f" of {conditions.pop()} against ", 1)
    return capitalise_value_label(label)


def capitalise_value_label(label: str) -> str:
    """Capitalise `label`, unless it starts with a logarithm."""
    return label if label.startswith("log") else capitalise_first(label)


def shorten_value_label(label: str) -> str:
    """Return `label` as a title without its qualifiers, for the axis of a small panel."""
    return capitalise_value_label(re.split(r"[,(;]| against ", label)[0].strip())


def format_centred_value_title(result: Result) -> str:
    """Return the value title for a heat map in which each gene's mean is subtracted."""
    return f"{format_value_title(result)}, centred per gene"


def format_sample_warnings(result: Result) -> list[str]:
    """Return each sample's quality warning, noting if it was excluded; "" if it has none."""
    samples = result.samples.reindex(columns=["warning", "used"])
    return [
        f"{warning}, excluded" if is_excluded else warning
        for warning, is_excluded in zip(
            convert_to_strings(samples["warning"]), samples["used"].eq(False), strict=True
        )
    ]


def capitalise_description(description: str, design: Design) -> str:
    """Capitalise a cluster's `description`, unless it starts with the name of a condition."""
    prefix = description.partition(": ")[0].partition(", ")[0]
    if ": " in description and any(name.startswith(prefix) for name in design.conditions):
        return description
    return capitalise_first(description)


def select_top_terms(result: Result, groups: Iterable[Ints | Bools]) -> list[list[Term]]:
    """Select up to `_MAX_TERMS` informative gene sets for each group of input rows.

    Each list is in display order: by p-value, with broad sets last.
    """
    matched_sets = result.gene_sets
    return [_select_group_terms(matched_sets, rows) if matched_sets else [] for rows in groups]


def _select_group_terms(matched_sets: MatchedGeneSets, rows: Ints | Bools) -> list[Term]:
    """Select the significant sets in order of p-value, but broad sets last and none redundant."""
    tests = compute_enrichment(matched_sets, rows)
    candidates = tests.rank_sets()[:_MAX_CANDIDATE_TERMS]
    candidates = candidates[tests.adjusted_p[candidates] <= ENRICHMENT_FDR]
    sizes = matched_sets.terms["size"].to_numpy()
    stops = np.cumsum(sizes)
    is_broad = sizes[candidates] > _MAX_SPECIFIC_TERM_SIZE
    is_unexplained = tests.in_group.copy()
    selected: list[int] = []
    for term in [*candidates[~is_broad].tolist(), *candidates[is_broad].tolist()]:
        members = matched_sets.members[stops[term] - sizes[term] : stops[term]]
        explained_count = tests.overlap[term] - np.count_nonzero(is_unexplained[members])
        if explained_count < _REDUNDANT_FRACTION * tests.overlap[term]:
            selected.append(term)
            is_unexplained[members] = False
        if len(selected) == _MAX_TERMS:
            break
    names, descriptions = matched_sets.terms["term"], matched_sets.terms["description"]
    return [
        Term(
            term_index=term,
            rank=rank,
            name=names[term],
            label=_choose_term_label(names[term], descriptions[term]),
            overlap=tests.overlap[term],
            size=sizes[term],
            fold_enrichment=tests.fold_enrichment[term],
            adjusted_p=tests.adjusted_p[term],
            significance=-np.log10(max(tests.adjusted_p[term], 1e-300)),
        )
        for rank, term in enumerate(selected)
    ]


def _choose_term_label(name: str, description: str) -> str:
    """Return a gene set's `description` if its `name` is only an accession, otherwise `name`."""
    if description in GO_ASPECTS.values():  # A GAF file has no term names.
        return f"{name} ({description})"
    has_description = description.strip().lower() not in ("", "na") and "://" not in description
    return description if has_description and _ACCESSION_PATTERN.fullmatch(name) else name
