"""Read the output of MaxQuant, Perseus, FragPipe, Proteome Discoverer and DIA-NN."""

import re
from collections.abc import Iterable
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from genecourse.arrays import Bools, Floats
from genecourse.errors import InputError
from genecourse.readers import files
from genecourse.readers.cells import Grid
from genecourse.readers.column_roles import is_numeric_column
from genecourse.readers.headers import extract_table
from genecourse.readers.labels import (
    NamePattern,
    find_name_index,
    is_annotation_name,
    is_design_column_name,
    normalise_name,
)
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import Column, RawTable
from genecourse.text import format_count, format_names

# In order of preference.
_INTENSITY_TYPES = [
    "Reporter intensity corrected",
    "LFQ intensity",
    "MaxLFQ Intensity",
    "Ratio H/L normalized",
    "Intensity",
]
_DISCOVERER_TYPES = [
    "Abundances (Normalized)",
    "Abundance",
    "Abundances (Scaled)",
    "Abundances (Grouped)",
]
_DIANN_TYPES = ["PG.MaxLFQ", "PG.Normalised", "PG.Quantity", "Precursor.Normalised"]
_SEARCH_ENGINE_COLUMNS = NamePattern(
    "majority protein ids|(best )?localization prob(ability)?|protein probability"
    "|.*(lfq intensity|reporter intensity corrected).*"
)
_DISCOVERER_COLUMNS = NamePattern(
    r"abundances?( normalized| scaled)? f\d+ .+|abundances grouped .+"
)
# Words that turn the name of a quantity into that of another: "Ratio H/L count".
_QUALIFIERS_BY_QUANTITY = {
    r"ratio \w \w": "normalized|count|iso count|variability|type",
    "reporter intensity": "corrected|count",
    "abundance": "ratio",
    "abundances grouped": "cv|count|standard error",
}
_SUFFIX_QUALIFIERS = "(?<!unique)(?<!total)(?<!razor)(?<!maxlfq)"
_DIANN_MATRIX_COLUMNS = NamePattern("first protein description|n (proteotypic )?sequences")
_DIANN_ANNOTATIONS = NamePattern(
    "protein (group|ids|names)|genes|first protein description|n (proteotypic )?sequences"
    "|proteotypic|(stripped|modified) sequence|precursor (charge|id)"
)
_DIANN_PROTEIN_ANNOTATIONS = NamePattern("protein (group|names)|genes|first protein description")
_DIANN_REPORT_COLUMNS = NamePattern(
    "run|file name|channel|decoy|precursor id|(global )?(pg )?q value"
)
# The filters that DIA-NN applies to its own matrices.
_MAX_Q_VALUE = 0.01
_MAX_RUN_PROTEIN_Q_VALUE = 0.05
_PROTEIN_IDS = NamePattern("(majority )?protein ids")
_LEADING_PROTEINS = ("protein ids", "proteins", "protein", "protein group", "accession")
_DECOY_PREFIXES = ("REV__", "CON__", "contam_", "Cont_", "cRAP-", "rev_sp|", "rev_tr|")
_DECOY_FLAGS = NamePattern("reverse|decoy|(potential )?contaminant|only identified by site")
_TRUE_FLAGS = ("+", "1", "True", "TRUE", "true")
_PERSEUS_ROW = re.compile(r"#!\{(?:[CN]:)?([^}]*)\}(.*)")


def is_perseus(grid: Grid) -> bool:
    """Return whether the second row of `grid` is a Perseus annotation row."""
    return len(grid) > 1 and _PERSEUS_ROW.match(grid.get_row(1)[0]) is not None


def read_perseus(grid: Grid, options: ReadOptions) -> RawTable:
    """Read a Perseus matrix.

    Annotation rows below the header give each column's type (E for a sample) and the sample groups.
    """
    annotation_rows, body_start = {}, 1
    while body_start < len(grid) and (match := _PERSEUS_ROW.match(grid.get_row(body_start)[0])):
        annotation_rows[match[1]] = [match[2], *grid.get_row(body_start)[1:]]
        body_start += 1
    table = extract_table(grid, grid.get_row(0), range(body_start, len(grid)), options)
    types = annotation_rows.pop("Type", [])
    annotation_rows.pop("Description", None)
    for column_name, labels in annotation_rows.items():
        for column, label in zip(table.columns, labels, strict=False):
            column.metadata |= {"title": column.name, column_name: label}
    samples = [
        column
        for column, column_type in zip(table.columns, types, strict=False)
        if column_type == "E"
    ]
    select_intensities(table, options, samples)
    return table


