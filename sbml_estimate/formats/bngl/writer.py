"""Writing fitted values into the parameters block of a BNGL or `.net` file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from sbml_estimate.errors import InputError
from sbml_estimate.formats.bngl.blocks import parse_statements, read_source, split_lines
from sbml_estimate.formats.bngl.net import PARAMETER
from sbml_estimate.text_formatting import format_list


def replace_parameter_values(source: Path, values: Mapping[str, float]) -> bytes:
    """Return the content of `source` with `values` in its parameters block. All other lines are unchanged."""
    text = read_source(source)
    lines = split_lines(text)
    missing = dict(values)
    for statement in parse_statements(text, str(source)):
        if statement.block == "parameters" and (match := PARAMETER.fullmatch(statement.text)) and match[1] in values:
            value = float(values[match[1]])
            missing.pop(match[1], None)
            start, stop = statement.first_line - 1, statement.last_line
            indent = lines[start].removesuffix(lines[start].lstrip())
            suffix = lines[stop - 1].removeprefix(lines[stop - 1].partition("#")[0].rstrip())
            line = f"{indent}{statement.text[: match.start(2)]}{value!r}{suffix}"
            lines[start:stop] = [line, *[""] * (stop - start - 1)]
    if missing:
        raise InputError(
            f"The parameters block of {source} does not define {format_list(missing)}. Give each estimated rate "
            "constant and seed amount a parameter, or use to_sbml."
        )
    return "".join(lines).encode(errors="surrogateescape")
