import functools
import json
import os

import numpy as np
import pandas as pd
import pytest

import genecourse as gc
from genecourse.studies.methods import resolve_methods

run_small_study = functools.partial(
    gc.study_scenarios, scenarios=[1, 3], sets=2, methods="euclidean", workers=1, report=False
)


def round_first_sample(course, k, digits=0):
    return course.values[:, 0].round(digits)


def test_run_depends_only_on_seed_scenario_and_set():
    small_runs = run_small_study()["runs"].query("scenario == 'S3'")
    large_study = run_small_study(scenarios=[3, 9], sets=12, methods=["maximum", "euclidean"])
    large_runs = large_study["runs"]
    common_runs = large_runs.query("scenario == 'S3' and set <= 2 and method == 'euclidean'")
    assert common_runs.to_numpy().tolist() == small_runs.to_numpy().tolist()
    assert large_runs["adjusted_rand"].nunique() > 20
    assert not run_small_study(seed=1)["runs"].equals(run_small_study()["runs"])


def test_worker_processes_accept_lambda_and_match_serial_tables(log_ratios):
    options = {
        "imputers": ["knn", {"noisy": lambda x, seed: np.nan_to_num(x, nan=seed % 7)}],
        "clusterers": "complete",
        "rates": [0.1, 0.3],
        "runs": 6,
    }
    serial, parallel = (
        gc.study_missing(log_ratios, workers=workers, **options) for workers in (1, 2)
    )
    for name, table in serial.tables.items():
        pd.testing.assert_frame_equal(parallel[name], table, check_exact=True)


def test_terminated_worker_raises_error():
    with pytest.raises(gc.GenecourseError, match="worker process terminated"):
        run_small_study(methods=lambda course, k: os._exit(1), workers=2)


def read_saved_keys(directory):
    """Return the keys of study.json in order, and the table names of each job in the journal."""
    lines = (directory / "journal.jsonl").read_text().strip().splitlines()
    jobs = {key: list(output) for key, output in map(json.loads, lines)}
    return list(json.loads((directory / "study.json").read_text())), jobs


def test_scenario_study_saves_format_1_keys(tmp_path):
    run_small_study(
        tmp_path / "study", scenarios=1, default_sets=1, methods=["cgr", "default"], weights=[1]
    )
    setting_keys, jobs = read_saved_keys(tmp_path / "study")
    assert setting_keys == [
        *("format_version", "version", "study", "seed", "sets", "default_sets", "scenarios"),
        *("methods", "weights", "noise", "sd", "times", "profiles"),
    ]
    assert jobs == {
        "cluster_sets S1 1 2": ["runs"],
        "cluster_by_default S1 1": ["runs"],
        "choose_k 1": ["choices"],
        "choose_k 2": ["choices"],
    }


def test_missing_value_study_saves_format_1_keys(log_ratios, tmp_path):
    course = gc.TimeCourse(log_ratios, times=[0, 1, 2] * 2, replicates="aaabbb")
    gc.study_missing(
        course,
        tmp_path / "study",
        runs=1,
        rates=[0.1],
        patterns="anywhere",
        imputers="zero",
        clusterers=["single", "default"],
        workers=1,
        report=False,
    )
    setting_keys, jobs = read_saved_keys(tmp_path / "study")
    assert setting_keys == [
        *("format_version", "version", "study", "table", "seed", "runs", "default_runs", "rates"),
        *("patterns", "per_gene", "extreme", "subset", "trial_cells", "imputers", "clusterers"),
    ]
    assert jobs == {
        **{f"examine_subset {size}": ["rows", "knn_errors"] for size in (1, 2, 3, 4)},
        "cluster_reference single": ["references"],
        "cluster_reference default": ["references"],
        "cluster_reference default, all genes": ["references"],
        "disturb anywhere 0.1 1 1": ["runs"],
        "disturb_default default anywhere 0.1 1": ["runs"],
        "disturb_default default, all genes anywhere 0.1 1": ["runs"],
        "compare_filled 1": ["filled"],
    }


def test_finished_jobs_are_not_rerun(tmp_path, monkeypatch):
    first = run_small_study(tmp_path / "study")
    (tmp_path / "study" / "summary.tsv").unlink()
    monkeypatch.delattr("genecourse.studies.scenarios.jobs.hclust")
    resumed = run_small_study(tmp_path / "study", scenarios=["s3", "S1"])
    pd.testing.assert_frame_equal(resumed["runs"], first["runs"], check_exact=True)
    assert (tmp_path / "study" / "summary.tsv").exists()


@pytest.mark.parametrize(
    "change", [{"sets": 3}, {"seed": 1}, {"noise": 2}, {"methods": "maximum"}, {"scenarios": 1}]
)
def test_changed_settings_raise_and_leave_directory_unchanged(change, tmp_path):
    run_small_study(tmp_path / "study")
    before = {path: path.read_bytes() for path in (tmp_path / "study").iterdir()}
    with pytest.raises(gc.InputError, match=f"different settings: {next(iter(change))} was"):
        run_small_study(tmp_path / "study", **change)
    assert {path: path.read_bytes() for path in (tmp_path / "study").iterdir()} == before


def test_changed_data_study_type_or_version_raises(log_ratios, tmp_path):
    directory = tmp_path / "study"
    run_missing_study = functools.partial(
        gc.study_missing, folder=directory, runs=1, clusterers="single", imputers=[], report=False
    )
    run_missing_study(log_ratios, workers=1)
    with pytest.raises(gc.InputError, match="table was"):
        run_missing_study(log_ratios * 1.01)
    with pytest.raises(gc.InputError, match='study was "missing" and is now "scenarios"'):
        run_small_study(directory)
    settings = json.loads((directory / "study.json").read_text())
    (directory / "study.json").write_text(json.dumps(settings | {"version": "0"}))
    with pytest.raises(gc.InputError, match='version was "0"'):
        run_missing_study(log_ratios)


def test_fingerprint_distinguishes_changed_functions():
    def make_closure(digits):
        return lambda course, k: round_first_sample(course, k, digits)

    def get_identifier(function):
        return resolve_methods("methods", {"custom": function}, []).list_identifiers()[0]

    partials = [functools.partial(round_first_sample, digits=digits) for digits in (1, 2)]
    assert (
        len(
            set(
                map(
                    get_identifier,
                    [round_first_sample, make_closure(1), make_closure(2), *partials],
                )
            )
        )
        == 5
    )
    assert get_identifier(make_closure(1)) == get_identifier(make_closure(1))


def test_study_without_finished_jobs_accepts_new_settings(tmp_path):
    with pytest.raises(gc.InputError, match="failed"):
        run_small_study(tmp_path / "study", methods=lambda: None)
    assert len(run_small_study(tmp_path / "study")["runs"]) == 4


def test_user_files_are_preserved(tmp_path):
    (tmp_path / "summary.tsv").write_text("custom")
    with pytest.raises(gc.InputError, match="not a genecourse study directory"):
        run_small_study(tmp_path)
    run_small_study(tmp_path / "study")
    (tmp_path / "study" / "summary.tsv").write_text("edited")
    run_small_study(tmp_path / "study")
    assert (tmp_path / "study" / "summary.yours.tsv").read_text() == "edited"


@pytest.mark.parametrize(
    "options", [{"workers": 0}, {"workers": None, "scheduler": " "}, {"scheduler": "any"}]
)
def test_invalid_worker_options_raise_before_writing(options, tmp_path):
    with pytest.raises(gc.OptionError, match=list(options)[-1]):
        run_small_study(tmp_path / "study", **options)
    assert not (tmp_path / "study").exists()
