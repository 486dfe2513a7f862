"""Read expression tables, sample sheets, gene lists and gene sets.

`api` has the entry points `read` and `read_table`, and `options` their keywords. An input passes
through these steps:

1. `inputs` dispatches on the container type. `files` loads the bytes, `parsers` splits text and
   workbooks into the grids of `cells`, and `frames` converts data frames, Parquet and AnnData.
2. `formats` detects the format of a grid and calls its reader, which returns the `RawTable` of
   `raw_table`:

   - `gct`: GCT 1.2 and 1.3
   - `cdt`: PCL and CDT
   - `geo`: GEO series matrix and SOFT
   - `proteomics`: Perseus, MaxQuant and FragPipe
   - `quantifiers`: STAR, salmon, kallisto, RSEM, StringTie and Cufflinks
   - `headers`: any other table

3. `reshaping` pivots long and transposed tables, and `column_roles` identifies the id, sample and
   annotation columns.
4. `sample_sheets` matches a sample sheet to the columns. `sample_metadata` completes it from the
   sample names, which `sample_names` parses with `name_times`, `name_ambiguities` and
   `name_fields`.
5. `factors` assigns each metadata column its role in the design.

All steps use `labels` (column name patterns) and `times` (time expressions). `gene_sets` reads gene
lists and gene sets.
"""
