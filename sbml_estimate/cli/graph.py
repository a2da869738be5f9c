"""sbml-estimate graph"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

from sbml_estimate.cli.problem_arguments import add_problem_arguments, build_problem

_PROBLEM_SUFFIXES = (".yaml", ".yml", ".cps")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "A model alone gives its graph, uncut. A result directory gives the subsystems at the estimates."
    add_problem_arguments(parser)
    parser.add_argument(
        "--partition", action="append", default=[], metavar="A+B", help="keep these species in one subsystem"
    )
    parser.add_argument(
        "--out",
        metavar="PATH",
        help="a .png, .svg or .pdf for the drawing, or a directory for it and each subsystem's SBML",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that are already there")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.subsystems import graph

    path = Path(arguments.model)
    is_problem = arguments.data or path.suffix.lower() in _PROBLEM_SUFFIXES
    if not is_problem and path.suffix.lower() == ".omex":
        from sbml_estimate.formats.combine import contains_problem

        is_problem = contains_problem(path.expanduser())
    dependency_graph = graph(build_problem(arguments) if is_problem else path, ",".join(arguments.partition) or None)
    print(dependency_graph)
    if arguments.out is None:
        print("To draw it, add --out graph.png.", file=sys.stderr)
    else:
        dependency_graph.save(arguments.out, arguments.overwrite)
        print(f"Wrote {arguments.out}", file=sys.stderr)
