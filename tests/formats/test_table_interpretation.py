"""What columns and rows mean: names, experiments, COPASI's habits, units, and series without a model."""

import libsbml
import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate.formats.tables.series import read_series
from table_models import build_chain_document, build_chain_model, build_table_model, extract_problem_data


@pytest.fixture
def write(tmp_path):
    def write(text, name="data.txt"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def settings(problem):
    return [{id_: float(v) for id_, v in e.periods[0].changes.items()} for e in problem.core.experiments]


def test_a_copasi_file_with_several_experiments(write):
    model = build_chain_model(names={"A": "Glc(ext)", "k2": "decay rate"})
    text = "# Time\t[Glc(ext)]\t[Glc(ext)]_0\tValues[decay rate].InitialValue\t\n0\t2\t2\t1\t\n1\t1\t\t\t\n\t\t\n"
    problem = se.Problem(model, write(text + "0\t4\t4\t3\t\n1\t2\t\t\t\n\n0\t4\t4\t3\t\n1\t3\t\t\t\n"))
    assert settings(problem) == [{"A": 2, "k2": 1}, {"A": 4, "k2": 3}, {"A": 4, "k2": 3}]
    assert problem.measurements["value"].tolist() == [2, 1, 4, 2, 4, 3]
    assert list(problem.parameters) == ["k1", "sd_Glc_ext"]


def test_a_local_parameter_is_set_under_copasis_name(write):
    document = build_chain_document()
    local = document.getModel().getReaction("R2").getKineticLaw().createLocalParameter()
    local.setId("k2"), local.setValue(0.3)
    assert settings(se.Problem(document, write("time,B,(R2).k2\n1,1,7\n"))) == [{"R2.k2": 7}]


@pytest.mark.parametrize("text", ["time,A,A_0\n0,3,3\n1,2,\n2,1,\n", "time,A\n2,1\n0,3\n3,1\n1,2\n"])
def test_an_empty_row_inside_a_time_course_changes_nothing(write, text):
    lines = text.splitlines(keepends=True)
    for index in range(1, len(lines)):
        gapped = "".join([*lines[:index], "\n", *lines[index:]])
        assert extract_problem_data(se.Problem(build_chain_model(), write(gapped))) == extract_problem_data(
            se.Problem(build_chain_model(), write(text))
        )


def test_rows_that_set_other_values_are_other_experiments(write):
    assert settings(se.Problem(build_chain_model(), write("time,B,E\ninf,1,1\nsteady state,2,3\ninf,3,9\n"))) == [
        {"E": 1},
        {"E": 3},
        {"E": 9},
    ]
    problem = se.Problem(build_chain_model(), write("time,B,E\n1,1,1\n1,2,3\n2,3,1\n2,4,3\n"))
    assert problem.measurements.groupby("experiment")["value"].agg(list).tolist() == [[1, 3], [2, 4]]


def test_a_constant_species_that_scatters_was_measured(write):
    for text in ("time,A,E\n0,2,1.1\n1,1,0.9\n2,1,1.02\n", "time,A,E,E_sd\n0,2,1,0.1\n1,1,1,0.1\n"):
        problem = se.Problem(build_chain_model(), write(text))
        assert settings(problem) == [{}]
        assert any("holds them constant: E" in note for note in problem.notes)


def test_model_ids_take_precedence(write):
    species = {"A": 1, "A_sd": 0, "T": 0, "Sd": 0, "gene": 1}
    model = build_table_model({"A + gene -> A_sd + T + Sd": "k * A * A_0"}, species, {"k": 1, "A_0": 2})
    problem = se.Problem(model, write("time,A,A_sd,A_0,T,Sd,gene\n1,2,3,4,5,6,7\n"))
    assert problem.measurements[["observable", "value"]].to_numpy().tolist() == [
        ["A", 2],
        ["A_sd", 3],
        ["T", 5],
        ["Sd", 6],
        ["gene", 7],
    ]
    assert settings(problem) == [{"A_0": 4}]
    with pytest.raises(se.InputError, match="'A_sd' if it holds standard deviations, or 'Sd'"):
        se.Problem(model, write("time,A,SD\n1,2,3\n"))


def test_a_lone_sd_and_replicate_columns(write):
    problem = se.Problem(build_chain_model(), write("t,replicate,A_rep1,A rep 2,SD\n1,1,2,3,0.5\n"))
    assert extract_problem_data(problem)[1] == [("e1", "A", 1, 2, "(0.5,)"), ("e1", "A", 1, 3, "(0.5,)")]


def test_a_name_that_fits_two_things_lists_both(write):
    with pytest.raises(se.InputError, match=r"column 'Erk'.*A, B"):
        se.Problem(build_chain_model(names={"A": "Erk", "B": "Erk"}), write("time,Erk\n1,2\n"))
    with pytest.raises(se.InputError, match="could be Erk or erk"):
        se.Problem(build_chain_model(names={"A": "Erk", "B": "erk"}), write("time,ERK\n1,2\n"))


def test_a_computed_constant_is_not_mistaken_for_a_measurement(write):
    model = build_table_model({"A ->": "k * A"}, {"A": 1}, {"half": 1}, rules={"k": "0.69 / half"})
    with pytest.raises(se.InputError, match="computed from: half"):
        se.Problem(model, write("time,A,k\n1,2,3\n"))


def test_columns_are_renamed_and_ignored_on_request(write):
    path = write("minutes,Abs,Abs_sd,pH\n1,2,0,7\n")
    problem = se.Problem(build_chain_model(), path, rename={"minutes": "time", "Abs": "B"}, ignore=["*_sd", "pH"])
    assert extract_problem_data(problem)[1] == [("e1", "B", 1, 2, "()")]
    with pytest.raises(se.InputError, match="no column or observable 'C'"):
        se.Problem(build_chain_model(), write("time,A\n1,2\n"), ignore="C")


def test_tables_share_experiments_by_name(write):
    first, second = write("experiment,time,A,k2\nx,1,2,5\n", "a.csv"), write("experiment,time,B\nx,2,3\n", "b.csv")
    assert settings(se.Problem(build_chain_model(), [first, second, write("time,B\n1,1\n", "c.csv")])) == [
        {"k2": 5},
        {},
    ]
    with pytest.raises(se.InputError, match="has 6 here, and 5 in another table"):
        se.Problem(build_chain_model(), [first, write("experiment,time,A,k2\nx,1,2,6\n")])
    with pytest.raises(se.InputError, match="each data table once"):
        se.Problem(build_chain_model(), [first, first])


def test_units_are_compared_with_those_that_the_model_declares(write):
    document = build_chain_document()
    model = document.getModel()
    for id_, kind, scale, factor in (("min", libsbml.UNIT_KIND_SECOND, 0, 60), ("umol", libsbml.UNIT_KIND_MOLE, -6, 1)):
        definition = model.createUnitDefinition()
        definition.setId(id_)
        unit = definition.createUnit()
        unit.setKind(kind), unit.setScale(scale), unit.setMultiplier(factor), unit.setExponent(1)
    model.setTimeUnits("min"), model.setSubstanceUnits("umol"), model.setVolumeUnits("litre")
    problem = se.Problem(document, write("time_min,A (µM),amount(B) [umol]\n1,2,3\n"))
    assert not any("conversion" in note for note in problem.notes)
    for text, message in (
        ("time (h),A\n1,2\n", "table's unit is h, but the model's unit is min"),
        ("time,A (nM)\n1,2\n", "table's unit is nM, but the model's unit is uM"),
        ("time,observable,value (umol)\n1,A,2\n", "table's unit is umol, but the model's unit is uM"),
    ):
        with pytest.raises(se.InputError, match=message):
            se.Problem(document, write(text))


def test_series_need_no_model(write):
    wide = read_series(write("Time (h);X;y;X_sd;X_0;note\n1;2,5;3;0,1;4;ok\n0;4;;0,2;4;\n"))
    long = read_series(write("time,gene,value,sd\n0,X,4,0.2\n1,X,2.5,0.1\n1,y,3,\n"))
    expected = {"experiment": "e1", "time": [0.0, 1, 1], "observable": ["X", "X", "y"], "value": [4, 2.5, 3]}
    for series in (wide, long):
        pd.testing.assert_frame_equal(series, pd.DataFrame({**expected, "sd": [0.2, 0.1, np.nan]}))
    assert wide.attrs["initial"] == {"e1": {"X": 4}}


def test_series_that_start_again_are_not_merged(write):
    assert read_series(write("time,X\n0,1\n1,2\n0,5\n1,6\n"))["experiment"].tolist() == ["e1", "e1", "e2", "e2"]
    with pytest.raises(se.InputError, match="column 'strain': 'ko' distinguishes this row from others"):
        read_series(write("time,X,strain\n0,1,wt\n0,5,ko\n1,2,wt\n1,6,ko\n"))


@pytest.mark.parametrize(
    ("task", "files"),
    [
        ("ode_multiple_experiments", "OdeExperiment_*.txt"),
        ("schaber_example", "Data*.txt"),
        ("kholodenko_mapk", "*data.txt"),
    ],
)
def test_copasi_files_load_through_its_sbml_export(corpus, task, files):
    directory = corpus / "copasi" / task
    index = pd.read_csv(corpus / "copasi" / "index.tsv", sep="\t", index_col="name")
    problem = se.Problem(directory / "model.xml", sorted(directory.glob(files)))
    assert len(problem.core.measurements) == index.loc[task, "data_points"]
