"""Load the additional real time courses that validate the default analysis. See datasets.py."""

import datasets
import numpy as np
import pandas as pd

from genecourse.data.table import TimeCourse

LENS_STAGES = ["E15", "E18", "P0", "P3", "P6", "P9"]

# For each series: the regular expression for its column prefix, and its times in minutes or hours.
_GASCH_SERIES = {
    "cold": ("X37C.to", [15, 30, 45, 60, 90]),
    "menadione": ("X1.?mM.Men", [10, 20, 30, 40, 50, 80, 105, 120, 160]),
    "DTT 1": ("X2.5mM.DTT", [5, 15, 30, 45, 60, 90, 120, 180]),
    "DTT 2": ("dtt", [0, 15, 30, 60, 120, 240, 480]),
    "sorbitol": ("X1M.sorbitol", [5, 15, 30, 45, 60, 90, 120]),
    "hypo-osmotic": ("Hypo", [5, 15, 30, 45, 60]),
    "amino acids": ("aa.starv", [0.5, 1, 2, 4, 6]),
    "nitrogen": ("Nitrogen", [0.5, 1, 2, 4, 8, 12, 24, 48, 72, 120]),
    "diauxic shift": ("[Dd]iauxic", [0, 9.5, 11.5, 13.5, 15.5, 18.5, 20.5]),
    "YPD 1": ("YPD.stat", [2, 4, 8, 12, 24, 48, 72, 120, 168, 312, 528, 672]),
    "YPD 2": (r"YPD.\d", [2, 4, 6, 8, 10, 12, 24, 48, 72, 120]),
}


def _read_frame(file_name, **options):
    separator = "," if file_name.endswith("csv") else "\t"
    return pd.read_csv(datasets.get_course_path(file_name), sep=separator, **options)


def load_fission():
    """Load Leong et al. 2014: counts, 6 times × 3 replicates × 2 strains."""
    sheet = _read_frame("fission_samples.tsv")
    counts = _read_frame("fission_counts.tsv", index_col=0)[sheet["sample"]]
    return TimeCourse(counts, sheet.minute, sheet.replicate, sheet.strain, time_unit="min")


def load_mouse():
    """Load GEO GSE96870: counts, 3 days, unpaired, with sex as a covariate."""
    sheet = _read_frame("GSE96870_samples.csv")
    counts = _read_frame("GSE96870_counts.csv", index_col=0)[sheet["sample"]]
    days = sheet.time.str[3:].astype(int)
    return TimeCourse(counts, days, covariates={"sex": sheet.sex}, time_unit="d")


def load_lens():
    """Load Khan et al. 2018: linear intensities, 6 stages in each of 3 TMT sets."""
    frame = _read_frame("lens_tmt.csv", index_col=1).iloc[:, 1:]
    stages = dict(enumerate(LENS_STAGES))
    return TimeCourse(frame, np.tile(range(6), 3), np.repeat([1, 2, 3], 6), time_labels=stages)


def load_potato():
    """Load maSigPro's data.abiotic: log ratios, 3 times × 3 replicates × 4 conditions."""
    frame = _read_frame("potato_abiotic.tsv", index_col=0)
    conditions, time_labels, replicates = zip(*frame.columns.str.split("_"), strict=True)
    hours = [int(label[:-1]) for label in time_labels]
    return TimeCourse(frame, hours, replicates, conditions, time_unit="h")


def load_clust():
    """Load the third example of the program clust: linear intensities, 6 times × 2 replicates."""
    return TimeCourse(_read_frame("clust_X3.txt", index_col=0), np.repeat(range(6), 2), [1, 2] * 6)


def load_tcell():
    """Load CRAN longitudinal's T cells: 58 genes, 10 times × 10 replicates."""
    frame = _read_frame("tcell.tsv", index_col=0)
    hours, replicates = zip(*frame.columns.str.split("-"), strict=True)
    return TimeCourse(frame, map(int, hours), replicates, time_unit="h")


def load_spellman():
    """Load the alpha-factor series of Spellman et al. 1998: log ratios, 18 times, unreplicated."""
    frame = _read_frame("spellman1998.txt", index_col=0).filter(regex=r"alpha\d")
    return TimeCourse(frame, range(0, 120, 7), time_unit="min")


def load_gs_diamide():
    """Load the Gasch diamide series: log ratios, 8 times, unreplicated."""
    frame = datasets.load_gasch().to_frame().filter(like="diamide")
    return TimeCourse(frame, [5, 10, 20, 30, 40, 50, 60, 90], time_unit="min")


def load_held_out_yeast_series():
    """Yield the name and course of 11 Gasch and 3 Spellman series that were not used for tuning."""
    frame = datasets.load_gasch().to_frame()
    for name, (prefix, times) in _GASCH_SERIES.items():
        yield name, TimeCourse(frame.filter(regex=f"^{prefix}"), times)
    frame = _read_frame("spellman1998.txt", index_col=0)
    for name in ("cdc15", "cdc28", "elu"):
        series = frame.filter(regex=rf"^{name}_?\d")
        yield name, TimeCourse(series, series.columns.str.extract(r"(\d+)$")[0].astype(int))


def replace_values(course, values, genes=None):
    """Return a time course with the design of `course` and new `values`."""
    genes = course.genes if genes is None else genes
    return TimeCourse.from_design(pd.DataFrame(values, genes, course.design.samples), course.design)


def drop_incomplete_genes(course):
    is_complete = ~np.isnan(course.values).any(axis=1)
    return replace_values(course, course.values[is_complete], course.genes[is_complete])


# The cluster search was tuned on TUNING_DATASETS only. The distance and the rule for k were tuned
# on all nine data sets.
TUNING_DATASETS = {
    "GS_HEAT": datasets.load_gs_heat,
    "GS_H2O2": datasets.load_gs_h2o2,
    "Eng": datasets.load_eng,
    "fruit fly": datasets.load_fruitfly,
    "STEM": datasets.load_stem,
}
VALIDATION_DATASETS = {
    "fission": load_fission,
    "lens": load_lens,
    "diamide": load_gs_diamide,
    "Spellman": load_spellman,
}
