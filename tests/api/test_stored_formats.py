"""Result directories of each format version, which every later release must open completely.

`format_1` was written by release 0.1.0 and is never regenerated. It holds the example cascade with a prior, a scale and
a noise level, fitted by subsystems, profiled and sampled; the PySB example with priors; and a COPASI task. Only the
files that are read back are kept. `write_format_sample.py` writes the sample of the current version.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate.cli import main
from sbml_estimate.formats.results import analysis_files

SAMPLES = sorted(Path(__file__).parent.glob("format_*/*/"))
for_samples = pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}-{path.name}")


def read_json(directory, name):
    return json.loads((directory / name).read_bytes())


def assert_subset(old, new, key_path):
    """Later releases may add keys, but must keep every value."""
    if isinstance(old, dict):
        for key, value in old.items():
            assert_subset(value, new[key], f"{key_path}/{key}")
    elif isinstance(old, list):
        for index, pair in enumerate(zip(old, new, strict=True)):
            assert_subset(*pair, f"{key_path}/{index}")
    else:
        assert new == old, key_path


@for_samples
def test_nothing_is_lost_between_opening_and_saving(sample, tmp_path):
    se.load_result(sample).save(tmp_path)
    if (sample / "samples.json").exists():
        analysis_files.write_profiles(analysis_files.read_profiles(sample), tmp_path)
        analysis_files.write_posterior(analysis_files.read_posterior(sample), tmp_path)
        pd.testing.assert_frame_equal(*(pd.read_csv(directory / "samples.csv") for directory in (sample, tmp_path)))
    for path in sample.glob("*.json"):
        old = {key: value for key, value in read_json(sample, path.name).items() if key != "format_version"}
        assert_subset(old, read_json(tmp_path, path.name), path.name)
    with np.load(sample / "arrays.npz") as old, np.load(tmp_path / "arrays.npz") as new:
        np.testing.assert_equal({name: new[name] for name in old}, dict(old))
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert all(name in report for name in read_json(sample, "result.json")["estimates"])


@for_samples
@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_the_problem_still_means_the_same(sample, engine):
    result, record = se.load_result(sample), read_json(sample, "result.json")
    score = result.problem.evaluate(result.estimates, engine=engine)
    assert sample.parent.name == f"format_{record['format_version']}" and result.estimates == record["estimates"]
    assert [score.nll, score.objective, score.chi2] == pytest.approx(
        [record[name] for name in ("nll", "objective", "chi2")], abs=1e-3
    )


def test_a_format_1_directory_can_be_profiled_sampled_and_reported(tmp_path):
    directory = shutil.copytree(Path(__file__).with_name("format_1") / "subsystems", tmp_path / "old")
    assert main(["profile", str(directory), "--parameter", "k4", "--workers", "1"]) == 0
    assert set(analysis_files.read_profiles(directory).intervals) == {"k1", "Km", "k4"}
    assert (
        main(
            [
                "sample",
                str(directory),
                "--draws",
                "5",
                "--option",
                "tune=5",
                "--option",
                "sampler=nuts",
                "--workers",
                "1",
            ]
        )
        == 0
    )
    assert analysis_files.read_posterior(directory).draws.shape[1] == 5
    assert main(["report", str(directory)]) == 0
    assert "Km" in (directory / "report.html").read_text(encoding="utf-8")
