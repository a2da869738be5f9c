"""The sbml-estimate command.

Each command is the module of its name, with `add_arguments(parser)` and `run_command(arguments)`, which may return an
exit status. Only the selected one is imported, and it imports `api` lazily, so that `--help` is fast.
"""

from __future__ import annotations

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from types import ModuleType
from typing import NoReturn

import sbml_estimate
from sbml_estimate.analysis.registry import ANALYSES
from sbml_estimate.errors import InputError

_COMMANDS = {
    "fit": "Estimate a model's parameters from data.",
    "check": "Show how a model and its data are understood, before a fit.",
    "graph": "Print and draw which species need which, and the subsystems that the data split them into.",
    "simulate": "Simulate a model and print its time course.",
    "simulate-data": "Replace a problem's data by values drawn from its noise model.",
    "predict": "Predict a result's curves with confidence bands, for its experiments or a new condition.",
    "advise": "Rank the further measurements that would shorten a result's intervals most.",
    "approximate": "Replace a model's rate laws by power laws: an S-system, or generalised mass action.",
    "identify": "Find the network and the parameters of an S-system from time series alone.",
    "plot": "Draw a result's fit against its data, by time or by dose, with a panel for each group.",
    "report": "Write a result's HTML report again.",
    "resume": "Resume an interrupted run.",
    "export": "Write a problem, or the result of a fit, as PEtab.",
    "methods": "List the installed estimators and their options.",
}


def list_commands() -> dict[str, str]:
    """Return the description of each command by name, including those of the registered analyses."""
    return _COMMANDS | {name: entry.description for name, entry in ANALYSES.items()}


def import_command(name: str) -> ModuleType:
    """Return the module of the command `name`."""
    return import_module(ANALYSES[name].command_module if name in ANALYSES else f"{__name__}.{name.replace('-', '_')}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. The status is 0 for a result, 2 for bad input and 1 for anything else."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else list(argv))
    if argv is None:
        _prepare_process()
    try:
        status = arguments.run_command(arguments) or 0
        sys.stdout.flush()
    except InputError as error:
        return _report_error(f"error: {error}", 2)
    except BrokenPipeError:
        # The reader, such as `head`, closed the pipe. The flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        return _report_error(f"error: {error}", 1)
    except KeyboardInterrupt:
        return _report_error("interrupted", 1)
    return status


def run_program() -> NoReturn:
    """Run the command in `sys.argv`, and exit after the `atexit` handlers.

    A normal exit would free every object, and first wait for libRoadRunner to load a model that is no longer needed.
    """
    status = main()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)


def _prepare_process() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A terminal may lack the letters of a user's names.
    warnings.formatwarning = lambda message, *_, **__: f"sbml-estimate: warning: {message}\n"
    # Garbage collection during library imports otherwise takes a quarter of a small fit's time.
    gc.set_threshold(100_000)
    # An idle OpenBLAS thread spins for 2 ** this many cycles, from its start on. The default is about 0.1 s.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")


class _Parser(argparse.ArgumentParser):
    """An argument parser that reports an error in one line, without the usage text."""

    def error(self, message: str) -> NoReturn:
        sys.exit(_report_error(f"error: {message}. See `{self.prog} --help`.", 2))


def parse_arguments(tokens: list[str]) -> argparse.Namespace:
    """Return the parsed `tokens`, with the command's function as `run_command`."""
    parser = _Parser(prog="sbml-estimate", description=sbml_estimate.__doc__)
    version = sbml_estimate.__version__ if "--version" in tokens else ""
    parser.add_argument("--version", action="version", version=f"%(prog)s {version}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    descriptions = list_commands()
    parsers = {name: commands.add_parser(name, help=text, description=text) for name, text in descriptions.items()}
    if not tokens:
        parser.exit(2, parser.format_help())
    if tokens[0] not in descriptions:
        parser.parse_args(tokens[:1])  # Ends with the help, the version or an error.
    name, command = tokens[0], parsers[tokens[0]]
    module = import_command(name)
    module.add_arguments(command)
    command.set_defaults(run_command=module.run_command)
    # A table may follow an option, but the k2 of `--estimate k1 k2` is no table.
    arguments, extras = command.parse_known_args(tokens[1:])
    if unexpected := [token for token in extras if not os.path.exists(token)]:
        hint = (
            "" if unexpected[0].startswith("-") else ". It is no file, and an option is repeated for each of its values"
        )
        command.error(f"unexpected argument {unexpected[0]}{hint}")
    return command.parse_intermixed_args(tokens[1:]) if extras else arguments


def _report_error(message: str, status: int) -> int:
    print(f"sbml-estimate: {message}", file=sys.stderr)
    return status
