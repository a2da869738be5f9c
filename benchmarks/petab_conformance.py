"""PEtab: the test suite, the published problems' likelihoods, and export, on both engines.

python benchmarks/petab_conformance.py [suite] [values] [export] [--only Boehm Raia]
"""

import argparse
import csv
import logging
import tempfile

import numpy as np
import yaml
from corpus import CORPUS

import sbml_estimate as se
from sbml_estimate.problem.objective import Objective

ENGINES = ("compiled", "roadrunner")


def read_tsv(path):
    with path.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def load_published_problems(selection):
    for row in read_tsv(CORPUS / "petab-benchmarks" / "reference.tsv"):
        name = row["problem"]
        if not selection or any(part in name for part in selection):
            yield name, se.load_problem(CORPUS / "petab-benchmarks" / name / f"{name}.yaml"), row


def find_case_mismatches(path, engine):
    """Return the values that differ from the case's solution file by more than its tolerances."""
    expected = yaml.safe_load(path.with_name(f"{path.stem}_solution.yaml").read_text())
    objective = Objective(se.load_problem(path).core, engine)
    nominal = objective.transform.to_search(np.array([parameter.value for parameter in objective.problem.parameters]))
    score = objective.score(None)
    rows = [row for name in expected["simulation_files"] for row in read_tsv(path.with_name(name))]
    simulations = np.array([float(row["simulation"]) for row in rows])
    errors = {
        "llh": abs(-score.nll - expected["llh"]) / expected["tol_llh"],
        "chi2": abs(score.chi2 - expected["chi2"]) / expected["tol_chi2"],
        "simulations": np.abs(objective.predict(nominal).mean - simulations).max() / expected["tol_simulations"],
        "posterior": abs(-score.objective - expected.get("unnorm_log_posterior", expected["llh"]))
        / expected["tol_llh"],
    }
    return [name for name, error in errors.items() if not error <= 1]


def check_suite(_):
    cases = sorted((CORPUS / "petab-test-suite").glob("v*/*/_????.yaml"))
    for engine in ENGINES:
        passed = 0
        for path in cases:
            try:
                mismatches = find_case_mismatches(path, engine)
            except se.InputError as error:
                mismatches = [str(error)]
            passed += not mismatches
            if mismatches:
                print(f"  {path.parent.parent.name}/{path.parent.name} on {engine}: {', '.join(mismatches)}")
        print(f"Test suite on {engine}: {passed} of {len(cases)} pass")


def check_values(selection):
    print("Errors at the nominal values, as shares of 0.02 + 1e-5 relative (nll, objective)")
    passed = []
    for name, problem, reference in load_published_problems(selection):
        line, fractions = f"  {name:28}", []
        for engine in ENGINES:
            score = problem.evaluate(engine=engine)
            pairs = (score.nll, reference["nll_at_nominal"]), (score.objective, reference["objective_at_nominal"])
            fractions += [
                abs(own_result - float(peer_result)) / (0.02 + 1e-5 * abs(float(peer_result)))
                for own_result, peer_result in pairs
            ]
            line += f"  {engine} {fractions[-2]:.3f} {fractions[-1]:.3f}"
        passed.append(max(fractions) <= 1)
        print(line + ("" if passed[-1] else "  MISS"), flush=True)
    print(f"Published values: {sum(passed)} of {len(passed)} match on both engines")


def is_valid(path, version):
    import petab.v1
    import petab.v2

    logging.getLogger("petab").setLevel(logging.ERROR)
    if version == 1:
        return not petab.v1.lint_problem(petab.v1.Problem.from_yaml(path))
    return not petab.v2.Problem.from_yaml(path).validate().has_errors()


def check_export(selection):
    problems = [(name, problem, (1, 2)) for name, problem, _ in load_published_problems(selection)]
    if not selection:
        cases = sorted((CORPUS / "petab-test-suite").glob("v*/*/_????.yaml")) + sorted(CORPUS.glob("copasi/*/*.cps"))
        problems += [(path.relative_to(CORPUS), se.load_problem(path), (None, 2)) for path in cases]
    passed = []
    for name, problem, versions in problems:
        nll = problem.evaluate(engine="roadrunner").nll
        for version in versions:
            with tempfile.TemporaryDirectory() as directory:
                path = problem.to_petab(directory, version=version)
                error = abs(se.load_problem(path).evaluate(engine="roadrunner").nll - nll)
                valid = is_valid(path, 1 if "format_version: 1" in path.read_text() else 2)
            passed.append(valid and error <= 1e-3 + 1e-6 * abs(nll))
            if not passed[-1]:
                print(
                    f"  {name}, version {version}: nll differs by {error:.2g}, {'' if valid else 'in'}valid", flush=True
                )
    print(f"Export: {sum(passed)} of {len(passed)} keep their likelihood and pass the petab library's linter")


if __name__ == "__main__":
    parts = {"suite": check_suite, "values": check_values, "export": check_export}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--only", nargs="+", help="parts of the names of published problems")
    arguments = parser.parse_args()
    for name in arguments.parts:
        parts[name](arguments.only)
