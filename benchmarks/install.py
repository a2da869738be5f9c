"""Does the last commit install and fit, outside the checkout, with no C compiler and a read-only site-packages?

python benchmarks/install.py [--python 3.11 --python 3.14] [--source wheel --source git]

It stores the wall times of the README's first fit, with empty caches, and of the next ones, in results/install.json.
It needs uv, git and perl, and root also needs setpriv. Run it on an idle machine.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from peers.store import save_result

ROOT = Path(__file__).resolve().parents[1]
UV = shutil.which("uv", path=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
README_FIT = ["sbml-estimate", "fit", "examples/cascade/model.xml", "examples/cascade/data.csv", "--out", "demo"]
PYSB_FIT = ["sbml-estimate", "fit", "examples/pysb/binding.py", "examples/pysb/data.csv", "--out", "binding"]
EXCLUDED_VARIABLE_PREFIXES = ("NUMBA_", "SBML_ESTIMATE_", "PYTHON", "MPL", "OPENBLAS_", "BNGPATH", "CC")
TOOLS = ("perl", "git", "basename", "sed", "uname")  # BioNetGen needs the first, and git the last three.
WARM_RUN_COUNT = 5
CASCADE_NLL = -252.038
BINDING = {"k_on": 0.02, "k_off": 0.1, "k_in": 0.05}

# Root may write anywhere, unless it gives up that right.
UNPRIVILEGED_PREFIX = [shutil.which("setpriv"), "--bounding-set=-dac_override"] if os.geteuid() == 0 else []


class Installation:
    """A virtual environment, with caches of its own, and only its own programs and `TOOLS` on the PATH."""

    def __init__(self, directory, python, examples):
        self.directory, self.venv = directory, directory / "venv"
        (directory / "tools").mkdir(parents=True)
        for tool in TOOLS:
            (directory / "tools" / tool).symlink_to(shutil.which(tool))
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith(EXCLUDED_VARIABLE_PREFIXES)},
            "PATH": f"{self.venv / 'bin'}{os.pathsep}{directory / 'tools'}",
            "VIRTUAL_ENV": str(self.venv),
            # A cache in daily use could hold wheels that a compiler built.
            "UV_CACHE_DIR": os.environ.get("UV_CACHE_DIR", str(directory.parent / "uv")),
            "XDG_CACHE_HOME": str(directory / "cache"),
        }
        subprocess.run([UV, "venv", "--quiet", "--python", python, self.venv], check=True)
        shutil.copytree(examples, directory / "work" / "examples")

    def set_writable(self, writable):
        for directory, _, _ in os.walk(self.venv / "lib"):
            os.chmod(directory, 0o755 if writable else 0o555)

    def install(self, requirement):
        self.set_writable(True)
        self.run([UV, "pip", "install", "--quiet", "--compile-bytecode", requirement])  # As pip does.
        self.set_writable(False)
        os.sync()  # The kernel would otherwise write the installed files to disk during the timed fits.

    def run(self, command_arguments, status=0):
        """What a command wrote to stderr."""
        process = subprocess.run(
            [*UNPRIVILEGED_PREFIX, *command_arguments],
            cwd=self.directory / "work",
            env=self.environment,
            capture_output=True,
            text=True,
        )
        require(
            process.returncode == status,
            f"{command_arguments} ended with {process.returncode}:\n{process.stderr[-2000:]}",
        )
        return process.stderr

    def fit(self, command_arguments):
        """Return the record of a fit, whether it compiled, and its seconds."""
        start_time = time.perf_counter()
        output = self.run([*command_arguments, "--overwrite"])
        record = json.loads((self.directory / "work" / command_arguments[-1] / "result.json").read_text())
        return record, "Compiling" in output, time.perf_counter() - start_time


def require(condition, message):
    if not condition:
        raise RuntimeError(message)


def check_installation(installation, url):
    """Install from a URL and fit. Return the measurements."""
    installation.install(f"sbml-estimate @ {url}")
    record, has_compiled, first_seconds = installation.fit(README_FIT)
    require(has_compiled, "the first fit found a cache")
    warm_runs = [installation.fit(README_FIT) for _ in range(WARM_RUN_COUNT)]
    for nll in (record["nll"], *(run[0]["nll"] for run in warm_runs)):
        require(abs(nll - CASCADE_NLL) < 0.01, f"the README's fit gave {nll}")
    require(not any(run[1] for run in warm_runs), "a later fit compiled again")
    require((installation.directory / "work/demo/report.html").is_file(), "the fit wrote no report")
    require(not list(installation.venv.rglob("*.nbi")), "site-packages was written to")
    require(
        "[bionetgen]" in installation.run(PYSB_FIT, status=2), "without BioNetGen, the error does not name the extra"
    )

    installation.install(f"sbml-estimate[bionetgen] @ {url}")
    estimates = installation.fit(PYSB_FIT)[0]["estimates"]
    error = max(abs(estimates[name] / value - 1) for name, value in BINDING.items())
    require(error < 0.2, f"the PySB fit gave {estimates}")
    return {
        "nll": round(record["nll"], 4),
        "first_fit_seconds": round(first_seconds, 2),
        "second_fit_seconds": round(warm_runs[0][2], 2),
        "median_warm_fit_seconds": round(statistics.median(run[2] for run in warm_runs), 2),
        "pysb_max_relative_error": round(error, 3),
        "libraries": record["provenance"]["versions"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--python", action="append", help="a version or a path (default: this Python)")
    parser.add_argument("--source", action="append", choices=["wheel", "git"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        clone = Path(scratch, "clone")
        subprocess.run(["git", "clone", "--quiet", ROOT, clone], check=True)
        subprocess.run([UV, "build", "--quiet", "--wheel", "--out-dir", scratch, clone], check=True)
        urls = {"wheel": next(Path(scratch).glob("*.whl")).as_uri(), "git": f"git+{clone.as_uri()}"}
        failure_count = 0
        for python in arguments.python or [sys.executable]:
            for source in arguments.source or urls:
                installation = Installation(Path(tempfile.mkdtemp(dir=scratch)), python, clone / "examples")
                try:
                    result = check_installation(installation, urls[source])
                    key = f"Python {result['libraries']['python'].rpartition('.')[0]}, {source}"
                    print(f"{key}: {save_result('install', key, result)}", flush=True)
                except RuntimeError as error:
                    print(f"{python}, {source}: FAILED, {error}", flush=True)
                    failure_count += 1
                finally:
                    installation.set_writable(True)
                    shutil.rmtree(installation.directory)
    sys.exit(bool(failure_count))


if __name__ == "__main__":
    main()
