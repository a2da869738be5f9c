"""The arguments that every long-running command shares."""

from __future__ import annotations

import argparse
from typing import Any

from sbml_estimate.errors import InputError


def add_run_arguments(parser: argparse.ArgumentParser, seed: bool = True) -> None:
    """Add --seed, --workers, --time-limit, --scheduler and --quiet."""
    group = parser.add_argument_group("running")
    if seed:
        parser.add_argument("--seed", type=int, default=0, metavar="N", help="the random seed (default: 0)")
    group.add_argument("--workers", type=int, metavar="N", help="how many cores to use (default: all)")
    group.add_argument("--time-limit", type=float, metavar="S", help="finish in about this many seconds")
    group.add_argument("--scheduler", metavar="ADDRESS", help="distribute the tasks over this Dask cluster")
    group.add_argument("--quiet", action="store_true", help="show no progress")


def get_run_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the API keyword arguments for the options of `add_run_arguments`."""
    seed = {"seed": arguments.seed} if "seed" in arguments else {}
    return seed | {
        "workers": arguments.workers,
        "time_limit": arguments.time_limit,
        "client": arguments.scheduler,
        "progress": not arguments.quiet,
    }


def add_option_argument(parser: argparse.ArgumentParser) -> None:
    """Add --option NAME=VALUE."""
    parser.add_argument(
        "--option", action="append", default=[], metavar="NAME=VALUE", help="an option of the method; see `methods`"
    )


def parse_options(arguments: argparse.Namespace) -> dict[str, str]:
    """Return the values of --option by name, as strings."""
    return parse_assignments(arguments.option, "--option")


def parse_assignments(tokens: list[str], flag: str) -> dict[str, str]:
    """Return the values of the repeated NAME=VALUE option `flag` by name."""
    values = {}
    for token in tokens:
        name, equals, value = (part.strip() for part in token.partition("="))
        if not (name and equals):
            raise InputError(f"{flag} {token}: write it as NAME=VALUE.")
        if name in values:
            raise InputError(f"{flag} sets {name} twice. Keep one of them.")
        values[name] = value
    return values
