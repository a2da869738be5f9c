"""sbml-estimate identify"""

from __future__ import annotations

import argparse

from sbml_estimate.cli.run_arguments import (
    add_option_argument,
    add_run_arguments,
    get_run_settings,
    parse_assignments,
    parse_options,
)
from sbml_estimate.cli.s_system_output import add_output_arguments, run_and_save


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The options are those of the method alternating-regression, "
        "and search=sparsest-first|exhaustive|screened|none and max_orders=N."
    )
    parser.add_argument("data", metavar="DATA", help="a wide or long table of time series")
    parser.add_argument("--sheet", help="the sheet of a workbook")
    parser.add_argument("--slopes", metavar="TABLE", help="the time derivatives, laid out like DATA")
    parser.add_argument(
        "--independent", action="append", default=[], metavar="NAME", help="a variable that gets no equation"
    )
    parser.add_argument(
        "--order",
        action="append",
        default=[],
        metavar="NAME=LIMIT",
        help="limit an order to a number, +, -, free or LOW:HIGH, as in 'g[target,regulator]=-'",
    )
    for flag, must in (("--known", "must"), ("--forbidden", "must not")):
        edge = {"metavar": ("REGULATOR", "TARGET"), "help": f"an edge that the network {must} have"}
        parser.add_argument(flag, action="append", nargs=2, default=[], **edge)  # type: ignore[arg-type]
    add_option_argument(parser)
    add_output_arguments(parser)
    add_run_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.identify import identify
    from sbml_estimate.api.s_system import is_model_file

    keywords = {name: getattr(arguments, name) for name in ("independent", "known", "forbidden", "slopes", "sheet")}
    keywords |= {"orders": parse_assignments(arguments.order, "--order"), "options": parse_options(arguments)}
    if arguments.out and not is_model_file(arguments.out):
        keywords |= {"out": arguments.out, "overwrite": arguments.overwrite}
    run_and_save(arguments, lambda: identify(arguments.data, **keywords, **get_run_settings(arguments)))
