"""Reading BNGL and `.net` files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import groupby
from pathlib import Path

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.bngl.actions import parse_actions
from sbml_estimate.formats.bngl.blocks import ACTION_BLOCKS, Statement, parse_statements, read_source
from sbml_estimate.formats.bngl.generation import NetworkOptions, generate_net_text
from sbml_estimate.formats.bngl.net import NetReader
from sbml_estimate.model.model import OdeModel

_MODEL_BLOCKS = (
    *("parameters", "molecule types", "compartments", "species", "seed species", "observables", "functions"),
    *("energy patterns", "reaction rules", "population types", "population maps"),
)
_HINT = "If its rules build ever larger complexes, bound them with max_stoich or max_agg in generate_network."


def read_bionetgen_model(path: Path) -> tuple[OdeModel, list[str]]:
    """Return the model of a BNGL or `.net` file, and notes on the actions that were not executed."""
    location = str(path)
    statements = parse_statements(read_source(path), location)
    actions = parse_actions((statement for statement in statements if statement.block in ACTION_BLOCKS), location)
    statements = [statement for statement in statements if statement.block not in ACTION_BLOCKS]
    if not any(statement.block == "reactions" for statement in statements):
        if not any(statement.block == "reaction rules" for statement in statements):
            raise InputError(f"{location} has no block 'reaction rules' or 'reactions', so it has no equations.")
        text = _format_model(statements, actions.option_lines, location)
        net_text = generate_net_text(text, actions.network_options or NetworkOptions(), location, _HINT)
        # A generated network omits the compartments.
        statements = [
            *(statement for statement in statements if statement.block == "compartments"),
            *(entry for entry in parse_statements(net_text, location) if entry.block not in ("", "compartments")),
        ]
    return NetReader(statements, location).read_model(path.stem), actions.list_notes(path.name)


def _format_model(statements: Sequence[Statement], option_lines: Mapping[int, str], location: str) -> str:
    """Return BNGL with only `statements` and `option_lines`. Line numbers are kept for BioNetGen's error messages."""
    lines = dict(option_lines)
    for block, group in groupby(statements, lambda statement: statement.block):
        if block not in _MODEL_BLOCKS:
            raise UnsupportedError(f"{location}: the block '{block:.80}' is unknown. Use {', '.join(_MODEL_BLOCKS)}.")
        members = list(group)
        lines |= {statement.first_line: statement.text for statement in members}
        lines |= {members[0].first_line - 1: f"begin {block}", members[-1].last_line + 1: f"end {block}"}
    return "\n".join(lines.get(line_number, "") for line_number in range(1, max(lines) + 1))
