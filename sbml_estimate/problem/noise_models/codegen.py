"""A noise model's formulas as kernels that the likelihood calls once per row."""

from __future__ import annotations

import functools

from symengine import Max, Piecewise, Symbol, log, sqrt, sympify

from sbml_estimate.engine import codegen
from sbml_estimate.engine.expression_graph import ExpressionGraph, Node
from sbml_estimate.model.model import Expr
from sbml_estimate.problem.noise_models.interface import NoiseModel

_INPUT_INDICES = {"measurement": 0, "prediction": 1, "parameter": 2}
_MEASUREMENT, _PREDICTION, _PARAMETER = map(Symbol, _INPUT_INDICES)


@functools.lru_cache(maxsize=32)
def compile_noise_model(model: NoiseModel) -> codegen.KernelLibrary:
    """Return a library with one kernel, from (measurement, prediction, parameter) to the terms in `likelihood`."""
    formulas = (
        model.build_nll(_MEASUREMENT, _PREDICTION, _PARAMETER),
        model.build_residual(_MEASUREMENT, _PREDICTION, _PARAMETER),
        model.build_scale(_PREDICTION, _PARAMETER),
        model.build_step_weight(_MEASUREMENT, _PREDICTION, _PARAMETER),
        *model.build_fisher_information(_PREDICTION, _PARAMETER),
    )
    graph = ExpressionGraph({}, _INPUT_INDICES)
    outputs = graph.lower(map(sympify, formulas))
    return _load_kernel(graph, outputs + _differentiate_node(graph, outputs[0]))


@functools.lru_cache(maxsize=32)
def compile_censored_model(model: NoiseModel, side: int) -> codegen.KernelLibrary:
    """Return the same for a continuous measurement that is below (`side` -1) or above (1) a limit.

    The residual is the deviance residual, and the information that of a Gauss-Newton step on it. For the prediction,
    the observed information replaces that where it is larger.
    """
    graph = ExpressionGraph({}, _INPUT_INDICES)
    (nll_node,) = graph.lower([-sympify(model.build_log_tail(_MEASUREMENT, _PREDICTION, _PARAMETER, side))])
    derivatives = _differentiate_node(graph, nll_node)
    nodes = (nll_node, *derivatives, _differentiate_node(graph, derivatives[0])[0])
    nll, mean_slope, noise_slope, curvature = symbols = [Symbol(f"term{index}") for index in range(len(nodes))]
    for symbol, node in zip(symbols, nodes, strict=True):
        graph.define(symbol.name, node)

    def build_information(slope: Expr) -> Expr:
        return Piecewise((slope**2 / (2 * nll), nll > 1e-100), (0, True))

    weight = Max(build_information(mean_slope), curvature)
    scale = sympify(model.build_scale(_PREDICTION, _PARAMETER))
    formulas = (nll, side * sqrt(2 * Max(nll, 0)), scale, weight, weight, build_information(noise_slope))
    return _load_kernel(graph, graph.lower(formulas) + derivatives)


@functools.lru_cache(maxsize=32)
def compile_probability_ratio(model: NoiseModel) -> codegen.KernelLibrary:
    """Return a kernel for P(count + 1) / P(count), and its logarithm's derivatives by prediction and parameter."""
    graph, ratio = (
        ExpressionGraph({}, _INPUT_INDICES),
        model.build_probability_ratio(_MEASUREMENT, _PREDICTION, _PARAMETER),
    )
    ratio_node, log_node = graph.lower([ratio, log(ratio)])
    return _load_kernel(graph, [ratio_node, *_differentiate_node(graph, log_node)])


def supports_censoring(model: NoiseModel) -> bool:
    """Return whether `model` can score a censored row."""
    return model.is_discrete or model.build_log_tail(_MEASUREMENT, _PREDICTION, _PARAMETER, -1) is not None


def _differentiate_node(graph: ExpressionGraph, node: Node) -> list[Node]:
    (derivatives,) = graph.differentiate([node], ("prediction", "parameter"))
    return [derivatives.get(name, graph.zero) for name in ("prediction", "parameter")]


def _load_kernel(graph: ExpressionGraph, outputs: list[Node]) -> codegen.KernelLibrary:
    return codegen.load_kernels((codegen.generate_kernel(graph, outputs, _INPUT_INDICES),), hot=True)
