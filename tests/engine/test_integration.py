"""States and sensitivities against closed forms and SciPy."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline, PPoly
from scipy.linalg import expm

import sbml_estimate as se
from ode_cases import ENGINES, build_experiment, build_ode_model, build_ode_problem, compute_finite_differences
from sbml_estimate.errors import SimulationError
from sbml_estimate.problem.objective import Objective

parametrize_engines = pytest.mark.parametrize("engine", ENGINES)


def assert_matches_closed_form(case, closed_form, engine, rel=1e-5):
    """The predictions, the Jacobian and the adjoint gradient all agree with a function of the linear values."""
    objective = Objective(case, engine)
    x = objective.start

    def compute_expected(x):
        return np.ravel(closed_form(*np.exp(x)))

    prediction, slopes = objective.predict(x, jacobian=True), compute_finite_differences(compute_expected, x)
    assert prediction.mean == approx(compute_expected(x), rel=rel / 10, abs=1e-10)
    assert prediction.d_mean == approx(slopes, abs=rel * np.abs(slopes).max())
    gradient = (compute_expected(x) - 1) @ slopes
    assert objective.gradient(x)[1] == approx(gradient, abs=rel * np.abs(gradient).max())


@parametrize_engines
def test_a_chain_with_a_computed_initial_value(engine):
    chain = build_ode_model(
        {"a": "-k * a", "b": "k * a - m * b"}, {"a": "2 * dose", "b": 0, "k": 1, "m": "k / r", "r": 1, "dose": 1}
    )
    t = np.array([0, 0.5, 2, 9])

    def compute_expected(k, r, dose):
        return np.c_[2 * dose * np.exp(-k * t), 2 * dose * k / (k / r - k) * (np.exp(-k * t) - np.exp(-k / r * t))]

    assert_matches_closed_form(
        build_ode_problem(chain, {"k": 0.7, "r": 3, "dose": 1.5}, ["a", "b"], t), compute_expected, engine
    )


def test_the_error_decreases_with_the_tolerance():
    spring = build_ode_model({"x": "v", "v": "-w^2 * x"}, {"x": 1, "v": 0, "w": 2})
    objective = Objective(build_ode_problem(spring, {"w": 2}, ["x"], [10]), "compiled")
    for tolerance in (1e-4, 1e-6, 1e-8, 1e-10):
        error = abs(objective.predict(objective.start, tolerance=tolerance).mean[0] - math.cos(20))
        assert error < 20 * tolerance ** (5 / 6)


def test_robertsons_stiff_reaction_agrees_with_scipy():
    rates = {"a": "-k1 * a + k3 * b * c", "b": "k1 * a - k3 * b * c - k2 * b^2", "c": "k2 * b^2"}
    robertson, t = build_ode_model(rates, {"a": 1, "b": 0, "c": 0, "k1": 1, "k2": 1, "k3": 1}), [0.4, 40, 4e4]

    def compute_reference(k1, k2, k3):
        def slopes(_, y):
            return -k1 * y[0] + k3 * y[1] * y[2], k1 * y[0] - k3 * y[1] * y[2] - k2 * y[1] ** 2, k2 * y[1] ** 2

        return solve_ivp(slopes, (0, t[-1]), [1, 0, 0], "LSODA", t, rtol=1e-12, atol=1e-18).y.T

    assert_matches_closed_form(
        build_ode_problem(robertson, {"k1": 0.04, "k2": 3e7, "k3": 1e4}, ["a", "b", "c"], t),
        compute_reference,
        "compiled",
        rel=1e-4,
    )


@pytest.mark.parametrize(("n", "density"), [(3, 0.9), (12, 0.2), (40, 0.04), (30, 0.6)])
def test_random_linear_networks_agree_with_the_matrix_exponential(n, density):
    rng = np.random.default_rng(n)
    edges = [(i, j) for i in range(n) for j in range(n) if i != j and rng.random() < density]
    sizes, first = 10 ** rng.uniform(-1, 2, len(edges)), rng.uniform(0, 1, n)
    rates = {f"x{i}": "0" for i in range(n)}
    for m, (i, j) in enumerate(edges):
        rates[f"x{i}"] += f" - {sizes[m]} * k{m % 11} * x{i}"
        rates[f"x{j}"] += f" + {sizes[m]} * k{m % 11} * x{i}"
    values = {f"k{m}": 1.0 for m in range(11)}

    def compute_expected(*k):
        matrix = np.zeros((n, n))
        for m, (i, j) in enumerate(edges):
            matrix[[i, j], i] += np.array([-1, 1]) * sizes[m] * k[m % 11]
        return [expm(matrix * t) @ first for t in (0.1, 1)]

    network = build_ode_model(rates, dict(zip(rates, first, strict=True)) | values)
    assert_matches_closed_form(build_ode_problem(network, values, list(rates), [0.1, 1]), compute_expected, "compiled")


def test_sensitivities_are_resolved_at_an_equilibrium():
    resting, t = build_ode_model({"x": "s - k * x"}, {"x": 1, "s": 1, "k": 1}), np.array([0.01, 0.1, 50])
    case = build_ode_problem(resting, {"s": 20, "k": 20}, ["x + 1"], t)
    assert_matches_closed_form(case, lambda s, k: 1 + s / k + (1 - s / k) * np.exp(-k * t), "compiled")


@parametrize_engines
def test_an_estimated_switching_time(engine):
    infusion = build_ode_model({"x": "piecewise(r, t < stop, 0) - k * x"}, {"x": 0, "r": 1, "k": 1, "stop": 1})

    def compute_expected(r, k, stop):
        return [r / k * (1 - np.exp(-k)), r / k * (1 - np.exp(-k * stop)) * np.exp(-k * (5 - stop))]

    assert_matches_closed_form(
        build_ode_problem(infusion, {"r": 2, "k": 0.4, "stop": 2.5}, ["x"], [1, 5]), compute_expected, engine
    )


@parametrize_engines
def test_a_timed_dose(engine):
    dosed = build_ode_model(
        {"x": "-k * x"}, {"x": 1, "k": 1, "at": 1, "d": 1}, events=[("t >= at", {"x": "x + d * t"})]
    )
    case = build_ode_problem(dosed, {"k": 0.3, "at": 2, "d": 1.5}, ["x"], [4])
    assert_matches_closed_form(case, lambda k, at, d: np.exp(-4 * k) + d * at * np.exp(-k * (4 - at)), engine)


@parametrize_engines
def test_a_state_triggered_event_that_fires_repeatedly(engine):
    cell = build_ode_model({"v": "g * v"}, {"v": 1, "g": 1, "top": 1, "f": 1}, events=[("v > top", {"v": "f * v"})])
    case = build_ode_problem(cell, {"g": 0.5, "top": 2, "f": 0.45}, ["v"], [1, 2, 6])
    assert_matches_closed_form(
        case, lambda g, top, f: np.exp(g * np.array([1, 2, 6])) * f ** np.array([0, 1, 3]), engine, rel=1e-4
    )


@parametrize_engines
def test_a_switch_on_a_state_moves_with_the_parameters(engine):
    tank = build_ode_model({"x": "r", "spill": "piecewise(1, x > level, 0)"}, {"x": 0, "spill": 0, "r": 1, "level": 1})
    assert_matches_closed_form(
        build_ode_problem(tank, {"r": 0.5, "level": 1.3}, ["spill"], [6]),
        lambda r, level: 6 - level / r,
        engine,
        rel=1e-4,
    )


@parametrize_engines
def test_a_trigger_at_zero_fires_on_time_after_a_negative_start(engine):
    flag = build_ode_model({"n": 0}, {"n": 0, "k": 1}, events=[("t >= 0", {"n": "k"})])
    case = build_ode_problem(flag, {"k": 2}, ["n"], [-0.5, 0, 1], experiments=[build_experiment((-1, {}))])
    assert_matches_closed_form(case, lambda k: [0, k, k], engine)


@parametrize_engines
@pytest.mark.parametrize(
    ("pulse", "area"),
    [
        ("piecewise(1, abs(t - 50) < 0.05, 0)", 0.1),
        ("piecewise(1, t - 7 * floor(t / 7) > 6.9, 0)", 1.4),
        ("max(0, 1 - 20 * abs(t - 50))", 0.05),
        ("piecewise(1, sin(t) > 0.999, 0)", 16 * 2 * math.acos(0.999)),
        ("exp(-(t - 61)^2)", math.sqrt(math.pi)),
    ],
)
def test_short_pulses_are_not_stepped_over(pulse, area, engine):
    counter = build_ode_model({"x": f"k * {pulse}"}, {"x": 0, "k": 1})
    assert_matches_closed_form(
        build_ode_problem(counter, {"k": 3}, ["x"], [0, 100]), lambda k: [0, k * area], engine, rel=1e-4
    )


@parametrize_engines
def test_pre_equilibration_keeps_each_conditions_total(engine):
    pair = build_ode_model(
        {"a": "m * b - k * u * a", "b": "k * u * a - m * b"}, {"a": "total", "b": 0, "total": 1, "k": 1, "m": 1, "u": 1}
    )
    runs = [
        build_experiment((-math.inf, {"a": f"{n} * total"}), (0, {"u": u}), name=f"{n}{u}")
        for n in (1, 3)
        for u in (0, 5)
    ]
    t = np.array([0, 1, math.inf])

    def compute_expected(k, m, total):
        ends = [(n * total * k / (k + m), n * total * k * u / (k * u + m), k * u + m) for n in (1, 3) for u in (0, 5)]
        return [last + (first - last) * np.exp(-rate * t) for first, last, rate in ends]

    assert_matches_closed_form(
        build_ode_problem(pair, {"k": 0.02, "m": 0.3, "total": 2}, ["b"], t, experiments=runs), compute_expected, engine
    )


@parametrize_engines
def test_a_later_period_changes_states_from_their_values(engine):
    decay = build_ode_model({"x": "-k * x"}, {"x": 1, "k": 1})
    run = build_experiment((1, {}), (3, {"x": "x * f", "k": "2 * k"}))
    case = build_ode_problem(decay, {"k": 0.2, "f": 4}, ["x"], [1, 3, 4], experiments=[run])
    assert_matches_closed_form(case, lambda k, f: [1, f * np.exp(-2 * k), f * np.exp(-4 * k)], engine)


@parametrize_engines
def test_input_curves_with_a_jump(engine):
    cubic, step = CubicSpline([0, 1, 2, 4], [0, 1, 8, 64]), PPoly([[0, 0, 0]] * 3 + [[1, 1, 3]], [0, 2, 2, 4])
    driven = build_ode_model({"x": "a * u + b * w"}, {"x": 0, "a": 1, "b": 1}, inputs=["u", "w"])
    case = build_ode_problem(
        driven,
        {"a": 2, "b": 5},
        ["x"],
        [2, 3, 5],
        experiments=[build_experiment((0, {}), inputs={"u": cubic, "w": step})],
    )
    assert_matches_closed_form(case, lambda a, b: a * np.array([4, 81 / 4, 128]) + b * np.array([2, 5, 11]), engine)


@parametrize_engines
def test_a_drifting_species_is_named(engine):
    leak = build_ode_model({"x": "1 - x", "sink": "k * x"}, {"x": 0, "sink": 0, "k": 1})
    case = build_ode_problem(
        leak, {"k": 1}, ["x"], [1], experiments=[build_experiment((-math.inf, {}), (0, {}), name="rest")]
    )
    with pytest.raises(SimulationError, match="'rest' reaches no steady state: sink still"):
        Objective(case, engine).score()


@parametrize_engines
def test_divergence_is_an_infinite_value_or_a_named_error(engine):
    objective = Objective(
        build_ode_problem(build_ode_model({"x": "k * x^2"}, {"x": 1, "k": 1}), {"k": 1}, ["x"], [2]), engine
    )
    assert objective.value(objective.start) == math.inf
    with pytest.raises(SimulationError, match="'one' cannot be simulated"):
        objective.score()
    assert objective.score({"k": 0.25}).chi2 == approx(1, rel=1e-5)


@parametrize_engines
@pytest.mark.parametrize("speed", [1, 10, 100])
def test_fractional_powers_of_a_state_that_decays_to_zero(engine, speed):
    rates = {"a": "-k * a", "b": "a^1.5", "c": "a^n / (1 + a^n)"}
    decay, t = build_ode_model(rates, {"a": 1, "b": 0, "c": 0, "k": 1, "n": 1}), np.array([0.01, 1, 30, 50, 70, 100])

    def compute_expected(k, n):
        a = np.exp(-k * t)
        return np.transpose([(1 - a**1.5) / (1.5 * k), np.log(2 / (1 + a**n)) / (n * k), a**n, a**1.5])

    assert_matches_closed_form(
        build_ode_problem(decay, {"k": speed, "n": 2.5}, ["b", "c", "a^n", "a^1.5"], t),
        compute_expected,
        engine,
        rel=1e-4,
    )


@parametrize_engines
def test_a_base_that_is_truly_negative_still_fails(engine):
    draining = build_ode_model({"a": "-k", "b": "a^1.5"}, {"a": 1, "b": 0, "k": 1})
    with pytest.raises(SimulationError, match="past time 1"):
        Objective(build_ode_problem(draining, {"k": 1}, ["b"], [1.001]), engine).score()


@parametrize_engines
def test_a_tiny_negative_state_keeps_its_sign(engine):
    objective = Objective(
        build_ode_problem(build_ode_model({"a": "-k"}, {"a": 0, "k": 1}), {"k": 1e-13}, ["a"], [1, 2]), engine
    )
    assert objective.predict(objective.start).mean == approx([-1e-13, -2e-13], rel=1e-6, abs=0)


def test_a_root_law_reaches_zero_and_a_hill_law_starts_from_zero():
    rates = {"x": "-k * x^0.5", "y": "1", "z": "1 / (1 + (K / y)^h)"}
    dry = build_ode_model(rates, {"x": 1, "y": 0, "z": 0, "k": 1, "K": 1, "h": 1})
    objective = Objective(build_ode_problem(dry, {"k": 1, "K": 2, "h": 2}, ["x", "z"], [1, 5]), "compiled")
    prediction = objective.predict(objective.start, jacobian=True)
    assert prediction.mean == approx([0.25, 1 - 2 * math.atan(0.5), 0, 5 - 2 * math.atan(2.5)], abs=1e-6)
    assert prediction.d_mean == approx(
        compute_finite_differences(lambda x: objective.predict(x, tolerance=1e-11).mean, objective.start, 1e-4),
        abs=1e-4,
    )


def test_libroadrunner_crosses_the_sharp_fronts_of_a_relaxation_oscillator(corpus):
    loaded = se.load_problem(next((corpus / "petab-benchmarks").glob("Elowitz*/*.yaml")))
    values = {
        "KM": 1.0538003983764558e-05,
        "background": 1e-05,
        "eff": 0.003823550432314983,
        "eff_GFP": 1.3262887548965114,
        "init_GFP": 0.0050190493638385975,
        "init_GFP_mRNA": 13.331073762460793,
        "init_X_mRNA": 82.83895459559626,
        "init_X_protein": 0.041011920827025,
        "init_Y_mRNA": 986.8932371700306,
        "init_Y_protein": 999.9999999999998,
        "init_Z_mRNA": 928.5641661975355,
        "init_Z_protein": 13.592166583907522,
        "n_Hill": 1.968421074349538,
        "scale": 0.00721824376044193,
        "sigma": 0.06899733307931508,
        "tau_mRNA": 1e-05,
        "tau_mRNA_GFP": 0.002181428511100779,
        "tau_prot": 9.98360021799138,
        "tau_prot_GFP": 109.27796957866784,
        "tps_active": 295.1359403601578,
        "tps_repr": 1e-05,
    }
    assert loaded.evaluate(values, engine="roadrunner").nll == approx(loaded.evaluate(values).nll, abs=1e-4)


@pytest.mark.parametrize("frequency", [1000.0, 3000.0, 5000.0, 30_000.0])
@pytest.mark.parametrize("tolerance", [1e-4, 1e-8])
def test_stiff_oscillatory_modes_do_not_limit_the_step_size(frequency, tolerance):
    """The eigenvalues -1000 +- i `frequency` lie outside the stability angles of the highest BDF orders."""
    rates = {"u": f"-1000 * u + {frequency} * v + x", "v": f"-{frequency} * u - 1000 * v", "x": "-k * x"}
    model = build_ode_model(rates, {"u": 1, "v": 1, "x": 1, "k": 0.1})
    objective = Objective(build_ode_problem(model, {"k": 0.1}, ["u"], [1.0, 30.0]), "compiled")
    matrix = np.array([[-1000, frequency, 1], [-frequency, -1000, 0], [0, 0, -0.1]])
    expected = [expm(matrix * time)[0].sum() for time in (1.0, 30.0)]
    assert objective.predict(objective.start, True, tolerance).mean == approx(expected, rel=300 * tolerance)
    assert (
        objective.get_native_state().evaluation.steps < 1000 + frequency / 2
    )  # A stability limit takes 10 * frequency.
