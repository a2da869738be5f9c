"""The paths that only large models take: the dense block, bytecode rates, reused factors and POINT records."""

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.linalg import expm, expm_frechet

from ode_cases import build_ode_model, build_ode_problem
from sbml_estimate.engine import lu_codegen
from sbml_estimate.engine.compiled import kernels, sweeps, tape
from sbml_estimate.problem.objective import Objective

TIMES = [0.1, 1.0, 10.0]


def build_linear_network(state_count, density, seed):
    """Return the objective of x' = (k A + B) x with random stiff conversions, and A and B."""
    rng = np.random.default_rng(seed)
    shape = (2, state_count, state_count)
    matrices = np.round(10 ** rng.uniform(-2, 2, shape), 2) * (rng.random(shape) < density / 2)
    matrices *= 1 - np.eye(state_count)
    matrices -= np.eye(state_count) * matrices.sum(axis=1, keepdims=True)
    rates = {
        f"x{i}": " + ".join(
            ["0"] + [f"({a!r} * k + {b!r}) * x{j}" for j, (a, b) in enumerate(matrices[:, i].T.tolist()) if a or b]
        )
        for i in range(state_count)
    }
    model = build_ode_model(rates, dict.fromkeys(rates, 1.0) | {"k": 1.0})
    return Objective(build_ode_problem(model, {"k": 1.0}, ["x0"], TIMES), "compiled"), *matrices


def disable_compilation(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_COMPILED_OPERATIONS", 0)
    monkeypatch.setattr(lu_codegen, "COMPILED_PRODUCT_COUNTS", range(0))


@pytest.mark.parametrize(
    ("state_count", "density", "is_compiled"), [(16, 1.0, False), (23, 0.5, True), (60, 0.12, False)]
)
def test_filled_in_networks_match_the_matrix_exponential(state_count, density, is_compiled, monkeypatch):
    if not is_compiled:
        disable_compilation(monkeypatch)
    objective, a, b = build_linear_network(state_count, density, seed=state_count)
    assert objective._engine.kernels.system.pattern.dense >= 16
    prediction = objective.predict(objective.start, jacobian=True)
    slope = objective.transform.get_slopes(objective.start)[0]
    derivatives = [slope * expm_frechet((a + b) * time, a * time)[1][0].sum() for time in TIMES]
    assert prediction.mean == approx([expm((a + b) * time)[0].sum() for time in TIMES], rel=1e-6)
    assert prediction.d_mean[:, 0] == approx(derivatives, rel=1e-5, abs=1e-7)
    assert objective.gradient(objective.start)[1] == approx(objective.linearize(objective.start).gradient, rel=1e-8)


@pytest.mark.parametrize("max_factor_doubles", [0, 50_000])
def test_point_records_give_the_same_derivatives_on_a_shorter_tape(max_factor_doubles, monkeypatch):
    disable_compilation(monkeypatch)

    def evaluate_derivatives():
        objective = build_linear_network(44, 0.3, seed=0)[0]
        fisher, gradient = objective.linearize(objective.start).fisher, objective.gradient(objective.start)[1]
        return fisher, gradient, objective._local.workspace._runner.stepper.tape.used

    expected_fisher, expected_gradient, full_length = evaluate_derivatives()
    monkeypatch.setattr(tape, "_MAX_FACTOR_DOUBLES", max_factor_doubles)
    fisher, gradient, length = evaluate_derivatives()
    assert fisher == approx(expected_fisher, rel=1e-10)
    assert gradient == approx(expected_gradient, rel=1e-10)
    assert length < full_length / 3


def test_blocks_that_share_a_pass_over_a_long_tape_match_the_adjoint(monkeypatch):
    disable_compilation(monkeypatch)
    constants = {f"k{i}": 1.0 + 0.1 * i for i in range(20)}
    rates = {f"x{i}": f"k{i} * x{(i + 1) % 20} - k{(i + 1) % 20} * x{(i - 1) % 20}" for i in range(20)}
    model = build_ode_model(rates, dict.fromkeys(rates, 0.0) | {"x0": 1.0} | constants)
    objective = Objective(build_ode_problem(model, constants, ["x0", "x7"], [1.0, 100.0]), "compiled")
    gradient = objective.linearize(objective.start).gradient
    assert objective._local.workspace._runner.stepper.tape.used > sweeps._MAX_CACHED_DOUBLES
    assert gradient == approx(objective.gradient(objective.start)[1], rel=1e-7)


def build_random_rate(rng, depth):
    if depth == 0:
        return str(rng.choice(["x", "y", "z", "a", "b", "2", "t"]))
    template = rng.choice(["{} * {}", "{} * {}", "({} + {})", "({} - {})", "{} / (1 + ({})^2)", "sin({}) * {}"])
    return template.format(build_random_rate(rng, depth - 1), build_random_rate(rng, rng.integers(depth)))


@pytest.mark.parametrize("seed", range(12))
def test_bytecode_rates_match_compiled_rates(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    flux = build_random_rate(rng, 3)
    rates = {
        id_: f"{sign} * ({flux}) + {build_random_rate(rng, 3)}" for id_, sign in zip("xyz", (1, -2, 0), strict=True)
    }
    model = build_ode_model(rates, {"x": 0.3, "y": 0.5, "z": 0.0, "a": 0.4, "b": 0.7})
    problem = build_ode_problem(model, {"a": 0.4, "b": 0.7}, ["x", "y", "z"], [0.05, 0.1])
    compiled = Objective(problem, "compiled")
    monkeypatch.setattr(kernels, "_MAX_COMPILED_OPERATIONS", 0)
    interpreted = Objective(problem, "compiled")
    assert interpreted._engine.kernels.system.has_bytecode
    expected, actual = (objective.predict(compiled.start, jacobian=True) for objective in (compiled, interpreted))
    assert actual.mean == approx(expected.mean, rel=1e-7, abs=1e-10)
    assert actual.d_mean == approx(expected.d_mean, rel=1e-6, abs=1e-9)
    assert interpreted.predict(compiled.start).mean == approx(expected.mean, rel=1e-5, abs=1e-8)


def test_reused_factors_solve_robertson_problem(monkeypatch):
    monkeypatch.setattr(kernels, "_MAX_COMPILED_OPERATIONS", 0)
    rates = {"x": "-k * x + 1e4 * y * z", "y": "k * x - 1e4 * y * z - 3e7 * y^2", "z": "3e7 * y^2"}
    model, times = build_ode_model(rates, {"x": 1, "y": 0, "z": 0, "k": 0.04}), [0.4, 40, 4e3, 4e5]
    objective = Objective(build_ode_problem(model, {"k": 0.04}, ["y"], times), "compiled")

    def compute_rates(_, state):
        conversion, dimerization = 0.04 * state[0] - 1e4 * state[1] * state[2], 3e7 * state[1] ** 2
        return [-conversion, conversion - dimerization, dimerization]

    expected = solve_ivp(compute_rates, (0, times[-1]), [1, 0, 0], "LSODA", times, rtol=1e-11, atol=1e-18).y[1]
    assert objective.predict(objective.start).mean == approx(expected, rel=2e-6, abs=0)
