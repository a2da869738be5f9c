"""The CSV output of `simulate` and `predict`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from sbml_estimate.formats.csv_text import format_csv, get_delimiter
from sbml_estimate.formats.output_files import Inputs, write_file

if TYPE_CHECKING:
    import pandas as pd


def write_table(table: pd.DataFrame, arguments: argparse.Namespace, inputs: Inputs) -> None:
    """Print `table` as CSV, or write it to --out, which must be none of `inputs` and not the --protocol file."""
    text = format_csv(list(table.columns), table.to_numpy().tolist(), get_delimiter(arguments.out))
    if arguments.out:
        inputs = (*inputs, arguments.protocol.resolve()) if arguments.protocol else inputs
        write_file(arguments.out, text, arguments.overwrite, inputs)
    else:
        print(text, end="")
