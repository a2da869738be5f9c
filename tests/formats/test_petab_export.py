import math
import re
from dataclasses import replace

import pandas as pd
import petab.v1
import pytest
from symengine import Integer, Symbol

import sbml_estimate as se
from petab_cases import V1, V2, build_turnover_sbml, write_v1, write_v2
from sbml_estimate.cli import main
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.petab.files import read_parameter_columns
from sbml_estimate.formats.petab.reader import read_petab
from sbml_estimate.formats.petab.writer import format_parameter_table, write_petab
from sbml_estimate.problem.objective import Objective
from table_models import build_document

OBSERVABLES = "observableId|observableFormula|noiseFormula"


def compute_score(problem, values=None):
    return Objective(problem, "roadrunner").score(values)


def check_round_trip(problem, directory, version=None, written=None):
    """The problem as read back, after the library's linter has passed it and its likelihood has been compared."""
    path = write_petab(problem, directory, version)
    if "format_version: 1" in path.read_text():
        assert (written or version or 1) == 1
        assert not petab.v1.lint_problem(petab.v1.Problem.from_yaml(path))
    else:
        assert (written or version) == 2
        # Its dependency pydantic_core needs bcryptprimitives.dll, which Wine 8 lacks.
        issues = pytest.importorskip("petab.v2", exc_type=ImportError).Problem.from_yaml(path).validate()
        assert not issues.has_errors(), issues
    reloaded = read_petab(path)
    assert compute_score(reloaded).nll == pytest.approx(compute_score(problem).nll, rel=1e-6)
    return reloaded


def perturb_parameters(problem, reloaded):
    """Whether the parameters, matched by position, also have the same effect away from their start."""
    first, second = ({p.id: p.value * 1.3 + 0.1 for p in each.parameters} for each in (problem, reloaded))
    return compute_score(reloaded, second).nll == pytest.approx(compute_score(problem, first).nll, rel=1e-6)


@pytest.mark.parametrize("version", [1, 2])
def test_a_v1_problem_in_either_version(tmp_path, version):
    source = write_v1(
        tmp_path,
        parameters="parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate|objectivePriorType|"
        "objectivePriorParameters \n fast|log10|0.1|10|2|1|logNormal|0;1 \n s|lin|0|9|3|1 \n sd|lin|||0.2|0",
        conditions="conditionId|supply|k|Inf|offset \n fed|3|fast|4|0 \n starved|NaN|NaN|NaN|s",
        observables=f"{OBSERVABLES}|observableTransformation|noiseDistribution \n"
        "a|observableParameter1_a * A + twice + offset|noiseParameter1_a|log10|laplace \n i|Inf|sd * i",
        measurements="observableId|preequilibrationConditionId|simulationConditionId|time|measurement|"
        "observableParameters|noiseParameters \n a|fed|starved|1|2|s|sd \n i|fed|starved|1|3 \n a||fed|inf|4|2|0.5",
    )
    problem = read_petab(source)
    reloaded = check_round_trip(problem, tmp_path / "out", version)
    assert perturb_parameters(problem, reloaded)
    assert [(p.id, p.scale) for p in reloaded.parameters] == [("fast", "log"), ("s", "lin")]
    assert reloaded.parameters[0].prior.quantile(0.8, 0.1, 10) == pytest.approx(
        problem.parameters[0].prior.quantile(0.8, 0.1, 10)
    )


@pytest.mark.parametrize("growing", [False, True])
def test_periods_local_parameters_and_priors_need_v2(tmp_path, growing):
    source = write_v2(
        tmp_path,
        build_turnover_sbml(growing),
        parameters="parameterId|lowerBound|upperBound|nominalValue|estimate|priorDistribution|priorParameters \n"
        "k|0|inf|0.5|true|gamma|2;1 \n y|0|9|4|true",
        mappings="petabEntityId|modelEntityId \n y|gain.yield",
        conditions="conditionId|targetId|targetValue \n fed|supply|6 * k \n fed|A|k \n dose|A|A + y \n dose|cell|9",
        experiments="experimentId|time|conditionId \n e|1|fed \n e|2|dose",
        observables=f"{OBSERVABLES} \n a|piecewise(A * cell, time > 1.5, -A)|3",
        measurements="observableId|experimentId|time|measurement \n a|e|1.2|1 \n a|e|3|2",
    )
    problem = read_petab(source)
    reloaded = check_round_trip(problem, tmp_path / "out", written=2)
    assert perturb_parameters(problem, reloaded)
    assert compute_score(reloaded).objective == pytest.approx(compute_score(problem).objective, rel=1e-6)
    with pytest.raises(UnsupportedError, match="v1 cannot state the periods of the experiment e"):
        write_petab(problem, tmp_path / "v1", version=1)


