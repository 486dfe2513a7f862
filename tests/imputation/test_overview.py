import numpy as np
import pandas as pd
import pytest

import genecourse as gc


def test_overview_counts_missing_values_and_names_empty_genes():
    values = [[1, np.nan, np.nan], [np.nan, np.nan, np.nan], [1, 2, np.nan], [3, 4, np.nan]]
    summary = gc.overview(pd.DataFrame(values, list("wxyz"), list("abc")))
    assert (summary.cell_share, summary.gene_share) == (pytest.approx(7 / 12), 1)
    assert summary.per_gene.to_dict() == {"w": 2, "x": 3, "y": 1, "z": 1}
    assert summary.per_sample.to_dict() == {"a": 0.25, "b": 0.5, "c": 1}
    assert "1 gene with no observed values (x)" in summary.describe()
    assert "1 sample with no observed values (c)" in summary.describe()
    assert gc.overview(np.eye(2)).describe() == "No missing values."


def test_at_low_values_distinguishes_censoring_from_random_loss():
    rng = np.random.default_rng(0)
    values = rng.normal(20, 2, (500, 1)) + rng.normal(size=(500, 8))
    assert gc.overview(np.where(values < 18, np.nan, values)).at_low_values
    assert not gc.overview(np.where(rng.random((500, 8)) < 0.2, np.nan, values)).at_low_values


@pytest.mark.parametrize(
    ("file_name", "expected_cell_percent", "expected_gene_percent"),
    [("gasch2000.tsv.gz", "3.0%", "87.7%"), ("spellman1998.txt", "5.9%", "91.8%")],
)
def test_percentages_match_table_1_of_de_brevern(
    shared_directory, file_name, expected_cell_percent, expected_gene_percent
):
    summary = gc.overview(gc.read_table(shared_directory / "data" / "courses" / file_name))
    assert (f"{summary.cell_share:.1%}", f"{summary.gene_share:.1%}") == (
        expected_cell_percent,
        expected_gene_percent,
    )
