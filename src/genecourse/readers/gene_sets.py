"""Read gene sets (GMT, GMX, GAF, gene2go, GO slim, plain columns) and gene annotations."""

import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice, pairwise
from types import MappingProxyType
from typing import NamedTuple

import numpy as np
import pandas as pd

from genecourse.data.identifiers import NameIndex
from genecourse.errors import InputError
from genecourse.options import NO_ONTOLOGY
from genecourse.readers import files
from genecourse.readers.cells import Grid
from genecourse.readers.gene_files import (
    MISSING_VALUES,
    is_gene_column_name,
    is_row_number_column,
    iterate_data_rows,
    load_largest_grid,
)
from genecourse.readers.headers import read_grid
from genecourse.readers.labels import NamePattern
from genecourse.readers.ontology import ONTOLOGY_HINT, read_ontology
from genecourse.readers.options import ReadOptions
from genecourse.text import format_count, format_names

logger = logging.getLogger(__name__)

# Set name, set description and gene id.
type _Membership = tuple[str, str, str]

_GO_ID = re.compile(r"GO:\d{7}")
_TERM_ID = re.compile(r"\b[A-Za-z][A-Za-z_]*:[A-Za-z]*\d+\b")
_NEGATION = re.compile(r"\bNOT(\b|_)", re.IGNORECASE)
_GAF_COLUMN_COUNT = 17
_GENE2GO_HEADER = [
    "tax_id",
    "GeneID",
    "GO_ID",
    "Evidence",
    "Qualifier",
    "GO_term",
    "PubMed",
    "Category",
]
_GENE2GO_USED_COLUMNS = ("GeneID", "GO_ID", "Qualifier", "GO_term")
# These formats list only the most specific terms of each gene.
_DIRECT_FORMATS = ("GAF", "gene2go")
_GO_ROOTS = {"GO:0008150", "GO:0003674", "GO:0005575"}
GO_ASPECTS = {"P": "biological process", "F": "molecular function", "C": "cellular component"}
_SET_COLUMN_NAMES = NamePattern(
    "(go |gs |gene )?(term|set|pathway|category|group|go|module|gs|ontology)s?"
    "( (ids?|name|accession))?"
)
_GENE_SEPARATOR = re.compile(r"\s*[,;/|\s]\s*")
_FORMAT_HINT = (
    "Use GMT, GMX, GAF, gene2go, SGD's GO slim table, or two columns headed gene and set."
)


class GeneSet(NamedTuple):
    """A named set of genes.

    Attributes
    ----------
    name : str
        Name of the set, such as a pathway or a GO id.
    description : str
        Description from the file. Empty if there is none.
    genes : frozenset of str
        Ids of the members.
    aliases : mapping of str to str
        Id for each alternative name, such as a symbol. Shared by all sets of one file.
    is_direct : bool
        Whether `genes` lacks the genes of descendant terms, so that testing requires an ontology.
    """

    name: str
    description: str
    genes: frozenset[str]
    aliases: Mapping[str, str] = MappingProxyType({})
    is_direct: bool = False


class SetUnion(NamedTuple):
    """A term's gene set, as the union of the sets at `set_indices` of a list.

    Propagating these indices is several times faster than propagating the genes.
    """

    name: str
    description: str
    set_indices: Collection[int]


