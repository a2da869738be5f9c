"""sbml-estimate profile DIR"""

import argparse
import warnings

from sbml_estimate.cli.run_arguments import add_run_arguments, get_run_settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the --out directory of a fit; the profiles are added to it")
    parser.add_argument("--parameter", action="append", metavar="NAME", help="profile only this one; may be repeated")
    parser.add_argument("--level", type=float, default=0.95, help="the confidence level (default: 0.95)")
    add_run_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.profile import BetterFitWarning, profile
    from sbml_estimate.api.result import load_result

    # The table's notes say the same.
    warnings.simplefilter("ignore", BetterFitWarning)
    result = load_result(arguments.directory)
    print(profile(result, arguments.parameter, level=arguments.level, **get_run_settings(arguments)))
