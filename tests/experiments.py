"""Factorial experiments with known effects, for the tests of the per-gene model."""

from itertools import product

import numpy as np
import pandas as pd

import genecourse as gc

GENE_COUNT = 600
# The rows of the genes that each kind of effect is planted in.
RESPONDERS, DRIFTERS, OFFSET_GENES = slice(0, 40), slice(40, 80), slice(80, 120)


def build_sheet(conditions=("mock", "drug"), times=(0, 2, 6, 12), replicate_count=3):
    sheet = pd.DataFrame(
        product(conditions, times, range(1, replicate_count + 1)),
        columns=["condition", "hours", "replicate"],
    )
    return sheet.assign(sample=[f"S{index}" for index in range(len(sheet))])


def simulate_log_values(sheet, seed=0, treated="drug"):
    """Return log2 values in which `treated` raises the responders by 2 after time 0."""
    values = np.random.default_rng(seed).normal(0, 0.2, (GENE_COUNT, len(sheet)))
    values += np.linspace(7, 12, GENE_COUNT)[np.arange(GENE_COUNT) * 7 % GENE_COUNT, None]
    is_treated = sheet["condition"].str.contains(treated).to_numpy()
    values[RESPONDERS] += 2 * is_treated * (sheet["hours"] > 0).to_numpy()
    values[DRIFTERS] -= 2 * (sheet["hours"] / sheet["hours"].max()).to_numpy()
    return values


def read_course(values, sheet, **options):
    frame = pd.DataFrame(values, [f"g{row}" for row in range(len(values))], sheet["sample"])
    return gc.read(frame, sheet, **options)


def get_status_fraction(result, rows, status):
    return (result.genes["status"][rows] == status).mean()