def read_gene_sets(
    path: files.FilePath, known: Collection[str] = (), *, ontology: files.FilePath | None = None
) -> list[GeneSet]:
    r"""Read gene sets from a GMT, GMX, GAF, gene2go or SGD GO slim file, or from plain columns.

    Parameters
    ----------
    path : str or path-like
        Text file, optionally compressed, or workbook. The format is detected from the content, or
        from a ``.gmt`` or ``.gmx`` extension.
    known : collection of str, optional
        Gene ids of the experiment. They identify the gene column if the header does not.
    ontology : path-like or "none", optional
        As for `enrich`. Pass it to either function; here, the sets can be reused for many results.

    Returns
    -------
    list of GeneSet
        Sets in order of first occurrence, each with `name`, `description`, `genes` and `aliases`.

    Raises
    ------
    InputError
        If the file contains no gene sets, or its columns are ambiguous.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "sets.csv")
    ...     _ = path.write_text("gene,set\nHSP12,heat shock\nHSP26,heat shock\n")
    ...     (gene_set,) = read_gene_sets(path)
    >>> gene_set.name, sorted(gene_set.genes)
    ('heat shock', ['HSP12', 'HSP26'])
    """
    grid, known = load_largest_grid(path), set(known)
    if (file_format := _detect_format(grid, str(path))) == "GAF":
        sets = _parse_gaf(grid)
    elif file_format == "gene2go":
        sets = _parse_gene2go(grid)
    elif file_format == "GO slim":
        sets = _parse_go_slim(list(iterate_data_rows(grid)))
    elif file_format == "GMT":
        sets = _build_gene_sets(_parse_gmt(list(iterate_data_rows(grid)), known))
    else:
        sets = _build_gene_sets(_parse_plain_rows(grid.name, list(iterate_data_rows(grid)), known))
    if not sets:
        raise InputError(f"{grid.name} contains no gene sets. {_FORMAT_HINT}")
    if ontology is None:
        return sets
    return [
        GeneSet(
            name,
            description,
            frozenset().union(*(sets[index].genes for index in indices)),
            sets[0].aliases,
        )
        for name, description, indices in propagate_sets(sets, ontology)
    ]


def propagate_sets(sets: list[GeneSet], path: files.FilePath) -> list[SetUnion]:
    """Add each set to the ancestors of its term, and name the terms by the OBO file `path`.

    A set's term is the id in its name, or else at the start of its description. Sets without an id
    of this ontology are kept as they are, and so is every set if `path` is "none".
    """
    if str(path) == NO_ONTOLOGY:
        return [SetUnion(*gene_set[:2], [index]) for index, gene_set in enumerate(sets)]
    ontology = read_ontology(path)
    prefixes = {term.partition(":")[0] for term in ontology.stanzas}
    indices_by_term: dict[str, list[int]] = defaultdict(list)
    other_sets, unknown_terms = [], []
    for index, gene_set in enumerate(sets):
        match = _TERM_ID.search(gene_set.name) or _TERM_ID.match(gene_set.description)
        if term := ontology.resolve_id(match[0] if match else gene_set.name):
            indices_by_term[term].append(index)
        elif match and match[0].partition(":")[0] in prefixes:
            unknown_terms.append(match[0])
        else:
            other_sets.append(SetUnion(*gene_set[:2], [index]))
    if not indices_by_term:
        raise InputError(
            f"{ontology.source_name} has none of the gene sets' terms, such as "
            f"{format_names([gene_set.name for gene_set in sets[:3]])}. Its ids are like "
            f'"{next(iter(ontology.stanzas))}". Pass the matching --ontology, or omit the option.'
        )
    if unknown_terms:
        is_mostly_unknown = len(unknown_terms) > len(indices_by_term)
        logger.log(
            logging.WARNING if is_mostly_unknown else logging.INFO,
            f"Left out {len(unknown_terms):,} of {format_count(len(sets), 'annotated term')} that "
            f"are obsolete or absent in {ontology.source_name}: {format_names(unknown_terms, 3)}. "
            "Use the whole ontology, of the same date as the annotations.",
        )
    return [
        SetUnion(term, ontology.parse_name(term), indices)
        for term, indices in ontology.propagate_items(indices_by_term).items()
        if term not in _GO_ROOTS
    ] + other_sets


def list_alias_mappings(sets: Iterable[GeneSet]) -> list[Mapping[str, str]]:
    """Return the distinct `aliases` of `sets`. The sets of one file share one mapping."""
    return list({id(gene_set.aliases): gene_set.aliases for gene_set in sets}.values())


def check_ontology_not_required(path: files.FilePath) -> None:
    """Raise if `path` is a GAF or gene2go file. Other faults are left to `read_gene_sets`."""
    if _detect_file_format(path) in _DIRECT_FORMATS:
        raise create_missing_ontology_error(str(path))


