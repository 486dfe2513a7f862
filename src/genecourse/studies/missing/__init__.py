"""The study of the missing-values paper: how missing values and imputation change clusters."""
