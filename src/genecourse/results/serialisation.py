"""Convert a result to and from the saved format: run.json, result.npz and the text tables.

Every key of the format is a string literal in this module or in a TypedDict of `schema`, so
renaming a field never changes the format. The text tables are written but never read.

Format 2 only adds keys to format 1, so the same code reads both.
"""

import json
import zipfile
from functools import partial
from operator import call
from pathlib import Path
from typing import Any

import numpy as np

from genecourse.data.design import Design
from genecourse.data.table import Source
from genecourse.errors import InputError
from genecourse.results.archive import Arrays, Tables, read_archive, to_json_value, write_archive
from genecourse.results.contrasts import ContrastMatrices
from genecourse.results.delimited_text import write_delimited_text
from genecourse.results.provenance import format_steps
from genecourse.results.schema import (
    Embedding,
    GeneProfiles,
    MatchedGeneSets,
    ProfileNoiseModel,
    Refinement,
    ResultFields,
    Step,
    Units,
)
from genecourse.runtime.atomic_write import OutputKind, PathLike, open_output
from genecourse.runtime.resources import map_in_parallel

FORMAT_VERSION = 2
RECORD_FILE = "run.json"
ARCHIVE_FILE = "result.npz"


def write_result(result: ResultFields, directory: PathLike) -> None:
    """Write `result` to `directory` atomically."""
    text_tables = _collect_text_tables(result)
    archive_tables = text_tables | _collect_archive_tables(result)
    with open_output(directory, OutputKind.RESULT) as temporary_directory:
        jobs = [
            partial(write_delimited_text, table, temporary_directory / f"{name}.tsv")
            for name, table in text_tables.items()
        ]
        if (normalised := result.normalised) is not None:
            table = normalised.round(4).reset_index(allow_duplicates=True)
            jobs.append(
                partial(write_delimited_text, table, temporary_directory / "normalised.tsv")
            )
        if (contrasts := result.contrast_matrices) is not None:
            path = temporary_directory / "contrasts.tsv"
            jobs.insert(0, partial(contrasts.write_table, result.genes["gene"], path))
        archive_path = temporary_directory / ARCHIVE_FILE
        jobs.append(partial(write_archive, archive_path, _collect_arrays(result), archive_tables))
        map_in_parallel(call, jobs)
        write_record(result, temporary_directory)


def write_record(result: ResultFields, directory: Path) -> None:
    """Write run.json in `directory`, which must be the temporary one of an atomic write."""
    record = json.dumps(_build_record(result), indent=2, ensure_ascii=False, default=to_json_value)
    (directory / RECORD_FILE).write_text(record + "\n", encoding="utf-8", errors="backslashreplace")


def read_result[ResultT: ResultFields](directory: PathLike, result_type: type[ResultT]) -> ResultT:
    """Read the result in `directory` as an instance of `result_type`."""
    path = Path(directory).expanduser()
    for name in (RECORD_FILE, ARCHIVE_FILE):
        if not (path / name).is_file():
            cause = f"it has no {name}" if path.is_dir() else "there is no such directory"
            raise InputError(
                f"{directory} is not a result: {cause}. Pass the output directory of "
                "`genecourse cluster`."
            )
    try:
        record = json.loads((path / RECORD_FILE).read_bytes())
        if record["format_version"] <= FORMAT_VERSION:
            return _restore_result(result_type, record, *read_archive(path / ARCHIVE_FILE))
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The result in {directory} is corrupt ({type(error).__name__}: {error}). "
            "Copy the directory again, or repeat the run."
        ) from None
    raise InputError(
        f"{directory} has format version {record['format_version']}, and this genecourse reads up "
        f"to version {FORMAT_VERSION}. Upgrade genecourse to open it."
    )


def _collect_text_tables(result: ResultFields) -> Tables:
    tables = {
        "genes": result.genes,
        "clusters": result.clusters,
        "profiles": result.profiles,
        "validation": result.validation,
        "samples": result.samples,
        "enrichment": result.enrichment,
        "rhythms": result.rhythms,
    }
    return {name: table for name, table in tables.items() if table is not None}


def _collect_archive_tables(result: ResultFields) -> Tables:
    tables: Tables = {}
    if gene_sets := result.gene_sets:
        tables["extra/gene_sets/terms"] = gene_sets.terms
        tables["extra/gene_sets/genes"] = gene_sets.genes
        if gene_sets.unmeasured_symbols is not None:
            tables["extra/gene_sets/unmeasured_symbols"] = gene_sets.unmeasured_symbols
    if contrasts := result.contrast_matrices:
        tables["contrasts/definitions"] = contrasts.definitions
    return tables