def create_missing_ontology_error(source_name: str) -> InputError:
    """Create the error for direct annotations that would be tested without an ontology."""
    return InputError(
        f"{source_name} has only direct annotations: a term lacks the genes of its descendants, so "
        f"most enriched terms would be missed. {ONTOLOGY_HINT}. If the annotations are already "
        f"propagated, pass --ontology {NO_ONTOLOGY}."
    )


def read_annotations(path: files.FilePath, known_ids: set[str]) -> pd.DataFrame:
    """Read a table of gene annotations as text. If it starts with a known id, it has no header."""
    grid = load_largest_grid(path)
    first_row = grid.get_row(0)
    if any(
        not is_gene_column_name(name)
        for name in NameIndex(dict.fromkeys(known_ids)).match_names(first_row[:1])
    ):
        width = max(map(grid.count_cells, range(len(grid))))
        names = ["id", "symbol", "description", *(f"annotation_{n}" for n in range(4, width + 1))]
        columns = map(_decode_column, grid.read_categories(width, range(width)))
        return pd.DataFrame(dict(zip(names, columns, strict=False)))
    table = read_grid(grid, ReadOptions(), as_text=True)
    cells = {column.name or "id": column.to_strings() for column in table.columns}
    if is_row_number_column(table.columns[0]) and not table.columns[0].name:
        cells = {column.name: column.to_strings() for column in table.columns[1:]}
    return pd.DataFrame({name: values for name, values in cells.items() if any(values)})


def is_gene_set_file(path: files.FilePath) -> bool:
    """Return whether `path` is a GMT, GAF or GO slim file, as opposed to a malformed table."""
    return bool(_detect_file_format(path))


def _detect_file_format(path: files.FilePath) -> str:
    try:
        return _detect_format(load_largest_grid(path), str(path))
    except InputError:
        return ""


def _detect_format(grid: Grid, file_name: str) -> str:
    """Return "GAF", "gene2go", "GO slim" or "GMT", or "" for plain columns."""
    rows = list(islice(iterate_data_rows(grid), 50))
    if any(len(row) >= 9 and _GO_ID.fullmatch(row[4]) and row[8] in GO_ASPECTS for row in rows):
        return "GAF"
    if _find_gene2go_header(grid) or any(
        len(row) >= 6 and row[0].isdigit() and row[1].isdigit() and _GO_ID.fullmatch(row[2])
        for row in rows
    ):
        return "gene2go"
    if any(len(row) >= 6 and _GO_ID.fullmatch(row[5]) and row[3] in GO_ASPECTS for row in rows):
        return "GO slim"
    return "GMT" if ".gmt" in file_name.lower() else ""


def _build_gene_sets(
    memberships: Iterable[_Membership], alias_pairs: Iterable[tuple[str, str]] = ()
) -> list[GeneSet]:
    """Group `memberships` into sets, keeping the (alias, gene) pairs whose alias is unambiguous."""
    sets: dict[str, tuple[str, set[str]]] = {}
    for name, description, gene in memberships:
        if (name := " ".join(name.split())) and gene:
            sets.setdefault(name, (description, set()))[1].add(gene)
    genes_by_alias = defaultdict(set)
    for alias, gene in alias_pairs:
        genes_by_alias[alias].add(gene)
    aliases = {
        alias: min(genes) for alias, genes in genes_by_alias.items() if alias and len(genes) == 1
    }
    return [
        GeneSet(name, description, frozenset(genes), aliases)
        for name, (description, genes) in sets.items()
    ]


def _list_categories(column: pd.Categorical) -> np.ndarray:
    """Return the stripped categories of `column`, which its codes index."""
    return np.array([text.strip() for text in column.categories.tolist()], dtype=object)


def _decode_column(column: pd.Categorical, rows: np.ndarray | slice = slice(None)) -> list[str]:
    return _list_categories(column)[column.codes[rows]].tolist()


