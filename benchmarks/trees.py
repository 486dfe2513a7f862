"""Time trees against SciPy, fastcluster and quitefastmst, and print speedups and peak memory.

    python benchmarks/trees.py [cgr] [linkages] [gaps] [shapes] [scale]

Each time is the minimum of several warm calls, or a single call if that takes seconds. Every
baseline that supports a case is timed, and the fastest is shown. `same` means that its merge
heights equal those of genecourse to a relative 1e-9; with ties, different trees are equally valid.
"""

import multiprocessing
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import datasets
import numpy as np

import genecourse as gc
from genecourse.hierarchy.cgr_distance import compute_cgr_embedding

METHODS = ("ward", "average", "complete", "weighted", "centroid", "median", "single")


def time_calls(function, budget_seconds=0.6):
    """Call `function` until `budget_seconds` elapse. Return the minimum duration and its result."""
    min_seconds, deadline = np.inf, time.perf_counter() + budget_seconds
    while (start := time.perf_counter()) < deadline:
        result = function()
        min_seconds = min(min_seconds, time.perf_counter() - start)
    return min_seconds, result


def compare_with_baselines(case, build_tree, baselines):
    """Print one comparison. `build_tree` returns a linkage matrix, and each baseline heights."""
    build_tree()
    is_slow = time_calls(build_tree, 0.01)[0] > 0.01
    seconds, tree = time_calls(build_tree, 1.0 if is_slow else 0.2)
    timings = {name: time_calls(function, 0.2) for name, function in baselines.items()}
    fastest = min(timings, key=lambda name: timings[name][0])
    baseline_seconds, heights = timings[fastest]
    heights_match = np.allclose(np.sort(tree[:, 2]), np.sort(heights), rtol=1e-9, atol=0)
    print(
        f"{case:<38}{seconds * 1e3:>10.3f} ms {baseline_seconds * 1e3:>11.3f} ms  {fastest:<28}"
        f"{baseline_seconds / seconds:>6.1f}×  {'same' if heights_match else 'differs'}",
        flush=True,
    )


def compare_linkages(name, values):
    for method in METHODS:
        baselines = get_euclidean_baselines(values, method)
        compare_with_baselines(f"{name}, {method}", partial(gc.linkage, values, method), baselines)


def get_euclidean_baselines(values, method):
    # Function-level imports keep the baselines out of the processes whose memory is measured.
    import fastcluster
    import quitefastmst
    from scipy.cluster import hierarchy

    linkage_functions = {"SciPy": hierarchy.linkage, "fastcluster.linkage": fastcluster.linkage}
    is_condensed = values.ndim == 1
    if not is_condensed and method in ("single", "ward", "centroid", "median"):
        linkage_functions["fastcluster.linkage_vector"] = fastcluster.linkage_vector
    baselines = {
        name: lambda function=function: function(values, method)[:, 2]
        for name, function in linkage_functions.items()
    }
    if not is_condensed and method == "single":
        baselines["quitefastmst"] = lambda: quitefastmst.mst_euclid(values)[0]
    return baselines


def simulate_course(gene_count):
    return gc.simulate("S24", seed=1, genes=gene_count)[0]


def simulate_wide_table(gene_count):
    """Simulate 23 random walks over 12 times in 4 replicates, with the scenarios' noise."""
    rng = np.random.default_rng(1)
    means = rng.normal(0, 0.7, (23, 1, 12)).cumsum(axis=2)[rng.integers(23, size=gene_count)]
    steps = rng.uniform(-0.35, 0.35, (gene_count, 4, 12))
    steps[:, :, 0] = rng.uniform(-0.85, 0.85, (gene_count, 4))
    return (means + steps.cumsum(axis=2)).reshape(gene_count, 48)


def generate_large_courses():
    yield "20,000 × 12", simulate_course(20_000)
    if os.environ.get("GENECOURSE_SHARED"):
        yield "STEM", datasets.load_stem(complete_only=True)


def generate_large_tables():
    for name, course in generate_large_courses():
        yield name, course.values
    yield "20,000 × 48", simulate_wide_table(20_000)


def benchmark_cgr():
    """Time gc.cgr, including distance scaling. The baselines start from the embedded points."""
    for name, course in generate_large_courses():
        compare_cgr(name, course)


def compare_cgr(name, course):
    import fastcluster
    from scipy.spatial.distance import pdist

    points = compute_cgr_embedding(course.values, course.design, 0.5)

    def cluster_distances():
        return fastcluster.linkage(pdist(points, "sqeuclidean"), "ward", preserve_input=False)[:, 2]

    def cluster_vectors():
        return fastcluster.linkage_vector(points, "ward")[:, 2] ** 2

    compare_with_baselines(
        f"{name}, ward.D2",
        lambda: gc.cgr(course).linkage,
        {"pdist + fastcluster": cluster_distances},
    )
    compare_with_baselines(
        f"{name}, ward.D",
        lambda: gc.cgr(course, linkage="ward.D").linkage,
        {"fastcluster.linkage_vector": cluster_vectors},
    )
    tree_seconds, fit = time_calls(lambda: gc.cgr(course))
    fit.validation()
    validation_seconds, _ = time_calls(lambda: fit.validation(range(2, 101)))
    ratio = validation_seconds / tree_seconds
    print(f"{name}, validation of k = 2..100: {ratio:.2f} of the tree's time")