def select_intensities(table: RawTable, options: ReadOptions, samples: list[Column]) -> None:
    """Parse `samples` or, if there are none, the columns of one intensity type.

    In the output of a search engine, also set the ids, treat 0 as a missing value and mark decoys.
    """
    names = table.names
    if any(name in _DIANN_MATRIX_COLUMNS for name in names):
        samples = samples or [
            column
            for column in table.columns
            if column.name
            and column.name not in _DIANN_ANNOTATIONS
            and not is_annotation_name(column.name)
            and is_numeric_column(table, column)
        ]
        table.id = _find_column(table, "precursor id", "protein group", "genes")
        table.value_hint = "intensities"
    elif any(name in _DISCOVERER_COLUMNS for name in names):
        samples = samples or _find_intensity_columns(table, options.quantity, _DISCOVERER_TYPES)
        table.id = _find_column(table, "accession") or _build_peptide_ids(table)
    elif any(name in _SEARCH_ENGINE_COLUMNS for name in names):
        samples = samples or _find_intensity_columns(table, options.quantity, _INTENSITY_TYPES)
        id_columns = [column for column in table.columns if column.name in _PROTEIN_IDS]
        fragpipe_ids = _find_column(table, "protein probability") and _find_column(table, "protein")
        table.id = _build_site_ids(table) or min(
            id_columns, key=lambda column: len(column.name), default=fragpipe_ids
        )
    else:
        for column in samples:
            table.parse_sample(column)
        return
    _treat_zero_as_missing(
        table, samples or [c for c in table.columns if not is_annotation_name(c.name)]
    )
    _mark_decoys(table)
    for column in samples:
        table.parse_sample(column)


def is_diann_report(names: Iterable[str]) -> bool:
    """Return whether `names` are the columns of DIA-NN's main report."""
    words = set(map(_normalise_header, names))
    return (
        "protein group" in words
        and not words.isdisjoint({"run", "file name"})
        and not words.isdisjoint(map(_normalise_header, _DIANN_TYPES))
    )


def is_diann_column_used(name: str, options: ReadOptions) -> bool:
    """Return whether `pivot_diann_report` needs the column `name`, of some 70 in a report."""
    requested_names = (
        *filter(None, (options.quantity, options.id, options.time, options.replicate)),
        *(*options.condition, *options.batch, *options.covariate, *_DIANN_TYPES),
    )
    return (
        name in _DIANN_REPORT_COLUMNS
        or name in _DIANN_PROTEIN_ANNOTATIONS
        or is_design_column_name(name)
        or _normalise_header(name) in map(_normalise_header, requested_names)
    )


