"""A PySB model's reaction network."""

from __future__ import annotations

import ast
import copy
import re
import sys
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from sbml_estimate.errors import InputError
from sbml_estimate.formats.bngl.blocks import Statement, parse_statements
from sbml_estimate.formats.bngl.generation import NetworkOptions, generate_net_text
from sbml_estimate.model.network import check_network_size

_REACTIONS = re.compile(r"^begin reactions\s(.*?)^end reactions", re.MULTILINE | re.DOTALL)
_HINT = (
    "If its rules build ever larger complexes, bound them with "
    "pysb.bng.generate_equations(model, max_agg=...) before it is loaded."
)


def generate_network(model: Any, location: str) -> tuple[Any, list[Statement]]:
    """Return `model` with its species generated, and the reactions of the `.net` file that `model.reactions` lacks.

    The user's model is not changed. Equations that it already has are used, unless it has compartments: PySB keeps
    only the value of a volume factor such as `1/V`, which would hide the volumes from a fit.
    """
    if model.reactions and not model.compartments:
        check_network_size(len(model.species), len(model.reactions), location)
        return model, []
    if not model.rules:
        raise InputError(f"{location} has no rules, so it has no equations. Add a Rule.")
    from pysb.bng import load_equations

    _repair_sympy_parser()
    model = copy.deepcopy(model)
    model.reset_equations()
    text = generate_net_text(_format_bngl(model, location), NetworkOptions(), location, _HINT)
    block = _REACTIONS.search(text)
    reactions = parse_statements(block[1], location) if block else []
    with tempfile.TemporaryDirectory() as directory:
        # PySB takes about a millisecond for each reaction, so it reads only the other blocks.
        path = Path(directory, "model.net")
        path.write_text(_REACTIONS.sub("begin reactions\nend reactions", text), encoding="utf-8", newline="")
        try:
            load_equations(model, path)
        except Exception as error:
            raise InputError(f"{location}: PySB cannot make equations of its network ({error!r}).") from error
    check_network_size(len(model.species), len(reactions), location)
    return model, reactions


def _repair_sympy_parser() -> None:
    """PySB requires SymPy before 1.12, whose parser uses two classes that Python 3.14 has removed from `ast`."""
    if sys.version_info >= (3, 14):
        from sympy.parsing import sympy_parser

        classes = {"Num": ast.Constant, "NameConstant": lambda value, ctx: ast.Constant(value)}
        sympy_parser.ast = SimpleNamespace(**vars(ast), **classes)


def _format_bngl(model: Any, location: str) -> str:
    from pysb.generator.bng import BngGenerator

    try:
        with warnings.catch_warnings(action="ignore"):
            return str(BngGenerator(model).get_content())
    except (NotImplementedError, ValueError) as error:
        raise InputError(f"{location}: PySB cannot pass it to BioNetGen: {error}") from error
