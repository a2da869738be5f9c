"""What is estimated by default and on request, within which bounds, and what has no effect."""

import math

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate.problem.defaults import expand_bounds
from sbml_estimate.problem.dependency_analysis import find_inactive_parameters
from table_models import build_chain_model, build_table_model

DATA = pd.DataFrame({"time": [1, 2], "A": [1.0, 0.5], "A_sd": 0.1})
BOTH = DATA.assign(B=[0.5, 0.7], B_sd=0.1)
THREE = pd.concat(BOTH.assign(experiment=name) for name in "abc")


def get_bounds(problem):
    return {id_: (pytest.approx(p.lower), pytest.approx(p.upper), p.scale) for id_, p in problem.parameters.items()}


def build_decay_problem(law, constants, **keywords):
    return se.Problem(build_table_model({"A ->": law}, {"A": 1, "L": 2}, constants, **keywords), DATA)


@pytest.mark.parametrize(
    ("law", "constants", "keywords", "expected"),
    [
        ("cell * k * L * A + off", {"k": 1, "off": 0, "unused": 3}, {}, ["k"]),
        ("k * A", {"k": 0, "half": 2}, {"initial": {"k": "0.69 / half"}}, ["half"]),
        ("k * (total - A)", {"k": 1, "total": 2}, {"initial": {"A": "total"}}, ["k"]),
        ("kd * A - ks", {"kd": 1, "ks": 2}, {"initial": {"A": "ks / kd"}}, ["kd", "ks"]),
        ("k * A * V", {"k": 1, "V": 2}, {"initial": {"cell": "V"}}, ["k"]),
        ("piecewise(k * A, time > on, 0)", {"k": 1, "on": 2}, {}, ["k"]),
        ("k * A * piecewise(u, time > on, 0)", {"k": 1, "u": 3, "on": 2}, {}, ["k"]),
        ("k * A * x", {"k": 1, "u": 3, "on": 2}, {"rules": {"x": "u * piecewise(1, time > on, 0)"}}, ["k"]),
        ("k * A * floor(time / period)", {"k": 1, "period": 2}, {}, ["k"]),
        ("A * exp(-k * time)", {"k": 1}, {}, ["k"]),
        ("piecewise(k * A, mode == 1, q)", {"k": 1, "mode": 1, "q": 2}, {}, ["k", "q"]),
        ("piecewise(k * A, A > level, 0)", {"k": 1, "level": 2}, {}, ["k", "level"]),
        ("k_dose * dose * A / Na", {"k_dose": 1, "dose": 2, "Na": 6.022e23}, {}, ["k_dose"]),
        ("k * A / (NA * Vcyt)", {"k": 1, "NA": 6.02e23, "Vcyt": 1e-12}, {}, ["k"]),
        ("k * A", {"k": 0, "k1": 1, "N_A": 6.02e14, "vol": 2}, {"initial": {"k": "k1 / N_A / vol"}}, ["k1"]),
        ("Vmax * NA * A / (Km * NA + A)", {"Vmax": 1, "Km": 2, "NA": 6e23}, {}, ["Vmax", "Km"]),
        ("k * A * R / F", {"k": 8.31, "R": 8.31, "F": 96500}, {}, ["k"]),
    ],
)
def test_rate_law_constants_are_estimated_by_default(law, constants, keywords, expected):
    assert list(build_decay_problem(law, constants, **keywords).parameters) == expected


def test_constants_set_by_the_table_stay_fixed():
    problem = se.Problem(build_chain_model(), DATA.assign(k2=3))
    assert list(problem.parameters) == ["k1"]
    assert any("k2 (set by the data)" in note for note in problem.notes)
    with pytest.raises(se.InputError, match="every experiment sets k2"):
        se.Problem(build_chain_model(), DATA.assign(k2=3), ["k2"])


