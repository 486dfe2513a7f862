"""Match gene sets to the genes of a result, and test each cluster for over-representation."""

import re
import warnings
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from genecourse.annotation.gene_annotations import add_annotations
from genecourse.arrays import Bools, Floats, Ints
from genecourse.data.identifiers import (
    NameIndex,
    convert_to_names,
    list_name_columns,
    strip_version,
)
from genecourse.errors import GenecourseWarning, InputError, OptionError, check_choice
from genecourse.options import NO_ONTOLOGY
from genecourse.readers.gene_sets import (
    GeneSet,
    SetUnion,
    create_missing_ontology_error,
    list_alias_mappings,
    propagate_sets,
)
from genecourse.results.diagnostics import FewGenesMatched, GeneSetsMatched
from genecourse.results.messages import format_diagnostic
from genecourse.results.provenance import record_call
from genecourse.results.result import Result, resolve_result
from genecourse.results.schema import GeneSetSettings, MatchedGeneSets
from genecourse.runtime.atomic_write import PathLike
from genecourse.stats.significance import adjust_p_values, compute_hypergeometric_tail

MIN_SET_SIZE = 3
ENRICHMENT_FDR = 0.05

# Of the table's genes or the sets' genes, whichever are fewer. Below this fraction of matches,
# the two probably use different identifier types.
_MIN_MATCHED_FRACTION = 0.1
_ACCESSION_PATTERN = re.compile(r"\d{8}")


class _ColumnMatch(NamedTuple):
    """The background genes, as identified by one column of `Result.genes`.

    Attributes
    ----------
    column : str
    gene_of_row : ndarray of shape (n_genes,)
        The index of each input row's gene, or -1. Probes of one gene have the same index.
    keys : list of str
        The name of each gene in the sets, or "" if it is in none.
    names : list of str
        The name of each gene as it is in the table.
    matched_count : int
        The number of genes that are in some set.
    unmeasured_keys : dict
        The name in the sets of each input row outside the background that has one.
    """

    column: str
    gene_of_row: Ints
    keys: list[str]
    names: list[str]
    matched_count: int
    unmeasured_keys: dict[int, str]


class _GeneSetMatch(NamedTuple):
    gene_sets: MatchedGeneSets
    summary: GeneSetsMatched
    warning: FewGenesMatched | None


class EnrichmentTests(NamedTuple):
    """The tests of one group of genes against every set.

    Attributes
    ----------
    in_group : ndarray of shape (n_background_genes,)
        True for the genes in the group.
    overlap, fold_enrichment, p_value, adjusted_p : ndarray of shape (n_sets,)
        The number of shared genes, the fold enrichment, and the raw and adjusted p-value.
    """

    in_group: Bools
    overlap: Ints
    fold_enrichment: Floats
    p_value: Floats
    adjusted_p: Floats

    def rank_sets(self) -> Ints:
        """Return the indices of the sets that overlap the group, the most significant first."""
        order = np.lexsort((-self.fold_enrichment, self.p_value))
        return order[self.overlap[order] > 0]