def _group_direct_annotations(
    terms: pd.Categorical,
    genes: np.ndarray,
    qualifiers: pd.Categorical,
    descriptions: pd.Categorical,
    aliases: Mapping[str, str],
) -> list[GeneSet]:
    """Group annotations by term, without the negated ones and those to GO's roots."""
    is_negation = np.array([bool(_NEGATION.search(text)) for text in qualifiers.categories])
    rows = np.flatnonzero(~is_negation[qualifiers.codes] & (genes != ""))
    term_codes, distinct_terms = pd.factorize(_list_categories(terms))
    codes = term_codes[terms.codes[rows]]
    rows, counts = rows[codes.argsort(kind="stable")], np.bincount(codes)
    members, starts = genes[rows].tolist(), (counts.cumsum() - counts)[counts > 0]
    return [
        GeneSet(
            term,
            GO_ASPECTS.get(description, description),
            frozenset(members[start:stop]),
            aliases,
            is_direct=True,
        )
        for term, description, (start, stop) in zip(
            distinct_terms[np.flatnonzero(counts)],
            _decode_column(descriptions, rows[starts]),
            pairwise([*starts.tolist(), len(rows)]),
            strict=True,
        )
        if _GO_ID.fullmatch(term) and term not in _GO_ROOTS
    ]


def _parse_gaf(grid: Grid) -> list[GeneSet]:
    """Parse a GAF file. A gene is named by its symbol, or by its accession if that is taken."""
    databases, accessions, symbols, qualifiers, terms, aspects, synonyms = grid.read_categories(
        _GAF_COLUMN_COUNT, (0, 1, 2, 3, 4, 8, 10)
    )
    name_columns = (databases, accessions, symbols, synonyms)
    codes = pd.DataFrame(dict(enumerate(column.codes for column in name_columns)))
    rows = np.flatnonzero(~codes.duplicated())
    entries = list(zip(*(_decode_column(column, rows) for column in name_columns), strict=True))
    database_sizes = Counter(entry[0] for entry in entries)
    gene_by_accession: dict[str, str] = {}
    database_by_symbol: dict[str, str] = {}
    gene_by_synonym: dict[str, str] = {}  # "" if ambiguous.
    for database, accession, symbol, synonym_list in sorted(
        entries, key=lambda entry: (-database_sizes[entry[0]], entry)
    ):
        if database.startswith("!") or not accession:
            continue
        if accession not in gene_by_accession:
            # UniProt has several entries for one gene; other databases have one.
            is_available = symbol not in database_by_symbol or (
                database == database_by_symbol[symbol] == "UniProtKB"
            )
            gene_by_accession[accession] = symbol if symbol and is_available else accession
            database_by_symbol.setdefault(symbol, database)
        gene = gene_by_accession[accession]
        for synonym in (symbol, *synonym_list.split("|")):
            if gene_by_synonym.setdefault(synonym, gene) != gene:
                gene_by_synonym[synonym] = ""
    aliases = {gene: gene for gene in gene_by_accession.values()} | gene_by_accession
    for synonym, gene in gene_by_synonym.items():
        if synonym and gene:
            aliases.setdefault(synonym, gene)
    names = [gene_by_accession.get(accession, "") for accession in _list_categories(accessions)]
    genes = np.array(names, dtype=object)[accessions.codes]
    return _group_direct_annotations(terms, genes, qualifiers, aspects, aliases)


def _find_gene2go_header(grid: Grid) -> list[str]:
    """Return the header of a gene2go file, or [] if `grid` has none."""
    for index in range(min(len(grid) - 1, 20)):
        if set(row := grid.get_row(index)).issuperset(_GENE2GO_USED_COLUMNS):
            # R writes no header above its row names.
            return [""] * (grid.count_cells(index + 1) == len(row) + 1) + row
    return []


def _parse_gene2go(grid: Grid) -> list[GeneSet]:
    """Parse NCBI's gene2go. Its gene ids are unique across species."""
    header = _find_gene2go_header(grid) or _GENE2GO_HEADER
    indices = [header.index(name) for name in _GENE2GO_USED_COLUMNS]
    columns = dict(
        zip(sorted(indices), grid.read_categories(len(header), sorted(indices)), strict=True)
    )
    ids, terms, qualifiers, names = (columns[index] for index in indices)
    genes = _list_categories(ids)[ids.codes]
    return _group_direct_annotations(terms, genes, qualifiers, names, {})


