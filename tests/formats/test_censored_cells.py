"""Censored cells and counts in data tables."""

import pytest

import sbml_estimate as se
from petab_cases import build_turnover_sbml

MODEL = se.load_model(build_turnover_sbml())


def read_cell(cell, noise=None, **columns):
    return se.Problem(MODEL, {"time": [1, 2, 3], "A": [3, cell, 1], **columns}, ["k"], noise=noise)


def get_middle_row(problem):
    return tuple(problem.measurements.loc[1, ["value", "censored"]])


@pytest.mark.parametrize(
    "cell",
    ["<0.5", " < 0.5 ", "<=.5", "≤ 0,5", "<5e-1", "BLQ<0.5", "BLQ (<0.5)", "<LOQ (0.5)", "<0.5 (LOD)", "ND <0.5"],
)
def test_spellings_of_a_lower_limit(cell):
    assert get_middle_row(read_cell(cell)) == (0.5, "below")


@pytest.mark.parametrize("cell", [">100", ">= 100", "≥100", "ULOQ > 1E+2"])
def test_spellings_of_an_upper_limit(cell):
    assert get_middle_row(read_cell(cell)) == (100, "above")


@pytest.mark.parametrize(
    "cell",
    ["BLQ", "ND", "n.d.", "N/D", "<LOQ", "< LLOQ", "bdl", "B.L.Q.", ">ULOQ", "TNTC", "not detected", "BLQ (0.2)"],
)
def test_flag_without_a_limit_is_refused_with_the_remedy(cell):
    with pytest.raises(se.InputError, match=r"column 'A'.*states no limit.*'<0.5'"):
        read_cell(cell)


@pytest.mark.parametrize("cell", ["0.5<", "<>1", "<1-2", "<1,000", "<inf", "<0.5 nM"])
def test_malformed_or_ambiguous_limit_is_refused(cell):
    with pytest.raises(se.InputError, match="column 'A'"):
        read_cell(cell)


def test_column_of_flags_beside_the_values_is_refused():
    with pytest.raises(se.InputError, match=r"column 'qualifier'.*marks a censored value"):
        read_cell(0.5, qualifier=["=", "<", "="])


def test_numeric_flag_column_is_refused_unless_it_flags_nothing():
    assert not read_cell(0.5, BLQ=[0, 0, 0]).core.measurements.censoring.any()
    with pytest.raises(se.InputError, match=r"column 'BLQ'.*marks a censored value"):
        read_cell(0.5, BLQ=[0, 1, 0])


@pytest.mark.parametrize(
    ("cell", "code", "expected"),
    [(0.5, 1, (0.5, "below")), ("0,5", "1,0", (0.5, "below")), ("<0.5", 1.0, (0.5, "below")), (9, -1, (9, "above"))],
)
def test_cens_column_follows_monolix(cell, code, expected):
    assert get_middle_row(read_cell(cell, CENS=[0, code, None])) == expected


@pytest.mark.parametrize(("cell", "code"), [(9, 1), (3, 1), (0.5, -1), (0, 1), (None, 1), (">0.5", 1), (0.5, 2)])
def test_cens_column_of_another_convention_is_refused(cell, code):
    with pytest.raises(se.InputError, match=r"column 'CENS'.*marks a censored value"):
        read_cell(cell, CENS=[0, code, 0])


@pytest.mark.parametrize("cell", ["<0.5", ">0.5"])
def test_measurements_are_read_back_with_their_censoring(cell):
    measurements = read_cell(cell).measurements
    assert se.Problem(MODEL, measurements, ["k"]).measurements.equals(measurements)


def test_censored_row_takes_the_sd_of_the_nearest_value():
    problem = read_cell("<0.5", A_sd=[0.3, "n.d.", 0.1])
    assert list(problem.core.measurements.overrides) == [(0.3,), (0.1,), (0.1,)]


@pytest.mark.parametrize(
    ("cell", "expected"), [("<=4", (5, "below")), (">=4", (3, "above")), ("<4", (4, "below")), ("<=0", (1, "below"))]
)
def test_inclusive_limit_of_a_count(cell, expected):
    assert get_middle_row(read_cell(cell, "poisson")) == expected


@pytest.mark.parametrize("cell", [-1, 2.5, "<0", ">1e7"])
def test_invalid_count_is_refused_with_its_row(cell):
    with pytest.raises(se.InputError, match=r"row \d, column 'A'.*count"):
        read_cell(cell, "negative-binomial")


def test_positive_count_is_refused_where_the_prediction_is_always_zero():
    with pytest.raises(se.InputError, match="poisson noise allows no error"):
        se.Problem(
            MODEL, {"time": [0, 1], "A": [1, 2]}, ["supply"], fix={"A_0": 0}, start={"supply": 1}, noise="poisson"
        )


def test_petab_export_and_identify_refuse_censored_values(tmp_path):
    with pytest.raises(se.UnsupportedError, match="censored values of A"):
        read_cell("<0.5").to_petab(tmp_path / "petab")
    with pytest.raises(se.UnsupportedError, match="censored value"):
        se.identify({"time": [1, 2, 3], "A": [3, "<0.5", 1]})
