"""Adding an engine, and the fallback of "auto"."""

import ctypes

import numpy as np
import pytest

from ode_cases import build_ode_model, build_ode_problem
from sbml_estimate.engine import registry, status
from sbml_estimate.engine.evaluation import compute_calls
from sbml_estimate.engine.protocol import EngineCapabilities
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.problem.objective import Objective


class AlgebraicEngine:
    """Evaluates models without states, and computes no derivatives."""

    capabilities = EngineCapabilities(has_exact_derivatives=False, relative_cost=3)

    def __init__(self, program):
        if program.plan.model.states:
            raise UnsupportedError("The model has states.")
        self.program = program

    def create_workspace(self):
        return AlgebraicWorkspace(self.program.create_evaluation())


class AlgebraicWorkspace:
    def __init__(self, evaluation):
        self.evaluation = evaluation
        self._callback = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(self.run_plan)
        evaluation.run = ctypes.cast(self._callback, ctypes.c_void_p).value

    def run_plan(self, _):
        compute_calls(self.evaluation, 0, self.evaluation.calls.count)
        return status.OK


@pytest.fixture(autouse=True)
def register_engine(monkeypatch):
    monkeypatch.setitem(registry.ENGINE_CLASSES, "algebraic", f"{__name__}:AlgebraicEngine")


def build_problem(rates):
    return build_ode_problem(build_ode_model(rates, {"x": 1, "k": 1}), {"k": 2.0}, ["k", "3 * k"], [1])


def test_registered_engine_evaluates_a_problem():
    objective = Objective(build_problem({}), "algebraic")
    assert (objective.engine, objective.capabilities.relative_cost, objective.is_reference) == ("algebraic", 3, False)
    np.testing.assert_allclose(objective.predict(objective.start).mean, [2, 6])


def test_unsupported_model_falls_back_only_under_auto(monkeypatch):
    problem = build_problem({"x": "-k * x"})
    with pytest.raises(UnsupportedError, match=r"has states\. Use the engine 'auto'"):
        Objective(problem, "algebraic")
    monkeypatch.setattr(registry, "SEARCH_ENGINE", "algebraic")
    objective = Objective(problem)
    assert objective.is_reference
    assert "has states" in objective.note


def test_unknown_engine_lists_the_choices():
    with pytest.raises(InputError, match="auto, compiled, roadrunner, algebraic"):
        Objective(build_problem({}), "euler")