def _parse_go_slim(rows: list[list[str]]) -> list[GeneSet]:
    rows = [row for row in rows if len(row) >= 6 and _GO_ID.fullmatch(row[5])]
    memberships = (
        (row[4], f"{row[5]}, {GO_ASPECTS.get(row[3], '')}", row[0])
        for row in rows
        if row[5] not in _GO_ROOTS
    )
    return _build_gene_sets(memberships, ((alias, row[0]) for row in rows for alias in row[1:3]))


def _parse_gmt(rows: list[list[str]], known_ids: set[str]) -> Iterator[_Membership]:
    """Parse GMT rows, allowing Enrichr's weight suffixes and an omitted description column."""
    second_cells = (row[1] for row in rows if len(row) > 1 and row[1] != row[0])
    first_gene_index = 1 if _overlaps_known_ids(known_ids, second_cells) else 2
    for row in rows:
        for gene in row[first_gene_index:]:
            yield row[0], row[1] * (first_gene_index - 1), gene.removesuffix(",1.0")


def _parse_plain_rows(
    file_name: str, rows: list[list[str]], known_ids: set[str]
) -> Iterable[_Membership]:
    """Parse columns of genes and sets, identified by the header, GO ids or `known_ids`."""
    multi_cell_rows = [row for row in rows if len(row) > 1]
    # A title above the header has fewer cells than the header.
    cell_counts = [sum(map(bool, row)) for row in rows[:10]] or [0]
    untitled_rows = rows[cell_counts.index(max(cell_counts)) :]
    if ".gmx" in file_name.lower() or _has_gmx_descriptions(untitled_rows, known_ids):
        return _parse_set_columns(untitled_rows[0], untitled_rows[2:]) if rows else []
    for index, header in enumerate(multi_cell_rows[:10]):
        if indices := _find_columns_by_header(header, multi_cell_rows[index + 1 :], known_ids):
            if _overlaps_known_ids(known_ids, _get_column(rows[index + 1 :], indices[1][0])):
                break  # A header such as "Set A" is above the genes of a set.
            return _parse_columns(multi_cell_rows[index + 1 :], *indices)
    if not multi_cell_rows:
        return []
    width, later_cells = max(map(len, rows)), [cell for row in rows[1:] for cell in row[1:]]
    starts_with_genes = _overlaps_known_ids(known_ids, (row[0] for row in rows[1:]))
    if starts_with_genes and _overlaps_known_ids(known_ids, later_cells):
        if not known_ids.isdisjoint(rows[0]):
            raise InputError(
                f"{file_name} has several columns of genes, but no set names above them. "
                f"{_FORMAT_HINT}"
            )
        return _parse_set_columns(untitled_rows[0], untitled_rows[1:])
    if width == 2:
        gene_index = _infer_gene_column(file_name, multi_cell_rows, known_ids)
        return _parse_columns(multi_cell_rows, gene_index, [1 - gene_index])
    if not any(_GO_ID.search(row[0]) for row in rows) and (starts_with_genes or not known_ids):
        memberships = [
            (term, "", row[0]) for row in rows for term in _GO_ID.findall(" ".join(row[1:]))
        ]
        if memberships and (starts_with_genes or any(map(_GO_ID.match, (row[-1] for row in rows)))):
            return memberships
    if (
        starts_with_genes
        or len({row[0] for row in rows}) < len(rows)
        or width == 3
        or "{" in rows[0][0]
    ):
        raise InputError(
            f"{file_name} has no columns that can be read as genes and sets. {_FORMAT_HINT}"
        )
    return _parse_gmt(rows, known_ids)


def _get_column(rows: list[list[str]], index: int) -> list[str]:
    return [row[index] for row in rows if index < len(row)]


