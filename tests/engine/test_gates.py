"""Step limits of terms in time that are switched off."""

import math

import pytest
from pytest import approx

from ode_cases import build_ode_model, build_ode_problem
from sbml_estimate.problem.objective import Objective

ANGULAR_FREQUENCY = 100 * math.pi
WAVE = f"sin({ANGULAR_FREQUENCY!r} * t)"


@pytest.mark.parametrize(
    "pulse",
    [
        f"k * (piecewise(0, t < 50, 1) - piecewise(0, t < 50.01, 1)) * {WAVE}",
        f"piecewise(k * {WAVE}, t >= 50 && t < 50.01, 0)",
        f"piecewise(0, t < 50, k) * piecewise(k, t < 50.01, 0) * {WAVE} / k",
    ],
)
def test_windowed_wave_limits_steps_only_in_its_window(pulse):
    model = build_ode_model({"x": pulse}, {"x": 0, "k": 2})
    objective = Objective(build_ode_problem(model, {"k": 2}, ["x"], [100]), "compiled")
    assert objective.predict(objective.start).mean == approx([4 / ANGULAR_FREQUENCY], rel=1e-6)
    assert objective.get_native_state().evaluation.steps < 1000


def test_term_that_is_also_used_without_a_gate_is_resolved():
    pulse = "exp(-((t - 50) / 0.01)^2)"
    model = build_ode_model({"x": f"k * piecewise(1, t < 1, 0) * {pulse}", "y": pulse}, {"x": 0, "y": 0, "k": 2})
    objective = Objective(build_ode_problem(model, {"k": 2}, ["y"], [100]), "compiled")
    assert objective.predict(objective.start).mean == approx([0.01 * math.sqrt(math.pi)], rel=1e-6)
