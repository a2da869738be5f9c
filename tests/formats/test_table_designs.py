"""Parameters by group, tables without a time column, dates and variances."""

import datetime
import random

import numpy as np
import openpyxl
import pandas as pd
import pytest
from scipy.optimize import curve_fit

import sbml_estimate as se
from sbml_estimate.cli import main
from table_models import (
    build_chain_document,
    build_chain_model,
    build_enzyme_model,
    build_rate_problem,
    build_rate_table,
    build_table_model,
    compute_normal_nll,
    extract_problem_data,
)

QUIET = {"workers": 1, "seed": 0, "progress": False}


def test_initial_rates_by_group_match_scipy(tmp_path):
    table = build_rate_table()
    doses, is_treated = table["dose"].to_numpy(), (table["state"] == "treated").to_numpy()

    def compute_rates(_, treated, untreated, km):
        return np.where(is_treated, treated, untreated) * doses / (km + doses)

    expected, covariance = curve_fit(
        compute_rates, doses, table["rate"], [200, 150, 0.1], sigma=np.full(len(doses), 8.0), absolute_sigma=True
    )
    se.fit(build_rate_problem(table, noise=8), out=tmp_path / "fit", **QUIET)
    result = se.load_result(tmp_path / "fit")
    assert list(result.estimates) == ["Vm@treated", "Vm@untreated", "Km"]
    assert list(result.estimates.values()) == pytest.approx(expected, rel=1e-4)
    low, high = se.profile(result, "Vm@treated", workers=1, progress=False).intervals["Vm@treated"]
    assert (high - low) / 2 == pytest.approx(1.96 * np.sqrt(covariance[0, 0]), rel=0.03)
    prediction = se.predict(result, conditions={"high": {"S": 5}}, base="untreated_1")
    assert prediction["value"].tolist() == pytest.approx([expected[1] * 5 / (expected[2] + 5)], rel=1e-4)
    with pytest.raises(se.InputError, match=r"Vm was estimated separately.*`base`"):
        se.predict(result, conditions={"high": {"S": 5}})
    exported = se.load_problem(result.problem.to_petab(tmp_path / "petab"))
    assert exported.evaluate().nll == pytest.approx(result.problem.evaluate().nll)


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_grouped_rates_scales_and_noise_levels_have_the_closed_form_gradient(engine):
    table = build_rate_table()
    problem = build_rate_problem(table, ["Km@by(state)", "scale_rate@by(state)", "sd_rate@by(state)"], scale="rate")

    def compute_nll(values):
        km, scale, sd = (
            np.array([values[f"{id_}@{state}"] for state in table["state"]]) for id_ in ("Km", "scale_rate", "sd_rate")
        )
        return compute_normal_nll(table["rate"], scale * 100 * table["dose"] / (km + table["dose"]), sd)

    values = dict(zip(problem.parameters, [0.05, 0.08, 2.0, 1.5, 7.0, 11.0], strict=True))
    score = problem.evaluate(values, gradient=True, engine=engine)
    assert score.nll == pytest.approx(compute_nll(values))
    for id_, value in values.items():
        upper, lower = (compute_nll(values | {id_: value * factor}) for factor in (1 + 1e-6, 1 - 1e-6))
        assert score.gradient[id_] == pytest.approx((upper - lower) / (2e-6 * value), rel=1e-3)


def test_an_entry_for_one_group_overrides_the_entry_for_all():
    problem = build_rate_problem(
        build_rate_table(),
        {"Vm@untreated": (5, 500), "Vm@by(state)": (1, 1000), "Km@by(state)": None},
        fix={"Km@treated": 0.06},
        start={"Vm@treated": 200, "Vm@by(state)": 50},
        priors={"Km@by(state)": ("log-normal", -3, 1)},
    )
    parameters = problem.parameters
    assert [(p.value, p.lower) for p in (parameters["Vm@treated"], parameters["Vm@untreated"])] == [(200, 1), (50, 5)]
    assert "Km@treated" not in parameters and problem.core.fixed["Km@treated"] == 0.06
    assert parameters["Km@untreated"].prior is not None