@pytest.mark.parametrize("version", [None, 2])
def test_a_problem_from_a_table(tmp_path, version):
    (tmp_path / "model.xml").write_text(build_turnover_sbml())
    data = pd.DataFrame({"experiment": ["=low", "=low", "a b", "a b"], "time": [1, 2, 1, 2], "A": [1.0, 0.6, 2.0, 2.2]})
    estimate = {"k@*": (0.1, 10), "A_0": (1, 5), "cell": (1, 9), "gain.yield": (0.1, 5)}
    problem = se.Problem(tmp_path / "model.xml", data.assign(supply=[0, 0, 2, 2]), estimate, scale=["A"]).core
    assert perturb_parameters(problem, check_round_trip(problem, tmp_path / "out", version))


def test_formula_overrides_and_idle_parameters(tmp_path):
    source = write_v1(
        tmp_path,
        observables=f"{OBSERVABLES} \n a|A|noiseParameter1_a",
        measurements="observableId|simulationConditionId|time|measurement|noiseParameters \n a|c|1|1|1 \n a|c|2|1|k",
    )
    problem = read_petab(source)
    problem.measurements.overrides[0] = (3 * Symbol("k"),)
    problem = replace(problem, parameters=(*problem.parameters, replace(problem.parameters[0], id="idle", target=None)))
    reloaded = check_round_trip(problem, tmp_path / "out")
    assert len(reloaded.parameters) == 2
    assert perturb_parameters(problem, reloaded)


def test_a_parameter_for_an_unused_placeholder_and_an_open_piecewise(tmp_path):
    source = write_v2(
        tmp_path,
        parameters=V2["parameters"] + "\n level|0.1|10|1|true",
        observables=f"{OBSERVABLES}|noisePlaceholders \n a|piecewise(A, time < 5)|0.1|sd",
        measurements="observableId|time|measurement|noiseParameters \n a|1|1.2|level",
    )
    assert [p.id for p in check_round_trip(read_petab(source), tmp_path / "out").parameters] == ["k", "level"]


def test_relative_noise_becomes_an_estimated_factor(tmp_path):
    reloaded = check_round_trip(replace(read_petab(write_v1(tmp_path)), relative_noise=True), tmp_path / "out")
    assert [(p.id, p.role) for p in reloaded.parameters] == [("k", "model"), ("noise_factor", "noise")]


def test_the_source_document_is_preserved_and_overwrite_is_required(tmp_path):
    problem = read_petab(write_v1(tmp_path))
    before = (tmp_path / "parameters.tsv").read_text()
    with pytest.raises(InputError, match=r"already holds parameters\.tsv"):
        write_petab(problem, tmp_path, overwrite=True)
    assert (tmp_path / "parameters.tsv").read_text() == before
    exported = write_petab(problem, tmp_path / "out").parent
    (exported / "parameters.tsv").write_text(before)
    with pytest.raises(InputError, match=r"parameters\.tsv already exists"):
        write_petab(problem, exported)
    write_petab(problem, exported, overwrite=True)
    assert (exported / "parameters.tsv").read_text() != before
    assert "The modeller's notes." in (exported / "model.xml").read_text().replace("&apos;", "'")


def test_the_parameter_table_can_replace_the_original(tmp_path):
    source = write_v2(
        tmp_path, parameters=V2["parameters"].replace("estimate", "estimate|remark") + "|measured in 2019"
    )
    problem = read_petab(source)
    (tmp_path / "parameters.tsv").write_text(
        format_parameter_table(problem, {"k": math.pi}, read_parameter_columns(source))
    )
    assert read_petab(source).parameters[0].value == math.pi
    assert "measured in 2019" in (tmp_path / "parameters.tsv").read_text()
    (tmp_path / "plain.tsv").write_text(format_parameter_table(problem, {"k": math.e}))
    assert petab.v1.get_parameter_df(tmp_path / "plain.tsv").loc["k", "nominalValue"] == math.e


def test_the_export_command_takes_a_problem_or_a_fit(tmp_path, capsys):
    source = write_v1(tmp_path, parameters=V1["parameters"].replace("0.5", "3"))
    assert main(["export", str(source), "--out", str(tmp_path / "v2"), "--petab-version", "2"]) == 0
    assert read_petab(capsys.readouterr().out.strip()).parameters[0].value == 3
    result = se.fit(se.load_problem(source), "multistart", {"starts": 2}, workers=1, out=tmp_path / "fit")
    assert main(["export", str(tmp_path / "fit"), "--out", str(tmp_path / "fitted")]) == 0
    assert read_petab(tmp_path / "fitted" / "problem.yaml").parameters[0].value == result.estimates["k"]
    assert main(["export", str(tmp_path / "fit"), "--fix", "k", "--out", str(tmp_path / "other")]) == 2


