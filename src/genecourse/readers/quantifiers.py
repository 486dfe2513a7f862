"""Read the output of RNA-seq quantifiers, and sum transcripts into genes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from genecourse.data.table import normalise_gene_id
from genecourse.errors import InputError
from genecourse.readers import files
from genecourse.readers.cells import Grid, NumberFormat, is_number_like
from genecourse.readers.headers import extract_table
from genecourse.readers.labels import (
    ID,
    NAME,
    SAMPLE,
    TIME,
    TOTAL,
    NamePattern,
    find_name_index,
    get_value_hint,
    normalise_name,
)
from genecourse.readers.options import ReadOptions
from genecourse.readers.parsers import iterate_grids
from genecourse.readers.raw_table import Column, RawTable
from genecourse.text import format_count, format_names

_STRINGTIE_COLUMNS = ("TPM", "Coverage", "FPKM")
# Columns that identify the output of salmon, kallisto, RSEM, StringTie (-A and -B) and Cufflinks.
# The first of each is read by default: the count or, if there is none, the best alternative.
_SIGNATURE_COLUMNS = [
    ("NumReads", "EffectiveLength", "TPM"),
    ("est_counts", "eff_length", "tpm"),
    ("expected_count", "effective_length", "TPM"),
    _STRINGTIE_COLUMNS,
    ("FPKM", "cov", "t_name"),
    ("FPKM", "FPKM_conf_lo", "FPKM_conf_hi"),
]
_ID_COLUMNS = NamePattern("name|target id|t name|(gene|transcript|tracking) id")
_GENE_IDS = NamePattern("(ensembl )?gene( stable)?( id)?( version)?")
_GENE_NAMES = NamePattern("(external )?gene (short )?name|(gene |hgnc |mgi )?symbol")
_LOCUS_COLUMNS = NamePattern("reference|strand")
_HTSEQ_CATEGORIES = [
    "no_feature",
    "ambiguous",
    "too_low_aQual",
    "not_aligned",
    "alignment_not_unique",
]
_UNASSIGNED_READS = [
    *(f"__{category}" for category in _HTSEQ_CATEGORIES),
    *(f"N_{category}" for category in ("unmapped", "multimapping", "noFeature", "ambiguous")),
]
# This many rows at each end of a file are searched for its header or footer.
_OUTER_ROW_COUNT = 8
_STRANDS = ["unstranded", "forward", "reverse"]
# A library is stranded if one strand has more than this multiple of the other's reads.
_STRANDED_RATIO = 4


class ReadSummaryError(InputError):
    """The input is featureCounts' summary of assigned reads."""


def check_read_summary(table: RawTable) -> None:
    """Raise ReadSummaryError if `table` is a .summary file of featureCounts."""
    first = table.columns[0]
    if first.name == "Status" and {"Assigned", "Unassigned_NoFeatures"} <= set(first.cells[:30]):
        raise ReadSummaryError(
            f"{table.name} is featureCounts' summary of assigned reads, and contains no genes. "
            'Pass the file of counts, which has the same name without ".summary".'
        )


def drop_unassigned_reads(table: RawTable) -> None:
    """Drop the rows in which htseq-count and STAR count the reads that belong to no gene."""
    column = next((column for column in table.columns if column.name in ID), table.columns[0])
    ids = pd.Series(column.cells, dtype=column.cells.dtype)
    # Early versions of htseq-count omit the underscores.
    is_early_version = "no_feature" in column.cells[-_OUTER_ROW_COUNT:].tolist()
    is_unassigned = ids.isin(_UNASSIGNED_READS + _HTSEQ_CATEGORIES * is_early_version).to_numpy()
    if is_unassigned.any() and not is_unassigned.all():
        table.drop_rows(is_unassigned)
        # Without the file name, the notes of joined files merge into one.
        table.add_note("The rows that count unassigned reads are not genes, and are skipped.")


def read_htseq_counts(grid: Grid, options: ReadOptions) -> RawTable | None:
    """Read the output of htseq-count, or return None for any other table or a complete header.

    The columns are the id, one per ``--additional-attr``, and one per alignment file. The rows of
    unassigned reads leave the attributes empty, and so does ``--with-header``.
    """
    outer_rows = map(grid.get_row, _list_outer_rows(len(grid)))
    summary = next((row for row in outer_rows if row[0] == "__no_feature"), [])
    count_indices = [index for index, cell in enumerate(summary) if is_number_like(cell)]
    if not count_indices or count_indices[0] < 2:
        return None
    first_count = count_indices[0]
    start = next(
        index
        for index in range(len(grid))
        if len(row := grid.get_row(index)) > first_count
        and any(row[1:])
        and not row[0].startswith("#")
    )
    first_row = grid.get_row(start)
    if not any(first_row[:first_count]):
        sample_names, start = first_row[first_count:], start + 1
    elif first_row[0] in ID or first_row[0] in NAME or first_row[1] in NAME:
        return None
    elif len(count_indices) == 1:
        sample_names = ["count"]
    else:
        raise InputError(
            f"{grid.name} has {len(count_indices)} columns of counts and no sample names. Add a "
            "header, or run htseq-count with --with-header."
        )
    attributes = ["gene_name", *(f"attribute {number}" for number in range(2, first_count))]
    header = ["gene", *attributes, *sample_names]
    stop = len(grid)
    while (row := grid.get_row(stop - 1))[0] in TOTAL or not any(row[1:]):
        stop -= 1
    table = extract_table(grid, header, range(start, stop), options)
    if stop < len(grid):
        table.add_note(f"{grid.name}: skipped the rows below htseq-count's footer.")
    drop_unassigned_reads(table)
    table.set_samples(table.columns[first_count:])
    table.value_hint = "counts"
    return table