@record_call
def enrich(
    result: Result | PathLike,
    gene_sets: Mapping[str, Collection[str]] | Iterable[GeneSet] | None = None,
    *,
    ontology: PathLike | None = None,
    annotations: pd.DataFrame | PathLike | None = None,
    match_on: str | None = None,
    source: str | None = None,
) -> Result:
    """Test each cluster for over-representation of each gene set, with a hypergeometric test.

    The background is the measured genes: all but decoys and those with too few reads or too many
    missing values. Probes of one gene count once. P-values are adjusted within each cluster.

    Parameters
    ----------
    result : Result or path-like
        A result, or the directory of a saved one. It is not modified.
    gene_sets : mapping or iterable
        The output of `read_gene_sets`, or a mapping from each set's name to its genes. Optional
        if `annotations` is given.
    ontology : path-like or "none", optional
        An OBO file. It names the terms, and adds each gene to the ancestors of its terms by
        ``is_a`` and ``part_of``. GAF and gene2go sets require it, or "none" if already propagated.
    annotations : DataFrame or path-like, optional
        A table from gene ids to symbols, descriptions or other ids. Its columns are added to
        `result.genes` first, so the sets can match on them.
    match_on : str, optional
        The column of `result.genes` to match on. By default, the one that matches most genes.
    source : str, optional
        The name of the collection, such as its file name, for the methods paragraph.

    Returns
    -------
    Result
        A copy of `result` whose `enrichment` has one row per cluster and overlapping set.

    Raises
    ------
    InputError
        If `gene_sets` has direct annotations, and there is no `ontology`.

    Warns
    -----
    GenecourseWarning
        If so few genes match that the identifier types probably differ.

    Examples
    --------
    >>> import genecourse as gc
    >>> values = [[0, 1, 2], [0, 1, 3], [0, 2, 3], [2, 1, 0], [3, 1, 0], [3, 2, 0]]
    >>> course = gc.TimeCourse(pd.DataFrame(values, index=list("abcdef")), times=[0, 1, 2])
    >>> result = gc.enrich(gc.cluster(course, k=2, method="cgr"), {"induced": ["a", "b", "c"]})
    >>> result.enrichment[["cluster", "term", "overlap", "p_value"]]
       cluster     term  overlap  p_value
    0        1  induced        3     0.05
    """
    result = resolve_result(result)
    if annotations is not None:
        result = add_annotations(result, annotations)
        if gene_sets is None:
            if ontology is not None or match_on is not None:
                raise OptionError("ontology and match_on require gene_sets.")
            return result
    sets = _as_gene_sets(gene_sets)
    if ontology is None and any(gene_set.is_direct for gene_set in sets):
        raise create_missing_ontology_error(source or "gene_sets")
    match = _match_gene_sets(result, sets, propagate_sets(sets, ontology or NO_ONTOLOGY), match_on)
    warning = "" if match.warning is None else format_diagnostic(match.warning)
    if warning:
        warnings.warn(warning, GenecourseWarning, stacklevel=3)
    record: GeneSetSettings = {
        "source": source,
        "match_on": match.summary.column,
        "matched": match.summary.matched_count,
        "summary": format_diagnostic(match.summary),
        "advice": warning,
    }
    if ontology is not None:
        record["ontology"] = Path(ontology).name
    return replace(
        result,
        settings=result.settings | {"gene_sets": record},
        gene_sets=match.gene_sets,
        enrichment=build_enrichment_table(match.gene_sets, result.labels, result.k),
    )


def compute_enrichment(gene_sets: MatchedGeneSets, rows: Ints | Bools) -> EnrichmentTests:
    """Test the genes of the input `rows` against every set, adjusting for the number of sets."""
    # Rows whose gene index is -1 are written to the extra last element.
    in_group = np.zeros(len(gene_sets.genes) + 1, dtype=bool)
    in_group[gene_sets.gene_of_row[rows]] = True
    in_group = in_group[:-1]
    set_sizes, group_size = gene_sets.terms["size"].to_numpy(np.int64), int(in_group.sum())
    set_starts = set_sizes.cumsum() - set_sizes
    overlap = np.add.reduceat(in_group.take(gene_sets.members), set_starts, dtype=np.int64)
    p_value = compute_hypergeometric_tail(overlap, set_sizes, group_size, len(in_group))
    fold_enrichment = overlap * len(in_group) / (set_sizes * max(group_size, 1))
    return EnrichmentTests(in_group, overlap, fold_enrichment, p_value, adjust_p_values(p_value))


def build_enrichment_table(gene_sets: MatchedGeneSets, labels: Ints, k: int) -> pd.DataFrame:
    """Build the table of enrichment.tsv for the clusters 1 to `k` of the input rows' `labels`."""
    # If k is 0, cluster 1 is empty and gives a table with the usual columns and no rows.
    tables = [
        _build_cluster_table(gene_sets, cluster, np.flatnonzero(labels == cluster))
        for cluster in range(1, max(k, 1) + 1)
    ]
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def find_background_rows(result: Result) -> Bools:
    """Return a mask of the input rows with enough reads and values to be in the background."""
    if result.is_measured is not None:
        return result.is_measured
    # In format 1, "not_selected" marks decoys, and under a gene list also the unlisted genes.
    statuses = ["low_expression", "too_many_gaps"]
    if result.settings["genes"] is None:
        statuses.append("not_selected")
    return ~result.genes["status"].isin(statuses).to_numpy()


