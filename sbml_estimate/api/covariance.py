"""The covariance and correlations of a fit's estimates, by the linear approximation."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from sbml_estimate.analysis.covariance import compute_information, invert_positive_definite
from sbml_estimate.api.result import Result
from sbml_estimate.api.result_arguments import get_fitted_point, require_result

if TYPE_CHECKING:
    import pandas as pd


def covariance(result: Result) -> pd.DataFrame:
    """Return the covariance matrix of the linear values. A non-identifiable direction has a very large variance."""
    import pandas as pd

    objective = require_result(result, "covariance").problem.objective(result.engine)
    x, names = get_fitted_point(result), list(result.estimates)
    slopes = objective.transform.get_slopes(x)
    matrix = invert_positive_definite(compute_information(objective, x))
    return pd.DataFrame(matrix * slopes * slopes[:, None], names, names)


def correlations(result: Result) -> pd.DataFrame:
    """Return the correlation matrix of the estimates."""
    matrix = covariance(result)
    errors = np.sqrt(np.diag(matrix))
    return (matrix / errors / errors[:, None]).clip(-1, 1)
