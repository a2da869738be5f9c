"""sbml-estimate sample DIR"""

import argparse

from sbml_estimate.cli.run_arguments import add_option_argument, add_run_arguments, get_run_settings, parse_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the --out directory of a fit; the draws are added to it")
    parser.add_argument("--draws", metavar="N", help="draws in each chain (default: until the chains converge)")
    add_option_argument(parser)
    add_run_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.result import load_result
    from sbml_estimate.api.sample import draw_posterior
    from sbml_estimate.estimation.runtime.settings import RunSettings
    from sbml_estimate.report.uncertainty_text import format_posterior

    if arguments.draws:
        arguments.option = [*arguments.option, f"draws={arguments.draws}"]
    options, result = parse_options(arguments), load_result(arguments.directory)
    settings = RunSettings(engine=result.engine, **get_run_settings(arguments))
    print(format_posterior(draw_posterior(result, options, settings)))
