"""Read the PCL and CDT files of Cluster 3.0 and TreeView."""

from genecourse.readers.cells import Grid
from genecourse.readers.headers import extract_table
from genecourse.readers.options import ReadOptions
from genecourse.readers.raw_table import RawTable


def read_pcl_or_cdt(grid: Grid, options: ReadOptions) -> RawTable:
    """Read a PCL or CDT file.

    Samples follow the NAME, GWEIGHT and GORDER columns; genes follow the AID, EWEIGHT and EORDER
    rows.
    """
    header, body_start = grid.get_row(0), 1
    while body_start < len(grid) and grid.get_row(body_start)[0] in ("AID", "EWEIGHT", "EORDER"):
        body_start += 1
    table = extract_table(grid, header, range(body_start, len(grid)), options)
    id_index = int(header[0] == "GID")
    reserved_indices = [
        index for index, name in enumerate(table.names) if name in ("NAME", "GWEIGHT", "GORDER")
    ]
    table.set_samples(table.columns[max([id_index, *reserved_indices]) + 1 :], id_index)
    return table
