"""Fetch the public corpora at pinned commits, and generate the project's own, into SBML_ESTIMATE_CORPUS.

    python benchmarks/fetch_corpus.py [CORPUS ...]

It needs git 2.35, and python-copasi for `copasi`. A corpus whose directory exists is left unchanged.
corpus_sources.toml lists the commits and the selected models.

It cannot rebuild:
  biomodels/index.tsv     the end time of each model, which conformance.py needs for BioModels
  bngl/                   hand conversions of RuleHub's Published/Mitra2019, which bngl_problems.py needs
  papers/sos, papers/irma measured data with unknown terms of reuse, which ssystem_measured.py needs
"""

import argparse
import csv
import json
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from corpus import CORPUS

BENCHMARKS = Path(__file__).resolve().parent
SOURCES = tomllib.loads((BENCHMARKS / "corpus_sources.toml").read_text("utf-8"))
SETTINGS_KEYS = ("start", "duration", "steps", "variables", "absolute", "relative", "amount", "concentration")


class FetchError(Exception):
    """A repository, commit or file is unavailable."""


class Repositories:
    """Partial clones in a temporary directory, which download only the files that are checked out."""

    def __init__(self, base_url, directory):
        self.base_url, self.directory = base_url.rstrip("/"), directory

    def check_out(self, repository, patterns):
        """Return a working tree at the pinned commit. Each of the glob `patterns` must match a file in it."""
        clone, commit = self.directory / repository, SOURCES["commits"][repository]
        if not clone.exists():
            options = ["--filter=blob:none", "--no-checkout", "--config=core.autocrlf=false"]
            run_git(self.directory, "clone", *options, f"{self.base_url}/{repository}", clone)
        run_git(clone, "sparse-checkout", "set", "--no-cone", "--stdin", stdin="".join(f"/{p}\n" for p in patterns))
        run_git(clone, "checkout", "--detach", f"{commit}^{{commit}}")
        if missing := [pattern for pattern in patterns if not any(clone.glob(pattern))]:
            raise FetchError(f"{repository} has no {missing[0]} at {commit}. Correct corpus_sources.toml.")
        return clone


def run_git(directory, *arguments, stdin=""):
    process = subprocess.run(["git", *arguments], cwd=directory, input=stdin.encode(), capture_output=True)
    if process.returncode:
        raise FetchError(f"git {' '.join(map(str, arguments))} failed: {process.stderr.decode(errors='replace')}")


def copy_files(paths, directory):
    directory.mkdir(parents=True, exist_ok=True)
    for path in filter(Path.is_file, paths):
        shutil.copyfile(path, directory / path.name)


def write_index(directory, rows, name="index.tsv"):
    with (directory / name).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, rows[0], delimiter="\t", lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


def fetch_petab_benchmarks(repositories, directory):
    patterns = {name: f"Benchmark-Models/{name}/*" for name in SOURCES["selections"][directory.name]}
    clone = repositories.check_out("Benchmarking-Initiative/Benchmark-Models-PEtab", patterns.values())
    for name, pattern in patterns.items():
        copy_files(clone.glob(pattern), directory / name)
    write_index(directory, [build_reference_row(name) for name in patterns], "reference.tsv")


def build_reference_row(name):
    """Return AMICI's stored values at the nominal parameters, and the best known objective."""
    author = name.split("_")[0]
    nominal = json.loads((BENCHMARKS / "results" / "nominal.json").read_text())["results"][f"{author}/AMICI"]
    published = SOURCES["published_optima"].get(author)
    return {
        "problem": name,
        "nll_at_nominal": nominal["nll"],
        "objective_at_nominal": nominal["objective"],
        "best_known": nominal["objective"] if published is None else published,
        "best_known_source": "nominal" if published is None else "Grein 2026",
    }


def fetch_petab_test_suite(repositories, directory):
    patterns = {version: f"petabtests/cases/{version}.0.0/sbml/*/*" for version in ("v1", "v2")}
    clone = repositories.check_out("PEtab-dev/petab_test_suite", patterns.values())
    for version, pattern in patterns.items():
        for path in clone.glob(pattern):
            if path.name.startswith("_") or path.suffix == ".xml":
                copy_files([path], directory / version / path.parent.name)


def read_fields(path):
    """Return the `key: value` lines of a file of the SBML test suite, with no spaces in the values."""
    fields = re.findall(r"^[ \t]*(\w+):(.*)", path.read_text("latin-1"), re.MULTILINE)
    return {key: "".join(value.split()) for key, value in reversed(fields)}


def fetch_sbml_test_suite(repositories, directory):
    """Copy the even-numbered time-course cases, each in its highest SBML level and version."""
    cases = "cases/semantic/????[02468]"
    suffixes = ("model.m", "settings.txt", "results.csv", "sbml-l?v?.xml")
    clone = repositories.check_out("sbmlteam/sbml-test-suite", [f"{cases}/*-{suffix}" for suffix in suffixes])
    rows = []
    for source in sorted(clone.glob(cases)):
        case = source.name
        description = read_fields(source / f"{case}-model.m")
        if description.get("testType") != "TimeCourse":
            continue
        shutil.copyfile(max(source.glob(f"{case}-sbml-l?v?.xml")), directory / f"{case}.xml")
        shutil.copyfile(source / f"{case}-results.csv", directory / f"{case}.csv")
        settings = read_fields(source / f"{case}-settings.txt")
        tags = ",".join(filter(None, map(description.get, ("componentTags", "testTags"))))
        rows.append({"case": case, **{key: settings.get(key, "") for key in SETTINGS_KEYS}, "tags": tags})
    write_index(directory, rows)


