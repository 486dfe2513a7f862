"""Annotate clusters: numbers, descriptions, mean profiles, confidence and enriched gene sets."""