def _as_gene_sets(
    gene_sets: Mapping[str, Collection[str]] | Iterable[GeneSet] | None,
) -> list[GeneSet]:
    sets: list[GeneSet] = []
    if isinstance(gene_sets, Mapping):
        if not any(isinstance(genes, str) for genes in gene_sets.values()):
            sets = [
                GeneSet(str(name), "", frozenset(map(str, genes)))
                for name, genes in gene_sets.items()
            ]
    elif isinstance(gene_sets, Iterable):
        sets = list(gene_sets)
    if not sets or not all(isinstance(gene_set, GeneSet) for gene_set in sets):
        raise InputError(
            "gene_sets must be the output of gc.read_gene_sets(path), or a non-empty mapping from "
            "set names to lists of genes."
        )
    return sets


def _match_gene_sets(
    result: Result, sets: list[GeneSet], unions: list[SetUnion], match_on: str | None
) -> _GeneSetMatch:
    """Restrict the `unions` of `sets` to the background, and drop those that become too small."""
    set_genes = set().union(*(gene_set.genes for gene_set in sets))
    match, gene_index_by_name = _match_best_column(result, set_genes, sets, match_on)
    union_indices, members = _list_memberships(sets, unions, gene_index_by_name)
    sizes = np.bincount(union_indices, minlength=len(unions))
    is_tested = sizes >= MIN_SET_SIZE
    tested_sets = [union[:2] for union in compress(unions, is_tested)]
    symbols = _find_symbols(sets)
    unmeasured = [
        (row, symbols[key]) for row, key in match.unmeasured_keys.items() if key in symbols
    ]
    matched = MatchedGeneSets(
        terms=pd.DataFrame(tested_sets, columns=["term", "description"]).assign(
            size=sizes[is_tested]
        ),
        genes=pd.DataFrame(
            {"name": match.names, "symbol": [symbols.get(key, "") for key in match.keys]}
        ),
        members=members[is_tested[union_indices]].astype(np.int32),
        gene_of_row=match.gene_of_row,
        unmeasured_symbols=pd.DataFrame(unmeasured, columns=["row", "symbol"])
        if unmeasured
        else None,
    )
    summary = GeneSetsMatched(
        column=match.column,
        matched_count=match.matched_count,
        background_count=len(match.keys),
        tested_set_count=len(tested_sets),
        set_count=len(unions),
        min_set_size=MIN_SET_SIZE,
    )
    min_matched_count = max(_MIN_MATCHED_FRACTION * min(len(match.keys), len(set_genes)), 1)
    if match.matched_count < min_matched_count:
        return _GeneSetMatch(matched, summary, FewGenesMatched(match.names, set_genes))
    return _GeneSetMatch(matched, summary, None)


def _list_memberships(
    sets: list[GeneSet], unions: list[SetUnion], gene_index_by_name: Mapping[str, int]
) -> tuple[Ints, Ints]:
    """Return the distinct (union index, background gene index) pairs, sorted, as two arrays."""
    genes_by_set = [
        [index for name in gene_set.genes if (index := gene_index_by_name[name]) >= 0]
        for gene_set in sets
    ]
    set_sizes = np.array(list(map(len, genes_by_set)))
    genes = np.fromiter(chain.from_iterable(genes_by_set), np.int64)
    set_indices = np.fromiter(chain.from_iterable(union.set_indices for union in unions), np.int64)
    union_indices = np.arange(len(unions)).repeat([len(union.set_indices) for union in unions])
    sizes = set_sizes[set_indices]
    offsets = set_sizes.cumsum()[set_indices] - sizes.cumsum()
    keys = (union_indices << 32).repeat(sizes) | genes[
        offsets.repeat(sizes) + np.arange(sizes.sum())
    ]
    keys.sort()
    keys = keys[np.diff(keys, prepend=-1) > 0]
    return keys >> 32, keys & 0xFFFFFFFF


