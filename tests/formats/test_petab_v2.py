import math

import numpy as np
import pytest
from scipy import stats

from petab_cases import ENGINES, V2, build_turnover_sbml, compute_predictions, write_v2
from sbml_estimate.errors import InputError, UnsupportedError
from sbml_estimate.formats.petab.reader import read_petab
from sbml_estimate.problem.objective import Objective

PARAMETERS = "parameterId|lowerBound|upperBound|nominalValue|estimate"
CONDITIONS = "conditionId|targetId|targetValue"
EXPERIMENTS = "experimentId|time|conditionId"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
DATA = "observableId|experimentId|time|measurement"
DECAY = 2 * np.exp(-0.5 * np.array([1.0, 2.0]))

SCRIPT = """
from pathlib import Path
from pysb import *
Path(__file__).with_name("ran").touch()
Model()
Monomer("A", ["s", "b"], {"s": ["u", "p"]})
Initial(A(s="u", b=None), Parameter("A_0", 2))
Rule("mark", A(s="u") >> A(s="p"), Parameter("k", 1))
Observable("unmarked", A(s="u"))
"""


@pytest.mark.parametrize("engine", ENGINES)
def test_periods_apply_their_formulas_at_once_and_before_the_measurement(tmp_path, engine):
    path = write_v2(
        tmp_path,
        conditions=f"{CONDITIONS} \n fed|supply|6 * k \n dose|A|A + supply + time \n stop|supply|0",
        experiments=f"{EXPERIMENTS} \n e|2|dose \n e|-inf|fed \n e|1| \n e|2|stop \n late|5|",
        measurements=f"{DATA} \n a|e|1.5|0 \n a|e|2|0 \n a|e|4|0 \n a|late|6|0 \n a||2|0",
    )
    assert compute_predictions(path, engine) == pytest.approx([6, 11, 11 / math.e, *DECAY], rel=1e-6)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("growing", [False, True])
def test_resizing_a_compartment_keeps_concentrations(tmp_path, engine, growing):
    path = write_v2(
        tmp_path,
        build_turnover_sbml(growing),
        conditions=f"{CONDITIONS} \n swell|cell|2 * cell \n fill|cell|12 \n fill|A|cell",
        experiments=f"{EXPERIMENTS} \n e|0| \n e|1|swell \n e|2|fill",
        observables=f"{OBSERVABLES} \n a|A|1 \n amount|A * cell|1",
        measurements=f"{DATA} \n a|e|1|0 \n amount|e|1|0 \n a|e|2|0 \n amount|e|4|0",
    )
    assert compute_predictions(path, engine) == pytest.approx([DECAY[0], 6 * DECAY[0], 6, 72 / math.e], rel=1e-6)


def test_mapping_table_reaches_local_parameters(tmp_path):
    tables = {
        "mappings": "petabEntityId|modelEntityId|name \n y|gain.yield| \n a||A name alone",
        "observables": f"{OBSERVABLES} \n a|A + y|1",
        "measurements": f"{DATA} \n a||inf|0",
    }
    for estimate in ("true", "false"):
        path = write_v2(tmp_path, parameters=f"{V2['parameters']} \n supply|||1|false \n y|0|9|4|{estimate}", **tables)
        assert compute_predictions(path) == pytest.approx([12], rel=1e-6)


@pytest.mark.parametrize(
    ("name", "law"),
    [
        ("normal", stats.norm(DECAY, 0.3)),
        ("laplace", stats.laplace(DECAY, 0.3)),
        ("log-normal", stats.lognorm(0.3, scale=DECAY)),
        ("log-laplace", stats.loglaplace(1 / 0.3, scale=DECAY)),
    ],
)
def test_noise_distributions_and_named_placeholders(tmp_path, name, law):
    # The placeholder `k` must not capture the model's parameter of that name.
    path = write_v2(
        tmp_path,
        observables=f"{OBSERVABLES}|noiseDistribution|noisePlaceholders \n a|A|k + extra|{name}|k;extra",
        measurements=f"{DATA}|noiseParameters \n a||1|1.2|0.1;0.2 \n a||2|0.7|k;-0.2",
    )
    assert Objective(read_petab(path), "roadrunner").score(None).nll == pytest.approx(-law.logpdf([1.2, 0.7]).sum())


def test_priors_are_truncated_and_the_other_parameters_get_uniform_ones(tmp_path):
    table = f"{PARAMETERS}|priorDistribution|priorParameters \n k|0.1|inf|0.5|true|normal|0;1 \n supply|0|4|0|true"
    compute_score = Objective(read_petab(write_v2(tmp_path, parameters=table)), "roadrunner").score(None)
    assert compute_score.objective - compute_score.nll == pytest.approx(
        math.log(4) - stats.truncnorm(0.1, math.inf).logpdf(0.5)
    )


