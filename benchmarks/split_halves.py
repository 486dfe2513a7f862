"""Measure whether clusters recur in an independent half of the replicates.

    python benchmarks/split_halves.py [--no-baselines]

In each real table, the 2,000 genes that change most clearly are clustered separately in the odd and
in the even replicates of every time, at k = 8 and 12. Agreement can be raised by clustering on
amplitude alone, so the variance of one half that the other half's clusters explain is scored too.
The script uses only `gc.read` and `gc.cluster`, so it also measures earlier releases.
"""

import argparse
import logging

import numpy as np
import pandas as pd
from datasets import get_course_path
from scipy.optimize import linear_sum_assignment
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

import genecourse as gc

GENE_COUNT = 2000
KS = (8, 12)
CONFIDENCE_BANDS = (0, 0.5, 0.7, 0.9, 1.01)


def read_table(name, sheet=None, condition=None, **options):
    """Return the values and times of one condition, or of all conditions as replicates."""
    paths = [get_course_path(part) for part in name.split()]
    course = gc.read(paths, sheet and get_course_path(sheet), **options)
    design = course.design
    columns = np.lexsort((design.times, design.replicates, design.conditions))
    columns = [column for column in columns if condition in (None, design.conditions[column])]
    return course.values[:, columns], design.times[columns]


def read_numbered_table(name, times):
    return pd.read_csv(get_course_path(name), sep="\t", index_col=0).to_numpy(float), times


def read_breeden():
    """Convert the log10 ratios to log2, and undo the dye swap."""
    values, times = read_table("breeden_log10_ratios.csv.gz", "breeden_samples.csv")
    return values * np.log2(10) * np.repeat([1, -1], 25), times


TUNING_TABLES = {
    "fission": lambda: read_table("fission_counts.tsv", "fission_samples.tsv"),
    "fruit fly": lambda: read_numbered_table("fruitfly.tsv", np.tile(np.arange(12.0), 3)),
    "GSE96870": lambda: read_table("GSE96870_counts.csv", "GSE96870_samples.csv"),
    "Breeden": read_breeden,
    "Eng": lambda: read_table("eng2010_heat_shock.tsv"),
    "liver, high fat": lambda: read_table("liver_high_fat_counts.csv.gz", condition="HFD"),
}
HELD_OUT_TABLES = {
    "C. elegans, control": lambda: read_table(
        "celegans_counts.csv.gz", "celegans_samples.csv", "BY273.ctrl"
    ),
    "STEM": lambda: read_table("stem_g27_1.txt stem_g27_2.txt"),
    "lens": lambda: read_table("lens_tmt.csv", stages="E15,E18,P0,P3,P6,P9"),
    "clust": lambda: read_numbered_table("clust_X3.txt", np.repeat(np.arange(6.0), 2)),
    "potato, cold": lambda: read_table("potato_abiotic.tsv", condition="Cold"),
}


def build_course(values, times):
    """Label the replicates by their order at each time."""
    replicates = pd.Series(times).groupby(times).cumcount().to_numpy()
    return gc.TimeCourse(pd.DataFrame(values).rename(index=str), times, replicates)