def test_a_formula_ties_the_parameter_of_one_group():
    table = build_rate_table()
    problem = build_rate_problem(table, fix={"Vm@untreated": "1500 * Km"}, noise=8)
    rates = np.where(table["state"] == "treated", 100, 150) * table["dose"] / (0.1 + table["dose"])
    assert list(problem.parameters) == ["Vm@treated", "Km"]
    assert problem.evaluate().nll == pytest.approx(compute_normal_nll(table["rate"], rates, 8))


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("k1@by(batch)", ["k1@1", "k1@2"]),
        ("k1@by(Line)", ["k1@HeLa", "k1@MCF7"]),
        ("k1@by(line, batch)", ["k1@HeLa,1", "k1@HeLa,2", "k1@MCF7,2"]),
        ("k1@by(A_0)", ["k1@1", "k1@2.5"]),
        ("k1@by(experiment)", ["k1@a", "k1@b", "k1@c"]),
    ],
)
def test_groups_of_time_courses(key, expected):
    rows = [("a", "HeLa", 1, 1), ("b", "HeLa", 2, 2.5), ("c", "MCF7", 2, 2.5)]
    table = pd.DataFrame([(*row, time, 1 / time) for row in rows for time in (1, 2)])
    table.columns = ["experiment", "line", "batch", "A_0", "time", "A"]
    problem = se.Problem(build_chain_model(), table if "batch" in key else table.drop(columns="batch"), [key], noise=1)
    assert list(problem.parameters) == expected


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"time": None}, "time=0 in Python.*steady-state"),
        ({}, {"time": "soon"}, "'soon' is not a time"),
        ({"time": 0}, {}, "column 'time' holds the times"),
        ({}, {"rename": {"dose": "S"}}, "name it 'S_0'"),
        ({}, {"time_origin": "2024-01-01"}, "no table has dates"),
        ({"dose": [np.nan, *range(1, 24)]}, {}, "row 0, column 'dose'.*states all of its settings"),
        ({}, {"estimate": ["Vm@by(state)", "Km@by(strain)"]}, "no column 'strain'.*state"),
        ({}, {"estimate": ["Vm"]}, r"k@by\(state\)"),
    ],
)
def test_an_unclear_design_is_refused(change, options, message):
    with pytest.raises(se.InputError, match=message):
        build_rate_problem(build_rate_table().assign(**change), **options)


@pytest.mark.parametrize(
    "text",
    ["L,A\n1,0.4\n2,1.1\n", "Date;2024-01-05;by me\nTime;10:31\n\nL;A\n1;0,4\n2;1,1\n", "# run 1\nL A\n1 .4\n2 1.1\n"],
)
def test_steady_states_without_a_time_column(text, tmp_path):
    model = build_table_model({"-> A": "L", "A ->": "k * A"}, {"A": 0}, {"k": 2, "L": 1})
    (path := tmp_path / "data.csv").write_text(text)
    problem = se.Problem(model, path, ["k"], noise=0.1, time="steady state")
    assert problem.evaluate().nll == pytest.approx(compute_normal_nll([0.4, 1.1], np.array([0.5, 1]), 0.1))


def test_the_command_line_states_the_time_and_the_groups(tmp_path, capsys):
    build_rate_table().to_csv(tmp_path / "rates.csv", index=False)
    (tmp_path / "model.xml").write_text(build_enzyme_model().core.sbml)
    arguments = ["check", str(tmp_path / "model.xml"), str(tmp_path / "rates.csv"), "--estimate", "Vm@by(state)=1:999"]
    arguments += ["--rename", "dose=S_0", "--observable", "rate=R1"]
    assert main(arguments) == 2 and "--time 0" in capsys.readouterr().err
    assert main([*arguments, "--time", "0"]) == 0 and "Vm@untreated" in capsys.readouterr().out


def test_only_a_time_independent_observable_may_have_no_time():
    table = {"time": [1, 4, None], "A": [1.2, 0.3, None], "ratio": [None, None, 2.4]}
    problem = se.Problem(build_chain_model(), table, observables={"ratio": "k1 / k2"}, noise=0.1)
    expected = compute_normal_nll([1.2, 0.3, 2.4], np.array([2 * np.exp(-0.5), 2 * np.exp(-2), 2.5]), 0.1)
    assert problem.evaluate().nll == pytest.approx(expected, rel=1e-5)
    with pytest.raises(se.InputError, match=r"row 2, column 'time'.*is no time"):
        se.Problem(build_chain_model(), table, observables={"ratio": "A / k2"})


