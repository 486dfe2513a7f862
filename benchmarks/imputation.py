"""Score and time imputation against pcaMethods' BPCA, scikit-learn and the paper's kNN.

    python benchmarks/imputation.py [accuracy] [patterns] [censoring] [speed] [scale] [command]

BPCA needs Rscript and pcaMethods. It runs with at most 15 components, and with n_samples - 1 as
its authors advise; the latter takes minutes on GS. kNN uses the k with the lowest error on the
masked cells. The mixture model was tuned on masks with seeds below 100.
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import datasets
import numpy as np
import pandas as pd

import genecourse as gc
from genecourse.imputation.comparison import find_extreme_cells
from genecourse.imputation.knn import MAX_K, fit_knn

SEEDS = (101, 102, 103, 104)


def mask_one_cell(course, rng):
    """Mask one cell in 30% of the genes."""
    gene_count, sample_count = course.values.shape
    mask = np.zeros((gene_count, sample_count), bool)
    rows = rng.choice(gene_count, int(0.3 * gene_count), replace=False)
    mask[rows, rng.integers(sample_count, size=len(rows))] = True
    return mask


def mask_random_cells(course, rng, fraction):
    """Mask each cell with probability `fraction`, but never all cells of a gene."""
    mask = rng.random(course.values.shape) < fraction
    return mask & ~mask.all(axis=1, keepdims=True)


def mask_one_replicate(course, rng):
    """Mask all samples of one replicate in 30% of the genes."""
    replicates, shape = np.array(course.design.replicates), (len(course.values), 1)
    return (rng.choice(replicates, shape) == replicates) & (rng.random(shape) < 0.3)


def run_r_bpca(values, component_count):
    """Return the matrix imputed by pcaMethods, and the fit time in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        input_path, output_path = Path(directory, "input"), Path(directory, "output")
        values.T.tofile(input_path)
        script = Path(__file__).with_name("bpca.R")
        arguments = [script, input_path, output_path, len(values), component_count]
        seconds = float(subprocess.check_output(["Rscript", *map(str, arguments)]))
        return np.fromfile(output_path).reshape(values.shape[::-1]).T, seconds


def run_iterative_imputer(values):
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return IterativeImputer(random_state=0).fit_transform(values)


def estimate_knn_by_k(values):
    """Return the kNN estimates for k = 1 to 100, as missing cells × k."""
    rows = values[np.isnan(values).any(axis=1)]
    model = fit_knn(values, MAX_K, weighted=True)
    return model.predict_cells(rows, np.isnan(rows), np.full(len(rows), -1), all_k=True)


def compute_rmse(errors, axis=None):
    return np.sqrt(np.square(errors).mean(axis=axis))


def score_methods(course, create_mask, seeds, all_components):
    """Return each method's RMSE on all masked cells and on extreme ones, and interval coverage."""
    true_values, errors, is_extreme, is_covered = course.values, {}, [], []
    max_components = true_values.shape[1] - 1
    for seed in seeds:
        mask = create_mask(course, np.random.default_rng(seed))
        values = np.where(mask, np.nan, true_values)
        completion = gc.complete(values)
        imputed = {
            "mixture": completion.values,
            "BPCA 15": run_r_bpca(values, min(max_components, 15))[0],
        }
        if all_components:
            imputed["BPCA all"] = (
                run_r_bpca(values, max_components)[0] if max_components > 15 else imputed["BPCA 15"]
            )
        imputed["genecourse bpca"] = gc.impute(values, "bpca")
        imputed["Iterative"] = run_iterative_imputer(values)
        for method, matrix in imputed.items():
            errors.setdefault(method, []).append((matrix - true_values)[mask])
        errors_by_k = estimate_knn_by_k(values) - true_values[mask][:, None]
        best_k_index = compute_rmse(errors_by_k, axis=0).argmin()
        errors.setdefault("kNN", []).append(errors_by_k[:, best_k_index])
        lower, upper = completion.interval(0.9)
        is_covered.append(((lower <= true_values) & (true_values <= upper))[mask])
        is_extreme.append(find_extreme_cells(true_values)[mask])
    errors = pd.DataFrame({method: np.concatenate(arrays) for method, arrays in errors.items()})
    extreme_errors = errors[np.concatenate(is_extreme)]
    coverage = np.concatenate(is_covered).mean()
    return compute_rmse(errors, axis=0), compute_rmse(extreme_errors, axis=0), coverage


def print_rmse_table(title, dataset_names, rmse_by_dataset):
    """Print data sets × methods, and the mixture's geometric mean reduction in RMSE."""
    table = pd.DataFrame(rmse_by_dataset, index=list(dataset_names))
    reductions = 1 - np.exp(np.log(table.rdiv(table["mixture"], axis=0)).mean())
    table = table.map("{:.3f}".format)
    table.loc["mixture is lower by"] = reductions.map("{:.1%}".format)
    print(f"\n{title}\n{table.to_string()}", flush=True)


