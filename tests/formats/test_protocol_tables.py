"""Reading protocols, NONMEM-style records and input columns."""

import io

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from protocol_cases import MODEL, TIMES, build_protocol, compute_bolus, compute_infusion
from sbml_estimate import limits
from sbml_estimate.cli import main
from sbml_estimate.problem.likelihood_layout import build_likelihood_layout

HEADER = "time,target,action,value,duration,interval,count\n"
DATA = {"experiment": ["a"] * 3 + ["b"] * 3, "time": [0, 2, 4] * 2, "A": [0.1, 1, 0.5, 0.2, 2, 1]}


def read_csv(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def predict_rows(problem):
    objective = problem.objective("compiled")
    return objective.predict(objective.start).mean


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,A,inject,1", "row 3, column 'action'.*'set' or 'add'"),
        ("1,B,add,1", "row 3, column 'target'.*'B' is not in the model"),
        ("1,,add,1", "row 3.*names nothing"),
        (",A,add,1", "row 3.*an empty time"),
        ("1,A,add,", "row 3.*an empty value"),
        ("-1,A,add,1", "row 3.*before experiment"),
        ("inf,A,add,1", "row 3.*not finite"),
        ("2024-01-05,A,add,1", "row 3.*date or a range"),
        ("1,A,add,5 mg", "row 3, column 'value'"),
        ("1,A,add,2*A", "row 3.*not a formula of constants: A changes"),
        ("1,A,add,time", "row 3.*not a formula of constants"),
        ("1,A,add,max_over_time(k)", "row 3.*not a formula of constants"),
        ("1,A,add,Dose2", "row 3.*'Dose2' is not in the model"),
        ("1,A,set,1,2", "row 3.*cannot go with 'set'"),
        ("1,A,add,1,-2", "row 3.*negative"),
        ("1,A,add,1,1e-20", "row 3.*too short"),
        ("1,A,add,1,,2", "row 3.*has no count"),
        ("1,A,add,1,,,3", "row 3.*positive interval"),
        ("1,A,add,1,,2,2.5", "row 3.*positive integer"),
        ("1,A,add,1,,lag,2", "row 3.*is a formula"),
        ("1,A,add,1,,1,1e12", "row 3.*over 200,000 actions"),
        ("1,decay,set,1", "row 3.*computed by a formula"),
        ("1,V,set,1", "row 3.*constant volume"),
        ("1,span,set,1", "row 3.*cannot have any effect"),
    ],
)
def test_bad_row_is_refused_with_its_location(row, message, tmp_path):
    (tmp_path / "protocol.csv").write_text(f"{HEADER}0,A,add,1\n{row}\n")
    with pytest.raises(se.InputError, match=message):
        se.Problem(MODEL, DATA, ["k"], protocol=tmp_path / "protocol.csv")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("time,target,value\n1,A,1", "no column 'action'"),
        ("time,target,action,value,rate\n1,A,add,1,2", "'rate' is no column of a protocol"),
        ("experiment,time,target,action,value\nc,1,A,add,1", "no experiment 'c'.*a and b|no experiment 'c'.*a, b"),
        ("time (min),target,action,value,interval (h),count\n1,A,add,1,1,2", "unit differs"),
    ],
)
def test_bad_table_is_refused(text, message):
    with pytest.raises(se.InputError, match=message):
        se.Problem(MODEL, DATA, ["k"], protocol=read_csv(text))


