"""sbml-estimate predict DIR"""

import argparse
from pathlib import Path

from sbml_estimate.cli.prediction_arguments import add_prediction_arguments, get_prediction_keywords


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_prediction_arguments(parser, "the measured observables", "a fine grid over the measured times")
    parser.add_argument("--level", type=float, default=0.95, help="the confidence level (default: 0.95)")
    parser.add_argument("--posterior", action="store_true", help="take the bands from the draws of `sample`")
    parser.add_argument(
        "--time-limit", type=float, default=60, metavar="S", help="CPU seconds for the bands (default: 60)"
    )
    parser.add_argument(
        "--out", type=Path, metavar="FILE", help="write the table here, or its plot to a .png, .svg or .pdf file"
    )
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run_command(arguments: argparse.Namespace) -> None:
    import sbml_estimate as se
    from sbml_estimate.api.plots import write_figure
    from sbml_estimate.api.result import get_protected_files
    from sbml_estimate.cli.table_output import write_table
    from sbml_estimate.report.style import IMAGE_SUFFIXES

    keywords, result = get_prediction_keywords(arguments), se.load_result(arguments.directory)
    keywords |= {"level": arguments.level, "time_limit": arguments.time_limit}
    bands = se.predict(result, samples=se.load_samples(result) if arguments.posterior else None, **keywords)
    if arguments.out and arguments.out.suffix.lower() in IMAGE_SUFFIXES:
        write_figure(result, se.plot_bands(bands), arguments.out, arguments.overwrite)
    else:
        write_table(bands, arguments, get_protected_files(result))
