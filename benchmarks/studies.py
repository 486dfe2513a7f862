"""Time the studies against SciPy + fastcluster, and compare their tables with the references.

python benchmarks/studies.py speed [--sets 10]    time a sample of the 32 × 1,000 × 5 study
python benchmarks/studies.py scenarios DIR        run or resume that study, and compare its rates
python benchmarks/studies.py missing DIR          the missing-value study of GS_HEAT and GS_H2O2
python benchmarks/studies.py subsets              kNN against zero on 20 other 1/7 subsets of each
python benchmarks/studies.py tuples               the tuple search against exhaustive search
"""

import argparse
import time
from itertools import combinations
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster
from scipy.spatial.distance import pdist, squareform

import genecourse as gc
from genecourse.options import STUDY_DEFAULT_METHOD, STUDY_LINKAGES, STUDY_METRICS, STUDY_WEIGHTS
from genecourse.runtime.resources import get_thread_count
from genecourse.simulation.profiles import load_paper_profiles
from genecourse.simulation.scenarios import SCENARIOS, Noise
from genecourse.studies.journal import Journal
from genecourse.studies.missing.datasets import iterate_closest_tuples
from genecourse.studies.report import tabulate_estimates
from genecourse.studies.runner import Job, Runner
from genecourse.studies.scenarios.jobs import (
    RUN_COLUMNS,
    ScenarioPlan,
    cluster_sets,
    format_cgr_name,
)

REFERENCE_PATH = Path(__file__).parents[1] / "tests" / "data" / "misclustering.tsv"
TARGET_SPEEDUP = 3
RATE_TOLERANCE = 0.02
GROUP_COUNT = 23
GASCH_DATASETS = {"gs_heat": datasets.load_gs_heat, "gs_h2o2": datasets.load_gs_h2o2}


def run_baseline(plan, scenario, first_set, last_set, reuse_distances):
    """Cluster the study's data sets with pdist and fastcluster, and count misclustered genes.

    With `reuse_distances`, the distances are computed once for all five weights.
    """
    import fastcluster

    misclustered_counts = []
    for set_number in range(first_set, last_set + 1):
        course, groups, _ = plan.simulate_dataset(scenario, set_number)
        for index, w in enumerate(STUDY_WEIGHTS):
            if index == 0 or not reuse_distances:
                slopes = np.diff(course.values.reshape(-1, 3, 4)) / np.diff(course.design.times[:4])
                level = pdist(course.values, "sqeuclidean")
                slope = pdist(slopes.reshape(-1, 9), "sqeuclidean")
                level /= level.max()
                slope /= slope.max()
            tree = fastcluster.linkage(w * level + (1 - w) * slope, "ward", preserve_input=False)
            labels = fcluster(tree, GROUP_COUNT, "maxclust") - 1
            contingency = np.bincount(labels * GROUP_COUNT + groups, minlength=GROUP_COUNT**2)
            correct_count = contingency.reshape(GROUP_COUNT, GROUP_COUNT).max(axis=1).sum()
            misclustered_counts.append(int(len(groups) - correct_count))
    return {"misclustered": misclustered_counts}


def benchmark_speed(options):
    plan, set_count = (
        ScenarioPlan(0, load_paper_profiles(), Noise(), STUDY_WEIGHTS, (), {}),
        options.sets,
    )
    methods = {
        "genecourse": (cluster_sets,),
        "pdist + fastcluster for each weight": (run_baseline, False),
        "the same, reusing D and S between weights": (run_baseline, True),
    }
    min_seconds, outputs = dict.fromkeys(methods, np.inf), {}
    with Runner() as runner:

        def run_method(name, scenarios, last_set):
            function, *extra_arguments = methods[name]
            jobs = [
                Job(name, function, (scenario.name, 1, last_set, *extra_arguments))
                for scenario in scenarios[::-1]
            ]
            return runner.run_jobs(name, plan, jobs, Journal(None, {}))

        for name in methods:
            run_method(name, SCENARIOS[-8:], 1)  # Start the workers and load the compiled kernels.
        for _ in range(options.repeats):
            for name in methods:
                start = time.perf_counter()
                outputs[name] = run_method(name, SCENARIOS, set_count)
                min_seconds[name] = min(min_seconds[name], time.perf_counter() - start)
    column = RUN_COLUMNS.index("misclustered")
    counts = np.array([row[column] for job in outputs.pop("genecourse") for row in job["runs"]])
    print(f"32 scenarios × {set_count} sets × 5 weights on {get_thread_count()} processes")
    for name, seconds in min_seconds.items():
        full_study_minutes = seconds * 1000 / set_count / 60
        line = f"{name:44}{seconds:6.2f} s; {full_study_minutes:4.1f} min for 1,000 sets"
        if name in outputs:
            baseline_counts = np.concatenate([job["misclustered"] for job in outputs[name]])
            line += (
                f"; {seconds / min_seconds['genecourse']:.1f}× (target {TARGET_SPEEDUP}); "
                f"{np.sum(counts == baseline_counts)} of {len(counts)} counts equal"
            )
        print(line)


