"""sbml-estimate check"""

from __future__ import annotations

import argparse

from sbml_estimate.cli.problem_arguments import add_problem_arguments, build_problem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--all", action="store_true", help="print long tables in full")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.check import check

    diagnostics = check(build_problem(arguments))
    print(diagnostics.format_text(None) if arguments.all else diagnostics)