@pytest.mark.parametrize("prior", [("log-normal", 1, 2), ("log-laplace", -1, 0.5), ("log-uniform", 0.01, 10)])
def test_a_density_of_the_logarithm_is_exact_in_v1_and_refused_in_v2(tmp_path, prior):
    problem = se.Problem(
        build_turnover_sbml(), {"time": [1, 2], "A": [1.2, 0.7]}, ["k"], noise=1, priors={"k": prior}
    ).core
    reloaded = check_round_trip(problem, tmp_path / "v1")
    offsets = [
        compute_score(reloaded, {"k": k}).objective - compute_score(problem, {"k": k}).objective for k in (0.1, 0.5, 3)
    ]
    assert offsets == pytest.approx([offsets[0]] * 3, abs=1e-9)
    with pytest.raises(UnsupportedError, match=r"would move the optimum\. Write version 1"):
        write_petab(problem, tmp_path / "v2", version=2)
    assert not (tmp_path / "v2").exists()


@pytest.mark.parametrize("prior", ["parameterScaleNormal", "parameterScaleLaplace"])
def test_a_parameter_scale_prior_is_refused_in_v2(tmp_path, prior):
    parameters = V1["parameters"].replace("estimate", "estimate|objectivePriorType|objectivePriorParameters")
    with pytest.raises(UnsupportedError, match="would move the optimum"):
        write_petab(read_petab(write_v1(tmp_path, parameters=f"{parameters}|{prior}|0;1")), tmp_path / "v2", version=2)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("rate_id", "input_id"), [("sign", "NaN"), ("Log10", "conditionId"), ("NA", "null")])
def test_exported_ids_avoid_reserved_words(tmp_path, version, rate_id, input_id):
    sbml = re.sub(r'(?<=[">])k(?=["<])', rate_id, build_turnover_sbml()).replace("supply", input_id)
    source = write_v1(tmp_path, sbml.replace(f'"{rate_id}" value="1"', f'"{rate_id}" value="0.5"'))
    base = read_petab(write_v1(tmp_path / "base"))
    model = se.load_model(source.with_name("model.xml")).core
    period = replace(base.experiments[0].periods[0], changes={input_id: Integer(2)})
    problem = replace(
        base,
        model=model,
        experiments=(replace(base.experiments[0], id="None", periods=(period,)),),
        observables=(replace(base.observables[0], id="exp", formula=Symbol("A") * Symbol(rate_id)),),
        parameters=(replace(base.parameters[0], id=rate_id, target=rate_id),),
    )
    reloaded = check_round_trip(problem, tmp_path / "out", version)
    assert perturb_parameters(problem, reloaded)
    ids = {item.id for item in (*reloaded.parameters, *reloaded.observables, *reloaded.experiments)} | set(
        reloaded.model.initial
    )
    assert ids.isdisjoint({rate_id, input_id, "exp", "None"})


@pytest.mark.parametrize(("write", "tables"), [(write_v1, V1), (write_v2, V2)])
def test_an_empty_parameter_table_is_refused(tmp_path, write, tables):
    with pytest.raises(InputError, match="parameter table has no rows"):
        read_petab(write(tmp_path, parameters=tables["parameters"].partition("\n")[0]))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [("log10|-5|3|0.5", "1e-05 and 1000"), ("log|-2|0|-1", "0.135335 and 1"), ("log10|0|3|-1", "write 0.1")],
)
def test_values_typed_as_logarithms_are_explained(tmp_path, cells, expected):
    with pytest.raises(InputError, match=f"linear on every scale.*logarithms.*{expected}"):
        read_petab(write_v1(tmp_path, parameters=V1["parameters"].replace("log10|0.01|100|0.5", cells)))


@pytest.mark.parametrize(("formula", "noise"), [("10 * A / A_0", 0.1), ("10 * A", "poisson"), ("A", "student-t")])
def test_the_parameter_table_does_not_depend_on_the_observables(formula, noise):
    model = build_document({"A ->": "k * A"}, {"A": 2}, {"k": 1})
    problem = se.Problem(model, {"time": [1, 2], "y": [4, 1]}, observables={"y": formula}, noise=noise)
    estimates = {**dict.fromkeys(problem.parameters, 1.0), "k": 0.75}
    rows = [line.split("\t") for line in format_parameter_table(problem.core, estimates).splitlines()]
    assert rows[1][0] == "k" and rows[1][rows[0].index("nominalValue")] == "0.75"


@pytest.mark.parametrize("time", [0, 1.5])
@pytest.mark.parametrize("action", ["add", "set"])
def test_an_initial_value_in_an_observable_precedes_the_doses(tmp_path, time, action):
    model = build_document({"A ->": "k * A"}, {"A": 2}, {"k": 1})
    protocol = {"time": time, "target": "A", "action": action, "value": 5}
    data = {"time": [1, 2], "y": [4, 1]}
    problem = se.Problem(model, data, observables={"y": "A / A_0"}, noise=0.1, protocol=protocol)
    assert se.load_problem(problem.to_petab(tmp_path)).evaluate().nll == pytest.approx(problem.evaluate().nll, 1e-5)