def pivot_diann_report(report: RawTable, options: ReadOptions) -> RawTable:
    """Convert DIA-NN's row per precursor and run to a row per protein group and a column per run.

    A quantity of genes or precursors gives a row for each of those instead.
    """

    def select_column(requested: str, option: str) -> Column:
        return report.columns[find_name_index(requested, report.names, report.name, option)]

    def parse_numbers(name: str) -> Floats:
        if (column := _find_column(report, name)) is None:
            return np.zeros(len(report.line_numbers))
        return report.number_format.parse_column(column.cells)[0]

    defaults = filter(None, [_find_column(report, *map(_normalise_header, _DIANN_TYPES))])
    quantity = select_column(options.quantity, "--quantity") if options.quantity else next(defaults)
    level = _normalise_header(quantity.name).split()[0]
    default_id = {"pg": "Protein.Group", "genes": "Genes"}.get(level, "Precursor.Id")
    id_column = select_column(options.id or default_id, "--id")
    if (is_decoy := parse_numbers("decoy") == 1).any():
        report.add_note(f"{report.name}: skipped {format_count(int(is_decoy.sum()), 'decoy row')}.")
        report.drop_rows(is_decoy)
    if not any(ids := id_column.to_strings()):
        raise InputError(
            f'{report.name} has no ids in "{id_column.name}". Choose others with --id.'
        )
    gene_codes = pd.factorize(ids)[0]
    runs = (_find_column(report, "run") or select_column("File.Name", "the runs")).to_strings()
    channel_column = _find_column(report, "channel")
    if channel_column and len(set(channels := channel_column.to_strings())) > 1:
        runs = runs + " " + channels
    sample_codes, sample_names = pd.factorize(runs)
    gene_rows, sample_rows = (
        np.unique(codes, return_index=True)[1] for codes in (gene_codes, sample_codes)
    )
    files.check_shape(report.name, len(gene_rows), len(sample_rows))

    report.add_note(
        f'{report.name} is a DIA-NN report: "{quantity.name}" (--quantity) is read for each '
        f'"{id_column.name}" and run.'
    )
    report.value_hint = "intensities"
    _treat_zero_as_missing(report, [quantity])
    report.parse_sample(quantity)
    report.validate_samples()
    values, quantity.values = np.asarray(quantity.values), None
    q_name, max_q_value = (
        ("Q.Value", _MAX_Q_VALUE)
        if default_id == "Precursor.Id"
        else ("PG.Q.Value", _MAX_RUN_PROTEIN_Q_VALUE)
    )
    is_observed = ~np.isnan(values) & (ids != "")
    is_confident = is_observed & ~(parse_numbers(_normalise_header(q_name)) > max_q_value)
    matrix = np.full((len(sample_rows), len(gene_rows)), np.nan)
    matrix[sample_codes[is_confident], gene_codes[is_confident]] = values[is_confident]
    pivoted_values = matrix[sample_codes, gene_codes]
    if (is_conflicting := is_confident & (pivoted_values != values)).any():
        row = int(is_conflicting.argmax())
        raise InputError(
            f'{report.format_location(row)}: "{id_column.cells[row]}" has several values of '
            f'"{quantity.name}" in one run. Choose a matching --id and --quantity.'
        )
    is_removed = is_observed & np.isnan(pivoted_values)
    if removed_count := len(np.unique((gene_codes * len(matrix) + sample_codes)[is_removed])):
        report.add_note(
            f'{report.name}: {format_count(removed_count, "value")} with "{q_name}" above '
            f"{max_q_value:g} are read as missing, as in DIA-NN's matrices."
        )

    annotations = [
        column
        for column in report.columns
        if column is not id_column and column.name in _DIANN_PROTEIN_ANNOTATIONS
    ]
    design_labels = {
        column.name: Column("", column.cells[sample_rows]).to_strings()
        for column in report.columns
        if is_diann_column_used(column.name, options)
        and column not in (id_column, quantity, *annotations)
        and column.name not in _DIANN_REPORT_COLUMNS
        and _normalise_header(column.name) not in map(_normalise_header, _DIANN_TYPES)
    }
    columns = [Column(column.name, column.cells[gene_rows]) for column in (id_column, *annotations)]
    for index, (name, cells) in enumerate(zip(sample_names, matrix, strict=True)):
        metadata = {key: labels[index] for key, labels in design_labels.items()}
        columns.append(Column(name, cells, cells, metadata=metadata))
    line_numbers = np.asarray(report.line_numbers)[gene_rows]
    table = replace(report, columns=columns, line_numbers=line_numbers, id=columns[0])
    _mark_decoys(table)
    _exclude_rows(table, ids[gene_rows] == "", f'for precursors without "{id_column.name}"')
    is_identified = (
        np.bincount(gene_codes, ~(parse_numbers("global pg q value") > _MAX_Q_VALUE)) > 0
    )
    _exclude_rows(table, ~is_identified, f'with "Global.PG.Q.Value" above {_MAX_Q_VALUE:g}')
    return table


def _normalise_header(name: str) -> str:
    """Normalise `name`, undoing the split of MaxLFQ by tools such as R's janitor."""
    return normalise_name(name).replace("max lfq", "maxlfq")


def _find_column(table: RawTable, *names: str) -> Column | None:
    """Return the column that has the first of the normalised `names`, if there is one."""
    columns = {_normalise_header(column.name): column for column in reversed(table.columns)}
    return next((columns[name] for name in names if name in columns), None)


def _find_intensity_columns(
    table: RawTable, requested: str | None, defaults: list[str]
) -> list[Column]:
    """Return the columns of the `requested` or preferred intensity type, unless renamed."""
    for quantity in [requested] if requested else defaults:
        words = _normalise_header(quantity)
        qualifiers = next(
            (text for key, text in _QUALIFIERS_BY_QUANTITY.items() if re.fullmatch(key, words)), "$"
        )
        pattern = rf"{words} (?!({qualifiers})\b).+|(?!combined).+{_SUFFIX_QUALIFIERS} {words}"
        matches = [
            column
            for column in table.columns
            if re.fullmatch(pattern, _normalise_header(column.name))
        ]
        matches = _drop_multiplicities(table, matches, words)
        # A single column with this suffix is the value column of a long table.
        if len(matches) > 1 or any(
            _normalise_header(column.name).startswith(words) for column in matches
        ):
            if "spectral count" in words:
                table.value_hint = "counts"
            elif "ratio" not in words and ("intensity" in words or "abundance" in words):
                table.value_hint = "intensities"
            table.add_note(f'{table.name}: the "{quantity}" columns are the samples (--quantity).')
            return _drop_label_totals(table, matches, words)
    return []


