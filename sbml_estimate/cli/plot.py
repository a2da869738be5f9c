"""sbml-estimate plot DIR --out FILE"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the --out directory of fit")
    parser.add_argument("--out", metavar="FILE", required=True, help="a .png, .svg or .pdf file")
    parser.add_argument("--x", metavar="NAME", help="the x axis: time, or a column or quantity such as a dose")
    parser.add_argument("--by", metavar="COLUMN", help="a panel for each value in this column, or for each experiment")
    parser.add_argument("--observable", action="append", metavar="NAME", help="plot only this; may be repeated")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.plots import plot_fit, write_figure
    from sbml_estimate.api.result import load_result

    result = load_result(arguments.directory)
    figure = plot_fit(result, arguments.observable, x=arguments.x, by=arguments.by)
    print(write_figure(result, figure, arguments.out, arguments.overwrite))
