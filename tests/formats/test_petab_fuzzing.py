"""Whatever is typed into a PEtab problem, it is read or refused, and what is read can be exported."""

import random
import re

import pytest

from petab_cases import write_v1, write_v2
from sbml_estimate.errors import InputError
from sbml_estimate.formats.petab.reader import read_petab
from sbml_estimate.formats.petab.writer import write_petab

INVALID_CELLS = [
    "",
    "inf",
    "-inf",
    "nan",
    "0",
    "-1",
    "1e308",
    "1e999",
    "1e-320",
    "1/0",
    "log(-1)",
    "9^9^9^9",
    "time",
    "true",
]
INVALID_CELLS += [
    "1;2",
    ";",
    "(",
    '"',
    "\0",
    "²",
    "[]",
    "{}",
    "..",
    "log10",
    "laplace",
    "A",
    "k",
    "cell",
    "loss",
    "twice",
]


def write_v1_problem(directory):
    return write_v1(
        directory,
        parameters="parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate|objectivePriorType|"
        "objectivePriorParameters \n k|log10|0.01|100|0.5|1|normal|1;2 \n boost|lin|||2|0",
        conditions="conditionId|supply|A \n rest|1| \n c|boost|3",
        observables="observableId|observableFormula|noiseFormula \n a|observableParameter1_a * A|0.1",
        measurements="observableId|preequilibrationConditionId|simulationConditionId|time|measurement|"
        "observableParameters \n a|rest|c|1|1.2|boost \n a||c|2|0.7|1",
    )


def write_v2_problem(directory):
    return write_v2(
        directory,
        conditions="conditionId|targetId|targetValue \n rest|fed|1 \n pulse|A|A + 1",
        experiments="experimentId|time|conditionId \n e|-inf|rest \n e|0|pulse",
        mappings="petabEntityId|modelEntityId \n fed|supply",
        observables="observableId|observableFormula|noiseFormula|noisePlaceholders \n a|A|sd|sd",
        measurements="observableId|experimentId|time|measurement|noiseParameters \n a|e|1|1.2|0.1 \n a||2|0.7|k",
    )


@pytest.mark.parametrize("write", [write_v1_problem, write_v2_problem])
def test_mutated_problems_never_crash(tmp_path, write):
    rng, index, success_count = random.Random(0), write(tmp_path), 0
    files = [index, *sorted(tmp_path.glob("*.tsv"))]
    for _ in range(300):
        file = rng.choice(files)
        parts = re.split(r"(\t|\n|: )", original := file.read_text())
        cell_index = rng.randrange(0, len(parts), 2)
        parts[cell_index] = rng.choice(["", "", f"{parts[cell_index]} * "]) + rng.choice(INVALID_CELLS)
        file.write_text("".join(parts))
        try:
            problem = read_petab(index)
            exported = write_petab(problem, tmp_path / "out", overwrite=True)
        except InputError as error:
            assert tmp_path.name in str(error) or "PEtab" in str(error)
        else:
            assert len(read_petab(exported).measurements) == len(problem.measurements)
            success_count += 1
        file.write_text(original)
    assert success_count > 10
