"""Random models with pulses, delayed events and pre-equilibration, against an integration by SciPy alone."""

import dataclasses
import itertools
import math
import random

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ode_cases import ENGINES, build_event, build_model, build_ode_problem, parse_test_formulas
from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.problem.objective import Objective

STATES = "xyz"
END_TIME = 12
STEADY_DURATION = 150  # Over 25 time constants after the longest chain of delays.


@dataclasses.dataclass
class Dose:
    """The event `target = target / 2 + amount`, a `delay` after `source`, a state or time, rises past `threshold`."""

    source: str
    threshold: float
    target: str
    amount: float
    delay: float
    persistent: bool
    uses_trigger_values: bool

    def compute_level(self, time, states):
        return (time if self.source == "t" else states[STATES.index(self.source)]) - self.threshold


@dataclasses.dataclass
class RandomModel:
    """The chain x -> y -> z with inflow `u`, a rectangular pulse into x and a Gaussian pulse into y."""

    decay_rates: list[float]
    pulse_times: list[float]
    pulse_widths: list[float]
    doses: list[Dose]

    def build_odes(self):
        (a, b, c), (start, centre), (duration, width) = self.decay_rates, self.pulse_times, self.pulse_widths
        rates = {
            "x": f"u - {a} * x + piecewise(1 / {duration}, t > {start} && t < {start + duration}, 0)",
            "y": f"{a} * x - {b} * y + exp(-((t - {centre}) / {width})^2) / {width}",
            "z": f"{b} * y - {c} * z",
        }
        events = [
            build_event(
                f"{dose.source} > {dose.threshold}",
                {dose.target: f"{dose.target} / 2 + {dose.amount}"},
                dose.delay,
                persistent=dose.persistent,
                use_values_from_trigger_time=dose.uses_trigger_values,
            )
            for dose in self.doses
        ]
        return build_model(rates, {"x": 0, "y": 0, "z": 0, "u": 1}, *events)


class ReferenceSimulation:
    """One experiment, with SciPy's root finding and a list of pending doses."""

    def __init__(self, model):
        self.model, self.states, self.pending = model, np.zeros(3), []
        self.triggers = [False] * len(model.doses)

    def set_trigger(self, index, holds, time):
        dose = self.model.doses[index]
        if holds and not self.triggers[index]:
            self.pending.append((time + dose.delay, index, self.states.copy()))
        elif not holds and not dose.persistent:
            self.pending = [entry for entry in self.pending if entry[1] != index]
        self.triggers[index] = holds

    def integrate(self, time, end, inflow, clock=1):
        """Advance the states from `time` to `end`. With `clock` 0, the model's formulas see time 0."""
        (a, b, c), (start, centre) = self.model.decay_rates, self.model.pulse_times
        duration, width = self.model.pulse_widths

        def compute_rates(t, states, pulse):
            x, y, z = states
            gaussian = math.exp(-(((clock * t - centre) / width) ** 2)) / width
            return inflow - a * x + pulse, a * x - b * y + gaussian, b * y - c * z

        def build_root_function(dose, holds):
            def compute_level(t, states, _):
                return dose.compute_level(clock * t, states)

            compute_level.terminal, compute_level.direction = True, -1 if holds else 1
            return compute_level

        while time < end:
            stops = [start, start + duration, *(centre + width * np.arange(-6, 7)), *(due for due, *_ in self.pending)]
            stop = min(t for t in [*stops, end] if t > time)
            pulse = (start < clock * (time + stop) / 2 < start + duration) / duration
            roots = list(map(build_root_function, self.model.doses, self.triggers))
            options = {"events": roots, "args": (pulse,), "rtol": 1e-10, "atol": 1e-12, "max_step": 0.1 if clock else 1}
            solution = solve_ivp(compute_rates, (time, stop), self.states, "DOP853", **options)
            time, self.states = solution.t[-1], solution.y[:, -1]
            for index, root_times in enumerate(solution.t_events):
                if len(root_times):
                    self.set_trigger(index, not self.triggers[index], time)
            while self.pending and min(due for due, *_ in self.pending) <= time:
                self.pending.sort(key=lambda entry: entry[:2])
                _, index, trigger_states = self.pending.pop(0)
                dose = self.model.doses[index]
                target = STATES.index(dose.target)
                values = trigger_states if dose.uses_trigger_values else self.states
                self.states[target] = values[target] / 2 + dose.amount
                for index, other in enumerate(self.model.doses):
                    if other.source == dose.target:
                        self.set_trigger(index, other.compute_level(time, self.states) > 0, time)


def draw_model(rng):
    # A dose changes only states downstream of its source, so that a steady state exists.
    pairs = [("t", "x"), ("t", "y"), ("x", "y"), ("x", "z"), ("y", "z")]
    doses = [
        Dose(
            source,
            rng.uniform(0.5, 9) if source == "t" else rng.uniform(0.3, 2),
            target,
            rng.uniform(0.1, 3),
            rng.uniform(0.1, 7),
            rng.random() < 0.6,
            rng.random() < 0.5,
        )
        for source, target in rng.sample(pairs, 3)
    ]
    return RandomModel(
        [rng.uniform(0.4, 1.5) for _ in STATES],
        [rng.uniform(2, 10) for _ in range(2)],
        [10 ** rng.uniform(-4, -0.5) for _ in range(2)],
        doses,
    )


def draw_experiment(rng, name, model, times):
    """Return an experiment of two periods, perhaps after a pre-equilibration, and its expected states at `times`."""
    reference, periods = ReferenceSimulation(model), []
    if rng.random() < 0.5:
        inflow = rng.choice([0.2, 1.3])
        periods.append(Period(-math.inf, parse_test_formulas({"u": inflow}), steady_state="frozen_time"))
        reference.integrate(0, STEADY_DURATION, inflow, clock=0)
    change_time, inflows = rng.uniform(1, 10), [rng.uniform(0, 2) for _ in range(2)]
    periods += [
        Period(start, parse_test_formulas({"u": u})) for start, u in zip([0, change_time], inflows, strict=True)
    ]
    stops, states = sorted([0, change_time, *times]), {}
    for start, end in itertools.pairwise(stops):
        reference.integrate(start, end, inflows[start >= change_time])
        states[end] = reference.states.copy()
    return Experiment(name, tuple(periods)), [states[time] for time in times]


@pytest.mark.parametrize("seed", range(8))
def test_engines_match_scipy_in_any_order_and_on_a_second_call(seed):
    rng = random.Random(seed)
    model, times = draw_model(rng), [rng.uniform(0, END_TIME) for _ in range(4)]
    cases = [draw_experiment(rng, f"e{index}", model, times) for index in range(3)]
    for engine in ENGINES:
        rng.shuffle(cases)
        experiments, expected = zip(*cases, strict=True)
        objective = Objective(build_ode_problem(model.build_odes(), {}, STATES, times, experiments=experiments), engine)
        first, second = (objective.predict(np.zeros(0)).mean.copy() for _ in range(2))
        np.testing.assert_allclose(first, np.ravel(expected), rtol=1e-5, atol=1e-6, err_msg=engine)
        np.testing.assert_array_equal(second, first, err_msg=engine)
