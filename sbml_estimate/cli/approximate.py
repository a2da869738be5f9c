"""sbml-estimate approximate"""

from __future__ import annotations

import argparse

from sbml_estimate.cli.s_system_output import add_output_arguments, run_and_save
from sbml_estimate.cli.value_arguments import parse_number, parse_numeric_assignments, parse_times


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file (SBML, .py, .bngl, .net, .ant, .cps, .omex)")
    parser.add_argument(
        "--at",
        action="append",
        default=[],
        metavar="POINT",
        help="steady-state, initial, a time, or NAME=VALUE for each variable to move (default: the first that suits)",
    )
    parser.add_argument(
        "--form",
        choices=("s-system", "gma"),
        default="s-system",
        help="two power laws per variable, or one per reaction (default: s-system)",
    )
    parser.add_argument(
        "--method",
        choices=("operating-point", "trajectory"),
        default="operating-point",
        help="match the fluxes at one point, or fit the model's trajectory (default: operating-point)",
    )
    parser.add_argument(
        "--times", metavar="START:END:COUNT | T1,T2,...", help="the times of the trajectory to compare with or fit"
    )
    add_output_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.approximate import approximate

    point, times = _parse_point(arguments.at), parse_times(arguments.times)
    run_and_save(
        arguments,
        lambda: approximate(arguments.model, at=point, form=arguments.form, method=arguments.method, times=times),
    )


def _parse_point(tokens: list[str]) -> dict[str, float] | float | str | None:
    if len(tokens) == 1 and "=" not in tokens[0]:
        return tokens[0] if tokens[0][:1].isalpha() else parse_number(tokens[0], "--at")
    return parse_numeric_assignments(tokens, "--at") or None
