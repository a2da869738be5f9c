"""A problem's log-likelihood as a PyTensor operation. Importing this module imports PyTensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op

from sbml_estimate.errors import SimulationError
from sbml_estimate.problem.objective import Objective
from sbml_estimate.problem.problem import Problem


class LogLikelihoodOp(Op):
    """Maps the linear values of the named parameters to the log-likelihood and its gradient.

    The problem's own priors and bounds play no part. The value is `-inf` where the model cannot be simulated or
    a constraint is violated.
    """

    def __init__(self, problem: Problem, names: Sequence[str], fixed_values: Mapping[str, float], engine: str) -> None:
        parameters = tuple(replace(parameter, prior=None) for parameter in problem.parameters)
        objective = Objective(replace(problem, parameters=parameters, formula_priors=()), engine)
        # "auto" would try libRoadRunner again at each point that fails.
        self._objective = Objective(objective.problem, objective.engine) if engine == "auto" else objective
        self._names, self._fixed_values = tuple(names), dict(fixed_values)

    def make_node(self, values: Any) -> Apply:
        return Apply(self, [pt.as_tensor_variable(values).astype("float64")], [pt.dscalar(), pt.dvector()])

    def perform(self, node: Apply, inputs: Sequence[np.ndarray], outputs: Sequence[list[Any]]) -> None:
        values = self._fixed_values | dict(zip(self._names, inputs[0].tolist(), strict=True))
        try:
            score = self._objective.score(values, gradient=True)
            value, gradient = -score.nll, [-(score.gradient or {})[name] for name in self._names]
            value = -np.inf if score.violated_constraints else value
        except SimulationError:
            value, gradient = -np.inf, [0.0] * len(self._names)
        outputs[0][0], outputs[1][0] = np.array(value), np.array(gradient)

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Return the vector-Jacobian product, for PyTensor 3."""
        return [cotangents[0] * outputs[1]]

    def grad(self, inputs: Sequence[Any], cotangents: Sequence[Any]) -> list[Any]:
        """Return the vector-Jacobian product, for PyTensor 2."""
        return self.pullback(inputs, self(*inputs), cotangents)
