"""Columns that are used or refused: labels, units, SEMs and probable inputs. Text encodings."""

import math

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate.formats.tables.trends import compute_trend_p_value
from table_models import build_chain_model, extract_problem_data

TWO_SERIES = {"time": [0, 1, 0, 1], "A": [2, 1, 2, 0.5]}


def list_experiments(data, **options):
    return [experiment.id for experiment in se.Problem(build_chain_model(), data, **options).core.experiments]


def list_sds(data, **options):
    return [row[0] for row in se.Problem(build_chain_model(), data, **options).core.measurements.overrides]


def test_condition_column_splits_experiments():
    labels = {"condition": ["control", "control", "drug", "drug"], "experiment": [1] * 4}
    assert list_experiments(TWO_SERIES | labels) == ["1_control", "1_drug"]
    assert list_experiments(TWO_SERIES | labels | {"experiment": list("aabb")}) == ["a", "b"]
    assert list_experiments(TWO_SERIES | labels | {"condition": [5, 5, 10, 10]}) == ["1_5", "1_10"]
    tables = [{"experiment": ["x"], "condition": [name], "time": [1], "A": [1]} for name in ("wt", "ko")]
    assert list_experiments(tables) == ["x_wt", "x_ko"]


@pytest.mark.parametrize("header", ["subject", "cell line", "Sample", "ID", "species"])
@pytest.mark.parametrize("times", [[0, 1, 0, 1], [0, 2, 1, 3]])
def test_label_column_that_splits_a_series_is_refused(header, times):
    data = TWO_SERIES | {"time": times, header: ["HeLa", "HeLa", "MCF7", "MCF7"]}
    with pytest.raises(se.InputError, match=f"column '{header}': 'MCF7' distinguishes this row"):
        list_experiments(data)
    assert list_experiments(data, rename={header: "condition"}) == ["HeLa", "MCF7"]
    assert list_experiments(data, ignore=header) == ["e1"]


def test_label_column_is_compared_across_tables_and_with_empty_cells():
    tables = [{"experiment": ["x"], "strain": [name], "time": [1], "A": [1]} for name in ("wt", "ko")]
    for data in (tables, TWO_SERIES | {"treatment": [None, None, "drug", "drug"]}):
        with pytest.raises(se.InputError, match="distinguishes this row"):
            list_experiments(data)


@pytest.mark.parametrize(
    "columns",
    [
        {"operator": ["Ann"] * 4},
        {"sample": ["s1", "s2", "s3", "s4"]},
        {"replicate": list("aabb"), "note": ["ok", "ok", "", "bubble"]},
        {"strain": list("aabb"), "k2": [1, 1, 2, 2]},
    ],
)
def test_text_column_that_adds_no_distinction_is_accepted(columns):
    assert len(se.Problem(build_chain_model(), TWO_SERIES | columns).measurements) == 4


def test_unit_columns_are_read_as_header_units():
    long_table = {"time": [1, 2, 1, 2], "observable": list("AABB"), "value": [1, 2, 3, 4]}
    problem = se.Problem(build_chain_model(), long_table | {"unit": ["nM", "nM", "uM", "µM"], "time_unit": ["min"] * 4})
    assert "with no conversion: time, A, B" in " ".join(problem.notes)
    for data in (
        long_table | {"Units": ["nM", "uM", "nM", "nM"]},
        long_table | {"value_unit": ["nM", "uM", "nM", "nM"]},
        {"time": [30, 1], "A": [1, 2], "time_unit": ["min", "h"]},
        {"time (h)": [30, 1], "A": [1, 2], "Time unit": ["min", "min"]},
        {"time": [1, 2], "A": [1, 2], "A_unit": ["nM", "uM"]},
        {"time": [1, 1], "A": [1, 2], "E": [1, 2], "E_unit": ["nM", "uM"]},
        [{"time": [1], "A": [1], "time_unit": [unit]} for unit in ("min", "h")],
    ):
        with pytest.raises(se.InputError, match=r"the unit .*differs"):
            se.Problem(build_chain_model(), data)


def test_sem_beside_replicates_is_scaled_by_their_count():
    wide = {"time": [1, 2], "A_rep1": [1, 1], "A_rep2": [2, None], "A_rep3": [3, 2]}
    expected = pytest.approx([0.1 * math.sqrt(3)] * 3 + [0.2 * math.sqrt(2)] * 2)
    assert list_sds(wide | {"A_sem": [0.1, 0.2]}) == expected
    assert list_sds(wide | {"SEM": [0.1, 0.2]}) == expected
    assert list_sds(wide | {"A_sd": [0.1, 0.2]}) == [0.1] * 3 + [0.2] * 2
    long_table = {"time": [1, 1, 1, 2, 2], "observable": ["A"] * 5, "value": [1, 2, 3, 1, 2]}
    assert list_sds(long_table | {"sem": [0.1, 0.1, 0.1, 0.2, 0.2]}) == expected
    assert list_sds(long_table | {"sem": [0.1, None, None, 0.2, None]}) == expected


