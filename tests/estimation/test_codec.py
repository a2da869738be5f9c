import dataclasses
import math
import pickle
import subprocess
import sys
import typing
from dataclasses import dataclass, field
from enum import Enum, StrEnum

import numpy as np
import pytest

import sbml_estimate as se
from sbml_estimate.analysis.identifiability.summary import Summary
from sbml_estimate.analysis.profile.profiles import Profiles
from sbml_estimate.analysis.sampling.posterior import Posterior
from sbml_estimate.api.fit import SaveError
from sbml_estimate.api.s_system import SSystemRecord
from sbml_estimate.estimation.codec import DECODE_ERRORS, from_json_data, get_external_values, to_json_data
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.fitting.pipeline import NoFitError
from sbml_estimate.fitting.result import FitRecord
from sbml_estimate.formats.json_file import format_json, read_json
from sbml_estimate.stored_keys import derived_as, get_stored_keys, stored_as
from sbml_estimate.testing import build_gene_problem


@dataclass(frozen=True)
class Dose:
    amount: float = field(metadata=stored_as("size"))
    times: tuple[float, ...] = field(default=(), metadata=stored_as("at"))
    is_bolus: bool = field(default=True, metadata=stored_as("bolus", legacy_default=False))
    trace: np.ndarray | None = field(default=None, metadata=stored_as("curve", is_external=True))

    @property
    @derived_as("sum")
    def total(self):
        return self.amount * len(self.times)


def test_keys_are_independent_of_field_names():
    dose = Dose(2.0, (0.0, np.inf))
    assert to_json_data(dose) == {"sum": 4.0, "size": 2.0, "at": [0.0, np.inf], "bolus": True}
    assert from_json_data(to_json_data(dose), Dose) == dose
    assert get_external_values(dose) == {"curve": None}


def test_missing_keys_get_defaults_and_unknown_keys_are_ignored():
    assert from_json_data({"size": 1, "added_later": 2}, Dose) == Dose(1.0, (), is_bolus=False)


@pytest.mark.parametrize("data", [{}, [1], {"size": "much"}, {"size": 1, "at": 3}])
def test_data_of_another_type_are_rejected(data):
    with pytest.raises(DECODE_ERRORS):
        from_json_data(data, Dose)


def test_plugin_details_become_json_data():
    point, status = dataclasses.make_dataclass("Point", ["x"]), StrEnum("Status", ["DONE"])
    details = {1: point(np.arange(2)), "mixed": (status.DONE, np.float32(0.5), np.array(["a"]), None, 1j, {2, 1})}
    assert to_json_data(details) == {"1": {"x": [0, 1]}, "mixed": ["DONE", 0.5, ["a"], None, "1j", [1, 2]]}


def find_stored_classes(hint):
    if dataclasses.is_dataclass(hint) and hint is not Candidate:  # `arrays.npz` holds candidates as named columns.
        yield hint
        children = typing.get_type_hints(hint, localns={"PPoly": object}).values()
    else:
        assert not hasattr(hint, "_fields") and not (isinstance(hint, type) and issubclass(hint, Enum)), hint
        children = typing.get_args(hint)
    for child in children:
        yield from find_stored_classes(child)


def test_every_stored_field_declares_a_unique_key():
    classes = set(find_stored_classes(FitRecord | Summary | Profiles | Posterior | SSystemRecord))
    assert len(classes) > 12
    for cls in classes:
        assert [field.name for field in dataclasses.fields(cls) if not field.metadata] == [], cls
        keys = [stored.key for stored in get_stored_keys(cls).values()]
        assert len(set(keys)) == len(keys), cls


def test_importing_the_codec_defers_cattrs():
    script = "import sys, sbml_estimate.estimation.codec; sys.exit('cattrs' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_errors_survive_pickling_with_their_attributes():
    no_fit = NoFitError("No fit.", build_gene_problem(), [Candidate(np.zeros(2), np.inf, "failed")])
    for error in (se.InputError("a"), se.UnsupportedError("b"), se.SimulationError("c"), SaveError("d"), no_fit):
        constructor, arguments, *_ = error.__reduce__()  # Dask installs pickling hooks that would hide a fault here.
        for restored in (constructor(*arguments), pickle.loads(pickle.dumps(error))):
            assert (type(restored), str(restored)) == (type(error), str(error))
    assert restored.candidates[0].status == "failed" and len(restored.problem.measurements) > 0


@pytest.mark.parametrize("entry", [math.inf, [-math.inf], [[math.inf]], {"key": math.inf}, "text", None, 2**1024])
@pytest.mark.parametrize("filler", [1.5, [1.5]])
def test_long_list_with_one_other_entry_is_written_as_strict_json(tmp_path, filler, entry):
    values = [filler] * 50 + [entry]
    (tmp_path / "values.json").write_text(text := format_json(values))
    assert "Infinity" not in text
    assert read_json(tmp_path / "values.json") == values
