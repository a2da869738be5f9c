"""Small SBML models for the tests of data tables and problems."""

import libsbml
import numpy as np
import pandas as pd

import sbml_estimate as se


def build_document(reactions, species, constants, rules=None, initial=None, volume=1.0, amounts=(), names=None):
    """`reactions` maps `A + B -> C` to its rate in amount per time; `initial` holds initial assignments."""
    document = libsbml.SBMLDocument(3, 2)
    model = document.createModel()
    model.setId("toy")
    cell = model.createCompartment()
    cell.setId("cell"), cell.setSize(volume), cell.setConstant(True)
    for id_, value in species.items():
        entry = model.createSpecies()
        entry.setId(id_), entry.setCompartment("cell"), entry.setConstant(False), entry.setBoundaryCondition(False)
        entry.setHasOnlySubstanceUnits(id_ in amounts)
        entry.setInitialAmount(value) if id_ in amounts else entry.setInitialConcentration(value)
    for id_, value in {**constants, **dict.fromkeys(rules or {}, 0.0)}.items():
        parameter = model.createParameter()
        parameter.setId(id_), parameter.setValue(value), parameter.setConstant(id_ in constants)
    for number, (scheme, law) in enumerate(reactions.items(), start=1):
        reaction = model.createReaction()
        reaction.setId(f"R{number}"), reaction.setReversible(False)
        for side, create in zip(scheme.split("->"), (reaction.createReactant, reaction.createProduct), strict=True):
            for id_ in side.replace("+", " ").split():
                reference = create()
                reference.setSpecies(id_), reference.setStoichiometry(1), reference.setConstant(True)
        reaction.createKineticLaw().setMath(libsbml.parseL3Formula(law))
    for id_, formula in (rules or {}).items():
        rule = model.createAssignmentRule()
        rule.setVariable(id_), rule.setMath(libsbml.parseL3Formula(formula))
    for id_, formula in (initial or {}).items():
        assignment = model.createInitialAssignment()
        assignment.setSymbol(id_), assignment.setMath(libsbml.parseL3Formula(formula))
    for id_, name in (names or {}).items():
        model.getElementBySId(id_).setName(name)
    return document


def build_table_model(*arguments, **keywords):
    return se.load_model(build_document(*arguments, **keywords))


def build_chain_document(**keywords):
    """A -> B -> nothing, with a constant enzyme E."""
    reactions = {"A -> B": "cell * k1 * E * A", "B ->": "cell * k2 * B"}
    return build_document(reactions, {"A": 2.0, "B": 0.0, "E": 1.0}, {"k1": 0.5, "k2": 0.2}, **keywords)


def build_chain_model(**keywords):
    return se.load_model(build_chain_document(**keywords))


def compute_chain_curves(time, k1=0.5, k2=0.2, a0=2.0):
    """Return the chain's A and B in closed form."""
    time = np.asarray(time, float)
    return a0 * np.exp(-k1 * time), a0 * k1 / (k2 - k1) * (np.exp(-k1 * time) - np.exp(-k2 * time))


def compute_normal_nll(measured, mean, sd):
    return float(np.sum(0.5 * np.log(2 * np.pi * np.square(sd)) + 0.5 * ((np.asarray(measured) - mean) / sd) ** 2))


def extract_problem_data(problem):
    """Return all that a problem says of its data, for comparison."""
    core, rows = problem.core, problem.core.measurements
    settings = {
        experiment.id: [{id_: str(value) for id_, value in period.changes.items()} for period in experiment.periods]
        for experiment in core.experiments
    }
    points = zip(rows.experiment, rows.observable, rows.time, rows.value, rows.overrides, strict=True)
    return settings, sorted(
        (core.experiments[e].id, str(core.observables[o].formula), float(time), float(value), str(sd))
        for e, o, time, value, sd in points
    )


def build_enzyme_model():
    return build_table_model({"S -> P": "cell * Vm * S / (Km + S)"}, {"S": 1, "P": 0}, {"Vm": 100, "Km": 0.1})


def build_rate_table():
    """Return duplicate Michaelis-Menten initial rates of a treated and an untreated enzyme, with an SD of 8."""
    doses, states = np.tile(np.repeat([0.02, 0.05, 0.1, 0.2, 0.5, 1], 2), 2), np.repeat(["treated", "untreated"], 12)
    rates = np.where(states == "treated", 210, 160) * doses / (0.06 + doses)
    return pd.DataFrame({"dose": doses, "rate": np.random.default_rng(0).normal(rates, 8), "state": states})


def build_rate_problem(table, estimate=("Vm@by(state)", "Km"), **options):
    options = {"observables": {"rate": "R1"}, "rename": {"dose": "S_0"}, "time": 0} | options
    return se.Problem(build_enzyme_model(), table, estimate, **options)