def _has_gmx_descriptions(rows: list[list[str]], known_ids: set[str]) -> bool:
    """Return whether the second of `rows` has GMX's set descriptions: "na", URLs or phrases."""
    if len(rows) < 3:
        return False
    is_placeholder = [cell.lower() == "na" or "://" in cell for cell in rows[1] if cell]
    if all(is_placeholder) and (len(rows[1]) == len(rows[0]) or "na" in rows[1]):
        return True
    # Without that, the columns below must hold genes, and the second row none.
    columns = (_get_column(rows[2:], index) for index in range(len(rows[0])))
    return (
        (any(is_placeholder) or all(" " in cell for cell in rows[1]))
        and known_ids.isdisjoint(rows[1])
        and 2 * sum(_overlaps_known_ids(known_ids, column) for column in columns) > len(rows[0])
    )


def _parse_set_columns(set_names: list[str], rows: list[list[str]]) -> Iterator[_Membership]:
    """Yield the memberships of a table with one column per set."""
    for row in rows:
        yield from ((name, "", gene) for name, gene in zip(set_names, row, strict=False))


def _overlaps_known_ids(known_ids: set[str], cells: Iterable[str]) -> bool:
    """Return whether over a third of the distinct `cells` are in `known_ids`.

    The threshold is low because an experiment may measure only part of the genome.
    """
    distinct = set(cells) - {""}
    return 3 * len(distinct & known_ids) > len(distinct)


def _find_columns_by_header(
    header: list[str], rows: list[list[str]], known_ids: set[str]
) -> tuple[int, list[int]] | None:
    """Return the indices of the gene column with the most `known_ids` and of the set columns."""
    set_indices = [index for index, name in enumerate(header) if name in _SET_COLUMN_NAMES]
    if header[:2] == ["ID", "Description"]:
        # Output of clusterProfiler.
        set_indices = set_indices or [0, 1]
    gene_indices = [
        index
        for index, name in enumerate(header)
        if is_gene_column_name(name) and index not in set_indices
    ]
    if len(header) == 2 and (set_indices or gene_indices):
        set_indices, gene_indices = (
            set_indices or [1 - gene_indices[0]],
            gene_indices or [1 - set_indices[0]],
        )
    if not (set_indices and gene_indices):
        return None
    return max(
        gene_indices,
        key=lambda index: len(known_ids.intersection(_get_column(rows, index))),
    ), set_indices[:2]


def _parse_columns(
    rows: list[list[str]], gene_index: int, set_indices: list[int]
) -> Iterator[_Membership]:
    """Yield memberships. A cell may list GO terms or, with one row per set, the genes of a set."""
    rows = [row + [""] * (max(gene_index, *set_indices) + 1 - len(row)) for row in rows]
    has_one_row_per_set = len({row[set_indices[0]] for row in rows}) == len(rows)
    for row in rows:
        label, terms = row[set_indices[0]], _GO_ID.findall(row[set_indices[0]])
        genes = _GENE_SEPARATOR.split(row[gene_index]) if has_one_row_per_set else [row[gene_index]]
        for name in terms if len(terms) > 1 else [label] * (label not in MISSING_VALUES):
            yield from (
                (name, row[set_indices[1]] if set_indices[1:] else "", gene) for gene in genes
            )


def _infer_gene_column(file_name: str, rows: list[list[str]], known_ids: set[str]) -> int:
    """Return the index of the gene column among two, by the first criterion that differs."""
    columns = [{row[index] for row in rows} for index in (0, 1)]
    criteria = [
        [len(column & known_ids) for column in columns],
        [-sum(cell.startswith(("GO:", "path:")) for cell in column) for column in columns],
        [sum(cell.count(",") > 1 for cell in column) for column in columns],
        [-sum(" " in cell or ":" in cell for cell in column) for column in columns],
        [len(column) for column in columns],
    ]
    for first, second in criteria:
        if first != second:
            return int(second > first)
    raise InputError(
        f"{file_name}: either of {format_names(rows[0])} may be the gene. Add the header gene,set."
    )
