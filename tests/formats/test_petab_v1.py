import math
import re
import subprocess
import sys

import numpy as np
import pytest
from scipy import stats

from petab_cases import ENGINES, V1, compute_normal_nll, compute_predictions, write_v1
from sbml_estimate.errors import InputError
from sbml_estimate.formats.petab.reader import list_petab_sources, read_petab
from sbml_estimate.problem.objective import Objective

PARAMETERS = "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate"
PRIORS = f"{PARAMETERS}|objectivePriorType|objectivePriorParameters"
OBSERVABLES = "observableId|observableFormula|noiseFormula"
DATA = "observableId|simulationConditionId|time|measurement"
DECAY = 2 * np.exp(-0.5 * np.array([1.0, 2.0]))


def compute_score(path, engine="roadrunner"):
    return Objective(read_petab(path), engine).score(None)


@pytest.mark.parametrize("engine", ENGINES)
def test_overrides_and_estimated_noise(tmp_path, engine):
    path = write_v1(
        tmp_path,
        parameters=V1["parameters"] + "\n s|log|0.1|10|3|1 \n sd|log10|0.01|1|0.2|1 \n b|lin|||0.25|0",
        observables=f"{OBSERVABLES} \n a|observableParameter1_a * A + observableParameter2_a|noiseParameter1_a * a",
        measurements=f"{DATA}|observableParameters|noiseParameters \n a|c|1|4|s;b|sd \n a|c|2|1|1.5; 0|0.3",
    )
    mean = np.array([3, 1.5]) * DECAY + [0.25, 0]
    assert compute_score(path, engine).nll == pytest.approx(
        compute_normal_nll([4, 1], mean, np.array([0.2, 0.3]) * mean), rel=1e-6
    )
    assert [(p.id, p.target, p.role) for p in read_petab(path).parameters] == [
        ("k", "k", "model"),
        ("s", None, "observation"),
        ("sd", None, "noise"),
    ]


