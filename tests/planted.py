"""A small simulated experiment with planted groups, for the tests of the default method."""

import numpy as np

import genecourse as gc
from genecourse.hierarchy.partitions import adjusted_rand
from genecourse.simulation.experiments import measure, plan_experiment

PLAN = plan_experiment(5, seed=7, sizes=(20, 60), discordant=0.1)
COURSE = measure(PLAN, seed=1).course
DESIGN = COURSE.design
RESPONDERS = PLAN.groups > 0


def build_course(values, columns=slice(None), **design_options):
    """Build a course of `values` with the times and replicates of `DESIGN` at `columns`."""
    replicates = np.array(DESIGN.replicates)[columns]
    return gc.TimeCourse(values, DESIGN.times[columns], replicates, **design_options)


def mask_values(values, fraction, seed=0):
    """Replace a random `fraction` of `values` by NaN."""
    return np.where(np.random.default_rng(seed).random(values.shape) < fraction, np.nan, values)


def score_recovery(result):
    """Return the adjusted Rand index between the planted groups and the clusters."""
    return adjusted_rand(PLAN.groups[RESPONDERS], result.labels[RESPONDERS])
