"""sbml-estimate fit"""

from __future__ import annotations

import argparse
import itertools
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from sbml_estimate.cli.problem_arguments import add_problem_arguments, build_problem
from sbml_estimate.cli.run_arguments import add_option_argument, add_run_arguments, get_run_settings, parse_options
from sbml_estimate.engine.registry import list_engine_choices

if TYPE_CHECKING:
    from sbml_estimate.api.result import Result


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_problem_arguments(parser)
    parser.add_argument("--method", default="auto", metavar="M", help="an estimator; see `methods` (default: auto)")
    add_option_argument(parser)
    parser.add_argument("--engine", choices=list_engine_choices(), default="auto", help="the engine of the search")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the result directory (default: a new fit-N here)")
    parser.add_argument("--overwrite", action="store_true", help="replace the result that DIR holds")
    add_run_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.estimation.runtime.settings import RunSettings
    from sbml_estimate.report.rendering import use_plot_workers

    # The workers import Matplotlib during this process's own imports.
    with use_plot_workers(RunSettings(workers=arguments.workers).thread_count):
        _run_fit(arguments)


def _run_fit(arguments: argparse.Namespace) -> None:
    from sbml_estimate import fit
    from sbml_estimate.api.fit import SaveError

    problem, options, settings = build_problem(arguments), parse_options(arguments), get_run_settings(arguments)
    with nullcontext(arguments.out) if arguments.out else _create_output_directory() as out:
        settings |= {"engine": arguments.engine, "out": out, "overwrite": arguments.overwrite}
        try:
            result = fit(problem, arguments.method, options, **settings)
        except SaveError as error:
            print(error.result)
            raise
    print_result(result)


def print_result(result: Result) -> None:
    """Print a saved result and its directory."""
    print(result, flush=True)
    print(f"\nSaved in {result.folder}; open {Path(result.folder or '', 'report.html')}", file=sys.stderr)
    if result.ending == "interrupted":
        print(f"Continue with: sbml-estimate resume {result.folder}", file=sys.stderr)


@contextmanager
def _create_output_directory() -> Iterator[Path]:
    """Create and yield the first unused fit-N. `mkdir` is atomic, so concurrent fits get distinct directories."""
    from sbml_estimate.formats.atomic import translate_write_errors
    from sbml_estimate.formats.output_files import remove_empty_directory

    for number in itertools.count(1):
        directory = Path(f"fit-{number}")
        with translate_write_errors(directory), suppress(FileExistsError):
            directory.mkdir()
            break
    try:
        yield directory
    finally:
        remove_empty_directory(directory)