def test_limits(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FORMULA_TIME_ROWS", 2)
    monkeypatch.setattr(limits, "MAX_INPUT_KNOTS", 5)
    with pytest.raises(se.InputError, match="over 2 rows whose time or duration is a formula"):
        MODEL.simulate([1], protocol=build_protocol(*((f"lag + {n}", "A", "add", n) for n in (1, 2, 4))))
    with pytest.raises(se.InputError, match="over 5 values"):
        se.Problem(MODEL, DATA | {"U": range(6)}, ["k"], inputs={"U": "step"})


def test_rows_without_numbers_and_decimal_commas(tmp_path):
    path = tmp_path / "protocol.csv"
    path.write_text("Dosing\nTime;Target;Action;Value;Note\nlag;A;Add;dose;\n1,5;A;add;0,5;x\n\nspan;A;add;dose;\n")
    expected = compute_bolus(0.7, 3) + compute_bolus(1.5, 0.5) + compute_bolus(1.7, 3)
    np.testing.assert_allclose(MODEL.simulate(TIMES, engine="compiled", protocol=path)["A"], expected, rtol=1e-6)


def test_formulas_read_the_settings_of_each_experiment():
    protocol = {"experiment": [None, "b"], "time": [0, 2], "target": "A", "action": "add", "value": ["dose", "extra"]}
    data = DATA | {"dose": [1, 1, 1, None, None, None]}
    problem = se.Problem(MODEL, data, ["dose", "extra"], start={"dose": 5, "extra": 2}, protocol=protocol)
    decay = np.exp([0, -1, -2])
    np.testing.assert_allclose(predict_rows(problem), [*decay, *(5 * decay + 2 * np.r_[0, decay[:2]])], rtol=1e-6)


def test_changed_constant_starts_from_its_estimate_after_a_preequilibration():
    protocol = build_protocol((2, "U", "add", "U"))
    problem = se.Problem(MODEL, DATA, ["U"], start={"U": 0.5}, preequilibrate={"U": 1}, protocol=protocol)
    at_two = 1 + np.exp(-1)
    np.testing.assert_allclose(predict_rows(problem)[:3], [2, at_two, 2 + (at_two - 2) * np.exp(-1)], rtol=1e-6)


def test_times_and_durations_from_columns(tmp_path):
    data = DATA | {"lag": [2] * 3 + [0] * 3, "span": [0] * 3 + [2] * 3}
    problem = se.Problem(MODEL, data, ["k"], protocol=build_protocol(("lag", "A", "add", 1, "span")))
    decay = np.r_[0, 1, np.exp(-1)]
    np.testing.assert_allclose(predict_rows(problem), [*decay, *(1 - np.exp(-1)) * decay], rtol=1e-6)
    assert se.load_problem(problem.to_petab(tmp_path)).evaluate().nll == pytest.approx(problem.evaluate().nll)


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_negative_formula_duration_fails_the_simulation(engine):
    with pytest.raises(se.InputError, match="cannot be simulated"):
        MODEL.simulate([5], {"span": -1}, engine=engine, protocol=build_protocol((2, "A", "add", 1, "span")))


def test_ties():
    protocol = build_protocol((0, "A", "add", "F * dose"), (1, "k", "set", 1))
    problem = se.Problem(MODEL, DATA, ["k"], fix={"F": "4 * k"}, protocol=protocol)
    np.testing.assert_allclose(predict_rows(problem)[:3], 6 * np.exp([0, -1.5, -3.5]), rtol=1e-6)
    with pytest.raises(se.InputError, match="changes k, and a tie holds only at the start"):
        se.Problem(MODEL, DATA, ["k"], fix={"F": 1, "U": "2 * k"}, protocol=protocol)


def test_doses_of_different_sizes_share_one_kernel():
    def count_kernels(dose_count):
        protocol = build_protocol(*((0.1 * n, "amount(A)", "add", 1.5 + n) for n in range(dose_count)))
        problem = se.Problem(MODEL, DATA, ["k"], protocol=protocol)
        return len(build_likelihood_layout(problem.core, problem.objective().transform)[0].plan.forms)

    assert count_kernels(30) == count_kernels(3)


def test_pysb_targets():
    pysb = pytest.importorskip("pysb")
    model = pysb.Model(_export=False)
    components = [pysb.Monomer("L", ["r"], _export=False), pysb.Parameter("ligand", 10, _export=False)]
    ligand, rate = components[0](r=None), pysb.Parameter("k", 0.5, _export=False)
    for component in (*components, rate, pysb.Rule("decay", ligand >> None, rate, _export=False)):
        model.add_component(component)
    model.add_initial(pysb.Initial(ligand, components[1], _export=False))
    protocol = build_protocol((1, "L(r=None)", "set", 0), (2, "ligand", "set", "ligand"), (3, "ligand", "add", 1, 2))
    expected = compute_bolus(0, 10) * (TIMES < 1) + compute_bolus(2, 10) + compute_infusion(3, 1, 2)
    actual = se.load_model(model).simulate(TIMES, select="L(r=None)", protocol=protocol)
    np.testing.assert_allclose(actual.iloc[:, 1], expected, rtol=1e-6, atol=1e-9)


RECORDS = """ID,TIME,AMT,RATE,EVID,MDV,II,ADDL,DV
1,0,.,.,0,0,.,.,0.01
1,0,4,.,1,1,2,1,.
1,0,.,.,0,0,.,.,2
1,2,.,.,0,0,.,.,0.7
1,3,0,0,0,1,0,0,99
1,3,2,0,1,1,0,0,0
1,3,.,.,0,0,.,.,2.6
2,0,6,2,1,1,.,.,.
2,2,.,.,0,0,.,.,1.3
2,5,.,.,0,0,.,.,0.6
2,5,8,.,1,1,.,.,.
3,0,1,.,1,1,.,.,.
"""


@pytest.mark.parametrize("engine", ["compiled", "roadrunner"])
def test_nonmem_records_keep_their_order(engine):
    objective = se.Problem(MODEL, read_csv(RECORDS), ["k"]).objective(engine)
    first = [0, 2, 2 * np.exp(-1), 2 * np.exp(-1.5) + 2 * np.exp(-0.5) + 1]
    second = compute_infusion(0, 3, 3)[np.isin(TIMES, [2, 5])]
    np.testing.assert_allclose(objective.predict(objective.start).mean, [*first, *second], rtol=1e-6)


def test_nonmem_records_with_renamed_items_and_a_covariate():
    records = read_csv("#ID,Time,AMT,DV,V\n1.0,0,4,.,4\n1,2,.,0.4,.\n2,0,4,.,1\n2,2,.,1.4,.\n")
    problem = se.Problem(MODEL, records, ["k"], observables={"C": "2 * A"}, rename={"DV": "C", "AMT": "A"})
    np.testing.assert_allclose(predict_rows(problem), np.exp(-1) * np.array([2, 8]), rtol=1e-6)


@pytest.mark.parametrize(
    ("column", "cell", "message"),
    [
        ("SS", "1", "NONMEM's SS, which is not supported"),
        ("EVID", "4", "'EVID'.*only 0, 1 and 2"),
        ("EVID", "0", "not in a dose record"),
        ("RATE", "-2", "modelled RATE"),
        ("II", ".", "no interval for ADDL"),
        ("ADDL", "1e9", "over 200,000 doses"),
        ("AMT", ".", "no amount"),
        ("TIME", "1", "earlier than the subject's previous record"),
        ("CMT", "2", "unknown which species AMT"),
    ],
)
def test_unsupported_nonmem_record_is_refused(column, cell, message):
    records = read_csv(RECORDS)
    records.loc[1, column] = cell
    with pytest.raises(se.InputError, match=message):
        se.Problem(MODEL, records, ["k"])


def test_nonmem_cens_column_equals_limits_in_the_cells():
    text = "TIME,AMT,DV,MDV,CENS\n0,4,0,1,0\n0.1,.,{},0,{}\n2,.,0.7,0,0\n9,.,{},{},{}\n"
    actual, expected = (
        se.Problem(MODEL, read_csv(text.format(*cells)), ["k"], noise=0.1)
        for cells in [(1.5, -1, "5.0E-02", 0, "1.0E+00"), (">1.5", 0, "<0.05", 0, 0)]
    )
    pd.testing.assert_frame_equal(actual.measurements, expected.measurements)
    assert actual.measurements["censored"].iloc[[0, 2]].tolist() == ["above", "below"]
    for cells, message in [((".", 0), "states no limit"), ((0.05, 1), "drops a censored record")]:
        with pytest.raises(se.InputError, match=message):
            se.Problem(MODEL, read_csv(text.format(1.5, 0, *cells, 1)), ["k"])


def test_nonmem_subject_with_doses_in_two_tables_is_refused():
    with pytest.raises(se.InputError, match="subject '1' also has doses in another table"):
        se.Problem(MODEL, [read_csv(RECORDS), read_csv(RECORDS)], ["k"])


def test_input_table_without_experiments_applies_to_all():
    problem = se.Problem(MODEL, [DATA, {"time": [-1, 2], "U": [1, 0]}], ["k"], inputs={"U": "step"})
    np.testing.assert_allclose(
        predict_rows(problem), np.tile(2 * (1 - np.exp(-1)) * np.r_[0, 1, np.exp(-1)], 2), rtol=1e-6
    )


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (range(6), {"inputs": {"U": "cubic"}}, "step, linear, spline"),
        (range(6), {"inputs": {"A": "step"}}, "parameter or a boundary species"),
        ([1] * 6, {"inputs": {"k": "step"}}, "no values of 'k'"),
        ([1, 2, 3, None, None, None], {"inputs": {"U": "step"}}, "experiment 'b' has no value of U"),
        (range(6), {"inputs": {"U": "step"}, "fix": {"U": 1}}, "cannot be estimated or fixed"),
        (range(6), {"inputs": {"U": "step"}, "protocol": build_protocol((1, "U", "set", 0))}, "is a measured input"),
        (range(6), {}, "inputs="),
    ],
)
def test_bad_input_is_refused(values, options, message):
    with pytest.raises(se.InputError, match=message):
        se.Problem(MODEL, DATA | {"U": values}, ["dose"], **options)