def benchmark_linkages():
    """Time gc.linkage on large tables."""
    for name, values in generate_large_tables():
        compare_linkages(name, values)


def benchmark_missing_values():
    """Time gc.linkage with 5% missing values against nan_euclidean_distances + fastcluster."""
    for name, values in generate_large_tables():
        incomplete = np.where(np.random.default_rng(1).random(values.shape) < 0.05, np.nan, values)
        for method in METHODS:
            compare_with_baselines(
                f"{name}, 5% missing, {method}",
                partial(gc.linkage, incomplete, method),
                {"scikit-learn + fastcluster": partial(run_nan_baseline, incomplete, method)},
            )


def run_nan_baseline(values, method):
    """Return the merge heights. Computing only the upper triangle, in chunks, halves the time."""
    import fastcluster
    from sklearn.metrics.pairwise import nan_euclidean_distances

    row_count = len(values)
    condensed, index = np.empty(row_count * (row_count - 1) // 2), 0
    for start in range(0, row_count, 128):
        chunk = nan_euclidean_distances(values[start : start + 128], values[start:])
        for offset, row in enumerate(chunk, 1):
            condensed[index : index + len(row) - offset] = row[offset:]
            index += len(row) - offset
    heights = fastcluster.linkage(condensed, method, preserve_input=False)[:, 2]
    return heights / np.sqrt(values.shape[1])


def benchmark_input_shapes():
    """Time gc.linkage on small, wide and degenerate inputs."""
    from scipy.spatial.distance import pdist

    rng = np.random.default_rng(1)
    for gene_count in (100, 800, 2000):
        compare_linkages(f"{gene_count:,} × 12", simulate_course(gene_count).values)
    if os.environ.get("GENECOURSE_SHARED"):
        compare_linkages("Gasch, 6,000 × 173", np.nan_to_num(datasets.load_gasch().values[:6000]))
    compare_linkages("noise, 6,000 × 12", rng.normal(size=(6000, 12)))
    compare_linkages("noise, 6,000 × 48", rng.normal(size=(6000, 48)))
    compare_linkages("ties, 6,000 × 8", rng.integers(0, 3, (6000, 8)).astype(float))
    compare_linkages("line, 6,000 × 2", np.outer(np.arange(6000.0) ** 2, [1, 2]))
    compare_linkages("condensed, 6,000", pdist(simulate_course(6000).values))


def benchmark_scaling():
    """Measure time and peak memory of a process that also simulates its input (Linux only)."""
    cases = [
        (gene_count, method, 0)
        for method in ("ward.D2", "ward.D")
        for gene_count in (20_000, 200_000, 1_000_000)
    ]
    cases += [(40_000, "ward.D2", duplicate_count) for duplicate_count in (0, 20_000)]
    cases += [(100_000, method, 0) for method in METHODS[1:]]
    for gene_count, method, duplicate_count in cases:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            future = pool.submit(measure_tree, gene_count, method, duplicate_count)
            seconds, peak_bytes = future.result()
        case = f"{gene_count:,} × 12, {method}"
        if duplicate_count:
            case += f", {duplicate_count:,} identical"
        print(f"{case:<44}{seconds:>9.3f} s {peak_bytes / 1e6:>7.0f} MB", flush=True)


def measure_tree(gene_count, method, duplicate_count):
    """Return the seconds per tree and the peak memory in bytes. Runs in a new process."""

    def build_tree(course):
        if method in METHODS:
            return gc.linkage(course.values, method)
        return gc.cgr(course, linkage=method)

    build_tree(simulate_course(5000))
    course = simulate_course(gene_count)
    course.values[:duplicate_count] = course.values[0]
    seconds, _ = time_calls(lambda: build_tree(course), 3)
    # Unlike ru_maxrss, VmHWM does not inherit the parent's peak.
    match = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    return seconds, int(match[1]) * 1024


SUITES = {
    "cgr": benchmark_cgr,
    "linkages": benchmark_linkages,
    "gaps": benchmark_missing_values,
    "shapes": benchmark_input_shapes,
    "scale": benchmark_scaling,
}

if __name__ == "__main__":
    for suite_name in sys.argv[1:] or SUITES:
        print(f"\n{suite_name}: {SUITES[suite_name].__doc__}")
        SUITES[suite_name]()
