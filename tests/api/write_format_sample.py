"""Write the sample result directory of the current format version: `python tests/api/write_format_sample.py`.

Run this after adding a stored field, but only until the version is released. Afterwards its sample must not change.
"""

import contextlib
import shutil
import tempfile
import warnings
from pathlib import Path

import sbml_estimate as se
from sbml_estimate.formats.results.result_directory import FORMAT_VERSION

READ_BACK = ("result.json", "problem.json", "arrays.npz", "profiles.json", "samples.json", "samples.csv")


def write_sample(sample_directory):
    cascade = Path(__file__).resolve().parents[2] / "examples" / "cascade"
    problem = se.Problem(cascade / "model.xml", cascade / "data.csv", priors={"k1": ("log-normal", -2.5, 1)})
    with tempfile.TemporaryDirectory() as temporary, contextlib.chdir(temporary), warnings.catch_warnings():
        warnings.simplefilter("ignore", se.ConvergenceWarning)
        result = se.fit(problem, "multistart", {"starts": 3}, out="run", workers=1)
        se.profile(result, "k1", workers=1)
        se.sample(result, draws=10, tune=20, chains=2, sampler="nuts", workers=1)
        sample_directory.mkdir(parents=True, exist_ok=True)
        for name in READ_BACK:
            shutil.copyfile(Path("run", name), sample_directory / name)


if __name__ == "__main__":
    write_sample(Path(__file__).resolve().with_name(f"format_{FORMAT_VERSION}") / "cascade")
