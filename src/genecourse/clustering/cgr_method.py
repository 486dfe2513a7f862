"""Method "cgr": Algorithm CGR as published, a hierarchical clustering of the values as given."""

import numpy as np

from genecourse.arrays import Floats
from genecourse.clustering.types import Clustering
from genecourse.data.design import Design
from genecourse.hierarchy.cgr_distance import build_cgr_space
from genecourse.hierarchy.distances import Space, build_metric_space
from genecourse.hierarchy.fits import Fit
from genecourse.hierarchy.validation import suggest_k
from genecourse.models.profiles import ScaledProfiles
from genecourse.models.selection import GeneSelection
from genecourse.options import CGR_METRIC, AnalysisOptions


def run_cgr_method(
    profiles: ScaledProfiles,
    selection: GeneSelection,
    validation_ks: list[int],
    options: AnalysisOptions,
) -> Clustering:
    """Build the tree with `options.linkage` and `options.metric`, and choose k from VD2."""
    values = profiles.clustered.values[np.ix_(selection.rows, profiles.columns)]
    space = build_distance_space(
        values, profiles.used_design, options.metric, options.get_level_weight(), options.p
    )
    fit = Fit(space, options.linkage)
    validation = fit.validation(validation_ks)
    suggestion = suggest_k(fit.linkage, validation[validation["k"] <= options.max_k])
    return Clustering(
        rows=selection.rows,
        tree=fit.linkage,
        k=options.k or suggestion.k,
        validation=validation,
        choice={
            "clear": suggestion.clear,
            "reason": suggestion.reason,
            "lowest": suggestion.lowest,
            "largest_decrease": suggestion.largest_decrease,
            "suggested": suggestion.k,
        },
    )


def build_distance_space(values: Floats, design: Design, metric: str, w: float, p: float) -> Space:
    """Build the space of `metric`: the CGR distance with weight `w`, or one of R's ``dist``."""
    if metric == CGR_METRIC:
        return build_cgr_space(values, design, w)
    return build_metric_space(
        np.ascontiguousarray(values[:, design.argsort_samples()]), metric, p, r_canberra=True
    )
