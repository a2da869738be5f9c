"""The SBML that libRoadRunner is given, with workarounds for its incorrect functions."""

from __future__ import annotations

import math
from dataclasses import replace

import symengine

from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.model.sbml.writer import write_sbml


def _format_stirling(x: str) -> str:
    """Return the factorial of a number above -1: Stirling's series at a number ten larger, divided down again."""
    z = f"({x} + 11)"
    series = f"1 / (12 * {z}) - 1 / (360 * {z}^3) + 1 / (1260 * {z}^5) - 1 / (1680 * {z}^7) + 1 / (1188 * {z}^9)"
    steps = " * ".join(f"({x} + {k})" for k in range(1, 11))
    return f"exp(({z} - 0.5) * ln({z}) - {z} + {series} + ln(sqrt(2 * pi) / ({steps})))"


_ROUNDED = f"piecewise(NaN, x < 0, floor({_format_stirling('x')} + 0.5))"
_REFLECTED = f"pi / (sin(pi * (x + 1)) * {_format_stirling('-x - 1')})"

# Its comparisons hold where a side is NaN. Its factorial is wrong for fractions, and crashes on a negative number.
_FUNCTIONS = {
    "lt": "lambda(x, y, !(x >= y))",
    "leq": "lambda(x, y, !(x > y))",
    "eq": "lambda(x, y, !(x != y))",
    "factorial": f"lambda(x, piecewise({_ROUNDED}, x == floor(x), {_REFLECTED}, x < -1, {_format_stirling('x')}))",
}


def write_roadrunner_sbml(model: OdeModel) -> str:
    """Return the model, with a `piecewise` that changes wherever a `floor` or `ceiling` in its rates does.

    libRoadRunner restarts where a `piecewise` changes. At other jumps CVODE may take its Jacobian across the jump, and
    then continue with the old rate.
    """
    formulas = [*model.rates.values(), *(model.rules[id_] for id_ in model.list_rules(model.rates.values()))]
    levels = {step.args[0] for formula in formulas for step in formula.atoms(symengine.floor, symengine.ceiling)}
    parities = {
        f"parity({k})": symengine.Piecewise((1, symengine.sin(math.pi * level) > 0), (0, True))
        for k, level in enumerate(sorted(levels, key=hash))
        if level.free_symbols
    }
    return write_sbml(replace(model, rules={**model.rules, **parities}), _FUNCTIONS)


def clamp_power_bases(model: OdeModel, clamp_width: float) -> OdeModel:
    """Return the model, with a base that is at most `clamp_width` below zero taken as zero in each power that may
    be fractional.
    """

    def clamp_bases(formula: Expr) -> Expr:
        powers = {}
        for power in formula.atoms(symengine.Pow):
            base, exponent = power.args
            if base.free_symbols and not (exponent.is_Number and float(exponent).is_integer()):
                base = clamp_bases(base)
                powers[power] = (base - symengine.Max(-clamp_width, symengine.Min(base, 0))) ** exponent
        return formula.xreplace(powers)

    rates, rules = ({id_: clamp_bases(formula) for id_, formula in part.items()} for part in (model.rates, model.rules))
    return replace(model, rates=rates, rules=rules)