def test_default_bounds_depend_on_the_constant_kind():
    assert get_bounds(build_decay_problem("v * A^n / (K^n + A^n) + c", {"v": 2, "n": 2, "K": 5, "c": -1})) == {
        "v": (2e-3, 2e3, "log"),
        "n": (0.5, 5, "log"),
        "K": (5e-3, 5e3, "log"),
        "c": (-1e3, -1e-3, "log"),
    }
    assert get_bounds(build_decay_problem("b * A^h * L^g", {"b": 1, "h": 0.5, "g": -4})) == {
        "b": (1e-3, 1e3, "log"),
        "h": (-3, 3, "lin"),
        "g": (-5, 3, "lin"),
    }
    assert get_bounds(build_decay_problem("exp(lnk) * A", {"lnk": -1})) == {
        "lnk": (-1 - math.log(1e3), -1 + math.log(1e3), "lin")
    }


@pytest.mark.parametrize(
    ("bounds", "expected", "assumed"),
    [
        ((0.1, 10), (0.1, 10, "log"), (False, False)),
        ("0.1:10:lin", (0.1, 10, "lin"), (False, False)),
        (np.array([0, 10]), (0, 10, "lin"), (False, False)),
        ((-2, -1), (-2, -1, "log"), (False, False)),
        ((None, 10), (5e-4, 10, "log"), (True, False)),
        ((0, math.inf), (5e-4, 500, "log"), (True, True)),
        ((1e4, None), (1e4, 1e7, "log"), (False, True)),
        ((-math.inf, math.inf), (-500, 500, "lin"), (True, True)),
    ],
)
def test_explicit_bounds(bounds, expected, assumed):
    problem = se.Problem(build_chain_model(), DATA, {"k1": bounds})
    assert get_bounds(problem) == {"k1": expected}
    assert problem.parameters["k1"].assumed == assumed


def test_patterns_starts_priors_and_fixed_values():
    estimate = {"k2": (1, 2), "*": (0.1, 9), "A_0": None, "E": None}
    problem = se.Problem(build_chain_model(), DATA, estimate, start={"A_0": 10}, priors={"E": "uniform(0.5, 4)"})
    assert get_bounds(problem) == {
        "k1": (0.1, 9, "log"),
        "k2": (1, 2, "log"),
        "A_0": (0.01, 1e4, "log"),
        "E": (0.5, 4, "log"),
    }
    assert problem.parameters["A_0"].target == "A"
    problem = se.Problem(build_chain_model(), DATA, fix={"k2": 3, "A_0": 4})
    assert (list(problem.parameters), problem.core.fixed) == (["k1"], {"k2": 3, "A": 4})
    assert list(se.Problem(build_chain_model(names={"k1": "binding"}), DATA, ["binding"]).parameters) == ["binding"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimate": ["k3"]}, "'k3' is not in the model"),
        ({"estimate": ["q*"]}, "matches none of k1, k2"),
        ({"estimate": []}, "estimate is empty"),
        ({"estimate": 3}, "is not a name"),
        ({"estimate": {"k1": (10, 1)}}, "Put the lower bound first"),
        ({"estimate": {"k1": (1, 1)}}, "Use `fix` for a constant value"),
        ({"estimate": {"k1": 5}}, "not a pair of bounds"),
        ({"estimate": {"k1": ("a", 1)}}, "'a' is not a number"),
        ({"estimate": {"k1": (math.nan, 1)}}, "nan is not a number"),
        ({"estimate": {"k1": (0, 1, "log")}}, "a log scale needs bounds of one sign"),
        ({"estimate": ["B_0"]}, "B_0 is zero, so no range can be assumed"),
        ({"estimate": ["k1"], "fix": "k1"}, "both estimated and fixed"),
        ({"estimate": ["k1"], "start": {"k2": 1}}, "start k2: it is not estimated"),
        ({"estimate": ["k1@x"]}, "'x' is no experiment.*a, b, c"),
        ({"estimate": ["k1@*", "k1@a,b"]}, "both give k1 in experiment 'a'"),
        ({"fix": "*"}, "Nothing is left to estimate"),
        ({"priors": {"k1": ("weibull", 1)}}, "The prior of k1: There is no prior 'weibull'"),
        ({"estimate": {"k1": (1, 2)}, "priors": {"k1": "uniform:3:4"}}, "no value lies within both"),
        ({"observables": {"A": "s * A"}}, "'s' is not in the model.*estimate or fix it"),
        ({"observables": {"A": "s * A"}, "fix": "s"}, "s is in a formula, but has no value"),
        ({"observables": {"C": "A"}}, "Observable 'C' has no values"),
        ({"scale": "E"}, "'E' is not measured"),
        ({"noise": "weibull"}, "The kinds of noise are"),
        ({"noise": -1}, "no noise level"),
        ({"noise": "1e999"}, "has no finite value"),
        ({"observables": {"A": "0 / 0"}}, "has no finite value"),
        ({"noise": "proportional"}, "given twice"),
    ],
)
def test_invalid_specs_are_refused(options, message):
    with pytest.raises(se.InputError, match=message):
        se.Problem(build_chain_model(), THREE, **options)


