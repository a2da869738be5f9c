"""The Jacobian by reverse sweeps, against forward sweeps and finite differences."""

import numpy as np
import pytest
from pytest import approx

from ode_cases import build_experiment, build_ode_model, build_ode_problem, compute_finite_differences
from sbml_estimate.engine.compiled import reverse_jacobian
from sbml_estimate.problem.objective import Objective

CONSTANTS = {f"k{i}": 0.5 + 0.05 * i for i in range(36)}


def build_ring_objective(times):
    """Return a ring of conversions with an event, under experiments that share their first segment."""
    rates = {f"x{i}": f"k{i} * x{(i + 1) % 18} / (1 + k{18 + i} * x{i}) - k{(i + 5) % 18} * x{i}" for i in range(18)}
    initial = dict.fromkeys(rates, 0.1) | {"x0": "2 * k3"} | CONSTANTS
    model = build_ode_model(rates, initial, events=[("t > k20", {"x1": "x1 + k4 * x2"})])
    experiments = [build_experiment((0, {}), (0.5, {"x2": f"x2 + {dose} * k7"}), name=f"e{dose}") for dose in (1, 3)]
    problem = build_ode_problem(model, CONSTANTS, ["x0 * k9", "x1 + x17"], times, noise="k11", experiments=experiments)
    return Objective(problem, "compiled")


def get_row_block_count(objective):
    objective.get_native_state(fisher=True)
    return objective._local.workspace._runner.row_block_count


@pytest.mark.parametrize("times", [[2.0], [0.0, 0.2, 0.7, 1.0, 1.8, 2.0, 3.0]])
def test_reverse_sweeps_match_forward_sweeps_and_finite_differences(times, monkeypatch):
    forward = build_ring_objective(times)
    assert not get_row_block_count(forward)
    monkeypatch.setattr(reverse_jacobian, "_MIN_SAVED_DOUBLES", 0)
    monkeypatch.setattr(reverse_jacobian, "_MAX_COST_RATIO", np.inf)
    reverse, x = build_ring_objective(times), forward.start
    assert get_row_block_count(reverse)
    actual, expected = reverse.predict(x, jacobian=True), forward.predict(x, jacobian=True)
    assert actual.d_mean == approx(expected.d_mean, rel=1e-9, abs=1e-12)
    assert actual.d_sd == approx(expected.d_sd)
    assert actual.d_mean == approx(compute_finite_differences(lambda x: forward.predict(x).mean, x, 1e-3), abs=1e-4)


def test_reverse_sweeps_are_chosen_only_for_few_measurements(monkeypatch):
    monkeypatch.setattr(reverse_jacobian, "_MIN_SAVED_DOUBLES", 0)
    assert get_row_block_count(build_ring_objective([2.0]))
    assert not get_row_block_count(build_ring_objective(np.linspace(1, 2, 20)))