@pytest.mark.parametrize("preequilibrate", [False, {"k": 2}])
def test_petab_export_keeps_the_likelihood(preequilibrate, tmp_path):
    rows = [(0, "A", "add", "dose", None, 2, 2), (0, "k", "add", 0.1), (1, "amount(A)", "add", "dose", 1.5)]
    protocol = build_protocol(*rows, (2.5, "k", "add", "k"), (3, "A", "add", "A_0"))
    data = DATA | {"U": [1, 2, 0, 3, 3, 1]} | ({} if preequilibrate else {"A_0": [1, 1, 1, None, None, None]})
    problem = se.Problem(
        MODEL, data, ["k", "dose"], inputs={"U": "step"}, protocol=protocol, preequilibrate=preequilibrate
    )
    exported = se.load_problem(problem.to_petab(tmp_path))
    values = {"k": 0.8, "dose": 2.0}
    exported_values = {id_: values[id_.rstrip("_0123456789")] for id_ in exported.parameters if "sd" not in id_}
    assert exported.evaluate(exported_values).nll == pytest.approx(problem.evaluate(values).nll, rel=1e-7)


def test_petab_export_refuses_formula_times_and_interpolated_inputs(tmp_path):
    with pytest.raises(se.InputError, match="cannot state the duration 'span'"):
        se.Problem(MODEL, DATA, ["k"], protocol=build_protocol((1, "A", "add", 1, "span"))).to_petab(tmp_path)
    with pytest.raises(se.InputError, match="interpolated input U"):
        se.Problem(MODEL, DATA | {"U": range(6)}, ["k"], inputs={"U": "linear"}).to_petab(tmp_path)