def compare_methods(title, dataset_names, create_mask, seeds, all_components=False):
    scores = [
        score_methods(datasets.COMPLETE_DATASETS[name](), create_mask, seeds, all_components)
        for name in dataset_names
    ]
    overall_rmse, extreme_rmse, coverages = zip(*scores, strict=True)
    print_rmse_table(f"RMSE, {title}", dataset_names, overall_rmse)
    print_rmse_table("RMSE on extreme values", dataset_names, extreme_rmse)
    print("Coverage of 90% intervals:", ", ".join(f"{coverage:.1%}" for coverage in coverages))


def evaluate_accuracy():
    names = datasets.COMPLETE_DATASETS
    compare_methods("one cell in 30% of genes", names, mask_one_cell, SEEDS, all_components=True)


def evaluate_patterns():
    seeds = SEEDS[:1]
    for fraction in (0.05, 0.1, 0.2):
        create_mask = partial(mask_random_cells, fraction=fraction)
        compare_methods(f"{fraction:.0%} of cells", datasets.COMPLETE_DATASETS, create_mask, seeds)
    replicated = ("Eng", "fruit fly")
    compare_methods("one replicate in 30% of genes", replicated, mask_one_replicate, seeds)


def score_censored_imputation(true_values, is_late, relative_limit_sd):
    """Yield each method's name and scores under a detection limit at the 15% quantile.

    3% of the genes, all well above the limit, are absent from the samples in `is_late`. Of the
    remaining detected cells, 2% are missing completely at random (MCAR).
    """
    rng, shape = np.random.default_rng(SEEDS[0]), true_values.shape
    limit = np.quantile(true_values, 0.15)
    abundant_rows = np.flatnonzero(true_values.min(axis=1) > limit + true_values.std())
    is_absent = np.zeros(shape, bool)
    is_absent[rng.choice(abundant_rows, int(0.03 * len(true_values)), replace=False)] = is_late
    detection_noise = relative_limit_sd * true_values.std() * rng.normal(size=shape)
    is_censored = ~is_absent & (true_values + detection_noise < limit)
    is_mcar = ~is_absent & ~is_censored & (rng.random(shape) < 0.02)
    values = np.where(is_absent | is_censored | is_mcar, np.nan, true_values)
    completion = gc.complete(values)
    imputed = {
        "mixture": completion.values,
        "not censored": gc.complete(values, censored=False).values,
        "kNN": gc.complete(values, "knn").values,
        "sample minimum": np.broadcast_to(np.nanmin(values, axis=0), shape),
    }
    is_imputed = completion.filled
    lower, upper = completion.interval(0.9)
    coverage = ((lower <= true_values) & (true_values <= upper))[is_imputed & ~is_absent].mean()
    for method, matrix in imputed.items():
        scores = {
            "RMSE, censored": compute_rmse((matrix - true_values)[is_censored & is_imputed]),
            "RMSE, MCAR": compute_rmse((matrix - true_values)[is_mcar & is_imputed]),
            "absent, imputed below the limit": (matrix[is_absent] < limit).mean(),
            "coverage": coverage if method == "mixture" else np.nan,
        }
        yield method, scores


def evaluate_censoring():
    """Score imputation of real log intensities under a sharp and a soft detection limit."""
    lens = pd.read_csv(datasets.get_course_path("lens_tmt.csv"), index_col=0)
    lens = lens.select_dtypes("number").dropna()
    fruitfly = datasets.load_fruitfly()
    cases = {
        "fruit fly": (fruitfly.values, fruitfly.design.times > 6),
        "lens": (np.log2(lens.to_numpy()), lens.columns.str.contains("P3|P6|P9")),
    }
    rows = {
        (name, limit_type, method): scores
        for name, (true_values, is_late) in cases.items()
        for limit_type, relative_limit_sd in (("sharp", 0.0), ("soft", 0.3))
        for method, scores in score_censored_imputation(true_values, is_late, relative_limit_sd)
    }
    print(f"\n{pd.DataFrame(rows).T.to_string(float_format='{:.3f}'.format, na_rep='')}")


def measure_min_seconds(function, call_count=4):
    """Return the shortest duration of `call_count` calls, which discounts a cold first call."""
    durations = []
    for _ in range(call_count):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def print_timing(case, seconds, baseline_name, baseline_seconds):
    print(
        f"{case:<24}{seconds:7.3f} s  {baseline_name:<22}{baseline_seconds:7.2f} s "
        f"{baseline_seconds / seconds:6.0f}×"
    )


