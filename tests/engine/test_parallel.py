"""Parallel loops, and the evaluations that they divide."""

import threading

import numpy as np
import pytest
from pytest import approx

from ode_cases import build_experiment, build_ode_model, build_ode_problem, compute_finite_differences
from sbml_estimate.engine.compiled import engine, parallel_sweeps, reverse_jacobian
from sbml_estimate.engine.compiled.column_order import count_reached_states
from sbml_estimate.engine.deadline import Deadline, apply_deadline, get_deadline
from sbml_estimate.engine.parallel import map_in_parallel, use_workers
from sbml_estimate.problem import fisher_storage
from sbml_estimate.problem.objective import Objective

STATE_COUNT = 10


def test_nested_loops_keep_order_and_context():
    deadline = Deadline(lambda: 1.0)

    def compute_row(row):
        return map_in_parallel(lambda column: (row * column, get_deadline()), range(7))

    with apply_deadline(deadline), use_workers(3):
        table = map_in_parallel(compute_row, range(20))
    assert table == [[(row * column, deadline) for column in range(7)] for row in range(20)]


def test_idle_caller_takes_part_in_a_nested_loop():
    caller, outer_barrier, inner_barrier = threading.get_ident(), *(threading.Barrier(2, timeout=30) for _ in range(2))

    def run_task(_):
        outer_barrier.wait()
        return [] if threading.get_ident() == caller else map_in_parallel(lambda _: inner_barrier.wait(), range(2))

    with use_workers(2):
        assert sorted(map(sorted, map_in_parallel(run_task, range(2)))) == [[], [0, 1]]


def test_exception_propagates_and_leaves_the_pool_usable():
    with use_workers(2):
        with pytest.raises(ZeroDivisionError):
            map_in_parallel(lambda item: 1 / item, range(-3, 4))
        assert map_in_parallel(abs, [-1, -2]) == [1, 2]


def build_chain_objective():
    """Return a chain of activations, under three independent experiments and two that share their first segment."""
    constants = {f"{name}{i}": 0.5 + 0.05 * i for i in reversed(range(STATE_COUNT)) for name in "kd"}
    rates = {f"x{i}": f"k{i} * {f'x{i - 1}' if i else 1} / (1 + x{i}) - d{i} * x{i}" for i in range(STATE_COUNT)}
    model = build_ode_model(rates, dict.fromkeys(rates, 0.1) | constants)
    experiments = [build_experiment((0, {"x0": dose}), name=f"start{dose}") for dose in (1, 2, 3)]
    experiments += [build_experiment((0, {}), (0.5, {"x0": f"x0 + {dose}"}), name=f"dose{dose}") for dose in (1, 3)]
    observables, times = ["x0 * k9", "x4", "x9"], np.linspace(0.2, 3, 12)
    problem = build_ode_problem(model, constants, observables, times, noise="d9", experiments=experiments)
    return Objective(problem, "compiled")


@pytest.mark.parametrize("is_reverse", [False, True])
def test_divided_evaluation_is_correct_and_independent_of_worker_count(is_reverse, monkeypatch):
    serial = build_chain_objective()
    x, direction = serial.start, np.linspace(-1, 1, len(serial.start))
    expected = serial.linearize(x)
    assert expected.gradient == approx(compute_finite_differences(lambda x: np.array(serial.value(x)), x, 1e-3), 1e-3)
    monkeypatch.setattr(parallel_sweeps, "_MIN_PART_DOUBLES", 1)
    monkeypatch.setattr(fisher_storage, "_MIN_PART_PRODUCTS", 1)
    monkeypatch.setattr(engine, "_MIN_SORTED_COLUMNS", 0)
    if is_reverse:
        monkeypatch.setattr(reverse_jacobian, "_MIN_SAVED_DOUBLES", 0)
        monkeypatch.setattr(reverse_jacobian, "_MAX_COST_RATIO", np.inf)
    results = []
    for thread_count in (1, 3):
        objective = build_chain_objective()
        with use_workers(thread_count):
            actual = objective.linearize(x)
            objective.gradient(x)
            product = objective.build_fisher_product()(direction)
        assert len(objective._engine.segment_parts) == 4
        assert actual.fisher == approx(expected.fisher, rel=1e-9, abs=1e-9)
        assert actual.gradient == approx(expected.gradient, rel=1e-9)
        assert product == approx(expected.fisher @ direction, rel=1e-9)
        operation_count = objective.get_native_state().evaluation.operation_count
        results.append((actual.fisher.tolist(), actual.gradient.tolist(), product.tolist(), operation_count))
    assert results[0] == results[1]


def test_parameters_reach_the_states_downstream():
    objective = build_chain_objective()
    counts = count_reached_states(objective._program.plan, objective._engine.kernels)
    assert counts.tolist() == [STATE_COUNT - int(id_[1:]) for id_ in objective.transform.ids]
