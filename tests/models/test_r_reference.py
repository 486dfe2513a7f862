"""Comparisons with stored output of edgeR and limma; see tests/data/gene_model/generate.R."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr

import genecourse as gc
from genecourse.models.observations import model_counts
from genecourse.stats.glm import fit_genes


@pytest.fixture(scope="module")
def tables(data_directory):
    paths = (data_directory / "gene_model").glob("*.tsv")
    return {path.stem: pd.read_csv(path, sep="\t") for path in paths}


def fit_plain_models(values, samples):
    course = gc.TimeCourse(
        values, samples["time"], None, samples["condition"], covariates={"batch": samples["batch"]}
    )
    return gc.fit_linear_models(course, shape_prior=False)


def test_count_fold_changes_match_edger_given_offsets_and_dispersions(tables):
    samples, expected = tables["samples"], tables["edger"]
    groups = pd.get_dummies(samples["condition"] + "_" + samples["time"].astype(str))
    matrix = groups.assign(batch=samples["batch"] == "b").astype(float)
    contrasts = pd.DataFrame(
        0.0, expected.filter(regex="^baseline|^reference").columns, matrix.columns
    )
    for name in contrasts.index:
        versus, condition, time = name.split("_")
        control = f"{condition}_0" if versus == "baseline" else f"mock_{time}"
        contrasts.loc[name, [f"{condition}_{time}", control]] = [1, -1]

    observations = model_counts(
        tables["counts"].to_numpy(float), samples["size_factor"].to_numpy(), matrix.to_numpy()
    )
    observations = replace(observations, dispersions=expected["dispersion"].to_numpy())
    fits = fit_genes(observations, matrix.to_numpy(), contrasts=contrasts.to_numpy())
    assert_allclose(fits.estimates, expected[contrasts.index], rtol=0, atol=1e-3)


def test_log_fold_changes_match_limma_given_equal_weights(tables):
    # Precision weights are estimated only for larger tables.
    logs, expected = tables["logs"].head(200), tables["limma"].head(200)
    contrasts = fit_plain_models(logs, tables["samples"]).contrasts
    by_contrast = contrasts.groupby(["versus", "condition", "time"])["log2_fold_change"]
    actual = pd.DataFrame(
        {"{}_{}_{:g}".format(*key): column.to_numpy() for key, column in by_contrast}
    )
    assert set(actual) == set(expected.filter(regex="^baseline|^reference"))
    assert_allclose(actual, expected[actual.columns], rtol=0, atol=1e-3)


@pytest.mark.parametrize(("values_name", "package"), [("counts", "edger"), ("logs", "limma")])
def test_plain_p_values_rank_genes_as_r_does(tables, values_name, package):
    genes = fit_plain_models(tables[values_name], tables["samples"]).genes
    for column in ("p_value_time", "p_value_condition", "p_value_interaction"):
        actual, expected = genes[column], tables[package][column]
        assert spearmanr(actual, expected).statistic >= 0.99, column
        # Ranks alone would not reveal a wrong scale or wrong degrees of freedom.
        assert np.median(np.log(actual) / np.log(expected)) == pytest.approx(1, abs=0.1), column