def _drop_multiplicities(table: RawTable, columns: list[Column], quantity: str) -> list[Column]:
    """Return `columns` without those that end in ``___1`` to ``___3``: each is part of a site.

    A renamed table may have lost the underscores, so the stem must be a column too.
    """
    names = [_normalise_header(column.name) for column in columns]
    stems = {*names, quantity} if _find_column(table, "localization prob") else set()
    partial_names = {
        f"{stem} {number}"
        for stem in stems
        if {f"{stem} {number}" for number in (1, 2, 3)} <= set(names)
        for number in (1, 2, 3)
    }
    if any("___" in column.name for column in columns):
        is_whole = ["___" not in column.name for column in columns]
    else:
        is_whole = [name not in partial_names for name in names]
    return list(compress(columns, is_whole)) or columns


def _drop_label_totals(table: RawTable, columns: list[Column], quantity: str) -> list[Column]:
    """Return `columns` without MaxQuant's sums over SILAC labels or over labelled experiments."""
    suffixes = [_normalise_header(column.name).removeprefix(f"{quantity} ") for column in columns]
    label_pattern = r"\d+" if quantity.startswith("reporter") else "[lmh]"
    labels = {
        match[1] for suffix in suffixes if (match := re.fullmatch(f"({label_pattern}) .+", suffix))
    }
    is_total = [
        (len(labels) > 1 and suffix in labels) or {f"l {suffix}", f"h {suffix}"} <= set(suffixes)
        for suffix in suffixes
    ]
    if any(is_total):
        names = format_names((column.name for column in compress(columns, is_total)), 2)
        table.add_note(f"{table.name}: sums of other columns are not samples: {names}.")
    return [column for column, skip in zip(columns, is_total, strict=True) if not skip]


def _build_site_ids(table: RawTable) -> Column | None:
    """Return ids such as ``P01101_S32`` if the rows of `table` are modification sites."""
    if _find_column(table, "best localization probability"):
        return _find_column(table, "index")  # FragPipe writes such ids itself.
    for names in (("protein", "position"), ("proteins", "positions within proteins")):
        protein, position = (_find_column(table, name) for name in names)
        if protein and position:
            residue = _find_column(table, "amino acid")
            proteins, positions = (
                np.array([cell.partition(";")[0] for cell in column.to_strings()], dtype=object)
                for column in (protein, position)
            )
            residues = residue.to_strings() if residue else ""
            return Column("Site", proteins + "_" + residues + positions)
    return None


def _build_peptide_ids(table: RawTable) -> Column | None:
    """Return the sequence and modifications of each of Proteome Discoverer's peptide groups."""
    sequence = _find_column(table, "sequence", "annotated sequence")
    if not sequence or not (modifications := _find_column(table, "modifications")):
        return sequence
    ids = sequence.to_strings() + " " + modifications.to_strings()
    return Column("Peptide", Column("", ids).to_strings())


def _treat_zero_as_missing(table: RawTable, columns: list[Column]) -> None:
    """Add 0 to the missing values, unless `columns` are counts or centred log intensities."""
    if table.value_hint != "counts" and not any(
        (column.cells < 0).any() for column in columns if column.cells.dtype != object
    ):
        missing = table.number_format.missing | {"0"}
        table.number_format = table.number_format._replace(missing=missing)
        table.add_note(f"{table.name} contains protein intensities; 0 is read as a missing value.")


def _mark_decoys(table: RawTable) -> None:
    """Mark decoys, contaminants and proteins identified only by site in `table.excluded`."""
    flags = [
        np.isin(column.to_strings(), _TRUE_FLAGS)
        for column in table.columns
        if column.name in _DECOY_FLAGS
    ]
    for column in filter(None, [table.id, _find_column(table, *_LEADING_PROTEINS)]):
        flags.append(np.array([name.startswith(_DECOY_PREFIXES) for name in column.to_strings()]))
    _exclude_rows(
        table, np.any(flags, axis=0), "of decoys, contaminants or proteins identified only by site"
    )


def _exclude_rows(table: RawTable, mask: Bools, reason: str) -> None:
    if mask.any():
        table.excluded = mask if table.excluded is None else table.excluded | mask
        table.add_note(
            f"{table.name}: not analysed: {format_count(int(mask.sum()), 'row')} {reason}."
        )
