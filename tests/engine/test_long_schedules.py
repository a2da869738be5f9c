"""Models with many timed events or pieces, which libRoadRunner is given in a short form."""

import numpy as np
import pytest
import symengine
from pytest import approx

from sbml_estimate.engine.roadrunner import engine, loaded_model
from sbml_estimate.model.model import TIME, Event, OdeModel
from sbml_estimate.problem.curves import simulate

COUNT = 40
X, Y, K, DELAY = symengine.symbols("x y k delay")
INITIAL = {id_: symengine.Float(value) for id_, value in {"x": 0.0, "y": 1.0, "k": 0.3, "delay": 0.25}.items()}
LEVELS = (1 + np.sin(np.arange(COUNT))).tolist()


@pytest.fixture
def documents(monkeypatch):
    """The SBML texts that libRoadRunner loads."""
    texts, write_sbml = [], loaded_model.write_roadrunner_sbml
    monkeypatch.setattr(
        loaded_model, "write_roadrunner_sbml", lambda model: texts.append(write_sbml(model)) or texts[-1]
    )
    engine._idle_models.clear()
    return texts


def test_scheduled_events_match_the_closed_form(documents):
    relations = (symengine.Le, symengine.Lt)
    events = [Event(f"dose{i}", relations[i % 2](i + DELAY, TIME), {"x": X + LEVELS[i]}) for i in range(COUNT)]
    events.append(Event("reset", Y < 0.5, {"y": symengine.Float(1)}))
    model = OdeModel("doses", INITIAL, {"x": -K * X, "y": -K * Y}, {}, tuple(events))
    times = np.array([0.1, 2.25, 3.25, 17.5, COUNT + 1])
    elapsed = times[:, None] - np.arange(COUNT) - 0.25
    has_fired = (elapsed > 0) | ((elapsed == 0) & (np.arange(COUNT) % 2 == 0))
    expected = np.c_[(has_fired * np.exp(-0.3 * elapsed)) @ LEVELS, np.exp(-(0.3 * times % np.log(2)))]
    assert simulate(model, times, {}, [X, Y]) == approx(expected, rel=1e-6)
    assert documents[0].count("<event ") == 1


def build_tree(first, last):
    if last - first == 1:
        return LEVELS[first] + (TIME - first) * (0.1 * LEVELS[first - 1] + 0.01 * first * (TIME - first))
    middle = (first + last) // 2
    return symengine.Piecewise((build_tree(first, middle), middle > TIME), (build_tree(middle, last), True))


def build_table(get_value):
    return symengine.Piecewise(*((get_value(i), i + 1 > TIME) for i in range(COUNT)), (0, True))


@pytest.mark.parametrize(
    "inflow",
    [
        build_table(lambda i: LEVELS[i] * K),
        build_table(lambda i: [LEVELS[i] * Y + K, Y**2 / (LEVELS[i] + 1 + X), symengine.exp(-TIME / (i + 2))][i % 3]),
        build_table(lambda i: symengine.Piecewise((LEVELS[i], 0.01 * (i + 1) < Y), (K, True))),
        build_tree(0, COUNT),
        Y * sum(symengine.Piecewise((K * i, abs(TIME - i) < DELAY), (0, True)) for i in range(COUNT // 2)),
    ],
    ids=["constants", "templates", "state conditions", "tree", "pulses"],
)
def test_pieces_match_the_compiled_engine_with_a_short_document(inflow, documents):
    rules = {"inflow": inflow, "rate": symengine.Symbol("inflow") - K * X}
    model = OdeModel("pieces", INITIAL, {"x": symengine.Symbol("rate"), "y": -0.1 * Y}, rules)
    times = np.linspace(0.3, COUNT + 1, 9)
    assert simulate(model, times, {}, [X]) == approx(simulate(model, times, {}, [X], "compiled"), rel=1e-6)
    assert documents[0].count("<piece>") < 8


def test_loaded_model_is_reused_only_for_equal_equations(documents):
    for rate, value, expected in [(-K * Y, 0.3, -0.6), (-K * Y, 0.5, -1.0), (K * Y, 0.5, 1.0)]:
        model = OdeModel("decay", INITIAL, {"y": rate})
        assert simulate(model, [2.0], {"k": value}, [Y]) == approx(np.exp(expected))
    assert len(documents) == 2
