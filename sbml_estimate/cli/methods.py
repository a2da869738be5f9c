"""sbml-estimate methods"""

from __future__ import annotations

import argparse
import textwrap
from typing import Any

from sbml_estimate.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", help="show only this method")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.methods import methods

    installed = methods()
    if arguments.name is not None and arguments.name not in installed:
        raise InputError(f"There is no method {arguments.name!r}. Choose from: {', '.join(installed)}.")
    for method in installed.values() if arguments.name is None else [installed[arguments.name]]:
        print(f"{method.name} ({method.package})")
        print(_wrap_indented(method.fault or method.purpose, 2))
        for option in method.options:
            print(f"  --option {option.name}={format_option_value(option.default)}")
            print(_wrap_indented(f"{option.doc} Takes {option.accepts}.".strip(), 6))
        print()


def _wrap_indented(text: str, indent: int) -> str:
    return textwrap.indent(textwrap.fill(text, 100 - indent, break_on_hyphens=False), " " * indent)


def format_option_value(value: Any) -> str:
    """Return `value` as `--option` takes it."""
    if isinstance(value, tuple):
        return ",".join(map(format_option_value, value))
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)
