"""benchmarks/fetch_corpus.py, against local repositories in which a tag stands for the pinned commit."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

BENCHMARKS = Path(__file__).parents[1] / "benchmarks"
SOURCES = tomllib.loads((BENCHMARKS / "corpus_sources.toml").read_text("utf-8"))
COMMITS = SOURCES["commits"]
SETTINGS = "start: 0\nduration: 5.0\nsteps: 50\nvariables: S1, S2\nabsolute: 1e-6\nrelative: 1e-4\namount: S1\n"

pytestmark = pytest.mark.skipif(shutil.which("git") is None, reason="git is not installed")


def create_repository(root, repository, files):
    """Commit `files` as the pinned commit, and then a commit that deletes them."""
    directory = root / repository
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())
    settings = ["user.name=Test", "user.email=test@example.org", "commit.gpgSign=false", "tag.gpgSign=false"]
    git = ["git", *(token for setting in settings for token in ("-c", setting))]
    pinned = ["init", "config uploadpack.allowFilter true", "add .", "commit -m pinned", f"tag {COMMITS[repository]}"]
    for command in (*pinned, "rm -r .", "commit -m later"):
        subprocess.run([*git, *command.split()], cwd=directory, check=True, capture_output=True)


def fetch_corpus(root, *names):
    command = [sys.executable, BENCHMARKS / "fetch_corpus.py", *names, "--base-url", root.as_uri()]
    environment = os.environ | {"SBML_ESTIMATE_CORPUS": str(root / "corpus")}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


def test_selected_cases_are_fetched_at_the_pinned_commit(tmp_path):
    files = {}
    for case, test_type in [("00001", "TimeCourse"), ("00002", "TimeCourse"), ("00004", "FluxBalanceSteadyState")]:
        prefix = f"cases/semantic/{case}/{case}"
        files[f"{prefix}-model.m"] = f"(*\ncomponentTags: Species, Reaction\ntestTags: Amount\ntestType: {test_type}\n"
        files |= {f"{prefix}-settings.txt": SETTINGS, f"{prefix}-results.csv": "time,S1,S2\n"}
        files |= {f"{prefix}-sbml-{level}.xml": level for level in ("l2v5", "l3v2", "l3v1")}
    create_repository(tmp_path, "sbmlteam/sbml-test-suite", files)
    assert fetch_corpus(tmp_path, "sbml-test-suite").returncode == 0
    directory = tmp_path / "corpus" / "sbml-test-suite"
    assert sorted(os.listdir(directory)) == ["00002.csv", "00002.xml", "index.tsv"]
    assert (directory / "00002.xml").read_text() == "l3v2"
    row = (directory / "index.tsv").read_text().splitlines()[1]
    assert row == "00002\t0\t5.0\t50\tS1,S2\t1e-6\t1e-4\tS1\t\tSpecies,Reaction,Amount"

    (directory / "00002.xml").write_text("edited")
    assert "exists" in fetch_corpus(tmp_path, "sbml-test-suite").stdout
    assert (directory / "00002.xml").read_text() == "edited"


def test_a_missing_file_fails_only_its_corpus(tmp_path):
    create_repository(tmp_path, "pmendes/COVID19", {"Models/SIDARTHE-CT_Model1.cps": ""})
    process = fetch_corpus(tmp_path, "copasi-constraints", "papers")
    assert process.returncode == 1 and "has no Models/SIDARTHE-CT_Model2.cps" in process.stderr
    assert os.listdir(tmp_path / "corpus") == ["papers"]


def test_published_problems_get_their_reference_values(tmp_path):
    names = SOURCES["selections"]["petab-benchmarks"]
    files = {f"Benchmark-Models/{name}/{name}.yaml": "" for name in names}
    create_repository(tmp_path, "Benchmarking-Initiative/Benchmark-Models-PEtab", files)
    assert fetch_corpus(tmp_path, "petab-benchmarks").returncode == 0
    table = pd.read_csv(tmp_path / "corpus" / "petab-benchmarks" / "reference.tsv", sep="\t", index_col="problem")
    assert list(table.index) == names
    assert table.nll_at_nominal["Boehm_JProteomeRes2014"] == pytest.approx(138.222, abs=1e-3)
    assert (table.best_known <= table.objective_at_nominal + 1e-3).all()