def test_commands_fit_and_predict(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    MODEL.to_sbml("model.xml")
    values = compute_bolus(1.2, 2, k=0.3) + compute_infusion(0, 0.9, 9, k=0.3)
    pd.DataFrame({"time": TIMES, "A": values, "U": 0.1}).to_csv("data.csv", index=False)
    (tmp_path / "doses.csv").write_text("time,target,action,value\nlag,A,add,2\n")
    arguments = "model.xml data.csv --protocol doses.csv --input U=linear --estimate k=0.1:1 --estimate lag=1.1:1.9"
    assert (
        main(
            [
                "fit",
                *arguments.split(),
                "--noise",
                "0.01",
                "--workers",
                "1",
                "--method",
                "multistart",
                "--option",
                "starts=2",
                "--out",
                "run",
            ]
        )
        == 0
    )
    result = se.load_result("run")
    assert result.estimates == pytest.approx({"k": 0.3, "lag": 1.2}, rel=1e-4)
    assert result.problem.evaluate(result.estimates).chi2 < 1e-4
    assert "alternating-regression: applies" not in str(se.check(result.problem))
    protocol = {"experiment": "new", "time": "lag", "target": "A", "action": "add", "value": 4}
    predicted = se.predict(result, times=TIMES, conditions={"new": {"U": 0}}, protocol=protocol)
    np.testing.assert_allclose(predicted["value"], compute_bolus(1.2, 4, k=0.3), rtol=1e-3)
    capsys.readouterr()
    assert main(["simulate", "run", "--protocol", "doses.csv", "--times", "2"]) == 0
    assert float(capsys.readouterr().out.split(",")[-1]) == pytest.approx(2 * np.exp(-0.24), rel=1e-3)