def evaluate_scenarios(options):
    study = gc.study_scenarios(options.directory / "cgr", full=True, methods="cgr")
    reference = pd.read_csv(REFERENCE_PATH, sep="\t", index_col="scenario")
    summary = study["summary"].query("measure == 'misclustering'")
    rates = summary.pivot(index="scenario", columns="method", values="mean")
    rates = rates.loc[reference.index, list(map(format_cgr_name, STUDY_WEIGHTS))]
    print(rates.round(3).to_string())
    for source in ("scipy", "paper"):
        difference = np.abs(rates.to_numpy() - reference.filter(like=source).to_numpy())
        print(
            f"Against {source}: maximum difference {difference.max():.4f}, mean "
            f"{difference.mean():.4f}; {np.sum(difference <= RATE_TOLERANCE)} of "
            f"{difference.size} within {RATE_TOLERANCE}"
        )
    other_methods = [*STUDY_METRICS, STUDY_DEFAULT_METHOD]
    other_study = gc.study_scenarios(
        options.directory / "others", sets=100, default_sets=10, methods=other_methods
    )
    overall = pd.concat([study["overall"], other_study["overall"]])
    print(tabulate_estimates(overall, "measure", "method", digits=4).to_string())


def evaluate_missing_values(options):
    row_keys, cpp_filter = ["pattern", "clusterer"], "share == 0.8 and measure == 'cpp'"
    percent = {"scale": 100, "digits": 1}
    for name, load_course in GASCH_DATASETS.items():
        study = gc.study_missing(load_course(), options.directory / name, full=True)
        summary = study["summary"].query(cpp_filter)
        gains = study["comparisons"].query(f"{cpp_filter} and treatment == 'knn'")
        unimputed = study["rates"].query(
            f"{cpp_filter} and treatment == 'left' and pattern == 'anywhere'"
        )
        tables = {
            "CPP, %": tabulate_estimates(summary, row_keys, "treatment", **percent),
            "Gain of kNN over": tabulate_estimates(
                gains, row_keys, "baseline", "difference", **percent
            ),
            "CPP by rate, without imputation": tabulate_estimates(
                unimputed, "rate", "clusterer", **percent
            ),
            "k_opt": study["k_opt"].round(3),
        }
        print(f"\n{name}: {study.notes[0]}")
        for title, table in tables.items():
            print(f"\n{title}\n{table.to_string()}")


def evaluate_subsets(options):
    """Draw each subset from a random 95% of the genes, and run it 5 times at each rate."""
    settings = {"full": True, "runs": 5, "patterns": "anywhere", "clusterers": STUDY_LINKAGES}
    for name, load_course in GASCH_DATASETS.items():
        course = load_course()
        gene_count = int(0.95 * len(course.values))
        studies = (
            gc.study_missing(
                course, genes=gene_count, seed=seed, imputers=["zero", "knn"], **settings
            )
            for seed in range(20)
        )
        gains = pd.concat(study["comparisons"] for study in studies).query(
            "share == 0.8 and treatment == 'knn' and baseline == 'zero'"
        )
        percent = gains.groupby(["measure", "clusterer"])["difference"].agg(["mean", "sem"]) * 100
        print(f"\n{name}: gain of kNN over zero\n{percent.round(1).unstack().to_string()}")


def evaluate_tuple_search(options):
    """Compare each selected tuple with the optimal remaining one, on samples of 28 real genes."""
    values, rng = datasets.load_gs_h2o2().values, np.random.default_rng(0)
    for tuple_size in (2, 3, 4, 5):
        all_tuples, relative_excess = np.array(list(combinations(range(28), tuple_size))), []
        for _ in range(20):
            genes = values[rng.choice(len(values), 28, replace=False)]
            distances = squareform(pdist(genes))
            distance_sums = sum(
                distances[first, second] for first, second in combinations(all_tuples.T, 2)
            )
            for members in iterate_closest_tuples(genes, tuple_size):
                relative_excess.append(pdist(genes[members]).sum() / distance_sums.min() - 1)
                distance_sums[np.isin(all_tuples, members).any(axis=1)] = np.inf
        optimal_fraction = np.mean(np.array(relative_excess) < 1e-12)
        print(
            f"t = {tuple_size}: optimal in {optimal_fraction:.1%} of steps; "
            f"maximum excess distance {max(relative_excess):.1%}"
        )


SUITES = {
    "speed": benchmark_speed,
    "scenarios": evaluate_scenarios,
    "missing": evaluate_missing_values,
    "subsets": evaluate_subsets,
    "tuples": evaluate_tuple_search,
}


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", nargs="?", default="speed", choices=SUITES)
    parser.add_argument("directory", nargs="?", default=Path("study"), type=Path)
    parser.add_argument("--sets", type=int, default=10, help="data sets per scenario, for speed")
    parser.add_argument("--repeats", type=int, default=2, help="timed repeats, for speed")
    options = parser.parse_args()
    SUITES[options.suite](options)


if __name__ == "__main__":
    main()
