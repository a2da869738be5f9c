"""The arguments that `predict` and `advise` share: quantities, times and conditions."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

from sbml_estimate.cli.value_arguments import add_times_argument, parse_numeric_assignments, parse_times
from sbml_estimate.errors import InputError


def add_prediction_arguments(parser: argparse.ArgumentParser, default_quantities: str, default_times: str) -> None:
    """Add DIR, --select, --times, --experiment, --set, --base and --protocol."""
    parser.add_argument("directory", metavar="DIR", help="the --out directory of a fit")
    parser.add_argument(
        "--select", action="append", metavar="NAME", help=f"a name or formula (default: {default_quantities})"
    )
    add_times_argument(parser, default_times)
    parser.add_argument(
        "--experiment", action="append", default=[], metavar="NAME", help="a fitted experiment (default: all)"
    )
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a constant, an initial value (A_0) or a value before time 0 (k_pre); together, one new condition",
    )
    parser.add_argument("--base", metavar="NAME", help="the experiment that a new condition starts from")
    parser.add_argument("--protocol", type=Path, metavar="FILE", help="doses, in place of the experiments' own")


def get_prediction_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the API keyword arguments for the options of `add_prediction_arguments`."""
    conditions: dict[str, Any] = dict.fromkeys(arguments.experiment)
    if values := parse_numeric_assignments(arguments.set, "--set"):
        conditions[", ".join(f"{name} = {value:g}" for name, value in values.items())] = values
    elif arguments.base and not arguments.protocol:
        raise InputError("--base is for a new condition. Add --set, or select a fitted one with --experiment.")
    return {
        "select": arguments.select,
        "times": parse_times(arguments.times),
        "conditions": conditions or None,
        "base": arguments.base,
        "protocol": arguments.protocol,
    }
