"""sbml-estimate resume"""

from __future__ import annotations

import argparse
from pathlib import Path

from sbml_estimate.cli.fit import print_result
from sbml_estimate.cli.run_arguments import add_run_arguments, get_run_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", type=Path, metavar="DIR", help="the directory of an unfinished run")
    add_run_arguments(parser, seed=False)


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.result import Result
    from sbml_estimate.api.resume import resume

    result = resume(arguments.directory, **get_run_settings(arguments))
    if isinstance(result, Result):
        print_result(result)
    else:
        print(result)
