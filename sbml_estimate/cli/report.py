"""sbml-estimate report DIR"""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the --out directory of fit, identify or approximate")
    parser.add_argument("--out", metavar="FILE", help="where to write the page (default: DIR/report.html)")
    parser.add_argument("--overwrite", action="store_true", help="replace FILE if it exists")


def run_command(arguments: argparse.Namespace) -> None:
    from sbml_estimate.api.plots import write_report
    from sbml_estimate.api.result import load_result
    from sbml_estimate.api.resume import holds_s_system
    from sbml_estimate.formats.atomic import as_path

    if holds_s_system(directory := as_path(arguments.directory)):
        from sbml_estimate.api.s_system import write_saved_report

        print(write_saved_report(directory, arguments.out, arguments.overwrite))
    else:
        print(write_report(load_result(arguments.directory), arguments.out, arguments.overwrite))
