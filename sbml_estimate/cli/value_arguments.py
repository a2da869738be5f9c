"""The arguments that hold times and numbers."""

from __future__ import annotations

import argparse
import math

from sbml_estimate import limits
from sbml_estimate.cli.run_arguments import parse_assignments
from sbml_estimate.errors import InputError


def add_times_argument(parser: argparse.ArgumentParser, default: str) -> None:
    """Add --times, whose help describes its `default`."""
    parser.add_argument(
        "--times",
        metavar="START:END:COUNT | T1,T2,...",
        help=f"the times; inf is the steady state (default: {default})",
    )


def parse_times(text: str | None) -> list[float] | None:
    """Return the times of --times, or None if it was not given."""
    if text is None:
        return None
    if ":" not in text:
        return [parse_number(part, "--times") for part in text.split(",")]
    numbers = [parse_number(part, "--times") for part in text.split(":")]
    if not (len(numbers) == 3 and numbers[0] < numbers[1] < math.inf and numbers[2] >= 2 and numbers[2] % 1 == 0):
        raise InputError(f"--times {text}: write a range as START:END:COUNT, such as 0:10:51, with 2 or more times.")
    start, end, count = numbers
    if count > limits.MAX_TABLE_ROWS:
        raise InputError(f"--times {text}: a table has at most {limits.MAX_TABLE_ROWS:,} rows. Ask for fewer times.")
    return [start + (end - start) * step / (count - 1) for step in range(int(count))]


def parse_number(text: str, error_context: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise InputError(f"{error_context}: {text!r} is not a number. Write one such as 0.5 or 1e-3.") from None


def parse_numeric_assignments(tokens: list[str], flag: str) -> dict[str, float]:
    """Return the numbers of the repeated NAME=VALUE option `flag` by name."""
    return {name: parse_number(text, f"{flag} {name}") for name, text in parse_assignments(tokens, flag).items()}
