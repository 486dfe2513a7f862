"""Compare GO enrichment with goatools on the C. elegans table: equal results, and the time.

python benchmarks/enrichment.py

Both read wb.gaf.gz and go-basic.obo.gz, propagate by is_a and part_of, and run one-sided tests of
the same clusters against the same background. Decompression is timed, and imports are not.
"""

import contextlib
import gzip
import io
import tempfile
import time
from pathlib import Path

import datasets
import numpy as np
import pandas as pd
from goatools.anno.gaf_reader import GafReader
from goatools.go_enrichment import GOEnrichmentStudy
from goatools.obo_parser import GODag

import genecourse as gc
from genecourse.annotation.enrichment import MIN_SET_SIZE, find_background_rows

ONTOLOGY_DIRECTORY = datasets.get_shared_directory() / "data" / "ontology"
GAF_PATH, OBO_PATH = ONTOLOGY_DIRECTORY / "wb.gaf.gz", ONTOLOGY_DIRECTORY / "go-basic.obo.gz"
GO_ROOTS = ["GO:0008150", "GO:0003674", "GO:0005575"]
REPEAT_COUNT = 3


def run_genecourse(result):
    return gc.enrich(result, gc.read_gene_sets(GAF_PATH), ontology=OBO_PATH).enrichment


def run_goatools(result):
    with tempfile.TemporaryDirectory() as directory:
        gaf_path, obo_path = (Path(directory, path.stem) for path in (GAF_PATH, OBO_PATH))
        gaf_path.write_bytes(gzip.decompress(GAF_PATH.read_bytes()))
        obo_path.write_bytes(gzip.decompress(OBO_PATH.read_bytes()))
        ontology = GODag(str(obo_path), optional_attrs={"relationship"}, prt=None)
        associations = GafReader(str(gaf_path), prt=None).get_id2gos_nss(prt=None)
    genes = result.genes["gene"]
    study = GOEnrichmentStudy(
        set(genes[find_background_rows(result)]),
        associations,
        ontology,
        relationships={"part_of"},
        methods=["fdr_bh"],
        alternative="greater",
        log=None,
    )
    rows = [
        (cluster, record.GO, record.study_count, record.pop_count, record.p_uncorrected)
        for cluster in range(1, result.k + 1)
        for record in study.run_study(set(genes[result.labels == cluster]), prt=None)
    ]
    return pd.DataFrame(rows, columns=["cluster", "term", "overlap", "term_size", "p_value"])


def measure_cpu_seconds(function, *arguments):
    """Return the output of `function` and its lowest CPU time."""
    durations = []
    for _ in range(REPEAT_COUNT):
        start = time.process_time()
        with contextlib.redirect_stdout(io.StringIO()):
            table = function(*arguments)
        durations.append(time.process_time() - start)
    return table, min(durations)


def main():
    paths = map(datasets.get_course_path, ["celegans_counts.csv.gz", "celegans_samples.csv"])
    result = gc.cluster(gc.read(*paths, condition="group"))
    table, seconds = measure_cpu_seconds(run_genecourse, result)
    expected, peer_seconds = measure_cpu_seconds(run_goatools, result)
    is_listed = (expected["overlap"] > 0) & (expected["term_size"] >= MIN_SET_SIZE)
    expected = expected[is_listed & ~expected["term"].isin(GO_ROOTS)]
    pairs = table.merge(expected, "outer", ["cluster", "term"], suffixes=("", "_expected"))
    print(f"{result.k} clusters, {len(pairs):,} cluster-term pairs")
    print(f"significant pairs: {(table['adjusted_p'] <= 0.05).sum():,}")
    for name in ("overlap", "term_size"):
        print(f"pairs with another {name}: {(pairs[name] != pairs[f'{name}_expected']).sum()}")
    errors = np.abs(pairs["p_value"] / pairs["p_value_expected"] - 1)
    print(f"largest relative difference of p-values: {errors.max():.1e}")
    print(f"CPU time: genecourse {seconds:.2f} s, goatools {peer_seconds:.2f} s")
    print(f"ratio: {peer_seconds / seconds:.1f}")


if __name__ == "__main__":
    main()
