"""Time the default analysis of the STEM files against one tree from pdist + fastcluster.

python benchmarks/analysis_speed.py
"""

from timeit import repeat, timeit

import datasets
import fastcluster
import numpy as np
from scipy.spatial.distance import pdist

import genecourse as gc


def main():
    paths = datasets.get_stem_paths()
    values = gc.read(paths).values
    values = values[~np.isnan(values).any(axis=1)]

    def run_analysis():
        gc.cluster(gc.read(paths), keep_all=True)

    def build_baseline_tree():
        fastcluster.linkage(pdist(values), "ward", preserve_input=False)

    seconds = min(repeat(run_analysis, number=1, repeat=3))
    baseline_seconds = timeit(build_baseline_tree, number=1)
    print(f"STEM, --keep-all: {seconds:.1f} s; pdist + fastcluster: {baseline_seconds:.1f} s")
    print(f"The complete analysis is {baseline_seconds / seconds:.1f} times as fast as one tree.")


if __name__ == "__main__":
    main()
