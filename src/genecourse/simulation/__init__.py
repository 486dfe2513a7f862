"""Simulated time courses with known ground truth."""
