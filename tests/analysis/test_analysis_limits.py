import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate.analysis import covariance
from sbml_estimate.analysis.prediction import query
from sbml_estimate.limits import MAX_SAMPLE_VALUES
from uncertain_cases import build_line_problem, fit_line, fit_quietly


def test_fit_over_the_covariance_limit_reports_the_omission(monkeypatch):
    monkeypatch.setattr(covariance, "MAX_COVARIANCE_PARAMETERS", 1)
    result = fit_quietly(build_line_problem())
    assert set(result.verdicts.values()) == {"not assessed"}
    assert "limited to 1" in result.summary.notes[0]
    with pytest.raises(se.InputError, match="limited to 1"):
        se.covariance(result)


def test_too_many_draws_are_refused():
    with pytest.raises(se.InputError, match=f"the limit is {MAX_SAMPLE_VALUES:,}"):
        se.sample(fit_line()[0], draws=MAX_SAMPLE_VALUES // 2 + 1, chains=1)


@pytest.mark.parametrize("function", [se.predict, se.advise])
def test_oversized_prediction_grid_is_refused(function, monkeypatch):
    monkeypatch.setattr(query, "MAX_PREDICTION_VALUES", 20)
    assert len(function(fit_line()[0], "A", np.arange(10))) == 10
    with pytest.raises(se.InputError, match="needs 22 sensitivities"):
        function(fit_line()[0], "A", np.arange(11))
