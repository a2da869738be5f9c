"""BNGL actions, which are Perl calls. They are parsed as literals and never passed to BioNetGen."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.bngl.blocks import Statement
from sbml_estimate.formats.bngl.generation import NetworkOptions
from sbml_estimate.text_formatting import format_list

_CALL = re.compile(r"(?:\d+\s+)?(\w+)\s*\((.*)\)\s*;?")
_WORD = re.compile(r"[\w.+-]+", re.ASCII)
_LITERAL = rf"""(?:"[^"]*"|'[^']*'|{_WORD.pattern})"""
_PAIR = re.compile(rf"\s*({_LITERAL})\s*(?:=>|,)\s*({_LITERAL}|\{{[^{{}}]*\}})\s*(?:,|$)")
_OUTPUT_OPTIONS = ("overwrite", "prefix", "suffix", "print_iter", "verbose", "write", "continue")
_FORMAT_OPTIONS = ("TextSpecies", "TextReaction")
_MODEL_OPTIONS = ("SpeciesLabel", "NumberPerQuantityUnit", "MoleculesObservables", "SpeciesObservables")
_READ_ONLY_ACTION = re.compile(
    r"simulate\w*|parameter_scan|bifurcate|LinearParameterSensitivity|write\w+|to[A-Z]\w+|visualize|version|quit"
    r"|substanceUnits|setModelName|setOutputDir|(save|reset)(Concentrations|Parameters)"
)


@dataclass
class Actions:
    """What the actions of a file say about its model.

    Attributes:
        option_lines: Sanitized `setOption` calls by line number.
        skipped: The actions that would change the model, and are not executed.
    """

    network_options: NetworkOptions | None = None
    option_lines: dict[int, str] = field(default_factory=dict)
    skipped: list[Statement] = field(default_factory=list)

    def list_notes(self, file_name: str) -> list[str]:
        """Return a note that names the `skipped` actions, if any."""
        if not self.skipped:
            return []
        calls = format_list(dict.fromkeys(f"{statement.text.rstrip('; '):.80}" for statement in self.skipped))
        return [
            f"The actions of {file_name} are not executed, so these do not apply: {calls}. "
            "State such changes in the model's blocks, the data table or a protocol."
        ]


def parse_actions(statements: Iterable[Statement], location: str) -> Actions:
    """Return the options and skipped changes in the action `statements`."""
    actions = Actions()
    for statement in statements:
        context = f"{location}, line {statement.first_line}"
        if not (call := _CALL.fullmatch(statement.text)):
            raise InputError(
                f"{context}: '{statement.text:.80}' is neither an action nor inside a block. Start a comment with #, "
                "and end a continued line with a backslash."
            )
        name, arguments = call.groups()
        if name == "generate_network":
            options = _parse_network_options(arguments, f"{context}, generate_network")
            if actions.network_options not in (None, options):
                raise InputError(f"{context}: generate_network is called again with other options. Keep one call.")
            actions.network_options = options
        elif name == "setOption":
            pairs = _parse_pairs(arguments, f"{context}, setOption")
            words = [
                _validate_word(word, context) for key in _MODEL_OPTIONS if key in pairs for word in (key, pairs[key])
            ]
            if words:
                actions.option_lines[statement.first_line] = f"setOption({','.join(map(repr, words))})"
        elif name in ("readFile", "readModel", "readNetwork", "readSBML"):
            raise UnsupportedError(f"{context}: {name} is unsupported. Load that file itself, or paste its blocks in.")
        elif not _READ_ONLY_ACTION.fullmatch(name):
            actions.skipped.append(statement)
    return actions


def _parse_pairs(text: str, context: str) -> dict[str, Any]:
    """Return the Perl list or hash `text` as a dict of unquoted literals and nested dicts."""
    text = text.strip()
    if text.startswith("{") and text.endswith("}"):
        text = text[1:-1].strip()
    pairs: dict[str, Any] = {}
    offset = 0
    while offset < len(text):
        if not (pair := _PAIR.match(text, offset)):
            raise InputError(f"{context}: '{text[offset:]:.80}' is not name=>value. Write each value as a literal.")
        key, value = (token.strip("\"'") for token in pair.groups())
        pairs[key] = _parse_pairs(value, context) if value.startswith("{") else value
        offset = pair.end()
    return pairs


def _parse_network_options(arguments: str, context: str) -> NetworkOptions:
    options: dict[str, Any] = {}
    for key, value in _parse_pairs(arguments, context).items():
        if key in ("max_iter", "max_agg", "check_iso"):
            options[key] = _parse_count(value, f"{context}: {key}")
        elif key == "max_stoich" and isinstance(value, dict):
            options[key] = {
                _validate_word(molecule, context): _parse_count(count, f"{context}: max_stoich of {molecule}")
                for molecule, count in value.items()
                if count != "unlimited"
            }
        elif key not in (*_OUTPUT_OPTIONS, *_FORMAT_OPTIONS):
            raise InputError(
                f"{context}: {key}=>{value} is invalid. Use max_iter=>N, max_agg=>N, max_stoich=>{{A=>N}} or check_iso."
            )
    return NetworkOptions(**options)


def _validate_word(value: Any, context: str) -> str:
    """Return `value` if it is a name or a number, which is safe inside a Perl string."""
    if not (isinstance(value, str) and _WORD.fullmatch(value)):
        raise InputError(f"{context}: expected a name or a number, got {value!r:.80}.")
    return value


def _parse_count(value: Any, context: str) -> int:
    try:
        if (count := int(float(value))) >= 0:
            return count
    except (TypeError, ValueError, OverflowError):
        pass
    raise InputError(f"{context} must be a non-negative integer, got {value!r}.")
