"""AnnData in each of its storage forms."""

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import genecourse as gc

COUNTS = np.array([[1.0, 0, 3], [4, 5, 0], [0, 8, 9], [2, 2, 2]])


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.csc_array])
@pytest.mark.parametrize("storage", ["memory", "backed", "file"])
def test_matrix_layer_and_raw_are_read(tmp_path, convert, storage):
    obs = pd.DataFrame({"hours": [0, 6, 0, 6], "donor": list("aabb")}, index=list("wxyz"))
    data = anndata.AnnData(convert(COUNTS), obs, pd.DataFrame(index=["Fos", "Jun", "Myc"]))
    data.raw = data
    data = data[:, :2].copy()
    data.layers["doubled"] = data.X * 2
    data.write_h5ad(path := tmp_path / "data.h5ad")
    source = {"memory": data, "backed": anndata.read_h5ad(path, backed="r"), "file": path}[storage]
    expected_by_quantity = {None: COUNTS[:, :2], "doubled": 2 * COUNTS[:, :2], "raw": COUNTS}
    for quantity, expected in expected_by_quantity.items():
        course = gc.read(source, quantity=quantity)
        assert course.values.tolist() == expected.T.tolist()
        assert course.design.describe() == "2 times (0, 6 h) × 2 paired replicates"
    if storage != "file":
        course = gc.read(source.raw)
        assert (list(course.genes), course.values.tolist()) == (
            ["Fos", "Jun", "Myc"],
            COUNTS.T.tolist(),
        )
        assert gc.read(source[[2, 3]]).values.tolist() == COUNTS[2:, :2].T.tolist()
        assert gc.read(source[[2, 3]], quantity="raw").values.tolist() == COUNTS[2:].T.tolist()