def benchmark_speed():
    from sklearn.impute import KNNImputer

    stem, baseline = datasets.load_stem().values, KNNImputer(n_neighbors=15, weights="distance")
    stem = stem[~np.isnan(stem).all(axis=1)]
    for case, values in {"file 1": stem[:, :5], "file 2": stem[:, 5:], "both": stem}.items():
        seconds = measure_min_seconds(partial(gc.complete, values, "knn", k=15))
        baseline_seconds = measure_min_seconds(partial(baseline.fit_transform, values), 1)
        print_timing(f"kNN, STEM {case}", seconds, "KNNImputer", baseline_seconds)
    for name, load_dataset in datasets.COMPLETE_DATASETS.items():
        course = load_dataset()
        mask = mask_one_cell(course, np.random.default_rng(SEEDS[0]))
        values = np.where(mask, np.nan, course.values)
        seconds = measure_min_seconds(partial(gc.impute, values))
        max_components = values.shape[1] - 1
        for component_count in sorted({min(max_components, 15), max_components}):
            baseline_seconds = run_r_bpca(values, component_count)[1]
            baseline_name = f"BPCA, {component_count} components"
            print_timing(f"mixture, {name}", seconds, baseline_name, baseline_seconds)


def simulate_low_rank(gene_count, sample_count):
    """Simulate a rank-4 matrix with gene-specific amplitudes, noise and 5% missing values."""
    rng, shape = np.random.default_rng(SEEDS[0]), (gene_count, sample_count)
    loadings = rng.normal(size=(gene_count, 4)) * rng.gamma(2, 0.5, (gene_count, 1))
    values = loadings @ rng.normal(size=(4, sample_count)) + rng.normal(0, 0.4, shape)
    return np.where(rng.random(shape) < 0.05, np.nan, values)


def simulate_censored(gene_count, sample_count):
    """Add gene means to `simulate_low_rank`, and censor at a soft limit at the 30% quantile."""
    rng = np.random.default_rng(SEEDS[1])
    values = simulate_low_rank(gene_count, sample_count) / 4 + rng.normal(24, 2, (gene_count, 1))
    is_censored = values + rng.normal(0, 0.7, values.shape) < np.nanquantile(values, 0.3)
    return np.where(is_censored, np.nan, values)


def benchmark_scaling():
    simulators = {"low rank": simulate_low_rank, "censored": simulate_censored}
    cases = [
        ("mixture", {}, "low rank", 12, (600, 6000, 60_000, 600_000)),
        ("mixture", {}, "low rank", 300, (600, 6000, 60_000)),
        ("mixture", {}, "censored", 24, (6000,)),
        ("mixture", {}, "censored", 100, (6000,)),
        ("knn", {"k": 15}, "low rank", 12, (6000, 60_000, 600_000)),
    ]
    for method, options, simulator_name, sample_count, gene_counts in cases:
        previous = None
        for gene_count in gene_counts:
            values = simulators[simulator_name](gene_count, sample_count)
            run_imputation = partial(gc.complete, values, method, **options)
            seconds = measure_min_seconds(run_imputation, 5 if values.size < 2 * 10**6 else 2)
            tracemalloc.start()
            run_imputation()
            peak_mb = tracemalloc.get_traced_memory()[1] / 1e6
            tracemalloc.stop()
            case = f"{method:<8}{simulator_name:<9}{gene_count:>8,} × {sample_count:<4}"
            line = f"{case}{seconds:8.3f} s {peak_mb:7.1f} MB"
            if previous:
                line += f"  {seconds / previous[0]:.1f}× time, {peak_mb / previous[1]:.1f}× memory"
            print(line, flush=True)
            previous = seconds, peak_mb


def benchmark_command():
    """Time `genecourse impute` as a subprocess, from one TSV file to another."""
    shapes = ((600, 12), (6000, 12), (60_000, 12), (600_000, 12), (6000, 300))
    for gene_count, sample_count in shapes:
        with tempfile.TemporaryDirectory() as directory:
            input_path, output_path = Path(directory, "input.tsv"), Path(directory, "output.tsv")
            frame = pd.DataFrame(simulate_low_rank(gene_count, sample_count).round(3))
            frame = frame.add_prefix("s").rename("g{}".format)
            frame.to_csv(input_path, sep="\t", index_label="id")
            command = [sys.executable, "-m", "genecourse", "impute", input_path, "-o", output_path]
            run_command = partial(subprocess.run, command, check=True, capture_output=True)
            seconds = measure_min_seconds(run_command, 2)
            print(f"{gene_count:>8,} × {sample_count:<4}{seconds:6.2f} s", flush=True)


SUITES = {
    "accuracy": evaluate_accuracy,
    "patterns": evaluate_patterns,
    "censoring": evaluate_censoring,
    "speed": benchmark_speed,
    "scale": benchmark_scaling,
    "command": benchmark_command,
}

if __name__ == "__main__":
    for suite_name in sys.argv[1:] or SUITES:
        SUITES[suite_name]()