def test_the_search_scale_follows_the_bounds(tmp_path):
    table = f"{PARAMETERS} \n k|0.01|100|1|true \n supply|0|4|1|true \n twice|0|inf|1|true"
    assert [p.scale for p in read_petab(write_v2(tmp_path, parameters=table)).parameters] == ["log", "lin", "log"]


@pytest.mark.parametrize("engine", ENGINES)
def test_several_models_share_the_parameter_table_alone(tmp_path, engine):
    # The second model has no steady state, which must not keep the first from reaching its own.
    second = (
        build_turnover_sbml()
        .replace('id="supply" value="0"', 'id="supply" value="1"')
        .replace("<ci>A</ci>", "<cn>1</cn>")
    )
    (tmp_path / "second.xml").write_text(second)
    path = write_v2(
        tmp_path,
        models="{m: {location: model.xml, language: sbml}, n: {location: second.xml, language: sbml}}",
        conditions=f"{CONDITIONS} \n c|A|8 * k",
        experiments=f"{EXPERIMENTS} \n e|0|c",
        observables=f"{OBSERVABLES} \n a|A + twice|1",
        measurements=f"{DATA}|modelId \n a|e|2|0|n \n a|e|2|0|m \n a||inf|0|m",
    )
    assert compute_predictions(path, engine) == pytest.approx([4 + 1 + 1, 4 / math.e + 1, 1], rel=1e-6)
    assert [(p.id, p.role) for p in read_petab(path).parameters] == [("k", "model")]


def test_a_pysb_script_runs_only_when_allowed(tmp_path):
    pytest.importorskip("bionetgen")
    (tmp_path / "marking.py").write_text(SCRIPT)
    path = write_v2(
        tmp_path,
        models="{m: {location: marking.py, language: pysb}}",
        mappings="petabEntityId|modelEntityId \n Au|A(s='u', b=None) \n Ap|A(b=None, s='p')",
        conditions=f"{CONDITIONS} \n c|Ap|3 \n more|Au|Au + A_0",
        experiments=f"{EXPERIMENTS} \n e|0|c \n e|2|more",
        observables=f"{OBSERVABLES} \n a|unmarked|1 \n p|Ap|1",
        measurements=f"{DATA} \n p|e|1|0 \n a|e|2|0",
    )
    with pytest.raises(InputError, match="--run-scripts"):
        read_petab(path)
    assert not (tmp_path / "ran").exists()
    assert compute_predictions(path, run_scripts=True) == pytest.approx([5 - DECAY[0], DECAY[1] + 2], rel=1e-6)


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"experiments": f"{EXPERIMENTS} \n e|0|c \n e|0|d"}, r"conditions.tsv, row 3.*'A' is set twice"),
        ({"experiments": f"{EXPERIMENTS} \n e|0|x"}, r"experiments.tsv, row 2, column conditionId: 'x' is not in"),
        ({"experiments": f"{EXPERIMENTS} \n e|inf|c"}, r"experiments.tsv, row 2 needs"),
        ({"experiments": f"{EXPERIMENTS} \n e|3|c"}, r"measurements.tsv, row 2, column time: '1' lies before"),
        ({"experiments": f"{EXPERIMENTS} \n f|0|c"}, r"measurements.tsv, row 2: 'e' is not in the experiment table"),
        ({"observables": f"{OBSERVABLES}|observableTransformation \n a|A|1|log"}, "belongs to PEtab v1"),
        ({"measurements": f"{DATA}|modelId \n a|e|1|1|other"}, "row 2, column modelId: 'other' is not one of m"),
        ({"mappings": "petabEntityId|modelEntityId \n k|gain.none"}, r"mappings.tsv, row 2.*'gain.none' is not in"),
    ],
)
def test_wrong_tables(tmp_path, tables, message):
    usual = {
        "conditions": f"{CONDITIONS} \n c|A|1 \n d|A|2",
        "experiments": f"{EXPERIMENTS} \n e|0|c",
        "measurements": f"{DATA} \n a|e|1|1",
    }
    with pytest.raises(InputError, match=message):
        read_petab(write_v2(tmp_path, **usual | tables))


def test_other_model_languages_are_refused_by_name(tmp_path):
    with pytest.raises(UnsupportedError, match="'cellml'"):
        read_petab(write_v2(tmp_path, models="{m: {location: model.xml, language: cellml}}"))