def test_sem_beside_a_mean_is_its_standard_deviation():
    assert list_sds({"time": [1, 2], "A_mean": [1, 2], "A_sem": [0.1, 0.2]}) == [0.1, 0.2]
    assert list_sds({"time": [1, 1, 2, 2], "A": [1, 2, 1, 2], "A_sem": [0.1, 0.3, 0.2, 0.2]}) == [0.1, 0.3, 0.2, 0.2]


TIMES = np.arange(12.0)
INPUTS = {
    "ramp": 1 + 0.2 * TIMES,
    "noisy ramp": 1 + 0.1 * TIMES + np.random.default_rng(0).normal(0, 0.1, 12),
    "decay": 1 + np.exp(-TIMES / 2),
    "step": 1.0 + (TIMES > 5),
    "wave": 2 + np.sin(TIMES / 2),
    "triangle": 6 - abs(TIMES - 6),
}


@pytest.mark.parametrize("shape", INPUTS)
def test_trending_constant_species_is_refused_as_an_input(shape):
    wide = {"time": TIMES, "A": np.exp(-TIMES), "E": INPUTS[shape]}
    for data in (wide, wide | {"E_sd": [0.1] * 12}, wide | {"experiment": ["a"] * 12}):
        with pytest.raises(se.InputError, match="input"):
            se.Problem(build_chain_model(), data)
    with pytest.raises(se.InputError, match="probably an input"):
        se.Problem(build_chain_model(), pd.DataFrame(wide).melt("time", var_name="observable"))


def test_input_is_distinguished_from_doses_without_an_experiment_column():
    steps = {"time": [0, 1, 2, 3] * 2, "A": [1] * 8, "E": [0, 1, 1, 1, 0, 0, 0, 1]}
    with pytest.raises(se.InputError, match=r"row 1, column 'E'.*input"):
        se.Problem(build_chain_model(), steps)
    titration = pd.DataFrame([{"time": time, "A": 1, "E": dose} for time in range(4) for dose in (1, 3, 9)])
    for data in (titration, *(titration.sample(frac=1, random_state=seed) for seed in range(10))):
        assert len(list_experiments(data)) == 3


def test_trend_in_a_formula_of_constant_species_is_refused():
    data = {"time": TIMES, "y": INPUTS["ramp"]}
    for model, options in (
        (build_chain_model(rules={"y": "2 * E"}), {}),
        (build_chain_model(), {"observables": {"y": "2 * E"}}),
    ):
        with pytest.raises(se.InputError, match="probably an input"):
            se.Problem(model, data, **options)
    assert len(se.Problem(build_chain_model(rules={"y": "time * E"}), data).measurements) == 12


@pytest.mark.parametrize("point_count", [4, 12, 50])
def test_white_noise_is_rarely_a_trend(point_count):
    samples = np.random.default_rng(0).normal(1, 0.1, (300, point_count))
    assert sum(compute_trend_p_value(np.arange(float(point_count)), values) < 0.002 for values in samples) <= 6


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("label", ["µ", "37 °C", "Größe", "ä", "€ä"])
def test_short_files_are_decoded_exactly(tmp_path, encoding, label):
    (tmp_path / "data.txt").write_bytes(f"experiment\tt\tA\r\n{label}\t0\t3\r\n".encode(encoding))
    expected = se.Problem(build_chain_model(), {"experiment": [label], "t": [0], "A": [3]})
    assert extract_problem_data(se.Problem(build_chain_model(), tmp_path / "data.txt")) == extract_problem_data(
        expected
    )


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_petab_tables_are_decoded(tmp_path, encoding):
    problem = se.Problem(build_chain_model(), TWO_SERIES, noise=0.1)
    path = problem.to_petab(tmp_path)
    header, *rows = (tmp_path / "measurements.tsv").read_text().splitlines()
    text = "\r\n".join([f"{header}\tdatasetId", *(f"{row}\t5 µM" for row in rows)])
    (tmp_path / "measurements.tsv").write_bytes(text.encode(encoding))
    assert se.load_problem(path).evaluate().nll == pytest.approx(problem.evaluate().nll)
