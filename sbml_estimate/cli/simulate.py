"""sbml-estimate simulate"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from sbml_estimate.cli.value_arguments import add_times_argument, parse_numeric_assignments, parse_times
from sbml_estimate.engine.registry import list_engine_choices

if TYPE_CHECKING:
    from sbml_estimate.problem.problem import Problem


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a model file (SBML, .py, .bngl, .net, .ant, .cps, .omex), or a result directory"
    )
    add_times_argument(parser, "101 times over the first 100 time units")
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="change a constant, or an initial value (A_0)"
    )
    parser.add_argument(
        "--select", action="append", metavar="NAME", help="a name or formula to report (default: the species)"
    )
    parser.add_argument("--protocol", type=Path, metavar="FILE", help="a table of doses, infusions and wash-outs")
    parser.add_argument(
        "--engine", choices=list_engine_choices(), default="roadrunner", help="the simulator (default: roadrunner)"
    )
    parser.add_argument("--out", type=Path, metavar="FILE", help="write the CSV table here instead of printing it")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.cli.table_output import write_table

    times, values = parse_times(arguments.times), parse_numeric_assignments(arguments.set, "--set")
    if Path(arguments.model).is_dir():
        from sbml_estimate.api.result import load_result

        result = load_result(arguments.model)
        model, notes = result.model, _describe_omitted_conditions(result.core.problem)
    else:
        from sbml_estimate.api.model import load_model

        model = load_model(arguments.model)
        notes = list(model.notes)
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)
    times = times or [model.core.initial_time + step for step in range(101)]
    table = model.simulate(times, values, arguments.select, arguments.engine, protocol=arguments.protocol)
    write_table(table, arguments, model.inputs)


def _describe_omitted_conditions(problem: Problem) -> list[str]:
    """Return a note if the experiments of `problem` change the model, which `simulate` does not."""
    if not any(
        experiment.actions
        or experiment.inputs
        or any(period.changes or period.start < 0 for period in experiment.periods)
        for experiment in problem.experiments
    ):
        return []
    return [
        "This is the model alone, without the values, doses and pre-equilibration of the fit's experiments. "
        "`sbml-estimate predict` simulates those."
    ]
