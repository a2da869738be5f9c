"""Tables as people save them give the clean table's problem, or a message that names the cause."""

import datetime
import io
import random
import re
import tracemalloc
import zipfile

import openpyxl
import pandas as pd
import pytest

import sbml_estimate as se
from sbml_estimate import limits
from table_models import build_chain_model, build_table_model, extract_problem_data

MODEL = build_chain_model()
WIDE = """\
experiment,time,A,B,A_sd,A_0,k2
low,0,2.1,0.02,0.1,2,0.25
low,1.5,0.9,,0.1,2,0.25
high,0,1250.5,0.5,12.5,1200,0.5
high,1.5,610.25,420.75,12.5,1200,0.5
"""
LONG = """\
experiment,time,observable,value,sd,A_0,k2
low,0,A,2.1,0.1,2,0.25
low,0,B,0.02,,2,0.25
low,1.5,A,0.9,0.1,2,0.25
high,0,A,1250.5,12.5,1200,0.5
high,1.5,B,420.75,,1200,0.5
high,0,B,0.5,,1200,0.5
high,1.5,A,610.25,12.5,1200,0.5
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="data.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return se.Problem(MODEL, tmp_path / name, **options)

    return read


def map_rows(change):
    return lambda text: "".join(",".join(change(line.split(","))) + "\n" for line in text.splitlines())


def header(change):
    return lambda text: change(text.split("\n", 1)[0]) + "\n" + text.split("\n", 1)[1]


def to_decimal_comma(text):
    return text.replace(",", ";").replace(".", ",")


def to_xlsx(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def cells(text):
    def cell(text):
        return float(text) if text[:1].isdigit() else text or None

    return [[cell(text) for text in line.split(",")] for line in text.splitlines()]


VARIANTS = {
    "Windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old Mac": lambda text: text.replace("\n", "\r"),
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "aligned with spaces": map_rows(lambda row: ["  ".join(cell or "NA" for cell in row)]),
    "decimal commas": to_decimal_comma,
    "thousands points": lambda text: to_decimal_comma(text).replace("1250,5", "1.250,5").replace("1200", "1.200"),
    "thousands spaces": lambda text: to_decimal_comma(text).replace("1250,5", "1\u00a0250,5"),
    "thousands commas": lambda text: text.replace("1250.5", '"1,250.5"').replace("1200", '"1,200"'),
    "quotes": map_rows(lambda row: [f'"{cell}"' for cell in row]),
    "spaces": map_rows(lambda row: [f" {cell} " for cell in row]),
    "reversed columns": map_rows(lambda row: row[::-1]),
    "empty columns": map_rows(lambda row: ["", *row, ""]),
    "remarks": lambda text: map_rows(lambda row: [*row, "checked"])(text).replace("checked", "Remarks", 1),
    "row numbers": lambda text: pd.read_csv(io.StringIO(text)).to_csv(),
    "capitals": header(str.upper),
    "lower case": header(str.lower),
    "words": header(lambda line: line.replace("_", " ")),
    "means": header(lambda line: line.replace("A,B", "A_mean,B mean").replace("value", "mean")),
    "units": header(lambda line: line.replace("time", "Time (min)").replace("A_0", "A_0 [µM]")),
    "row of units": header(lambda line: line + "\n,min,,,-,-,1/min"),
    "title": lambda text: "Plate 7; exported\nTime,10:31\n,,,\n" + text,
    "empty rows": lambda text: text.replace("\n", "\n\n,,,,,,\n  \n"),
    "footnote": lambda text: text + "\nMeans of 3 wells, by plate reader\n",
    "invisible characters": lambda text: text.replace("high", "\x1b[32mhigh\x00\u200b", 1),
    "comments": lambda text: text.replace("high", "# second day\nhigh", 1),
    "header again": lambda text: text.replace("high", text.splitlines()[0] + "\nhigh", 1),
    "settings once": lambda text: re.sub(r"(?m)^(\w+,1\.5,.*),[\d.]+,[\d.]+$", r"\1,,", text),
    "labels once": lambda text: re.sub(r"(?m)^(low|high)", lambda m: m[0] * (text.find(m[0] + ",") == m.start()), text),
    **{f"missing as {gap}": lambda text, gap=gap: text.replace(",,", f",{gap},") for gap in ("NA", "n/a", "-", "#N/A")},
}


def test_a_wide_table_is_read_cell_by_cell(read):
    settings, points = extract_problem_data(read(WIDE))
    assert {name: {id_: float(v) for id_, v in periods[0].items()} for name, periods in settings.items()} == {
        "low": {"A": 2, "k2": 0.25},
        "high": {"A": 1200, "k2": 0.5},
    }
    assert points == [
        ("high", "A", 0, 1250.5, "(12.5,)"),
        ("high", "A", 1.5, 610.25, "(12.5,)"),
        ("high", "B", 0, 0.5, "()"),
        ("high", "B", 1.5, 420.75, "()"),
        ("low", "A", 0, 2.1, "(0.1,)"),
        ("low", "A", 1.5, 0.9, "(0.1,)"),
        ("low", "B", 0, 0.02, "()"),
    ]
    assert any("dropped: 1 of B" in note for note in read(WIDE).notes)


@pytest.mark.parametrize("text", [WIDE, LONG], ids=["wide", "long"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_untidy_files_give_the_clean_result(read, text, variant):
    assert VARIANTS[variant](text) != text
    assert extract_problem_data(read(VARIANTS[variant](text))) == extract_problem_data(read(WIDE))


@pytest.mark.parametrize("text", [WIDE, LONG], ids=["wide", "long"])
def test_frames_and_workbooks_give_the_same(read, text):
    frame, expected = pd.read_csv(io.StringIO(text)), extract_problem_data(read(WIDE))
    indexed = frame.set_index(["experiment", "time"])
    for source in (frame, indexed, frame.convert_dtypes(), frame.iloc[::-1], frame.to_dict("list")):
        assert extract_problem_data(se.Problem(MODEL, source)) == expected
    shifted = [["Plate 7"], [], *([None, *row] for row in cells(text))]
    as_text = [line.split(";") for line in to_decimal_comma(text).splitlines()]
    annotated = cells(text.replace("0.25\n", "0.25,,see the lab book\n", 1))
    for rows in (cells(text), shifted, as_text, annotated):
        assert (
            extract_problem_data(read(to_xlsx(Notes=[["time", "what was done"]], Data=rows), "data.XLSX")) == expected
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (WIDE.replace("0.9", "about 0.9"), r"data.csv, row 3, column 'A': 'about 0.9' is not a number"),
        (WIDE.replace("0.9", "#DIV/0!"), "row 3, column 'A': '#DIV/0!' is not a number"),
        (WIDE.replace("0.9", "~0.1"), "'~0.1' is not a number"),
        (WIDE.replace("0.9", "1_0"), "'1_0' is not a number"),
        (WIDE.replace("0.9", "10²"), "'10²' is not a number"),
        (WIDE.replace("0.9", "inf"), "row 3, column 'A': 'inf' is not finite"),
        (WIDE.replace("0.9", "0,9"), "row 3: '0.25' lies beyond the last of the 7 headers"),
        (WIDE.replace("0.9", '"0,9"'), "row 3, column 'A': '0,9' has a decimal comma, but"),
        (WIDE.replace("0.9", '"0.9'), "row 3: .* stray quotation mark"),
        ("time;A\n1;1,234\n2;2,500\n", "row 2, column 'A': '1,234' could mean 1.234 or 1234"),
        ("time;A\n0,5;1.234\n2;2\n", "'1.234' could mean 1.234 or 1234"),
        (WIDE.replace("low,1.5", "low,"), "row 3, column 'time': '' is no time"),
        (WIDE.replace("low,1.5", "low,-1.5"), "row 3: the time -1.5 is before"),
        (WIDE.replace("12.5", "0", 1), "row 4, column 'A_sd': '0' cannot be a standard deviation"),
        (WIDE.replace("A,B", "A,Bb"), "column 'Bb' is not in the model. Did you mean 'B'"),
        (WIDE.replace("A,B", "A,A"), "columns 3 and 4 mean the same"),
        (WIDE.replace("A,B", "A_mean,A_rep1"), "columns 3 and 4 mean the same"),
        (WIDE.replace("A,B", "A,"), "column 4 holds numbers but has no header"),
        (WIDE.replace("A,B", "A,B (log2)"), "'log2' is not a unit"),
        (WIDE.replace("A,B,A_sd", "A (nM),B,A_sd (µM)"), r"the unit differs from that of 'A \(nM\)'"),
        (WIDE.replace("A_sd", "SD"), "Name it like 'A_sd'"),
        (WIDE.replace("A_sd", "time"), "a second time column"),
        (WIDE + "Total,3,1863.75,421.27,25.2,2404,1.5\n", "row 6, column 'experiment': 'Total' looks like a summary"),
        ("sample,time,A\nx,1,2\ny,2,3\nSum,3,5\n", "row 4, column 'sample': 'Sum' looks like a summary"),
        (LONG.replace("high", "High", 1), "row 5, .*'High' differs from 'high' in case or punctuation"),
        (LONG.replace("high", "high.", 1), "row 5, .*'high.' differs from 'high' in case or punctuation"),
        (WIDE + "high;2;3;4\n", "row 6: .* has another separator"),
        (WIDE.replace("low,1.5", "#low,1.5"), "row 3, .* commented out"),
        (WIDE.replace("high,0", ",0"), "row 4, column 'experiment': the cell is empty"),
        (WIDE.replace("0.1,2,0.25\nhigh", "0.1,3,0.25\nhigh"), "row 3, column 'A_0': 3 differs from the 2"),
        (LONG.replace("1.5,B", "1.5,X"), "row 6, column 'observable': 'X' is not in the model"),
        (LONG.replace("1.5,B", "1.5,k1"), "'k1' is not a quantity that changes"),
        (LONG.replace("A_0", "A"), "name it 'A_0'"),
        ("time,A,k2\n0,1,1\n1,1,1\n2,1,5\n", "row 4, column 'k2': the value changes to '5' as time goes on"),
        ("time,A,k2\n0,1,\n1,1,\n0,1,5\n1,1,5\n", "row 2, column 'k2': the cell is empty where a time course starts"),
        ("time A B\n0 1 2\n1 3\n", "row 3: 2 values are under 3 headers"),
        ("0,1\n1,2\n", "starts with numbers. Add a header row"),
        ("Zeit,A\n1,2\n", "no header row has a 'time' column"),
        ("time,k1\n0,1\n", "holds no measured value"),
        ("time,A\n", "a header but no data"),
        ("", "is empty"),
    ],
)
def test_bad_and_ambiguous_files_are_refused_with_the_cause(read, text, message):
    with pytest.raises(se.InputError, match=message):
        read(text)


@pytest.mark.parametrize(
    ("book", "message"),
    [
        (to_xlsx(raw=cells(WIDE), scaled=cells(WIDE)), "has data on the sheets raw, scaled"),
        (to_xlsx(Data=[["time", "A"], [0, 1], [1, "=B2/2"]]), "sheet 'Data', row 3, column 'A': '=B2/2' is not a"),
        (to_xlsx(Data=[["time", "A"], [datetime.time(0, 30), 1]]), "'00:30:00' is not a number"),
        (to_xlsx(Data=[["time", "A"], [1, True]]), "'True' is not a number"),
        (to_xlsx(Data=cells(WIDE))[:-200], "not a readable Excel workbook"),
    ],
    ids=["two sheets", "unsaved formula", "clock time", "truth value", "cut short"],
)
def test_bad_workbooks_are_refused_with_the_cause(read, book, message):
    with pytest.raises(se.InputError, match=message):
        read(book, "data.xlsx")


def test_a_formula_gives_its_saved_result(read):
    book = zipfile.ZipFile(io.BytesIO(to_xlsx(Data=[["time", "A"], [0, 1], [1, "=B2/2"], [2, '=""'], [3, 4]])))
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as saved:
        for name in book.namelist():
            text = re.sub(rb"<f>B2/2</f><v ?/?>(</v>)?", b"<f>B2/2</f><v>0.5</v>", book.read(name))
            saved.writestr(name, text.replace(b'<c r="B4">', b'<c r="B4" t="str">'))
    assert read(buffer.getvalue(), "data.xlsx").measurements["value"].tolist() == [1, 0.5, 4]


def test_chosen_sheets_are_experiments(read):
    book = to_xlsx(wt=cells("time,A\n1,2"), ko=cells("time,A,k1\n1,3,0"), old=cells("time,A\n1,9"))
    problem = read(book, "data.xlsx", sheet=["wt", "ko"])
    assert problem.measurements.to_numpy().tolist() == [["wt", 1, "A", 2], ["ko", 1, "A", 3]]


@pytest.mark.parametrize(("limit", "value"), [("MAX_TABLE_ROWS", 3), ("MAX_TABLE_CELLS", 27), ("MAX_TABLE_BYTES", 99)])
def test_a_table_past_a_limit_is_refused(read, monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    for text, name in ((WIDE, "data.csv"), (to_xlsx(Data=cells(WIDE)), "data.xlsx")):
        with pytest.raises(se.InputError, match=f"limit.* {value}"):
            read(text, name)


@pytest.mark.parametrize(("chunk", "count"), [("1,1\n", limits.MAX_TABLE_ROWS + 1), (",", limits.MAX_TABLE_CELLS)])
def test_a_file_past_the_real_limits_is_refused_before_it_is_split(read, chunk, count):
    tracemalloc.start()
    with pytest.raises(se.InputError, match="exceeds the limit"):
        read("time,A\n" + chunk * count)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * len(chunk) * count


def test_damaged_workbooks_never_crash(read):
    rng, book, refused = random.Random(0), to_xlsx(Data=cells(WIDE)), 0
    for _ in range(60):
        corrupted = bytearray(book)
        corrupted[-rng.randrange(1, 700)] = rng.randrange(256)  # The archive's directory is at its end.
        try:
            assert extract_problem_data(read(bytes(corrupted), "data.xlsx")) == extract_problem_data(read(WIDE))
        except se.InputError:
            refused += 1
    assert refused > 10


def test_mutated_files_never_crash(read):
    rng = random.Random(0)
    chunks = [*',;\t\n "#.-_[]()*@\0', "", "inf", "nan", "1e999", "1e-320", "time", "A", "E", "_sd", "_0", "_pre", "sd"]
    read_well = 0
    for _ in range(600):
        parts = re.split(r"([,\n])", rng.choice([WIDE, LONG, re.sub(r"(?m)^\w+,", "", WIDE)]))
        for _ in range(rng.randint(1, 4)):
            index = rng.randrange(rng.choice([14, len(parts)]))
            parts[index] = rng.choice(["", parts[index], rng.choice(parts)]) + rng.choice(chunks)
        try:
            read_well += len(read("".join(parts)).core.measurements) > 0
        except se.InputError as error:
            assert str(error).endswith((".", "?"))
    assert read_well > 20


@pytest.mark.parametrize("name", ["Na", "NA", "None"])
def test_a_header_may_spell_a_missing_value(tmp_path, name):
    model = build_table_model({f"{name} ->": "k"}, {name: 5}, {"k": 1})
    (tmp_path / "course.csv").write_text(f"time,{name}\n1,4\n2,NA\n3,2\n")
    (tmp_path / "doses.csv").write_text(f"{name}_0,{name}\n5,4\n3,2\n")
    assert se.Problem(model, tmp_path / "course.csv", noise=1).evaluate().chi2 == pytest.approx(0, abs=1e-9)
    assert se.Problem(model, tmp_path / "doses.csv", noise=1, time=1).evaluate().chi2 == pytest.approx(0, abs=1e-9)
