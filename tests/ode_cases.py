"""Small problems written straight in the symbolic form, with formulas as text."""

import dataclasses

import numpy as np
import symengine

from sbml_estimate.model.experiment import Experiment, Period
from sbml_estimate.model.formula import parse_formula
from sbml_estimate.model.model import TIME, Event, OdeModel
from sbml_estimate.model.operators import as_condition
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Measurements, Observable, Problem

ENGINES = ["compiled", "roadrunner"]


def parse_test_formula(text):
    return parse_formula(str(text), lambda name: TIME if name == "t" else symengine.Symbol(name), "a test", True)


def parse_test_formulas(texts):
    return {name: parse_test_formula(text) for name, text in dict(texts).items()}


def build_ode_model(rates, initial, rules=(), events=(), inputs=()):
    """Events are pairs of a trigger and its assignments."""
    events = tuple(
        Event(f"e{k}", as_condition(parse_test_formula(when)), parse_test_formulas(then))
        for k, (when, then) in enumerate(events)
    )
    return OdeModel(
        "case",
        parse_test_formulas(initial),
        parse_test_formulas(rates),
        parse_test_formulas(rules),
        events,
        tuple(inputs),
    )


def build_event(trigger, assignments, delay=None, priority=None, **flags):
    delay, priority = (None if text is None else parse_test_formula(text) for text in (delay, priority))
    return Event(
        trigger,
        as_condition(parse_test_formula(trigger)),
        parse_test_formulas(assignments),
        delay=delay,
        priority=priority,
        **flags,
    )


def build_model(rates, initial, *events):
    events = tuple(dataclasses.replace(event, id=f"e{index}") for index, event in enumerate(events))
    return dataclasses.replace(build_ode_model(rates, initial), events=events)


def build_experiment(*periods, name="one", inputs=None):
    """Periods are pairs of a start and its changes."""
    return Experiment(
        name, tuple(Period(start, parse_test_formulas(changes)) for start, changes in periods), inputs or {}
    )


def build_ode_problem(model, values, observed, times, data=None, noise=1, experiments=None, **observable):
    """Every observed formula at every time of every experiment. `values` are estimated, three decades either way."""
    experiments = tuple(experiments or [Experiment("one")])
    which, time, what = (
        a.ravel() for a in np.meshgrid(range(len(experiments)), times, range(len(observed)), indexing="ij")
    )
    overrides = np.empty(len(time), object)
    overrides.fill(())
    return Problem(
        model,
        experiments,
        tuple(Observable(text, parse_test_formula(text), parse_test_formula(noise), **observable) for text in observed),
        Measurements(
            which, what, time.astype(float), np.ones(len(time)) if data is None else np.ravel(data), overrides
        ),
        tuple(Parameter(k, v, v / 1e3, v * 1e3, target=k if k in model.initial else None) for k, v in values.items()),
    )


def compute_finite_differences(function, x, step=1e-5):
    """Central differences, with the derivative by each entry of x along the last axis."""
    return np.stack([(function(x + step * e) - function(x - step * e)) / (2 * step) for e in np.eye(len(x))], axis=-1)
