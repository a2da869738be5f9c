"""Install the peers in an environment of their own, and run their scripts there.

AMICI needs a newer SymPy than PySB allows, so the peers cannot share ours. Their newest releases need Python 3.12 or
later: SBML_ESTIMATE_PEER_PYTHON names the interpreter to install them with (default: the one that runs this file).

    python benchmarks/peers/environment.py                                install
    python benchmarks/peers/environment.py SCRIPT [NAME=VALUE ...]        run a script and print its result
"""

import csv
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SCRIPTS = Path(__file__).resolve().parent
HOME = SCRIPTS.parent / ".peers"
CORPUS = Path(os.environ.get("SBML_ESTIMATE_CORPUS", SCRIPTS.parents[2] / "shared")).resolve()
PACKAGES = (
    "amici",
    "pypesto",
    "fides",
    "pyscat",
    "petab",
    "python-copasi",
    "copasi-basico",
    "copasi-petab-importer",
    "libroadrunner",
    "arviz",
    "emcee",
    "pymc",
    "bngsim",
    "pybnf",
)
SOLVED_WITHIN = 1.92
ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "AMICI_PARALLEL_COMPILE", "AMICI_IMPORT_NPROCS"), "1"
)


def install_peers() -> Path:
    """Return the peers' interpreter, installing them first if need be. That compiles AMICI, which takes minutes."""
    directory = HOME / "venv"
    python, stamp = directory / "bin" / "python", directory / "packages.txt"
    if not stamp.exists() or tuple(stamp.read_text().split()) != PACKAGES:
        base = os.environ.get("SBML_ESTIMATE_PEER_PYTHON", sys.executable)
        if not python.exists():
            subprocess.run([base, "-m", "venv", directory], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", *PACKAGES], check=True, stdout=sys.stderr)
        stamp.write_text("\n".join(PACKAGES))
    return python


def find_problem_file(problem: str) -> Path:
    """Return the PEtab file of a corpus problem, such as `grn50` or `Boehm`, or of a path."""
    matches = [Path(problem), CORPUS / "synthetic" / problem / "problem.yaml"]
    matches += sorted(CORPUS.glob(f"petab-benchmarks/{Path(problem).name}*/*.yaml"))
    for path in matches:
        if path.is_file():
            return path.resolve()
    raise FileNotFoundError(f"'{problem}' is neither a file nor a problem in {CORPUS}. Set SBML_ESTIMATE_CORPUS.")


def read_reference_values() -> dict[str, dict[str, str]]:
    """Return the reference values of each published problem, by its first author."""
    with (CORPUS / "petab-benchmarks" / "reference.tsv").open() as table:
        return {row["problem"].split("_")[0]: row for row in csv.DictReader(table, delimiter="\t")}


def read_best_known(problem: str) -> float:
    """Return the lowest objective known for a corpus problem."""
    directory = find_problem_file(problem).parent
    if (directory / "truth.json").exists():
        return json.loads((directory / "truth.json").read_text())["best_known"]
    for row in read_reference_values().values():
        if row["problem"] == directory.name and row["best_known"]:
            return float(row["best_known"])
    raise LookupError(f"No best objective is known for '{problem}'. Give a target.")


def run_peer(script: str, function: str = "measure", **arguments: Any) -> dict[str, Any]:
    """Call a function of a script in this directory, on one thread of the peers' environment."""
    python = install_peers()
    variables = ONE_THREAD | {"PATH": f"{python.parent}{os.pathsep}{os.environ['PATH']}"}
    return run_script(python, f"peers.{script}", function, arguments, variables)


def run_script(
    python: Path, module: str, function: str, arguments: dict[str, Any], variables: dict[str, str]
) -> dict[str, Any]:
    """Call a function of a module under benchmarks/ in a new process. `process_seconds` is that process's wall time."""
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+", errors="replace") as log:
        output_path, start_time = Path(directory) / "answer.json", time.perf_counter()
        command = [python, "-m", "peers._worker", module, function, json.dumps(arguments, default=str), output_path]
        environment = os.environ | variables | {"PYTHONPATH": str(SCRIPTS.parent)}
        if status := subprocess.run(command, env=environment, stdout=log, stderr=log).returncode:
            log.seek(0)
            raise RuntimeError(f"{module}.{function} ended with status {status}:\n{log.read()[-3000:]}")
        return json.loads(output_path.read_text()) | {"process_seconds": round(time.perf_counter() - start_time, 2)}


def _parse_value(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


if __name__ == "__main__":
    install_peers()
    if len(sys.argv) > 1:
        pairs = (argument.split("=", 1) for argument in sys.argv[2:])
        print(json.dumps(run_peer(sys.argv[1], **{name: _parse_value(value) for name, value in pairs})))
