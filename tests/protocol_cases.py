"""A decay model, and its closed-form responses to doses."""

import numpy as np
from symengine import Symbol

import sbml_estimate as se
from sbml_estimate.model.model import OdeModel, Species
from sbml_estimate.model.network import assemble_odes
from sbml_estimate.model.operators import make_number
from sbml_estimate.model.sbml.writer import write_sbml

TIMES = np.array([0, 0.5, 1, 2, 3, 3.5, 5, 6.5, 9])
COLUMNS = ("time", "target", "action", "value", "duration", "interval", "count")


def build_model():
    """Return d[A]/dt = U - k [A] in a volume of 2, where U is 0."""
    k, volume, concentration, source = map(Symbol, ("k", "V", "A", "U"))
    values = {"A": 0, "V": 2, "k": 0.5, "U": 0, "dose": 3, "lag": 0.7, "span": 1.7}
    network = OdeModel(
        "decay",
        {id_: make_number(value) for id_, value in values.items()},
        {},
        rules={"decay": volume * k * concentration, "inflow": volume * source},
        species={"A": Species("V")},
        compartments=("V",),
        reactions={"decay": {"A": make_number(-1)}, "inflow": {"A": make_number(1)}},
    )
    return se.load_model(write_sbml(assemble_odes(network)))


MODEL = build_model()


def build_protocol(*rows):
    return {name: [row[index] if index < len(row) else None for row in rows] for index, name in enumerate(COLUMNS)}


def compute_bolus(time, amount, k=0.5):
    return amount * np.exp(-k * (TIMES - time)) * (time <= TIMES)


def compute_infusion(time, amount, duration, k=0.5):
    def compute_step(start):
        return 1 - np.exp(-k * np.maximum(TIMES - start, 0))

    return amount / duration / k * (compute_step(time) - compute_step(time + duration))
