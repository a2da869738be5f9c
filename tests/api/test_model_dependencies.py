"""The files that a model file loads are inputs, which no output replaces."""

import pytest

import sbml_estimate as se
from sbml_text import COMP, document, external, parameter, rate_rule, submodel
from uncertain_cases import fit_quietly

RULES = """from pysb import *
def add_decay():
    A = Monomer("A")
    Initial(A(), Parameter("A_0", 1))
    Rule("decay", A() >> None, Parameter("k", 1))
"""


def test_an_external_submodel_is_never_replaced(tmp_path):
    part, main = tmp_path / "part.xml", tmp_path / "main.xml"
    part.write_text(text := document(parameter("x", 1), parameter("k", 1), rate_rule("x", "-k * x")))
    main.write_text(document(submodel("sub", "part"), packages=COMP, beside=external("part", "part.xml")))
    model = se.load_model(main)
    result = fit_quietly(se.Problem(model, {"time": [1, 2], "sub__x": [0.5, 0.25]}, noise=0.1), 1, out=tmp_path / "run")
    for exporter in (model, result, se.load_result(tmp_path / "run")):
        with pytest.raises(se.InputError, match="its own input"):
            exporter.to_sbml(part, overwrite=True)
    assert part.read_text() == text


def test_the_files_that_an_antimony_model_imports_are_never_replaced(tmp_path):
    pytest.importorskip("antimony")
    (tmp_path / "library").mkdir()
    files = {
        "main.ant": '# import "unused.ant"\nimport "library/outer.ant"\nmodel main()\n  part: outer()\nend',
        "library/outer.ant": 'import "inner.ant"\nimport "old/rates.xml"\nmodel outer()\n  part: inner()\nend',
        "library/inner.ant": "model inner()\n  A -> ; k * A\n  A = 1; k = 2\nend",
        "library/rates.xml": document(parameter("x", 1), rate_rule("x", "-x")),
        "unused.ant": "",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text + "\n")
    model = se.load_model(tmp_path / "main.ant")
    for name in list(files)[:-1]:
        with pytest.raises(se.InputError, match="its own input"):
            model.to_sbml(tmp_path / name, overwrite=True)
        assert (tmp_path / name).read_text() == files[name] + "\n"
    model.to_sbml(tmp_path / "unused.ant", overwrite=True)


def test_a_module_that_a_script_imports_is_never_replaced(tmp_path):
    (tmp_path / "decay_rules.py").write_text(RULES)
    (tmp_path / "script.py").write_text(
        "from pysb import Model\nimport decay_rules\nModel()\ndecay_rules.add_decay()\n"
    )
    with pytest.raises(se.InputError, match="its own input"):
        se.load_model(tmp_path / "script.py").to_sbml(tmp_path / "decay_rules.py", overwrite=True)
