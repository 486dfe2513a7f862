"""Preprocessing: value types, size factors, sample checks, gene filters, imputation and scaling.

`api.preprocess_course` and `missing_values.impute_missing_values` are the pipeline's stages.
"""
