"""The arguments that state a problem, which several commands share."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING, Any

from sbml_estimate.cli.run_arguments import parse_assignments
from sbml_estimate.errors import InputError

if TYPE_CHECKING:
    from sbml_estimate.api.problem import Problem

_PARAMETER_OPTIONS = {
    "estimate": ("NAME[=LOW:HIGH]", "estimate this, in place of the default: the rate laws' constants, or '*'"),
    "fix": ("NAME[=VALUE]", "do not estimate this; a formula, such as 'kr=Kd*kf', ties it to others"),
    "start": ("NAME=VALUE", "a start value, in place of the model's"),
    "prior": ("NAME=KIND:A:B", "a prior, such as k1=log-normal:0:1 or n=uniform:1:4; NAME may be a formula"),
    "constraint": ("INEQUALITY", "keep this true, such as 'ka > CL / V' or '2 <= R0 <= 5'"),
}
_TABLE_OPTIONS = {
    "observable": ("NAME=FORMULA", "what a name in the data measures, such as 'total=A + 2*B'"),
    "scale": ("NAME", "this was measured up to an unknown factor, scale_NAME ('*': all)"),
    "offset": ("NAME", "this was measured with an unknown background, offset_NAME ('*': all)"),
    "noise": (
        "[NAME=]KIND",
        "normal, proportional, combined, log-normal, laplace, log-laplace, student-t, poisson or negative-binomial; "
        "an SD; or KIND:SD",
    ),
    "input": ("NAME=KIND", "this column drives a parameter or boundary species; KIND is step, linear or spline"),
    "rename": ("HEADER=NAME", "read a column as if it had another name"),
    "ignore": ("HEADER", "leave out a column, or a long table's observable"),
    "sheet": ("NAME", "a sheet to read from a workbook"),
}


def add_problem_arguments(parser: argparse.ArgumentParser) -> None:
    """Add MODEL DATA | PROBLEM, and the options that say what is measured and estimated."""
    parser.add_argument(
        "model",
        metavar="MODEL|PROBLEM",
        help="a model (SBML, .py, .bngl, .net, .ant, .cps, .omex); or, alone, a problem (PEtab .yaml, .cps, .omex)",
    )
    parser.add_argument("data", nargs="*", default=[], metavar="DATA", help="CSV, TSV or Excel tables, wide or long")
    parameters = parser.add_argument_group(
        "parameters",
        "Each option may be repeated. A_0 is an initial value, 'k@*' a separate k in each experiment, k@a,b one "
        "that experiments a and b share, and 'k@by(COLUMN)' one for each value in a column.",
    )
    tables = parser.add_argument_group("data tables")
    for group, options in ((parameters, _PARAMETER_OPTIONS), (tables, _TABLE_OPTIONS)):
        for name, (metavar, help_text) in options.items():
            group.add_argument(f"--{name}", action="append", default=[], metavar=metavar, help=help_text)
    tables.add_argument(
        "--preequilibrate",
        action="append",
        default=[],
        nargs="?",
        metavar="NAME=VALUE",
        help="start from the steady state at this value; alone, at the model's own values",
    )
    tables.add_argument("--protocol", metavar="FILE", help="a table of doses, infusions and wash-outs")
    tables.add_argument("--time", help="for a table without a time column: 0 for initial rates, or steady-state")
    tables.add_argument(
        "--time-origin", metavar="DATE", help="the date of time 0, or 'experiment' for each experiment's first date"
    )
    parser.add_argument("--run-scripts", action="store_true", help="let a PEtab problem run its PySB script")


def build_problem(arguments: argparse.Namespace) -> Problem:
    """Return the problem defined by the arguments of `add_problem_arguments`."""
    from sbml_estimate.api.problem import Problem, load_problem

    parameter_keywords: dict[str, Any] = {
        "estimate": _parse_optional_assignments(arguments.estimate, "--estimate") or None,
        "fix": _parse_optional_assignments(arguments.fix, "--fix"),
        "start": parse_assignments(arguments.start, "--start"),
        "priors": parse_assignments(arguments.prior, "--prior"),
        "constraints": arguments.constraint,
    }
    if not arguments.data:
        names = (*_TABLE_OPTIONS, "preequilibrate", "time", "time_origin", "protocol")
        if table_options := [name.replace("_", "-") for name in names if getattr(arguments, name)]:
            raise InputError(
                f"--{table_options[0]} is for a model with a data table. Give DATA, or edit {arguments.model}."
            )
        return load_problem(arguments.model, run_scripts=arguments.run_scripts, **parameter_keywords)
    baseline = parse_assignments([token for token in arguments.preequilibrate if token is not None], "--preequilibrate")
    if baseline and None in arguments.preequilibrate:
        raise InputError("--preequilibrate is given both alone and with values. Keep one of the two.")
    return Problem(
        arguments.model,
        arguments.data,
        observables=parse_assignments(arguments.observable, "--observable"),
        scale=arguments.scale,
        offset=arguments.offset,
        noise=parse_assignments([token if "=" in token else f"*={token}" for token in arguments.noise], "--noise"),
        preequilibrate=baseline or bool(arguments.preequilibrate),
        rename=parse_assignments(arguments.rename, "--rename"),
        ignore=arguments.ignore,
        sheet=arguments.sheet,
        protocol=arguments.protocol,
        inputs=parse_assignments(arguments.input, "--input"),
        time=arguments.time,
        time_origin=arguments.time_origin,
        **parameter_keywords,
    )


def _parse_optional_assignments(tokens: list[str], flag: str) -> dict[str, str | None]:
    """Return the values of a repeated NAME[=VALUE] option by name, in order, with None for an omitted value."""
    values = parse_assignments([token for token in tokens if "=" in token], flag)
    return {name: values.get(name) for name in (token.partition("=")[0].strip() for token in tokens)}