def select_genes(values, times):
    """Return the complete rows with the largest moderated F, which favours no clustering method."""
    if np.nanmax(values) > 100:
        values = np.log2(values / np.nanmean(values, axis=0) * np.nanmean(values) + 4)
    groups = pd.DataFrame(values.T).groupby(times)
    within = groups.var().mean().to_numpy()
    ratios = groups.mean().var().to_numpy() / (within + np.nanmedian(within[within > 0]))
    complete = np.flatnonzero(np.isfinite(values).all(axis=1))
    return np.sort(complete[np.argsort(-ratios[complete])[: min(GENE_COUNT, len(complete) // 2)]])


def split_replicates(values, times):
    is_odd = pd.Series(times).groupby(times).cumcount().to_numpy() % 2 == 1
    return [build_course(values[:, half], times[half]) for half in (~is_odd, is_odd)]


def compute_mean_profiles(result, rows):
    """Return the centred means per time of the normalised `rows`, and their z-scores."""
    means = pd.DataFrame(result.values[rows].T).groupby(result.design.times).mean().to_numpy().T
    centred = means - means.mean(axis=1, keepdims=True)
    return centred, centred / np.maximum(centred.std(axis=1, ddof=1, keepdims=True), 1e-9)


def run_fuzzy_cmeans(z_scores, k):
    """Cluster as Mfuzz does: fuzzy c-means with the fuzzifier of Schwämmle and Jensen (2010)."""
    gene_count, time_count = z_scores.shape
    fuzzifier = 1 + (1418 / gene_count + 22.05) / time_count**2
    exponent = -0.0406 * np.log(gene_count) - 0.1134
    fuzzifier += (12.33 / gene_count + 0.243) * time_count**exponent
    centres = z_scores[np.random.default_rng(0).choice(gene_count, k, replace=False)]
    for _ in range(200):
        distances = np.square(z_scores[:, None] - centres).sum(axis=2) + 1e-12
        memberships = (distances / distances.min(axis=1, keepdims=True)) ** (-1 / (fuzzifier - 1))
        weights = (memberships / memberships.sum(axis=1, keepdims=True)) ** fuzzifier
        centres = weights.T @ z_scores / weights.sum(axis=0)[:, None]
    return distances.argmin(axis=1)


def run_baselines(result, rows, k):
    centred, z_scores = compute_mean_profiles(result, rows)
    kmeans = KMeans(k, n_init=10, random_state=0)
    scaled = build_course(np.nan_to_num(result.values[rows]), result.design.times)
    return {
        "c-means (Mfuzz)": run_fuzzy_cmeans(z_scores, k),
        "k-means, z-scores": kmeans.fit_predict(z_scores),
        "k-means, centred": kmeans.fit_predict(centred),
        "--method cgr": gc.cluster(scaled, k, method="cgr", max_k=2).labels,
    }


def compute_explained_fraction(profiles, labels):
    residuals = profiles - pd.DataFrame(profiles).groupby(labels).transform("mean").to_numpy()
    return 1 - np.square(residuals).sum() / np.square(profiles - profiles.mean(axis=0)).sum()


def find_recurring_genes(first, second):
    """Return the genes that share a cluster, once clusters are matched one to one."""
    overlaps = pd.crosstab(first, second)
    rows, columns = linear_sum_assignment(overlaps, maximize=True)
    matching = pd.Series(overlaps.columns[columns], overlaps.index[rows])
    return matching.reindex(first).to_numpy() == second


def score_table(values, times, with_baselines):
    """Return the scores of each method and k, and each gene's confidence and recurrence."""
    rows, halves = select_genes(values, times), split_replicates(values, times)
    scores, confidences = [], []
    for k in KS:
        results = [gc.cluster(half, k, genes=rows.astype(str), max_k=2) for half in halves]
        kept = rows[np.all([result.labels[rows] for result in results], axis=0)]
        profiles = [compute_mean_profiles(result, kept) for result in results]
        labels = [
            {"genecourse": result.labels[kept]}
            | (run_baselines(result, kept, k) if with_baselines else {})
            for result in results
        ]
        for method in labels[0]:
            pair = [half[method] for half in labels]
            score = {"method": method, "ARI": adjusted_rand_score(*pair)}
            for index, name in enumerate(("centred", "z-scores")):
                score[name] = np.mean(
                    [compute_explained_fraction(profiles[i][index], pair[1 - i]) for i in (0, 1)]
                )
            scores.append(score)
        recurs = find_recurring_genes(*(half["genecourse"] for half in labels))
        for result in results:
            stated = result.genes["confidence"].to_numpy()[kept]
            confidences.append(pd.DataFrame({"stated": stated, "recurs": recurs}))
    return pd.DataFrame(scores), pd.concat(confidences)


def print_confidence(title, genes):
    bands = genes.groupby(pd.cut(genes["stated"], CONFIDENCE_BANDS, right=False))
    summary = bands.mean().assign(fraction=bands.size() / len(genes))
    print(f"\nConfidence, {title}\n{summary.round(3).to_string()}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-baselines", action="store_true")
    options, all_genes = parser.parse_args(), []
    logging.disable(logging.WARNING)
    for title, tables in (("tuning", TUNING_TABLES), ("held out", HELD_OUT_TABLES)):
        outputs = {
            name: score_table(*read(), not options.no_baselines) for name, read in tables.items()
        }
        scores = pd.concat({name: output[0] for name, output in outputs.items()}, names=["table"])
        by_table = scores.pivot_table("ARI", "table", "method", sort=False)
        print(f"\nARI between halves, {title} tables\n{by_table.round(3).to_string()}")
        print(scores.groupby("method", sort=False).mean().round(3).to_string())
        all_genes.append(pd.concat([output[1] for output in outputs.values()]))
        print_confidence(f"{title} tables", all_genes[-1])
    print_confidence("all tables", pd.concat(all_genes))


if __name__ == "__main__":
    main()
