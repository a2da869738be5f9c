"""Systems whose fluxes are products of powers, and the models that they stand for."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import symengine
from symengine import Symbol

from sbml_estimate.plugin_api.model import OdeModel, Species, assemble_odes, make_number
from sbml_estimate.plugin_api.utilities import stored_as


@dataclass(frozen=True, eq=False)
class PowerLaws:
    """dX/dt = stoichiometry @ (rate_constants * prod(X ** orders)): a generalised mass action (GMA) system.

    Attributes:
        variables: Those that have an equation.
        independent: Those that only act on others.
        initial: The starting value of the variables, then of the independent ones.
        stoichiometry: Shaped (n_variables, n_fluxes).
        rate_constants: One per flux. Zero means that the flux is absent.
        orders: Shaped (n_fluxes, n_variables + n_independent).
        labels: For each flux its name, that of its rate constant, and the stem of its orders' names.
    """

    variables: tuple[str, ...] = field(metadata=stored_as("variables"))
    independent: tuple[str, ...] = field(metadata=stored_as("independent"))
    initial: np.ndarray = field(metadata=stored_as("initial"))
    stoichiometry: np.ndarray = field(metadata=stored_as("stoichiometry"))
    rate_constants: np.ndarray = field(metadata=stored_as("rate_constants"))
    orders: np.ndarray = field(metadata=stored_as("orders"))
    labels: tuple[tuple[str, str, str], ...] = field(metadata=stored_as("labels"))

    @property
    def names(self) -> tuple[str, ...]:
        return self.variables + self.independent

    @property
    def dependency_mask(self) -> np.ndarray:
        """Whether each of `names` (column) is in each variable's equation (row)."""
        return np.abs(self.stoichiometry) @ (self.orders != 0) > 0

    def build_parameter_ids(self) -> dict[tuple[int, int], str]:
        """Return model ids by (flux, column): the rate constant at column -1, and each non-zero order."""
        ids, used_names = {}, set(self.names)
        for flux in np.flatnonzero(self.rate_constants).tolist():
            _, constant, stem = self.labels[flux]
            ids[flux, -1] = _reserve_name(constant, used_names)
            for column in np.flatnonzero(self.orders[flux]).tolist():
                ids[flux, column] = _reserve_name(f"{stem}_{column + 1}", used_names)
        return ids

    def get_value(self, index: tuple[int, int]) -> float:
        return float(self.rate_constants[index[0]] if index[1] < 0 else self.orders[index])

    def with_values(self, values: Mapping[str, float]) -> PowerLaws:
        """Return a copy with the parameters and initial values in `values`, by id, replaced."""
        table = np.column_stack([self.orders, self.rate_constants])
        for index, id_ in self.build_parameter_ids().items():
            table[index] = values.get(id_, table[index])
        initial = np.array([values.get(name, value) for name, value in zip(self.names, self.initial, strict=True)])
        return replace(self, initial=initial, orders=table[:, :-1], rate_constants=table[:, -1])

    def compute_jacobian(self, state: np.ndarray) -> np.ndarray:
        """Return d(rate)/d(variable) at `state` on the linear scale, shaped (n_variables, n_variables)."""
        values = np.append(state, self.initial[len(state) :])
        fluxes = self.rate_constants * np.exp(self.orders @ np.log(values))
        return (self.stoichiometry * fluxes) @ self.orders[:, : len(state)] / state

    def format_equations(self) -> list[str]:
        """Return each variable's equation as text."""
        return [
            format_equation(name, self.names, row * self.rate_constants, self.orders)
            for name, row in zip(self.variables, self.stoichiometry, strict=True)
        ]

    def to_model(self, id_: str) -> OdeModel:
        """Return a model with one reaction per flux and one constant per independent variable."""
        ids = self.build_parameter_ids()
        initial = {name: make_number(value) for name, value in zip(self.names, self.initial, strict=True)}
        initial |= {name: make_number(self.get_value(index)) for index, name in ids.items()}
        rules, reactions, used_names = {}, {}, set(initial)
        for flux in np.flatnonzero(self.rate_constants).tolist():
            name, changes = _reserve_name(self.labels[flux][0], used_names), self.stoichiometry[:, flux]
            columns = np.flatnonzero(self.orders[flux]).tolist()
            powers = (Symbol(self.names[j]) ** Symbol(ids[flux, j]) for j in columns)
            rules[name] = symengine.Mul(Symbol(ids[flux, -1]), *powers)
            reactions[name] = {self.variables[i]: make_number(changes[i]) for i in np.flatnonzero(changes)}
        species = dict.fromkeys(self.variables, Species())
        return assemble_odes(OdeModel(id_, initial, {}, rules, species=species, reactions=reactions))


def build_s_system(
    variables: tuple[str, ...],
    independent: tuple[str, ...],
    initial: np.ndarray,
    rate_constants: np.ndarray,
    orders: np.ndarray,
) -> PowerLaws:
    """Return the S-system whose fluxes are each variable's production and then its degradation."""
    labels = tuple(
        label
        for i in range(1, len(variables) + 1)
        for label in ((f"production{i}", f"alpha{i}", f"g{i}"), (f"degradation{i}", f"beta{i}", f"h{i}"))
    )
    stoichiometry = np.kron(np.eye(len(variables)), [1.0, -1.0]) + 0.0
    return PowerLaws(variables, independent, initial, stoichiometry, rate_constants, orders, labels)


def format_equation(variable: str, names: Sequence[str], factors: np.ndarray, orders: np.ndarray) -> str:
    """Return text such as `X1' = 12 X3^-0.8 - 10 X1^0.5`, from each flux's signed factor and its `orders`."""
    terms = []
    for factor, row in zip(factors[factors != 0], orders[factors != 0], strict=True):
        powers = (f"{names[j]}^{row[j]:.4g}".removesuffix("^1") for j in np.flatnonzero(row).tolist())
        terms.append(" ".join(["-" if factor < 0 else "+", f"{abs(factor):.4g}", *powers]))
    return f"{variable}' = {' '.join(terms).removeprefix('+ ') or 0}"


def _reserve_name(name: str, used_names: set[str]) -> str:
    while name in used_names:
        name += "_"
    used_names.add(name)
    return name
