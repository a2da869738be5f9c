"""sbml-estimate simulate-data"""

from __future__ import annotations

import argparse
from pathlib import Path

from sbml_estimate.cli.problem_arguments import add_problem_arguments, build_problem
from sbml_estimate.cli.value_arguments import parse_numeric_assignments


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "For a planned experiment, leave all measurement cells of DATA empty."
    add_problem_arguments(parser)
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a true value (default: the start value)"
    )
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the seed of the noise (default: 0)")
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the CSV table here instead of printing it")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.synthetic_data import simulate_data
    from sbml_estimate.formats.csv_text import get_delimiter
    from sbml_estimate.formats.output_files import write_file
    from sbml_estimate.formats.tables.writer import format_data_table

    values, problem = parse_numeric_assignments(arguments.set, "--set"), build_problem(arguments)
    simulated = simulate_data(problem, values, arguments.seed).core
    text = format_data_table(simulated, problem.table_data, get_delimiter(arguments.out))
    if arguments.out:
        write_file(arguments.out, text, arguments.overwrite, problem.model.inputs)
    else:
        print(text, end="")
