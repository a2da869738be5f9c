"""Small networks with simulated data, for the tests of subsystems."""

import libsbml
import numpy as np
import pandas as pd

import sbml_estimate as se
from sbml_text import compartment, document, event, parameter, reaction, species

TIMES = np.linspace(0, 10, 21)


def build_network(reactions, start, constants, *others):
    """`reactions` maps an id to a scheme such as `A + B -> C` and a rate law. `others` are further SBML elements."""
    elements = [compartment(), *(species(id_, value) for id_, value in start.items())]
    elements += [parameter(id_, value) for id_, value in constants.items()]
    for id_, (scheme, law) in reactions.items():
        elements.append(reaction(id_, *(side.replace("+", " ").strip() for side in scheme.split("->")), law))
    return se.load_model(libsbml.readSBMLFromString(document(*elements, *others)))


def simulate_measurements(model, columns=None, times=TIMES, sd=0.02, seed=0, starts=({},)):
    """A wide table of the model's own curves plus noise, with an experiment for each set of initial values."""
    rng, tables = np.random.default_rng(seed), []
    for count, start in enumerate(starts):
        table = model.simulate(times, start, columns)
        names = list(table.columns[1:])
        table[names] += sd * rng.standard_normal(table[names].shape)
        tables.append(table.assign(experiment=f"e{count}", **start))
    return pd.concat(tables, ignore_index=True)


def build_uninformed_problem(model, data, names, **keywords):
    """A problem whose start values and bounds say nothing about the truth."""
    return se.Problem(model, data, dict.fromkeys(names, (0.01, 50)), start=dict.fromkeys(names, 1.0), **keywords)


def fit_by_subsystems(problem, engine="auto", **options):
    return se.fit(problem, "subsystems", options, workers=1, engine=engine, progress=False)


def describe_partition(problem, *partition):
    """Each subsystem's inputs by its species, all as text."""
    return {" ".join(entry.species): " ".join(entry.inputs) for entry in problem.subsystems(partition)}


CHAIN = {"k1": 0.6, "k2": 0.35, "k3": 0.2, "k4": 0.15}


def build_chain(second="k2 * B"):
    """A -> B -> C -> D -> nothing, in which neighbours share a rate constant."""
    laws = {"first": ("A -> B", "k1 * A"), "second": ("B -> C", second), "third": ("C -> D", "k3 * C")}
    return build_network(laws | {"last": ("D ->", "k4 * D")}, {"A": 2, "B": 0, "C": 0, "D": 0}, CHAIN)


def get_ring_values(genes):
    values = {"tx": 3.0, "dm": 1.1, "dp": 0.5}
    return {f"{name}{i}": value * (1 + 0.1 * (i % 5)) for i in range(genes) for name, value in values.items()}


def build_ring(genes=3, **laws):
    """Genes that each repress the next. A keyword replaces a reaction's law."""
    reactions = {}
    for i in range(genes):
        reactions[f"transcribe{i}"] = f"-> m{i}", f"tx{i} / (1 + p{(i - 1) % genes}^2)"
        reactions[f"decay_m{i}"] = f"m{i} ->", f"dm{i} * m{i}"
        reactions[f"translate{i}"] = f"-> p{i}", f"m{i}"
        reactions[f"decay_p{i}"] = f"p{i} ->", f"dp{i} * p{i}"
    reactions |= {id_: (reactions[id_][0], law) for id_, law in laws.items()}
    start = {id_: value for i in range(genes) for id_, value in ((f"m{i}", 0.2), (f"p{i}", 3.0 if i else 0.1))}
    return build_network(reactions, start, get_ring_values(genes))


DOSING = {"ka": 0.9, "ke": 0.45, "ks": 1.6, "kd": 0.6, "kt": 0.7, "kr": 0.3}


def build_dosing_model():
    """A drug is dosed again at time 5. A gene is on while the plasma holds enough of it, and makes a response."""
    reactions = {
        "absorb": ("Gut -> Plasma", "ka * Gut"),
        "clear": ("Plasma ->", "ke * Plasma"),
        "express": ("-> Enzyme", "ks * on"),
        "degrade": ("Enzyme ->", "kd * Enzyme"),
        "respond": ("-> Response", "kt * Enzyme"),
        "fade": ("Response ->", "kr * Response"),
    }
    events = [
        event("time >= 5", {"Gut": "Gut + 3"}),
        event("Plasma > 1", {"on": 1}),
        event("Plasma < 0.9", {"on": 0}),
    ]
    return build_network(reactions, {"Gut": 3, "Plasma": 0, "Enzyme": 0, "Response": 0}, DOSING | {"on": 0}, *events)
