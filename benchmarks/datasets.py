"""Load the real data sets that the benchmarks share, from the directory in GENECOURSE_SHARED.

Loaders return a TimeCourse, or a Table for the Gasch compendium, which has no single design.
Files are read with pandas, so that the data do not depend on the readers being benchmarked.
"""

import functools
import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from genecourse.data.table import Table, TimeCourse

# The missing-values paper keeps the Gasch samples with at most this many missing values.
GS_MAX_MISSING_PER_SAMPLE = 80


def get_shared_directory():
    if not (directory := os.environ.get("GENECOURSE_SHARED")):
        sys.exit("Set GENECOURSE_SHARED to the directory that contains data/ and reference/.")
    return Path(directory)


def get_course_path(file_name):
    """Return the path of a file in data/courses."""
    return get_shared_directory() / "data" / "courses" / file_name


def get_stem_paths():
    """Return the paths of the two replicate files of the STEM sample data."""
    return [get_course_path(f"stem_g27_{replicate}.txt") for replicate in (1, 2)]


@functools.cache
def _read_frame(path):
    return pd.read_csv(path, sep="\t", index_col=0).dropna(axis="columns", how="all")


def _read_gasch_frame():
    return _read_frame(get_course_path("gasch2000.tsv.gz"))


def load_gasch():
    """Load Gasch et al. 2000: 6,152 × 173 log2 ratios, with missing values."""
    return Table.from_values(_read_gasch_frame())


def load_gs():
    """Load the complete genes of the Gasch samples with few missing values: 5,191 × 71."""
    frame = _read_gasch_frame()
    return Table.from_values(frame.loc[:, frame.isna().sum() <= GS_MAX_MISSING_PER_SAMPLE].dropna())


def load_gs_heat():
    """Load the complete genes of the Gasch heat shock series: 3,643 × 8."""
    frame = _read_gasch_frame().iloc[:, :8].dropna()
    return TimeCourse(frame, [5, 10, 15, 20, 30, 40, 60, 80], time_unit="min")


def load_gs_h2o2():
    """Load the complete genes of the Gasch hydrogen peroxide series: 5,007 × 10."""
    frame = _read_gasch_frame().iloc[:, 35:45].dropna()
    return TimeCourse(frame, [10, 20, 30, 40, 50, 60, 80, 100, 120, 160], time_unit="min")


def load_eng(*, complete_only=True):
    """Load Eng et al. 2010: log2 ratios, 6 times × 2 replicates."""
    frame = _read_frame(get_course_path("eng2010_heat_shock.tsv"))
    if complete_only:
        frame = frame.dropna()
    times = np.tile([5, 15, 30, 45, 60, 120], 2)
    return TimeCourse(frame, times, "111111222222", time_unit="min")


def load_fruitfly():
    """Load Bioconductor timecourse's embryos: log2 intensities, 2,000 genes, 12 times × 3."""
    frame = _read_frame(get_course_path("fruitfly.tsv"))
    times = np.tile(np.arange(1, 13), 3)
    return TimeCourse(frame, times, np.repeat(list("ABC"), 12), time_unit="h")


def load_stem(*, complete_only=False):
    """Load the STEM sample data, Guillemin et al. 2002: log ratios, 24,192 spots, 5 times × 2."""
    replicate_frames = [
        _read_frame(path).iloc[:, 1:].add_suffix(f"_{replicate}")
        for replicate, path in enumerate(get_stem_paths(), 1)
    ]
    frame = pd.concat(replicate_frames, axis="columns")
    frame.index = frame.index.astype(str)
    if complete_only:
        frame = frame.dropna()
    return TimeCourse(frame, np.tile([0, 0.5, 3, 6, 12], 2), "1111122222", time_unit="h")


# The five data sets without missing values, on which imputation is scored.
COMPLETE_DATASETS = {
    "GS_HEAT": load_gs_heat,
    "GS_H2O2": load_gs_h2o2,
    "GS": load_gs,
    "Eng": load_eng,
    "fruit fly": load_fruitfly,
}
