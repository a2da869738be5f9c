"""Run a benchmark, and store what it prints in benchmarks/results/output, with the conditions of the run.

    python benchmarks/record.py SCRIPT [ARGUMENT ...]

It is for the scripts that write no JSON file of their own. A run that fails is stored too, with its exit status.
"""

import re
import subprocess
import sys
from pathlib import Path

from corpus import CORPUS
from peers import store
from peers._stopwatch import Stopwatch

BENCHMARKS = Path(__file__).resolve().parent


def get_output_path(arguments):
    """Return the file for a command, such as `conformance_suite.txt` for `conformance.py suite`."""
    name = "_".join(re.findall(r"[A-Za-z0-9]+", " ".join(arguments).replace(".py", "")))
    return store.RESULTS / "output" / f"{name}.txt"


def main(arguments):
    commit = subprocess.check_output(["git", "rev-parse", "--short", "HEAD"], cwd=BENCHMARKS, text=True).strip()
    stopwatch, lines = Stopwatch(), []
    command = [sys.executable, "-u", BENCHMARKS / arguments[0], *arguments[1:]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            lines.append(line.replace(str(CORPUS), "CORPUS"))
    path = get_output_path(arguments)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"# python benchmarks/{' '.join(arguments)}\n"
        f"# commit {commit}; {store.describe_hardware()}\n"
        f"# exit status {process.returncode}; {stopwatch.wall:.0f} s, {stopwatch.cpu:.0f} CPU s\n" + "".join(lines)
    )
    return process.returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]) if len(sys.argv) > 1 else __doc__)
