"""The pipeline: `cluster` calls each stage once, and `recut` repeats the last stages."""
