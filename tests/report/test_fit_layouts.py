"""The layouts of `plot_fit`. Curves are compared with closed forms."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate.cli import main
from table_models import build_chain_document, build_rate_problem, build_rate_table, build_table_model


def fit_once(problem):
    return se.fit(problem, method="multistart", options={"starts": 1}, workers=1, seed=0, progress=False)


@cache
def fit_rates():
    table = build_rate_table().rename(columns={"dose": "dose (mM)", "rate": "rate (counts/min)"})
    return fit_once(build_rate_problem(table, rename={"dose (mM)": "S_0 (mM)"}))


def list_curves(panel):
    return [line.get_data() for line in panel.lines if line.get_linewidth() == 1.3]


def list_legend_labels(figure):
    return [text.get_text().strip() for text in figure.legends[0].get_texts()]


def test_a_loaded_result_has_smooth_dose_responses_with_units(tmp_path):
    fit_rates().save(tmp_path / "fit")
    result = se.load_result(tmp_path / "fit")
    automatic, panels = se.plot_fit(result), se.plot_fit(result, x="dose", by="state").axes
    assert list_legend_labels(automatic) == ["treated", "untreated"]
    assert [panel.get_title("left") for panel in panels] == ["state = treated", "state = untreated"]
    assert (panels[0].get_xlabel(), panels[0].get_ylabel()) == ("dose (mM)", "rate (counts/min)")
    curves = [curve for panel in (*automatic.axes, *panels) for curve in list_curves(panel)]
    for state, (doses, rates) in zip(["treated", "untreated"] * 2, curves, strict=True):
        assert len(doses) > 40
        assert rates == pytest.approx(result.estimates[f"Vm@{state}"] * doses / (result.estimates["Km"] + doses))
    assert main(["plot", str(tmp_path / "fit"), "--x", "S_0", "--by", "state", "--out", str(tmp_path / "a.svg")]) == 0
    assert "<svg" in (tmp_path / "a.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"x": "Km"}, "Choose from: time, dose"), ({"x": "state"}, "holds text"), ({"by": "strain"}, "state")],
)
def test_an_unknown_axis_or_group_is_refused(options, message):
    with pytest.raises(se.InputError, match=message):
        se.plot_fit(fit_rates(), **options)


def test_fitted_values_are_joined_by_group_if_each_dose_has_its_own_parameter():
    result = fit_once(build_rate_problem(build_rate_table(), ["Vm@by(state)", "Km@*"], noise=8))
    curves = list_curves(se.plot_fit(result, x="dose").axes[0])
    assert [len(doses) for doses, _ in curves] == [12, 12]
    assert np.concatenate([rates for _, rates in curves]) == pytest.approx(result.core.predictions)


def test_a_dose_that_holds_during_the_preequilibration_does_so_in_the_curve():
    model = build_table_model({"-> A": "v / (1 + I) + L", "A ->": "A"}, {"A": 0}, {"v": 2, "I": 0, "L": 1})
    doses = np.array([0, 0.01, 0.1, 1, 10])
    table = {"I": doses, "A": 2 / (1 + doses) + 1 - np.exp(-1)}
    result = fit_once(se.Problem(model, table, ["v"], noise=0.1, time=1, preequilibrate={"L": 0}))
    (panel,) = se.plot_fit(result).axes
    ((doses, values),) = list_curves(panel)
    assert panel.get_xscale() == "symlog" and len(doses) > 40
    assert values == pytest.approx(2 / (1 + doses) + 1 - np.exp(-1), rel=1e-3)


def test_subjects_with_different_doses_get_panels_with_marks_and_the_models_units():
    document = build_chain_document()
    document.getModel().setTimeUnits("second")
    table = pd.DataFrame({"experiment": list("aaabbb"), "time": [1, 3, 6] * 2, "A": [1.2, 1, "<0.3", 1.2, 0.4, 0.5]})
    protocol = {"experiment": ["a", "b"], "time": [2, 4], "target": "A", "action": "add", "value": 1}
    result = fit_once(se.Problem(se.load_model(document), table, ["k1"], noise=0.1, protocol=protocol))
    figure, rate = se.plot_fit(result), result.estimates["k1"]
    assert list_legend_labels(figure) == ["a", "b", "< limit", "dose"]
    for panel, dose_time in zip(figure.axes, (2, 4), strict=True):
        ((times, values),) = list_curves(panel)
        expected = 2 * np.exp(-rate * times) + (times >= dose_time) * np.exp(-rate * (times - dose_time))
        assert values == pytest.approx(expected, rel=1e-4) and panel.get_xlabel() == "time (s)"
        assert [line.get_xdata()[0] for line in panel.lines if line.get_marker() == "|"] == [dose_time]
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines if line.get_marker() == "v"] == [[[6, 0.3]]]
