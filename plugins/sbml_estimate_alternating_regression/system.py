"""The tables, plots and report page of a power-law system. `sbml_estimate.SSystem` adds its files."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.resources import files
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sbml_estimate.plugin_api.utilities import InputError, format_list
from sbml_estimate.report.sections import Section
from sbml_estimate.report.templating import load_templates, render_section
from sbml_estimate_alternating_regression import plots
from sbml_estimate_alternating_regression.alternation import OUTCOMES
from sbml_estimate_alternating_regression.identification import EquationFit
from sbml_estimate_alternating_regression.power_laws import format_equation
from sbml_estimate_alternating_regression.record import SSystemRecord
from sbml_estimate_alternating_regression.regression import SlopeEquation

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

_DATA_CAPTION = "Points are data, and lines join the simulated values. The first variables and experiments are shown."
_MODEL_CAPTION = "Points are the original model, and lines are the power laws. The first variables are shown."


class PowerLawSystem:
    """dX_i/dt = alpha_i prod_j X_j^g_ij - beta_i prod_j X_j^h_ij, or else one power law per reaction.

    Attributes:
        variables: Those that have an equation: the rows of `g` and `h`, and their first columns.
        independent: Those that only act on others: the remaining columns.
        fluxes, stoichiometry, gamma, f: Either form as dX/dt = stoichiometry @ (gamma * prod(X ** f)).
        equations: A table of each variable's equation as text, and of how good it is.
        edges: A table of the interactions: `regulator`, `target`, `sign`, `order` and `support`.
        alternatives: A table of other equations that fit about as well, with their probabilities.
        support: The probability of every possible edge, with a row per target and a column per regulator.
        operating_point: Where an approximation is tangent to the model's fluxes. Empty for an identified system.
        notes: What was assumed, and what not to rely on.
    """

    def __init__(self, record: SSystemRecord) -> None:
        self._record = record
        self._laws = laws = record.laws
        self.variables, self.independent = list(laws.variables), list(laws.independent)
        self.fluxes = [label[0] for label in laws.labels]
        self.stoichiometry, self.gamma, self.f = laws.stoichiometry, laws.rate_constants, laws.orders
        self.equations = pd.DataFrame(
            {"variable": laws.variables, "equation": laws.format_equations(), **record.columns}
        )
        alternatives = [
            (name, format_equation(name, laws.names, np.exp(terms[:, 0]) * [1, -1], terms[:, 1:]), probability)
            for name, fit in zip(laws.variables, record.fits, strict=False)
            for probability, theta in fit.alternatives
            for terms in [theta.reshape(2, -1)]
        ]
        self.alternatives = pd.DataFrame(alternatives, columns=["variable", "equation", "probability"])
        self.support = pd.DataFrame(record.support, self.variables, list(laws.names))
        self.edges, self.notes = self._build_edges(), list(record.notes)
        self.operating_point = dict(zip(laws.variables, record.operating_point, strict=False))

    def __repr__(self) -> str:
        lines, ambiguous = [self._record.headline, ""], set(self.alternatives["variable"])
        for row in self.equations.itertuples():
            suffix = f"   (probability {row.probability:.2g})" if row.variable in ambiguous else ""
            lines.append(f"  {row.equation}{suffix}")
        if len(uncertain := self.edges[self.edges["support"] < plots.MIN_SUPPORT]):
            edges = (f"{e.regulator} -> {e.target} ({e.support:.2f})" for e in uncertain.itertuples())
            lines += ["", f"Uncertain edges, with their support: {format_list(edges)}."]
        if len(alternatives := self.alternatives.groupby("variable", sort=False).head(3)):
            lines += ["", f"Equations that fit about as well ({len(alternatives)} of {len(self.alternatives)}):"]
            lines += [f"  {row.equation}   (probability {row.probability:.2g})" for row in alternatives.itertuples()]
        return "\n".join([*lines, "", *self.notes]).rstrip()

    @property
    def alpha(self) -> np.ndarray:
        """The rate constants of production."""
        return self._get_term(self.gamma, 0)

    @property
    def g(self) -> np.ndarray:
        """`g[i, j]` is the kinetic order of variable j in the production of variable i."""
        return self._get_term(self.f, 0)

    @property
    def beta(self) -> np.ndarray:
        """The rate constants of degradation."""
        return self._get_term(self.gamma, 1)

    @property
    def h(self) -> np.ndarray:
        """`h[i, j]` is the kinetic order of variable j in the degradation of variable i."""
        return self._get_term(self.f, 1)

    @property
    def history(self) -> dict[str, np.ndarray]:
        """For each identified equation, log10(SSE) after each iteration of its regression on slopes."""
        return {name: fit.history for name, fit in zip(self.variables, self._record.fits, strict=False)}

    def jacobian(self, at: Mapping[str, float] | None = None) -> np.ndarray:
        """Return d(rate)/d(variable) at the values in `at`, else the operating point, else the initial state."""
        values = dict(zip(self.variables, self._laws.initial, strict=False)) | self.operating_point
        for name, value in (at or {}).items():
            if name not in values or not value > 0:
                raise InputError(f"at: '{name}' is {value!r}. Give positive values of: {format_list(self.variables)}.")
            values[name] = value
        return self._laws.compute_jacobian(np.array(list(values.values())))

    def plot_network(self) -> Figure:
        """Return a figure of the signed network."""
        return plots.plot_network(self._laws.names, self._record.effects, self._record.support)

    def plot_fit(self) -> Figure:
        """Return a figure of the simulation against the data, or against the model that it approximates."""
        return plots.plot_runs(self.variables, self._record.runs)

    def plot_history(self, variable: str) -> Figure:
        """Return a figure of the error after each iteration of the regression of `variable`."""
        fit = self._get_fit(variable)[0]
        return plots.plot_history(variable, fit.history, fit.outcome)

    def plot_error_surface(
        self, variable: str, betas: ArrayLike | None = None, orders: ArrayLike | None = None
    ) -> Figure:
        """Return a figure of the first regression's error, over first guesses of beta and of every h (`orders`)."""
        (fit, regression), grid = self._get_fit(variable), self._build_grid(variable, betas, orders, 60)
        return plots.plot_error_surface(variable, *grid, regression.compute_error_surface(fit.pattern, *grid))

    def plot_convergence(
        self, variable: str, betas: ArrayLike | None = None, orders: ArrayLike | None = None
    ) -> Figure:
        """Return a figure of the regression's outcome and iterations, over first guesses of beta and of every h."""
        (fit, regression), grid = self._get_fit(variable), self._build_grid(variable, betas, orders, 15)
        return plots.plot_convergence(variable, *grid, regression.compute_convergence_map(fit.pattern, *grid), OUTCOMES)

    def _get_term(self, values: np.ndarray, side: int) -> np.ndarray:
        if not self._record.is_s_system:
            raise AttributeError("With one power law per reaction there are only `stoichiometry`, `gamma` and `f`.")
        return values[side::2]

    def _get_fit(self, variable: str) -> tuple[EquationFit, SlopeEquation]:
        if self._record.spec is None:
            raise InputError("An approximation makes no regressions on slopes. This takes the result of identify.")
        if variable not in self.variables:
            raise InputError(f"There is no equation of {variable!r}. Choose from: {format_list(self.variables)}.")
        index = self.variables.index(variable)
        return self._record.fits[index], self._record.spec.regressions[index]

    def _build_grid(
        self, variable: str, betas: ArrayLike | None, orders: ArrayLike | None, count: int
    ) -> tuple[np.ndarray, np.ndarray]:
        beta = self.beta[self.variables.index(variable)] or 1.0
        betas = np.geomspace(beta / 10, beta * 100, count) if betas is None else np.unique(np.array(betas, float))
        orders = np.linspace(-1, 3, count) if orders is None else np.unique(np.array(orders, float))
        if min(len(betas), len(orders)) < 2 or not betas[0] > 0 or not np.isfinite([*betas, *orders]).all():
            raise InputError("Give two or more positive numbers as `betas`, and two or more numbers as `orders`.")
        return betas, orders

    def _build_edges(self) -> pd.DataFrame:
        effects, names = self._record.effects, np.array(self._laws.names)
        targets, regulators = np.nonzero(self._laws.dependency_mask & (np.eye(*effects.shape) == 0))
        orders = effects[targets, regulators]
        columns = {"regulator": names[regulators], "target": names[targets], "sign": np.sign(orders).astype(int)}
        return pd.DataFrame(columns | {"order": orders, "support": self._record.support[targets, regulators]})

    def _get_tables(self) -> dict[str, pd.DataFrame]:
        return {"equations": self.equations, "edges": self.edges, "alternatives": self.alternatives}

    def _render_page(self, network_image: bytes) -> str:
        record = self._record
        sections = [
            Section("The signed network", plots.NETWORK_CAPTION, network_image),
            Section("The simulated system", _DATA_CAPTION if record.spec else _MODEL_CAPTION, self.plot_fit()),
            *(Section(name.capitalize(), table=table) for name, table in self._get_tables().items() if len(table)),
        ]
        template = load_templates().from_string(files(__package__).joinpath("s_system.html").read_text("utf-8"))
        return template.render(
            heading=record.title,
            tone=record.tone,
            sentences=[record.headline, *self.notes],
            sections=map(render_section, sections),
        )
