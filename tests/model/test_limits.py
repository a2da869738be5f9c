import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import sbml_estimate as se
from reference import expand_generated_parts
from sbml_estimate import limits
from sbml_text import document, parameter, rate_rule

DIRECTORY = Path(__file__).parent


def test_each_limit_is_named_under_a_cap_on_memory_and_time(tmp_path):
    pytest.importorskip("resource")
    command = [sys.executable, DIRECTORY / "oversized.py", tmp_path]
    python_path = os.pathsep.join([str(DIRECTORY.parent), *filter(None, sys.path)])
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": python_path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    messages = json.loads(done.stdout)
    assert len(messages) == 29
    assert {expected: message for expected, message in messages.items() if expected not in message} == {}


@pytest.mark.parametrize("engine", ["roadrunner", "compiled"])
def test_the_deepest_formula_allowed_runs(engine):
    depth, value = limits.MAX_FORMULA_DEPTH, 1.0
    text = document(
        parameter("k", 1),
        parameter("x", 0),
        rate_rule("x", "<apply><sin/>" * depth + "<ci>k</ci>" + "</apply>" * depth),
    )
    for _ in range(depth):
        value = np.sin(value)
    assert se.load_model(text).simulate([1], engine=engine).x[0] == pytest.approx(value)


def test_the_manual_states_every_limit():
    page = expand_generated_parts((DIRECTORY.parents[1] / "docs" / "limits.md").read_text("utf-8"))
    stated = {name: int(value.replace(",", "")) for value, name in re.findall(r"\| ([\d,]+) \| `(\w+)`", page)}
    assert stated == {name: value for name, value in vars(limits).items() if name.startswith("MAX_")}
