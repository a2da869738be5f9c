"""sbml-estimate export"""

from __future__ import annotations

import argparse
from pathlib import Path

from sbml_estimate.cli.problem_arguments import add_problem_arguments, build_problem
from sbml_estimate.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A result directory as PROBLEM exports its problem with the estimates as nominal values."
    add_problem_arguments(parser)
    parser.add_argument("--out", required=True, metavar="DIR", help="the directory for the PEtab files")
    parser.add_argument(
        "--petab-version", type=int, choices=(1, 2), help="by default 1, unless the problem needs what only 2 has"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace an earlier export in DIR")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.result import load_result

    if Path(arguments.model).is_dir():
        default_parser = argparse.ArgumentParser()
        add_problem_arguments(default_parser)
        if any(
            getattr(arguments, key) != value
            for key, value in vars(default_parser.parse_args(["--", arguments.model])).items()
        ):
            raise InputError(f"{arguments.model} is a fit, whose problem is fixed. Give no data or options with it.")
        export = load_result(arguments.model).to_petab
    else:
        export = build_problem(arguments).to_petab
    print(export(arguments.out, version=arguments.petab_version, overwrite=arguments.overwrite))