def read_times(dates, header="date", model=None, **options):
    table = {header: dates, "A": np.linspace(2, 1, len(dates))}
    return se.Problem(model or build_chain_model(), table, **options).measurements["time"].tolist()


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y-%m-%d",
        "%Y/%m/%d",
        "%Y%m%d",
        "%d/%m/%Y",
        "%m/%d/%y",
        "%d.%m.%Y",
        "%d-%b-%y",
        "%B %d, %Y",
        "%d %b %Y %I:%M %p",
    ],
)
def test_every_spelling_of_dates_gives_the_elapsed_days(spelling):
    generator, model = random.Random(spelling), build_chain_model()
    for _ in range(5):
        origin = datetime.date(generator.randint(1990, 2040), generator.randint(1, 12), generator.randint(13, 28))
        days = [0, *sorted(generator.sample(range(1, 900), 4))]
        dates = [(origin + datetime.timedelta(day)).strftime(spelling) for day in days]
        assert read_times(dates, model=model) == days


def test_excel_and_pandas_dates(tmp_path):
    dates = [datetime.datetime(2024, 2, 28), datetime.datetime(2024, 3, 1, 12)]
    workbook = openpyxl.Workbook()
    for row in [["Date", "A"], [dates[0], 2], [dates[1], 1]]:
        workbook.active.append(row)
    workbook.save(tmp_path / "data.xlsx")
    for table in (tmp_path / "data.xlsx", pd.DataFrame({"A": [2, 1]}, index=pd.DatetimeIndex(dates))):
        problem = se.Problem(build_chain_model(), table)
        assert problem.measurements["time"].tolist() == [0, 2.5]
        assert "in days (by default), with time 0 at 2024-02-28" in " ".join(problem.notes)


def test_the_unit_and_origin_of_dates():
    document = build_chain_document()
    document.getModel().setTimeUnits("second")
    dates = ["2024-03-30T12:00+01:00", "2024-03-31T12:00+02:00"]
    assert read_times(dates, "time", se.load_model(document)) == [0, 23 * 3600]
    assert read_times(dates, "date (h)") == [0, 23]
    assert read_times(["01/02/2024", "01/03/2024"], "date (mm/dd/yyyy)", time_origin=datetime.date(2024, 1, 1)) == [
        1,
        2,
    ]
    with pytest.raises(se.InputError, match="the model's unit is s"):
        read_times(dates, "date (h)", se.load_model(document))


def test_experiments_that_begin_on_different_dates_need_an_origin():
    dates = ["2024-01-01", "2024-01-03", "2024-01-11", "2024-01-12"]
    table = {"experiment": list("aabb"), "date": dates, "A": [2, 1, 2, 1]}
    with pytest.raises(se.InputError, match="'a' starts on 2024-01-01 and 'b' on 2024-01-11"):
        se.Problem(build_chain_model(), table)
    for origin, expected in (("experiment", [0, 2, 0, 1]), ("2023-12-31", [1, 3, 11, 12])):
        assert se.Problem(build_chain_model(), table, time_origin=origin).measurements["time"].tolist() == expected


@pytest.mark.parametrize(
    ("dates", "message"),
    [
        (["01/02/2024", "01/03/2024"], "1 February 2024 or 2 January 2024"),
        (["13/02/2024", "02/14/2024"], "row 1.*has the month first"),
        (["2024-12-01", "13/01/2024"], "spelled unlike"),
        (["2023-02-28", "2023-02-29"], "row 1.*not a valid date"),
        (["2024-01-01", "2024-01-02T00:00Z"], "no time zone"),
        (["2024-01-01", "2024-01-01"], "all rows have one date"),
        ([45292, 45293], "'45292' is not a valid date"),
    ],
)
def test_unclear_dates_are_refused(dates, message):
    with pytest.raises(se.InputError, match=message):
        read_times(dates)


@pytest.mark.parametrize(
    "columns",
    [
        {"A (nM)": [1.2, 0.7], "A_var (nM^2)": [0.25, 4]},
        {"A": [1.2, 0.7], "Variance": [0.25, 4]},
        {"observable": ["A", "A"], "value": [1.2, 0.7], "variance": [0.25, 4]},
    ],
)
def test_a_variance_column_equals_its_square_root_as_sd(columns):
    expected = se.Problem(build_chain_model(), {"time": [1, 2], "A": [1.2, 0.7], "A_sd": [0.5, 2]})
    problem = se.Problem(build_chain_model(), {"time": [1, 2], **columns})
    assert extract_problem_data(problem) == extract_problem_data(expected)
