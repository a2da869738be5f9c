import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from types import MappingProxyType

import pytest

import sbml_estimate as se
from fake_plugins import install_plugin
from sbml_estimate.cli import main
from sbml_estimate.testing import EstimatorSuite

EXAMPLES = Path(__file__).parents[2] / "examples"
CASCADE = [str(EXAMPLES / "cascade" / name) for name in ("model.xml", "data.csv")]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    directory = tmp_path_factory.mktemp("site")
    flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", directory]
    subprocess.run([sys.executable, "-m", "pip", "install", *flags, EXAMPLES / "plugin"], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(directory)
        yield directory


@pytest.mark.usefixtures("site")
class TestTheExample(EstimatorSuite):
    method = "evolution"
    options = MappingProxyType({"generations": 3})

    def test_is_listed_with_its_options(self, capsys):
        assert main(["methods"]) == 0
        listing = capsys.readouterr().out
        assert "evolution (sbml-estimate-evolution 1.0)" in listing and "--option population=20" in listing

    def test_fits_from_the_command_line(self, tmp_path):
        assert (
            main(["fit", *CASCADE, "--method", "evolution", "--option", "generations=7", "--out", str(tmp_path)]) == 0
        )
        record = json.loads((tmp_path / "result.json").read_text())
        assert record["options"] == {"population": 20, "generations": 7, "crossover": 0.9}
        assert len(record["details"]["best_by_generation"]) == 7
        assert record["provenance"]["method_package"] == "sbml-estimate-evolution 1.0"
        section = (tmp_path / "report.html").read_text("utf-8").split("<h2>Evolution</h2>")[1].split("<h2>")[0]
        assert (section.count("<img"), section.count("<tr>")) == (1, 1 + 7)

    def test_checks_its_options(self, capsys, tmp_path):
        assert main(["fit", *CASCADE, "--method", "evolution", "--option", "population=2", "--out", str(tmp_path)]) == 2
        assert "`population` must be at least 4, got 2" in capsys.readouterr().err

    def test_keeps_to_the_time_limit(self):
        result = se.fit(se.Problem(*CASCADE), "evolution", {"generations": 10**9}, time_limit=0.3)
        assert result.ending == "time limit"

    @pytest.mark.skipif(shutil.which("perl") is None, reason="BioNetGen needs perl, which is not on the PATH")
    def test_fits_from_a_pysb_script(self, site, tmp_path):
        script = tmp_path / "decay.py"
        script.write_text(PYSB_SCRIPT)
        environment = os.environ | {"PYTHONPATH": str(site)}
        process = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, check=False)
        assert process.returncode == 0, process.stderr
        assert [float(word) for word in process.stdout.split()] == pytest.approx([0.3, 2.0, 0.3], rel=1e-4)


PYSB_SCRIPT = """
import numpy as np, pandas as pd, sbml_estimate as se
from pysb import *

Model()
Monomer("A")
Rule("decay", A() >> None, Parameter("k", 1.0))
Initial(A(), Parameter("A_0", 2.0))
Observable("total", A())

times = np.arange(8.0)
data = pd.DataFrame({"time": times, "total": 2 * np.exp(-0.3 * times)})
result = se.fit(se.Problem(model, data, ["k"]), "evolution", {"generations": 2})
print(*result.param_values(model))
result.apply(model)
print(k.value)
"""


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import not_installed_anywhere", "ModuleNotFoundError"),
        ("raise SystemExit(3)", "SystemExit"),
        ("def (", "SyntaxError"),
        ("Other = 1", "AttributeError"),
        ("class Method: pass", "not a dataclass"),
        ("import dataclasses\n@dataclasses.dataclass\nclass Method: pass", "has no method check"),
    ],
)
def test_a_broken_plugin_is_named_and_breaks_nothing_else(tmp_path, monkeypatch, capsys, source, cause):
    (tmp_path / "broken_plugin.py").write_text(source)
    target = "broken_plugin:Method"
    monkeypatch.syspath_prepend(install_plugin(tmp_path, "careless", broken=target, multistart=target))
    methods = se.methods()
    assert main(["fit", *CASCADE, "--method", "broken", "--out", str(tmp_path / "out")]) == 2
    sys.modules.pop("broken_plugin", None)
    assert [name for name, method in methods.items() if method.fault] == ["broken"]
    assert "careless 1.0" in methods["broken"].fault and cause in methods["broken"].fault
    assert methods["broken"].fault in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_two_packages_with_one_name_are_both_named(tmp_path, monkeypatch):
    for package in ("first", "second"):
        install_plugin(tmp_path, package, twin="fake_plugins:Starts")
    monkeypatch.syspath_prepend(tmp_path)
    assert all(package in se.methods()["twin"].fault for package in ("first 1.0", "second 1.0"))