def test_only_active_assumed_bounds_are_expanded():
    problem = se.Problem(build_chain_model(), DATA[["time", "A"]], {"k1": None, "k2": (None, 1)}).core
    inside = {"k1": 0.5, "k2": 1.0, "sd_A": problem.parameters[2].lower}
    assert expand_bounds(problem, inside) is None
    expanded = expand_bounds(problem, inside | {"k1": 500})
    assert (expanded.parameters[0].lower, expanded.parameters[0].upper) == pytest.approx((5e-4, 5e5))
    assert expanded.parameters[1:] == problem.parameters[1:]
    assert "k1 to [0.0005, 5e+05]" in expanded.notes[-1]


def test_bound_expansion_preserves_a_negative_sign():
    problem = build_decay_problem("c * A", {"c": -1}).core
    assert expand_bounds(problem, {"c": -1e3}).parameters[0].lower == pytest.approx(-1e6)
    assert expand_bounds(problem, {"c": -1e-3}).parameters[0].upper == pytest.approx(-1e-6)


def test_noise_levels_are_pooled_only_where_points_are_few():
    time = np.arange(12.0)
    many = pd.DataFrame({"time": time, "A": 1 + time, "B": 100 + time})
    assert list(se.Problem(build_chain_model(), many).parameters)[2:] == ["sd_A", "sd_B"]
    pooled = se.Problem(build_chain_model(), many.assign(B=many["B"].where(time < 3)))
    assert list(pooled.parameters)[2:] == ["sd_pooled"]
    sizes = [float(o.noise.subs({"sd_pooled": 1})) for o in pooled.core.observables]
    assert sizes == pytest.approx([np.sqrt(np.mean((1 + time) ** 2)), np.sqrt(np.mean((100 + time[:3]) ** 2))])


@pytest.mark.parametrize(
    ("data", "estimate", "expected"),
    [
        (DATA, None, ("k2",)),
        (BOTH, None, ()),
        (DATA, {"A_0": None, "B_0": (0, 1), "E": None}, ("B_0",)),
        (BOTH.assign(E=0), None, ("k1", "k2")),
        (BOTH.assign(E=0), {"k1": None, "k2": None, "B_0": (0, 1)}, ("k1",)),
        (THREE.assign(E=[0, 0, 0, 0, 1, 1]), None, ()),
        (THREE, ["k1@*", "k2@a"], ()),
    ],
)
def test_parameters_without_effect(data, estimate, expected):
    assert find_inactive_parameters(se.Problem(build_chain_model(), data, estimate).core) == expected


def test_a_parameter_that_acts_through_a_start_value_or_a_condition_has_an_effect():
    constants = {"k": 1, "a": 1, "level": 1, "q": 1}
    reactions = {"A ->": "piecewise(k * A, L > level, 0)", "L ->": "q * L"}
    model = build_table_model(reactions, {"A": 0, "L": 2}, constants, initial={"A": "2 * a"})
    assert find_inactive_parameters(se.Problem(model, DATA, list(constants)).core) == ()
    assert find_inactive_parameters(se.Problem(model, DATA.assign(A_0=1), list(constants)).core) == ("a",)
