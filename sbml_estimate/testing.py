"""The tests that every estimator must pass. Subclass the suite in a pytest file:

class TestMine(EstimatorSuite):
    method = "mine"
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from types import MappingProxyType
from typing import Any

import numpy as np
import pytest
import symengine

import sbml_estimate as se
from sbml_estimate.estimation.runtime.settings import RunSettings
from sbml_estimate.fitting.pipeline import fit_problem
from sbml_estimate.fitting.result import FitRecord
from sbml_estimate.formats.json_file import format_json
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.model import OdeModel, Species
from sbml_estimate.model.network import assemble_odes
from sbml_estimate.problem.parameter import Parameter
from sbml_estimate.problem.problem import Measurements, Observable, Problem

TRUTH = MappingProxyType({"transcription": 2.0, "mrna_decay": 1.0, "translation": 1.5, "protein_decay": 0.4})


def build_gene_problem() -> Problem:
    """Return a problem with an mRNA and its protein, measured without noise, from the closed form at `TRUTH`.

    It is small, splits into subsystems and is an S-system, so that most methods apply to it.
    """
    mrna, protein = symengine.symbols("mrna protein")
    a, b, c, d = map(symengine.Symbol, TRUTH)
    one = symengine.Integer(1)
    model = OdeModel(
        "gene",
        initial={"cell": one, "mrna": one / 2, "protein": one / 2} | dict.fromkeys(TRUTH, one),
        rates={},
        rules={"r1": a, "r2": b * mrna, "r3": c * mrna, "r4": d * protein},
        species=dict.fromkeys(("mrna", "protein"), Species("cell")),
        compartments=("cell",),
        reactions={"r1": {"mrna": one}, "r2": {"mrna": -one}, "r3": {"protein": one}, "r4": {"protein": -one}},
    )
    times = np.linspace(0, 8, 25)
    row_count = 2 * len(times)
    return Problem(
        assemble_odes(model),
        (Experiment("only"),),
        tuple(Observable(species.name, species, symengine.RealDouble(0.01)) for species in (mrna, protein)),
        Measurements(
            experiment=np.zeros(row_count, np.int64),
            observable=np.repeat([0, 1], len(times)),
            time=np.tile(times, 2),
            value=np.concatenate(_compute_true_curves(times)),
            overrides=np.fromiter([()] * row_count, object, row_count),
        ),
        tuple(Parameter(name, 1.0, 0.01, 100.0, target=name) for name in TRUTH),
    )


def _compute_true_curves(times: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    a, b, c, d = TRUTH.values()
    fast, slow = np.exp(-b * times), np.exp(-d * times)
    level, transient = c * a / (b * d), c * (0.5 - a / b) / (d - b)
    return a / b + (0.5 - a / b) * fast, level + transient * fast + (0.5 - level - transient) * slow


class EstimatorSuite:
    """The conformance tests for an estimator.

    Attributes:
        method: The entry point's name.
        options: The options to test with, such as a small budget.
        truth: The expected estimates of `problem`. Override both for a method that does not apply to the default.
        tolerance: The relative tolerance of the estimates.
    """

    method: str
    options: Mapping[str, Any] = MappingProxyType({})
    truth: Mapping[str, float] = TRUTH
    tolerance = 0.01

    @classmethod
    def problem(cls) -> Problem:
        return build_gene_problem()

    @classmethod
    def fit(cls, checkpoint: Path | None = None, **settings: Any) -> FitRecord:
        run_settings = replace(RunSettings(seed=1, workers=1, progress=False), **settings)
        return fit_problem(cls.problem(), cls.method, cls.options, run_settings, checkpoint)

    @pytest.fixture(scope="class")
    @classmethod
    def checkpoint(cls, tmp_path_factory: pytest.TempPathFactory) -> Path:
        return tmp_path_factory.mktemp("checkpoint") / "tasks.jsonl"

    @pytest.fixture(scope="class")
    @classmethod
    def result(cls, checkpoint: Path) -> FitRecord:
        return cls.fit(checkpoint)

    def test_describes_itself(self) -> None:
        method = se.methods()[self.method]
        assert method.fault is None, method.fault
        assert not re.fullmatch(r"\w+\(.*\)", method.purpose), "the class needs a docstring"
        assert all(option.doc for option in method.options), "declare each field with `option`"

    def test_recovers_known_rates(self, result: FitRecord) -> None:
        assert result.estimates == pytest.approx(dict(self.truth), rel=self.tolerance)

    def test_reports_true_values_within_the_bounds(self, result: FitRecord) -> None:
        assert result.candidates[0].value == pytest.approx(result.objective, abs=0.01)
        assert all(p.lower <= result.estimates[p.id] <= p.upper for p in result.problem.parameters)

    def test_leaves_the_problem_unchanged(self, result: FitRecord) -> None:
        assert format_json(result.problem) == format_json(self.problem())

    def test_result_is_independent_of_worker_count(self, result: FitRecord) -> None:
        _assert_same_fit(self.fit(workers=3), result)

    def test_resumes_to_the_same_result(self, result: FitRecord, checkpoint: Path, tmp_path: Path) -> None:
        content = checkpoint.read_bytes()
        assert content, "do the work in `run.map`, so that it is checkpointed"
        (tmp_path / "half").write_bytes(content[: len(content) // 2])
        _assert_same_fit(self.fit(tmp_path / "half"), result)

    def test_repeats_no_finished_task(self, result: FitRecord, checkpoint: Path, tmp_path: Path) -> None:
        (tmp_path / "whole").write_bytes(checkpoint.read_bytes())
        _assert_same_fit(self.fit(tmp_path / "whole"), result)
        assert (tmp_path / "whole").read_bytes() == checkpoint.read_bytes(), "the items of a map differ between runs"

    def test_returns_a_fit_when_stopped_at_once(self) -> None:
        stopped = self.fit(time_limit=1e-9)
        assert stopped.ending == "time limit"
        assert np.isfinite(stopped.objective)

    def test_works_on_libroadrunner_alone(self) -> None:
        assert self.fit(engine="roadrunner").estimates == pytest.approx(dict(self.truth), rel=self.tolerance)

    def test_gives_the_same_result_on_a_cluster(self, result: FitRecord) -> None:
        distributed = pytest.importorskip("distributed")
        # Workers in this process still get only pickled copies.
        with distributed.Client(
            processes=False,
            n_workers=1,
            threads_per_worker=2,
            dashboard_address=None,
            host="127.0.0.1",
            protocol="tcp://",
        ) as client:
            _assert_same_fit(self.fit(client=client), result)


def _assert_same_fit(actual: FitRecord, expected: FitRecord) -> None:
    assert actual.estimates == expected.estimates
    assert [candidate.value for candidate in actual.candidates] == [
        candidate.value for candidate in expected.candidates
    ]
    np.testing.assert_equal(dict(actual.arrays), dict(expected.arrays))
