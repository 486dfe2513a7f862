"""Each method imports only the libraries and kernels that it needs."""

import subprocess
import sys

SCRIPT = """
import sys
import genecourse as gc

gc.cluster(gc.TimeCourse([[0, 1, 2], [0, 1, 3], [2, 1, 0]], [0, 1, 2]), method="cgr")
print(*sys.modules)
"""


def test_cgr_method_imports_neither_scipy_special_nor_kmeans():
    modules = subprocess.check_output([sys.executable, "-c", SCRIPT], text=True).split()
    assert not {"scipy.special", "scipy.stats", "genecourse.clustering.kmeans"} & set(modules)
