"""sbml-estimate advise DIR"""

import argparse

from sbml_estimate.cli.prediction_arguments import add_prediction_arguments, get_prediction_keywords
from sbml_estimate.cli.value_arguments import parse_numeric_assignments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_prediction_arguments(parser, "the observables and species", "the times of the data")
    parser.add_argument("--count", type=int, default=10, metavar="N", help="how many measurements (default: 10)")
    parser.add_argument(
        "--parameter", action="append", metavar="NAME", help="shorten this interval (default: those not determined)"
    )
    parser.add_argument(
        "--sd", action="append", default=[], metavar="NAME=VALUE", help="a quantity's noise level (default: the data's)"
    )


def run_command(arguments: argparse.Namespace) -> None:
    import sbml_estimate as se

    keywords = get_prediction_keywords(arguments) | {"sd": parse_numeric_assignments(arguments.sd, "--sd")}
    result = se.load_result(arguments.directory)
    table = se.advise(result, count=arguments.count, parameters=arguments.parameter, **keywords)
    formatters = {"time": "{:g}".format, "sd": "{:.3g}".format, "narrowing": "{:.1%}".format}
    if len(table):
        print(table.to_string(index=False, formatters=formatters))
    else:
        print("None of these measurements shortens an interval. Offer others with --select, --times or --set.")
