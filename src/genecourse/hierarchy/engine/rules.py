"""The integer codes of the Lance-Williams update rules.

Kernels compile these values in, so they are defined in a directory that the cache key covers.
"""

SINGLE, COMPLETE, AVERAGE, MCQUITTY, WARD, CENTROID, MEDIAN = range(7)

# From `LinkageMethod.rule` to the code that kernels receive.
RULE_CODES = {
    "single": SINGLE,
    "complete": COMPLETE,
    "average": AVERAGE,
    "mcquitty": MCQUITTY,
    "ward": WARD,
    "centroid": CENTROID,
    "median": MEDIAN,
}
