"""Standard errors of the mean as standard deviations of single replicates."""

from __future__ import annotations

import numpy as np


def compute_replicate_sds(points: np.ndarray) -> np.ndarray:
    """Return `sqrt(n) * SEM` for the points of one quantity in one table, whose `sd` field holds SEMs.

    The n points at one time of an experiment are the replicates of one mean if they state one SEM, in each row or
    only once. If rows at one time state different SEMs, each row has its own mean, of the replicates in that row.
    """
    times = np.where(np.isnan(points["time"]), -np.inf, points["time"])
    _, groups = np.unique(np.column_stack([points["experiment"], times]), axis=0, return_inverse=True)
    groups = groups.ravel()
    sems = np.full(len(points), np.nan)
    np.fmax.at(sems, groups, points["sd"])
    if (points["sd"] < sems[groups]).any():
        return points["sd"] * np.sqrt(np.bincount(points["row"])[points["row"]])
    return sems[groups] * np.sqrt(np.bincount(groups)[groups])
