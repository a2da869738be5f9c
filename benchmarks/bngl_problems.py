"""The rule-based problems of the PyBioNetFit benchmark: load time, chi2 at the published fit, and default fits.

python benchmarks/bngl_problems.py [egfr] [degranulation] [--seeds 1 2 3]
"""

import csv
import time

from corpus import CORPUS
from default_fit import create_parser, store_default_fits

import sbml_estimate as se

PUBLISHED_CHI2 = {"egfr": 15.2612, "degranulation": 1.03528}
TARGET_CHI2 = {"egfr": 15.32, "degranulation": 2.054}


def read_parameters(name):
    with (CORPUS / "bngl" / name / "parameters.tsv").open() as file:
        return list(csv.DictReader(file, delimiter="\t"))


def load_bngl_problem(name):
    """Return the `se.Problem` with the published bounds. Its start values are their geometric centres."""
    directory = CORPUS / "bngl" / name
    protocol = directory / "protocol.csv"
    return se.Problem(
        directory / "model.bngl",
        directory / "data.csv",
        {row["name"]: (float(row["lower"]), float(row["upper"]), "log") for row in read_parameters(name)},
        protocol=protocol if protocol.exists() else None,
    )


def read_published_fit(name):
    return {row["name"]: float(row["published_fit"]) for row in read_parameters(name)}


def main():
    parser = create_parser(__doc__)
    parser.add_argument("problems", nargs="*", default=list(PUBLISHED_CHI2))
    arguments = parser.parse_args()
    for name in arguments.problems:
        start = time.process_time()  # Excludes BioNetGen, which is a child process.
        problem = load_bngl_problem(name)
        seconds = time.process_time() - start
        score = problem.evaluate(read_published_fit(name))
        chi2 = score.chi2
        print(f"{name}: loaded in {seconds:.2f} CPU-s; chi2 {chi2:.6g}, published {PUBLISHED_CHI2[name]}", flush=True)
        store_default_fits(name, problem, score.objective + (TARGET_CHI2[name] - chi2) / 2, arguments)


if __name__ == "__main__":
    main()
