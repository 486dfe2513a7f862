"""Statistics shared by the stages: least squares per gene, and significance tests."""