def read_star_counts(grid: Grid, options: ReadOptions) -> RawTable:
    """Read STAR's ReadsPerGene.out.tab, inferring the strandedness from the counts.

    The file has four summary rows, then unstranded, forward and reverse counts for each gene.
    """
    table = extract_table(grid, ["gene", *_STRANDS], range(4, len(grid)), options)
    table.set_samples(table.columns[1:])
    forward, reverse = (np.nansum(column.values) for column in table.columns[2:])  # type: ignore[arg-type]
    inferred_index = 1 * (forward > _STRANDED_RATIO * reverse) + 2 * (
        reverse > _STRANDED_RATIO * forward
    )
    strand_index = find_name_index(
        options.quantity or _STRANDS[inferred_index], _STRANDS, table.name, "--quantity"
    )
    table.columns[1:] = [replace(table.columns[1 + strand_index], name="count")]
    table.value_hint = "counts"
    table.add_note(
        f'STAR\'s "{_STRANDS[strand_index]}" counts are read; --quantity selects another strand.'
    )
    return table


def select_quantifier_column(table: RawTable, options: ReadOptions) -> None:
    """Reduce `table` to its ids, names and one value column if it is the output of a quantifier."""
    names = table.names
    words = set(map(normalise_name, names))
    signature = next(
        (keys for keys in _SIGNATURE_COLUMNS if words.issuperset(map(normalise_name, keys))), ()
    )
    # A long table with these columns has all samples.
    if not signature or any(name in SAMPLE or name in TIME for name in names):
        return
    sample = table.columns[
        find_name_index(options.quantity or signature[0], names, table.name, "--quantity")
    ]
    id_column = next((c for c in table.columns if c.name in _ID_COLUMNS), table.columns[0])
    if options.id:
        id_column = table.columns[find_name_index(options.id, names, table.name, "--id")]
    annotations = [
        column
        for column in table.columns
        if column is not id_column and (column.name in _GENE_NAMES or column.name in _LOCUS_COLUMNS)
    ]
    table.columns = [id_column, *annotations, sample]
    table.value_hint = get_value_hint(sample.name)
    table.set_samples([sample])
    if signature is _STRINGTIE_COLUMNS and not options.id:
        # StringTie writes a row per locus, in an order that differs between samples.
        ids = table.get_ids()
        if pd.Index(ids).has_duplicates and not sample.error:
            _sum_rows(table, ids, annotations)
            table.add_note("StringTie's rows for several loci of one gene id are summed.")


def check_assembled_ids(tables: Sequence[RawTable]) -> None:
    """Raise InputError if StringTie gave one id to different loci, by assembling each sample."""
    loci: dict[str, tuple[str, ...]] = {}
    for table in tables:
        columns = [column for column in table.columns if column.name in _LOCUS_COLUMNS]
        if len(columns) < 2:
            continue
        for gene, *locus in zip(table.get_ids(), *map(Column.to_strings, columns), strict=True):
            if gene.startswith("STRG.") and loci.setdefault(gene, (*locus,)) != (*locus,):
                raise InputError(
                    f'{table.name}: "{gene}" is another locus than in the files before it, because '
                    "StringTie numbers each sample's assembly separately. Quantify every sample "
                    "against one annotation, with stringtie -e -G."
                )