def _collect_arrays(result: ResultFields) -> Arrays:
    arrays: Arrays = {"values": result.values, "filled": result.filled, "tree": result.tree}
    if embedding := result.embedding:
        arrays["extra/columns"] = embedding.columns
        arrays["extra/mapping"] = embedding.projection
        arrays["extra/origin"] = embedding.origin
        arrays["extra/knee"] = np.array([embedding.asinh_scale])
    if refinement := result.refinement:
        arrays["extra/refined"] = refinement.labels
        arrays["extra/rivals"] = refinement.alternative_centres
        arrays["extra/again"] = refinement.selection_probability
    if noise_model := result.noise_model:
        arrays["extra/noise_sizes"] = noise_model.gene_scales
        arrays["extra/noise_pattern"] = noise_model.covariance_factor
        arrays["extra/redraws"] = noise_model.imputation_error_draws
        arrays["extra/linear"] = noise_model.sample_projection
        arrays["extra/noise_columns"] = noise_model.sample_columns
    if gene_sets := result.gene_sets:
        arrays["extra/gene_sets/members"] = gene_sets.members
        arrays["extra/gene_sets/gene_of_row"] = gene_sets.gene_of_row
    if result.is_measured is not None:
        arrays["is_measured"] = result.is_measured
    if profiles := result.derived_profiles:
        arrays["gene_profiles/values"] = profiles.values
        arrays["gene_profiles/filled"] = profiles.filled
    if result.normalised_values is not None:
        arrays["normalised"] = result.normalised_values
    if result.excluded_values is not None:
        arrays["excluded_values"] = result.excluded_values
    if contrasts := result.contrast_matrices:
        arrays["contrasts/rows"] = contrasts.rows
        arrays["contrasts/log2_fold_change"] = contrasts.log2_fold_change
        arrays["contrasts/standard_error"] = contrasts.standard_error
        arrays["contrasts/p_value"] = contrasts.p_value
        arrays["contrasts/adjusted_p"] = contrasts.adjusted_p
        if contrasts.bound is not None:
            arrays["contrasts/bound"] = contrasts.bound
    return arrays


def _build_record(result: ResultFields) -> dict[str, Any]:
    record = {
        "format_version": FORMAT_VERSION,
        "version": result.version,
        "command": format_steps(result.steps),
        "k": result.k,
        "counts": result.counts,
        "settings": result.settings,
        "choice": result.choice,
        "inputs": [{"name": source.name, "sha256": source.sha256} for source in result.sources],
        "value_label": result.value_label,
        "units": _record_units(result.units),
        "annotation_columns": result.annotation_columns,
        "notes": result.notes,
        "methods": result.methods,
        "citations": result.citations,
        "question": result.question,
        "design": _record_design(result.design),
        "steps": [
            {"language": step.language, "code": step.code, "inputs": step.inputs}
            for step in result.steps
        ],
    }
    if profiles := result.derived_profiles:
        record["gene_profiles"] = {
            "value_label": profiles.value_label,
            "units": _record_units(profiles.units),
            # The points of fitted profiles; null if the columns are the samples.
            "points": None
            if profiles.design is result.design
            else {"times": profiles.design.times, "conditions": profiles.design.conditions},
        }
    return record


def _record_units(units: Units) -> dict[str, bool]:
    return {"log2": units.log2, "from_zero": units.from_zero, "difference": units.difference}


def _record_design(design: Design) -> dict[str, Any]:
    return {
        "samples": design.samples,
        "times": design.times,
        "replicates": design.replicates,
        "conditions": design.conditions,
        "covariates": design.covariates,
        "numeric_covariates": design.numeric_covariates,
        "period": design.period,
        "time_unit": design.time_unit,
        "time_labels": list(design.time_labels.items()),
    }


