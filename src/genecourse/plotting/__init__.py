"""Publication figures, and the labels, colours and layouts that they share with the report.

`labels`, `scales`, `scores` and `tree_layout` must not import matplotlib: the report uses them,
and is written while another process draws the figures.
"""