def sum_transcripts(table: RawTable, path: str) -> None:
    """Sum the rows of `table` by the genes that the file at `path` assigns to them, in place.

    As in tximport, the sums are not scaled by length, transcripts that the file lacks are dropped,
    and the first of a transcript's entries counts.
    """
    table.validate_samples()
    values = np.array([column.values for column in table.samples])
    if (values < 0).any():
        raise InputError(
            f"{table.name} has negative values, but --tx2gene can sum only counts or abundances. "
            "Pass the table as it was before taking logs."
        )
    file = files.load_file(path)
    if file.container_type not in ("text", "workbook"):
        raise InputError(
            f"{file.name} is not a text file or workbook. Save it as CSV for --tx2gene."
        )
    transcripts = table.get_ids()
    header, columns = _read_mapping_columns(file)
    matches = [_match_transcripts(transcripts, cells) for cells in columns]
    transcript_index = int(np.argmax([np.count_nonzero(rows >= 0) for rows in matches]))
    rows = matches[transcript_index]
    others = [index for index in range(len(columns)) if index != transcript_index]
    if not others or (rows < 0).all():
        raise InputError(
            f"{file.name} maps none of the ids of {table.name}, such as "
            f"{format_names(transcripts[:2])}; its first column has "
            f"{format_names(columns[0][-2:])}. --tx2gene needs a column of transcripts and a "
            "column of genes, from the annotation that the reads were quantified against."
        )
    gene_index = next((index for index in others if header[index] in _GENE_IDS), others[0])
    if gene_index < transcript_index and not header[gene_index]:
        raise InputError(
            f"{file.name}: the ids of {table.name} match column {transcript_index + 1}, but "
            "transcripts are expected in column 1. If the rows are already genes, omit --tx2gene; "
            'otherwise add a header such as "gene_id,transcript_id".'
        )
    genes = np.where(rows < 0, "", columns[gene_index][rows])
    annotations = [
        Column("gene_name", columns[index][rows])
        for index in others
        if index != gene_index
        and (header[index] in _GENE_NAMES or (not any(header) and len(columns) == 3))
    ]
    if (is_unmapped := genes == "").any():
        totals = np.nansum(values, axis=0)
        fraction = np.sum(totals, where=is_unmapped) / (np.sum(totals) or 1)
        table.add_warning(
            f"{file.name} has no gene for {format_count(int(is_unmapped.sum()), 'transcript')}, "
            f"with {fraction:.1%} of the total, which are dropped: "
            f"{format_names(transcripts[is_unmapped], 3)}."
        )
    table.id = Column("gene", genes)
    _sum_rows(table, genes, annotations[:1])
    table.sources.append(file.source)
    table.add_note(
        f"{format_count(int(np.sum(~is_unmapped)), 'transcript')} are summed into "
        f"{format_count(len(table.line_numbers), 'gene')}, by {file.name}."
    )


def _list_outer_rows(row_count: int) -> list[int]:
    rows = range(row_count)
    return sorted({*rows[:_OUTER_ROW_COUNT], *rows[-_OUTER_ROW_COUNT:]})


def _read_mapping_columns(file: files.InputFile) -> tuple[list[str], list[np.ndarray]]:
    """Return the header of a transcript-to-gene table, empty if it has none, and its columns.

    The columns include the header and any title, which match no transcript.
    """
    grid = next(iterate_grids(file, ReadOptions()), None)
    if not grid:
        raise InputError(f"{file.name} contains no table. Check the path given to --tx2gene.")
    width = max(map(grid.count_cells, _list_outer_rows(len(grid))))
    cells = grid.read_columns(range(len(grid)), width, range(width), NumberFormat(frozenset()))
    columns = [Column("", column).to_strings() for column in cells]
    columns = [np.where(column == "NA", "", column) for column in columns if any(column)]
    first_rows = zip(*(column[:_OUTER_ROW_COUNT] for column in columns), strict=True)
    header = next(
        (row for row in first_rows if any(c in _GENE_IDS or c in _GENE_NAMES for c in row)),
        [""] * len(columns),
    )
    return list(header), columns


def _match_transcripts(transcripts: np.ndarray, known_ids: np.ndarray) -> np.ndarray:
    """Return the first index in `known_ids` of each transcript, or −1.

    Without an exact match, GENCODE's fields after ``|`` and a version suffix are ignored.
    """

    def find_first(queries: Any, keys: Any) -> np.ndarray:
        index = pd.Index(keys, dtype=object)
        first_rows = np.flatnonzero(~index.duplicated() & (index != ""))
        return np.append(first_rows, -1)[
            index[first_rows].get_indexer(pd.Index(queries, dtype=object))
        ]

    def normalise_ids(ids: np.ndarray) -> list[str]:
        return [normalise_gene_id(text.partition("|")[0]) for text in ids]

    rows = find_first(transcripts, known_ids)
    if (is_unmatched := rows < 0).any():
        # An id such as sp|P01101 or gi|123 does not start with a unique field.
        keys = pd.Index(normalise_ids(known_ids), dtype=object)
        is_shared = keys.duplicated(keep=False) & ["|" in text for text in known_ids]
        rows[is_unmatched] = find_first(
            normalise_ids(transcripts[is_unmatched]), keys.where(~is_shared, "")
        )
    return rows


def _sum_rows(table: RawTable, ids: np.ndarray, annotations: list[Column]) -> None:
    """Sum the samples of `table` over equal `ids`, dropping empty ones, in place.

    Of the other columns, only the id and `annotations` remain, with each id's first cell.
    """
    rows = np.flatnonzero(ids != "")
    codes = pd.factorize(ids[rows])[0]
    first_rows = rows[np.unique(codes, return_index=True)[1]]
    samples = table.samples
    for column in samples:
        column.cells = column.values = np.bincount(codes, column.values[rows])  # type: ignore[index]
    table.columns = [*filter(None, [table.id]), *annotations]
    for column in table.columns:
        column.cells = column.cells[first_rows]
    table.columns += samples
    table.line_numbers = np.asarray(table.line_numbers)[first_rows]
    if table.excluded is not None:
        table.excluded = np.bincount(codes, table.excluded[rows]) > 0