def _restore_result[ResultT: ResultFields](
    result_type: type[ResultT], record: dict[str, Any], arrays: Arrays, tables: Tables
) -> ResultT:
    design = _restore_design(record["design"])
    return result_type(
        genes=tables["genes"],
        annotation_columns=tuple(record["annotation_columns"]),
        clusters=tables["clusters"],
        profiles=tables["profiles"],
        validation=tables["validation"],
        samples=tables["samples"],
        enrichment=tables.get("enrichment"),
        design=design,
        values=arrays["values"],
        value_label=record["value_label"],
        units=_restore_units(record["units"]),
        filled=arrays["filled"],
        tree=arrays["tree"],
        settings=record["settings"],
        choice=record["choice"],
        notes=tuple(record["notes"]),
        methods=tuple(record["methods"]),
        citations=tuple(record["citations"]),
        sources=tuple(Source(source["name"], source["sha256"]) for source in record["inputs"]),
        embedding=_restore_embedding(arrays),
        noise_model=_restore_noise_model(arrays),
        refinement=_restore_refinement(arrays),
        gene_sets=_restore_gene_sets(arrays, tables),
        is_measured=arrays.get("is_measured"),
        question=record.get("question", ""),
        derived_profiles=_restore_profiles(record.get("gene_profiles"), arrays, design),
        normalised_values=arrays.get("normalised"),
        excluded_values=arrays.get("excluded_values"),
        contrast_matrices=_restore_contrasts(arrays, tables),
        rhythms=tables.get("rhythms"),
        steps=tuple(
            Step(step["language"], step["code"], tuple(step["inputs"]))
            for step in record.get("steps", ())
        ),
        version=record["version"],
    )


def _restore_design(record: dict[str, Any]) -> Design:
    return Design(
        record["times"],
        record["replicates"],
        record["conditions"],
        samples=record["samples"],
        covariates=record["covariates"],
        numeric_covariates=record.get("numeric_covariates"),
        period=record.get("period"),
        time_unit=record["time_unit"],
        time_labels=dict(record["time_labels"]),
    )


def _restore_units(record: dict[str, bool]) -> Units:
    return Units(record["log2"], record["from_zero"], record.get("difference", False))


def _restore_profiles(
    record: dict[str, Any] | None, arrays: Arrays, design: Design
) -> GeneProfiles | None:
    if record is None:
        return None
    if points := record["points"]:
        design = design.with_points(points["times"], points["conditions"])
    return GeneProfiles(
        arrays["gene_profiles/values"],
        design,
        arrays["gene_profiles/filled"],
        record["value_label"],
        _restore_units(record["units"]),
    )


def _restore_contrasts(arrays: Arrays, tables: Tables) -> ContrastMatrices | None:
    if "contrasts/definitions" not in tables:
        return None
    return ContrastMatrices(
        rows=arrays["contrasts/rows"],
        definitions=tables["contrasts/definitions"],
        log2_fold_change=arrays["contrasts/log2_fold_change"],
        standard_error=arrays["contrasts/standard_error"],
        p_value=arrays["contrasts/p_value"],
        adjusted_p=arrays["contrasts/adjusted_p"],
        bound=arrays.get("contrasts/bound"),
    )


def _restore_embedding(arrays: Arrays) -> Embedding | None:
    if "extra/mapping" not in arrays:
        return None
    return Embedding(
        columns=arrays["extra/columns"],
        projection=arrays["extra/mapping"],
        origin=arrays["extra/origin"],
        # The entry is optional in format 1; without it, norms are not rescaled.
        asinh_scale=float(arrays.get("extra/knee", [np.inf])[0]),
    )


def _restore_noise_model(arrays: Arrays) -> ProfileNoiseModel | None:
    if "extra/noise_sizes" not in arrays:
        return None
    return ProfileNoiseModel(
        gene_scales=arrays["extra/noise_sizes"],
        covariance_factor=arrays["extra/noise_pattern"],
        imputation_error_draws=arrays["extra/redraws"],
        sample_projection=arrays["extra/linear"],
        # In format 1, the columns of the profiles are always the samples.
        sample_columns=arrays.get("extra/noise_columns", arrays["extra/columns"]),
    )


def _restore_refinement(arrays: Arrays) -> Refinement | None:
    if "extra/refined" not in arrays:
        return None
    return Refinement(
        labels=arrays["extra/refined"],
        alternative_centres=arrays["extra/rivals"],
        selection_probability=arrays["extra/again"],
    )


def _restore_gene_sets(arrays: Arrays, tables: Tables) -> MatchedGeneSets | None:
    if "extra/gene_sets/terms" not in tables:
        return None
    return MatchedGeneSets(
        terms=tables["extra/gene_sets/terms"],
        genes=tables["extra/gene_sets/genes"],
        members=arrays["extra/gene_sets/members"],
        gene_of_row=arrays["extra/gene_sets/gene_of_row"],
        unmeasured_symbols=tables.get("extra/gene_sets/unmeasured_symbols"),
    )
