"""The output that `identify` and `approximate` share."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sbml_estimate.api.s_system import SSystem


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    """Add --out and --overwrite."""
    parser.add_argument(
        "--out",
        type=Path,
        metavar="PATH",
        help="a directory for the report, tables and models, or a .xml (SBML) or .py (PySB) file for the model alone",
    )
    parser.add_argument("--overwrite", action="store_true", help="replace files that are already there")


def run_and_save(arguments: argparse.Namespace, compute_system: Callable[[], SSystem]) -> None:
    """Check the `--out` path before calling `compute_system`, then save the system if it is unsaved, and print it."""
    from sbml_estimate.api.s_system import check_output

    if arguments.out:
        sources = (getattr(arguments, name, None) for name in ("data", "slopes", "model"))
        check_output(arguments.out, arguments.overwrite, [Path(source) for source in sources if source])
    system = compute_system()
    try:
        if arguments.out and system.folder is None:
            system.save(arguments.out, arguments.overwrite)
    finally:
        print(system, flush=True)
    print(f"\nWrote {arguments.out}" if arguments.out else "\nTo keep it, add --out DIR.", file=sys.stderr)
    if system.folder and system.ending == "interrupted":
        print(f"Continue with: sbml-estimate resume {system.folder}", file=sys.stderr)