def _find_symbols(sets: list[GeneSet]) -> dict[str, str]:
    """Return the symbol of each gene that has aliases: the first that is not an accession."""
    symbols: dict[str, str] = {}
    for aliases in list_alias_mappings(sets):
        for alias, gene in aliases.items():
            if gene not in symbols and not _ACCESSION_PATTERN.search(alias):
                symbols[gene] = alias
    return symbols


def _match_best_column(
    result: Result, set_genes: set[str], sets: list[GeneSet], match_on: str | None
) -> tuple[_ColumnMatch, dict[str, int]]:
    """Match on the column `match_on`, or on the id or annotation column with the most matches.

    Also return the background index of each name in `set_genes`, or -1.
    """
    genes, background = result.genes, find_background_rows(result)
    if match_on is not None:
        check_choice("match_on", match_on, ["gene", *result.annotation_columns])
    columns = [match_on] if match_on else list_name_columns(genes, result.annotation_columns)
    gene_by_name: dict[str, str] = {}
    for aliases in list_alias_mappings(sets):
        gene_by_name |= aliases
    # Sets from several sources may spell one gene differently.
    spellings: dict[str, str] = {}
    for name in sorted(set_genes):
        gene_by_name[name] = spellings.setdefault(strip_version(name), name)
    index = NameIndex(gene_by_name)
    matches = (_match_column(genes[name], background, index, set_genes) for name in columns)
    best_match = max(matches, key=lambda match: match.matched_count, default=None)
    if best_match is None:
        return _match_column(genes["gene"], background, NameIndex({}), set_genes), dict.fromkeys(
            set_genes, -1
        )
    index_by_key = {key: position for position, key in enumerate(best_match.keys) if key}
    index_by_name = {name: index_by_key.get(gene_by_name[name], -1) for name in set_genes}
    return best_match, index_by_name


def _match_column(
    column: pd.Series, background: Bools, index: NameIndex[str], set_genes: set[str]
) -> _ColumnMatch:
    # Unmeasured genes are matched too, because they show which names differ only in case.
    names = convert_to_names(column)
    key_by_name = index.match_names(names)
    index_by_identity: dict[str, int] = {}
    gene_names: list[str] = []
    keys: list[str] = []
    gene_of_row = np.full(len(column), -1)
    for row in np.flatnonzero(background).tolist():
        if name := names[row]:
            key = key_by_name.get(name, "")
            identity = key or strip_version(name)
            gene_of_row[row] = index_by_identity.setdefault(identity, len(keys))
            if len(index_by_identity) > len(keys):
                gene_names.append(name)
                keys.append(key)
    matched_count = len(set_genes.intersection(keys))
    unmeasured_keys = {
        row: key
        for row in np.flatnonzero(~background).tolist()
        if (key := key_by_name.get(names[row], ""))
    }
    return _ColumnMatch(
        str(column.name), gene_of_row, keys, gene_names, matched_count, unmeasured_keys
    )


def _build_cluster_table(gene_sets: MatchedGeneSets, cluster: int, rows: Ints) -> pd.DataFrame:
    tests, terms = compute_enrichment(gene_sets, rows), gene_sets.terms
    order, stops = tests.rank_sets(), tests.overlap.cumsum()
    overlap_members = gene_sets.members.compress(tests.in_group.take(gene_sets.members))
    names = gene_sets.genes["name"].to_numpy(object)[overlap_members].tolist()
    bounds = zip((stops - tests.overlap)[order].tolist(), stops[order].tolist(), strict=True)
    return pd.DataFrame(
        {
            "cluster": cluster,
            "term": terms["term"].to_numpy()[order],
            "description": terms["description"].to_numpy()[order],
            "overlap": tests.overlap[order],
            "cluster_size": tests.in_group.sum(),
            "term_size": terms["size"].to_numpy()[order],
            "background": len(tests.in_group),
            "fold_enrichment": tests.fold_enrichment[order],
            "p_value": tests.p_value[order],
            "adjusted_p": tests.adjusted_p[order],
            "genes": [", ".join(sorted(names[start:stop])) for start, stop in bounds],
        }
    )