@pytest.mark.parametrize("distribution", ["normal", "laplace"])
@pytest.mark.parametrize(("transformation", "base"), [("log", 1), ("log10", math.log(10))])
def test_noise_on_log_scales(tmp_path, distribution, transformation, base):
    table = f"{OBSERVABLES}|observableTransformation|noiseDistribution \n a|A|0.1|{transformation}|{distribution}"
    width = 0.1 * base
    law = stats.lognorm(width, scale=DECAY) if distribution == "normal" else stats.loglaplace(1 / width, scale=DECAY)
    assert compute_score(write_v1(tmp_path, observables=table)).nll == pytest.approx(
        -law.logpdf([1.2, 0.7]).sum(), abs=1e-5
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_conditions_set_species_parameters_and_outputs(tmp_path, engine):
    path = write_v1(
        tmp_path,
        parameters=f"{PARAMETERS} \n fast|log|0.1|10|2|1 \n start|lin|0|9|5|1",
        conditions="conditionId|conditionName|A|k|offset \n c|first|start|NaN|0 \n d|second||fast|start",
        observables=f"{OBSERVABLES} \n a|A + offset + twice|1",
        measurements=f"{DATA} \n a|d|1|0 \n a|c|1|0",
    )
    assert compute_predictions(path, engine) == pytest.approx(
        [2 * math.exp(-2) + 5 + 4, 5 * math.exp(-1) + 2], rel=1e-6
    )


@pytest.mark.parametrize("engine", ENGINES)
def test_preequilibration_transfers_species_but_not_parameters(tmp_path, engine):
    path = write_v1(
        tmp_path,
        conditions="conditionId|supply|Inf \n fed|3|4 \n starved|NaN|NaN",
        observables=f"{OBSERVABLES} \n a|A|1 \n i|Inf|1",
        measurements=f"{DATA}|preequilibrationConditionId \n a|starved|1|0|fed \n i|starved|1|0|fed \n a|fed|inf|0|",
    )
    assert compute_predictions(path, engine) == pytest.approx([6 * math.exp(-0.5), 4, 6], rel=1e-6)


@pytest.mark.parametrize(
    ("prior", "penalty"),
    [
        ("normal|1;2", -stats.norm(1, 2).logpdf(0.5)),
        ("laplace|1; 2", -stats.laplace(1, 2).logpdf(0.5)),
        ("uniform|0.1;3", math.log(2.9)),
        ("logNormal|1;2", -stats.lognorm(2, scale=math.e).logpdf(0.5)),
        ("logLaplace|1;2", -stats.loglaplace(0.5, scale=math.e).logpdf(0.5)),
        ("parameterScaleNormal|1;2", -stats.norm(1, 2).logpdf(math.log10(0.5))),
        ("parameterScaleLaplace|1;2", -stats.laplace(1, 2).logpdf(math.log10(0.5))),
        ("parameterScaleUniform|-1;1", 0),
    ],
)
def test_priors(tmp_path, prior, penalty):
    score = compute_score(write_v1(tmp_path, parameters=f"{PRIORS} \n k|log10|0.01|100|0.5|1|{prior}"))
    assert score.objective - score.nll == pytest.approx(penalty)


def test_a_uniform_prior_narrows_the_bounds(tmp_path):
    path = write_v1(tmp_path, parameters=f"{PRIORS} \n k|log10|0.01|5|0.5|1|parameterScaleUniform|-1;1")
    (k,) = read_petab(path).parameters
    assert (k.lower, k.upper) == pytest.approx((0.1, 5))


def test_open_bounds_and_missing_nominal_values(tmp_path):
    path = write_v1(
        tmp_path, parameters=f"{PARAMETERS} \n k|log|0|inf|0.5|1 \n supply|lin|-inf|4||1 \n twice|log|1|100||1"
    )
    problem = read_petab(path)
    k, supply, twice = problem.parameters
    assert (k.lower, k.upper, k.assumed) == (0.0005, 500, (True, True))
    assert -math.inf < supply.lower < supply.value < supply.upper == 4
    assert supply.assumed == (True, False)
    assert twice.value == pytest.approx(10)
    assert "supply, twice" in " ".join(problem.notes)


def test_several_files_of_each_kind(tmp_path):
    path = write_v1(
        tmp_path,
        parameters=[V1["parameters"], V1["parameters"] + "\n sd|lin|||0.1|0"],
        conditions=["conditionId \n c", "A|conditionId \n 4|d"],
        observables=[V1["observables"], f"{OBSERVABLES} \n b|2 * A|sd"],
        measurements=[V1["measurements"], "time|measurement|observableId|simulationConditionId \n 1|0|b|d"],
    )
    assert compute_predictions(path) == pytest.approx([*DECAY, 4 * DECAY[0]], rel=1e-6)
    assert sorted(list_petab_sources(path)) == sorted(tmp_path.iterdir())


def test_files_as_a_spreadsheet_saves_them(tmp_path):
    path = write_v1(tmp_path)
    text = '\ufeffobservableId \tsimulationConditionId\ttime\tmeasurement\t\r\n"a"\tc \t1\t1.2\t\r\n\t\t\t\t\r\n'
    (tmp_path / "measurements.tsv").write_bytes(f"{text}a\tc\t3\r\na\tc\t2.0\t7E-1\t\r\n\r\n".encode())
    assert compute_score(path).nll == pytest.approx(compute_normal_nll([1.2, 0.7], DECAY, 0.1), abs=1e-5)
    assert re.search("dropped: 1, .*measurements.tsv, row 4", read_petab(path).notes[0])


@pytest.mark.parametrize(
    ("kind", "table", "message"),
    [
        ("measurements", f"{DATA} \n a|c|1|1 \n\n a|c|2|1,5", r"row 4, column measurement: '1,5' is not a number"),
        ("measurements", f"{DATA} \n a|c||1", r"row 2, column time: '' must be a number"),
        ("measurements", f"{DATA} \n a|c|-1|1", r"row 2, column time: '-1' lies before"),
        ("measurements", f"{DATA} \n a|c|1|inf", r"row 2, column measurement: 'inf' must be finite"),
        ("measurements", f"{DATA} \n aa|c|1|1", r"row 2: 'aa' is not in the observable table. Did you mean a\?"),
        ("measurements", f"{DATA} \n a|x|1|1", r"row 2, column simulationConditionId: 'x' is not in the condition"),
        ("measurements", f"{DATA}|noiseParameters \n a|c|1|1|0.2", r"row 2.*'0.2' gives 1 values, but a has 0"),
        ("measurements", f"{DATA} \n a|c|1|1|9", "row 2 has more cells"),
        ("measurements", f'{DATA} \n a|"c|1|1', "row 2.*quotation mark"),
        ("measurements", DATA.replace("|", ","), "has no column observableId.*separated by tabs"),
        ("measurements", f"{DATA}|time \n a|c|1|1|2", "'time' appears twice"),
        ("observables", f"{OBSERVABLES} \n a|A + B|1", r"row 2, column observableFormula: 'B' is in neither"),
        ("observables", f"{OBSERVABLES} \n a|A|0", r"row 2, column noiseFormula: the noise is 0"),
        ("observables", f"{OBSERVABLES} \n a|A|1/0", r"row 2, column noiseFormula: the noise is"),
        ("observables", f"{OBSERVABLES} \n a|log(-1)|1", r"row 2, column observableFormula: it has no finite value"),
        ("observables", f"{OBSERVABLES} \n a|A|", r"row 2, column noiseFormula is empty"),
        ("observables", f"{OBSERVABLES} \n a|A|noiseParameter2_a", "noiseParameter2_a leaves a gap"),
        ("observables", f"{OBSERVABLES} \n a|b|1 \n b|a|1", "row 2.*define each other"),
        ("observables", f"{OBSERVABLES} \n a|A|1 \n a|A|2", "row 3: 'a' is already defined at .*row 2"),
        ("observables", f"{OBSERVABLES}|noiseDistribution \n a|A|1|poisson", "'poisson' is not one of normal"),
        ("observables", f"{OBSERVABLES}|ObservableTransformation \n a|A|1|log", "looks like observableTransformation"),
        ("conditions", "conditionId|suply \n c|1", r"row 2, column suply: 'suply' is not in the model. Did you mean"),
        ("conditions", "conditionId|loss \n c|1", "row 2, column loss: 'loss' is computed by a formula"),
        ("conditions", "conditionId|A \n c|A + 1", "row 2, column A: .* starts A from itself"),
        ("parameters", f"{PARAMETERS} \n k|log|10|1|2|1", "row 2: k has the bounds '10' and '1'"),
        ("parameters", f"{PARAMETERS} \n k|log|-1|1|2|1", "row 2: k is on a log scale, but has the bounds -1"),
        ("parameters", f"{PARAMETERS} \n k|ln|1|2|2|1", "row 2, column parameterScale: 'ln' is not one of"),
        ("parameters", f"{PARAMETERS} \n k|lin|1|2|2|yes", "row 2, column estimate: 'yes' must be 1 or 0"),
        ("parameters", f"{PARAMETERS} \n k|lin|1|2||0", "row 2, column nominalValue is empty"),
        ("parameters", V1["parameters"] + "\n suply|lin|||1|0", r"row 3: 'suply' is not in the model.*supply\?"),
        ("parameters", f"{PRIORS} \n k|lin|1|2|1|1|normal|1;-2", "row 2, column objectivePriorParameters: .*positive"),
        ("parameters", f"{PRIORS} \n k|lin|1|2|1|1|uniform|3;4", "row 2: the prior .* lies outside its bounds"),
    ],
)
def test_a_wrong_table_is_named_with_its_row_and_value(tmp_path, kind, table, message):
    with pytest.raises(InputError, match=rf"{kind}\.tsv.*{message}"):
        read_petab(write_v1(tmp_path, **{kind: table}))


def test_data_that_the_noise_model_cannot_take_are_named(tmp_path):
    observables = f"{OBSERVABLES}|observableTransformation \n a|A|noiseParameter1_a|log"
    for row, message in (("0|1", "measurement: '0' has no logarithm"), ("1|-2", "noiseParameters: '-2' is the noise")):
        data = f"{DATA}|noiseParameters \n a|c|1|1|1 \n a|c|2|{row}"
        with pytest.raises(InputError, match=f"row 3, column {message}"):
            read_petab(write_v1(tmp_path, observables=observables, measurements=data))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("model.xml", "https://example.invalid/model.xml", "is a URL, and nothing is fetched"),
        ("measurements.tsv", "ftp://example.invalid/data.tsv", "is a URL, and nothing is fetched"),
        ("measurements.tsv", "absent.tsv", "absent.tsv: there is no such file"),
        ("format_version: 1", "format_version: 3", "format_version is '3'"),
        ("format_version: 1", "format_version: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("condition_files", "conditions_files", "Did you mean condition_files"),
        ("['measurements.tsv']", "[measurements.tsv, measurements.tsv]", "names a file twice"),
        ("problems:", "extensions: {sciml: {version: 1, required: true}}\nproblems:", "requires .* 'sciml'"),
    ],
)
def test_a_wrong_index_is_refused(tmp_path, old, new, message):
    path = write_v1(tmp_path)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        read_petab(path)


def test_an_ordinary_problem_loads_without_the_slow_imports(tmp_path):
    path = write_v1(tmp_path, observables=f"{OBSERVABLES} \n a|log10(A^2 + 1)|0.1")
    code = "import sys, sbml_estimate as se; se.load_problem(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.run(
        [sys.executable, "-c", code, path], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {"petab", "sympy", "scipy.stats"}.isdisjoint(loaded)