def fetch_biomodels(repositories, directory):
    model_ids = [f"BIOMD{number:010}" for number in SOURCES["selections"][directory.name]]
    clone = repositories.check_out("sys-bio/BiomodelsStore", [f"biomodels/{id_}/*" for id_ in model_ids])
    for id_ in model_ids:
        paths = list(clone.glob(f"biomodels/{id_}/*"))
        if len(paths) != 1:
            raise FetchError(f"Expected one file in biomodels/{id_} of sys-bio/BiomodelsStore, found {len(paths)}.")
        shutil.copyfile(paths[0], directory / f"{id_}.xml")


def evaluate_copasi_task(path):
    """Write COPASI's SBML export beside the task. Return its objective at the start values and its data count."""
    import COPASI

    document = COPASI.CRootContainer.addDatamodel()
    if not document.loadModel(str(path)):
        raise FetchError(f"COPASI cannot read {path.name}.")
    path.with_name("model.xml").write_text(document.exportSBMLToString(3, 1), encoding="utf-8")
    task = document.getTask("Parameter Estimation")
    task.setMethodType(COPASI.CTaskEnum.Method_Statistics)
    task.getReport().setTarget("")
    problem = task.getProblem()
    problem.setRandomizeStartValues(False)
    if not (task.initializeRaw(COPASI.CCopasiTask.NO_OUTPUT) and task.processRaw(True)):
        raise FetchError(f"COPASI cannot evaluate {path.name}.")
    return problem.getSolutionValue(), problem.getExperimentSet().getValidValueCount()


def fetch_copasi_tasks(repositories, directory):
    rows = []
    for name, task in SOURCES["copasi"].items():
        paths = [f"{task['directory']}/{file}" for file in task["files"]]
        clone = repositories.check_out(task["repository"], paths)
        copy_files([clone / path for path in paths], directory / name)
        objective, data_count = evaluate_copasi_task(directory / name / task["files"][0])
        rows.append({"name": name, "cps": task["files"][0], "objective_at_start": objective, "data_points": data_count})
    write_index(directory, rows)


def fetch_copasi_constraints(repositories, directory):
    paths = [f"Models/{file}" for file in SOURCES["selections"][directory.name]]
    clone = repositories.check_out("pmendes/COVID19", paths)
    copy_files([clone / path for path in paths], directory)


def copy_papers(repositories, directory):
    shutil.copytree(BENCHMARKS / "papers", directory, dirs_exist_ok=True)


def generate_synthetic_problems(repositories, directory):
    from synthetic_problem import write_problem

    for name, best_known in SOURCES["synthetic"].items():
        write_problem(name, 1, directory / name)
        path = directory / name / "truth.json"
        path.write_text(json.dumps({"best_known": best_known} | json.loads(path.read_text()), indent=1))


BUILDERS = {
    "papers": copy_papers,
    "synthetic": generate_synthetic_problems,
    "petab-benchmarks": fetch_petab_benchmarks,
    "petab-test-suite": fetch_petab_test_suite,
    "sbml-test-suite": fetch_sbml_test_suite,
    "biomodels": fetch_biomodels,
    "biomodels-large": fetch_biomodels,
    "copasi": fetch_copasi_tasks,
    "copasi-constraints": fetch_copasi_constraints,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="CORPUS", help=f"{', '.join(BUILDERS)} (default: all)")
    parser.add_argument("--base-url", default="https://github.com", help="a mirror's URL, followed by /OWNER/NAME")
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.names if name not in BUILDERS]:
        parser.error(f"unknown corpus '{unknown[0]}'. Choose from: {', '.join(BUILDERS)}.")
    CORPUS.mkdir(parents=True, exist_ok=True)
    failure_count = 0
    # A corpus is built in a temporary directory and then renamed, so that a failure leaves no incomplete one.
    with tempfile.TemporaryDirectory(prefix=".fetch-", dir=CORPUS.resolve()) as temporary:
        repositories = Repositories(arguments.base_url, Path(temporary, "clones"))
        repositories.directory.mkdir()
        for name in dict.fromkeys(arguments.names or BUILDERS):
            if (CORPUS / name).exists():
                print(f"{CORPUS / name}: exists; delete it to fetch it again", flush=True)
                continue
            staging_directory = Path(temporary, name)
            staging_directory.mkdir()
            try:
                BUILDERS[name](repositories, staging_directory)
            except (FetchError, ImportError, OSError) as error:
                print(f"{CORPUS / name}: failed. {error}", file=sys.stderr)
                failure_count += 1
            else:
                print(f"{staging_directory.rename(CORPUS / name)}: done", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(main())
