"""Results saved in format 1. Every release must load them, so never regenerate them."""

import json

import numpy as np
import pandas as pd
import pytest
from planted import COURSE, build_course, mask_values

import genecourse as gc

# What every result gains when it is saved in format 2. The asinh scale was optional in format 1.
FORMAT_2_KEYS = {
    "array/extra/knee", "array/extra/noise_columns", "counts.constant_difference",
    "counts.shared_response", "design.numeric_covariates", "design.period", "question",
    "units.difference", "command", "steps",
}  # fmt: skip
MODEL_KEYS = {
    "array/is_measured",
    "steps.language", "steps.code", "steps.inputs",
    "array/contrasts/adjusted_p", "array/contrasts/log2_fold_change", "array/contrasts/p_value",
    "array/contrasts/rows", "array/contrasts/standard_error", "array/normalised",
    "settings.period", "settings.profile", "settings.reference", "settings.shape_prior",
    "settings.log_base", "settings.control_genes",
    "table/contrasts/definitions/condition", "table/contrasts/definitions/time",
    "table/contrasts/definitions/versus",
}  # fmt: skip


@pytest.fixture(params=["format1", "format1_counts"])
def saved_directory(request, data_directory):
    return data_directory / request.param


def test_format_1_loads_and_matches_its_text_tables(saved_directory):
    result = gc.load(saved_directory)
    assert result.k == 3
    for path in saved_directory.glob("*.tsv"):
        table, written = getattr(result, path.stem), pd.read_csv(path, sep="\t")
        assert list(table.columns) == list(written.columns)
        for name, column in written.dropna(axis=1, how="all").items():
            present = column.notna()
            assert table[name][present].astype(column.dtype).tolist() == pytest.approx(
                column[present].tolist()
            )
    assert result.labels.tolist() == result.genes["cluster"].fillna(0).tolist()
    assert result.filled.sum() == result.genes["n_missing"].sum() > 0
    assert result.design.describe() == "6 times (0, 1, 2, 4, 8, 16 h) × 3 paired replicates"


def test_format_1_can_be_recut(saved_directory):
    result = gc.load(saved_directory)
    recut_at_same_k = gc.recut(result, 3)
    assert (recut_at_same_k.labels == result.labels).all()
    np.testing.assert_allclose(
        recut_at_same_k.genes["confidence"], result.genes["confidence"], atol=0.15
    )
    for options, k in (({"k": 12}, 12), ({"split": 1}, 4), ({"merge": [1, 3]}, 2)):
        changed = gc.recut(result, **options)
        assert changed.k == k
        assert changed.rows.tolist() == result.rows.tolist()
        assert changed.genes["confidence"][changed.rows].between(0, 1).all()
        assert (changed.enrichment is None) == (result.enrichment is None)


def list_record_keys(record, prefix=""):
    """List the key paths of a JSON value, such as ``settings.recuts.split``."""
    if isinstance(record, list):
        return {key for item in record for key in list_record_keys(item, prefix)}
    if not isinstance(record, dict):
        return set()
    return {
        key
        for name, value in record.items()
        for key in {prefix + name, *list_record_keys(value, f"{prefix}{name}.")}
    }


def list_saved_keys(directory):
    """List the keys of run.json, the arrays of result.npz, and the columns of its tables."""
    record = json.loads((directory / "run.json").read_bytes())
    with np.load(directory / "result.npz") as archive:
        arrays = {name for name in archive if name.startswith("array/")}
        tables = json.loads(archive["tables"].tobytes())
    columns = {
        f"table/{name}/{column['name']}"
        for name, table in tables.items()
        for column in table["columns"]
        if column["name"] not in record["annotation_columns"] or name != "genes"
    }
    return list_record_keys(record) | arrays | columns


def test_new_output_has_keys_of_format_1_and_those_added_in_format_2(data_directory, tmp_path):
    result = gc.cluster(build_course(mask_values(COURSE.values, 0.01)), max_k=8)
    expected = list_saved_keys(data_directory / "format1") | FORMAT_2_KEYS | MODEL_KEYS
    assert list_saved_keys(result.save(tmp_path / "run")) == expected

    result = gc.enrich(
        result, {"set": result.genes["gene"][result.rows[:10]].tolist()}, match_on="gene"
    )
    result = gc.recut(gc.recut(result, split=1), 3)
    # These keys come from reading a file on the command line.
    reader_keys = {"settings.reading", "inputs.name", "inputs.sha256"}
    expected = list_saved_keys(data_directory / "format1_counts") - reader_keys
    expected |= FORMAT_2_KEYS | MODEL_KEYS
    assert list_saved_keys(result.save(tmp_path / "recut")) == expected


def test_loading_and_saving_preserves_keys_and_arrays(saved_directory, tmp_path):
    copy = gc.load(saved_directory).save(tmp_path / "copy")
    assert list_saved_keys(copy) == list_saved_keys(saved_directory) | FORMAT_2_KEYS
    with np.load(saved_directory / "result.npz") as expected, np.load(copy / "result.npz") as saved:
        for name in expected:
            if name.startswith("array/"):
                np.testing.assert_array_equal(saved[name], expected[name], strict=True)


def test_missing_asinh_scale_loads_as_infinity(data_directory):
    assert gc.load(data_directory / "format1").embedding.asinh_scale == np.inf
    assert np.isfinite(gc.load(data_directory / "format1_counts").embedding.asinh_scale)
