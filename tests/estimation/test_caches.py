"""Compiled code on disk, as several processes meet it."""

import importlib.util
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest

ROUTINE = """
from sbml_estimate.engine.jit import jit

@jit
def routine(x):
    return x * 1234.5678
"""

# Each process compiles the same models once the other is ready, and prints their scores.
CONCURRENT_SCRIPT = """
import sys
from ode_cases import build_ode_model, build_ode_problem
from sbml_estimate.problem.objective import Objective

print("ready", flush=True)
sys.stdin.readline()
for n in range(2, 12):
    decay = build_ode_model({"x": f"-k * x^{n}"}, {"x": 1, "k": 1})
    print(Objective(build_ode_problem(decay, {"k": 2}, ["x"], [1], data=[0]), "compiled").score().chi2)
"""


def test_two_processes_share_the_kernel_cache(tmp_path):
    environment = os.environ | {"SBML_ESTIMATE_CACHE": str(tmp_path), "PYTHONPATH": str(Path(__file__).parents[1])}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", CONCURRENT_SCRIPT], env=environment, **pipes) for _ in range(2)]
    assert [racer.stdout.readline() for racer in racers] == ["ready\n"] * 2
    for racer in racers:
        print(file=racer.stdin, flush=True)
    exact = [(1 + 2 * (n - 1)) ** (-2 / (n - 1)) for n in range(2, 12)]
    for racer in racers:
        assert [float(word) for word in racer.communicate()[0].split()] == pytest.approx(exact, rel=1e-5)
    assert len(list(tmp_path.iterdir())) >= len(exact)


@pytest.fixture
def fresh_routine(tmp_path, monkeypatch):
    """Gives the routine as a new process would find it."""
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user"))
    (tmp_path / "cached_routine.py").write_text(ROUTINE)

    def load():
        spec = importlib.util.spec_from_file_location("cached_routine", tmp_path / "cached_routine.py")
        module = importlib.util.module_from_spec(spec)
        monkeypatch.setitem(sys.modules, spec.name, module)
        spec.loader.exec_module(module)
        return module.routine

    return load


def is_loaded(routine):
    assert routine(2.0) == 2469.1356
    return bool(routine.stats.cache_hits)


@pytest.mark.parametrize(
    ("suffix", "damage"),
    [
        ("nbi", lambda content: content[:20]),
        ("nbc", lambda content: content[: len(content) // 2]),
        ("nbc", lambda content: content.replace(struct.pack("d", 1234.5678), struct.pack("d", 1.0))),
    ],
    ids=["index cut short", "code cut short", "code changed"],
)
def test_a_damaged_routine_is_compiled_again(fresh_routine, tmp_path, suffix, damage):
    assert not is_loaded(fresh_routine())
    (path,) = tmp_path.rglob(f"*.{suffix}")
    assert damage(path.read_bytes()) != path.read_bytes()
    path.write_bytes(damage(path.read_bytes()))
    assert [is_loaded(fresh_routine()) for _ in range(2)] == [False, True]


@pytest.mark.skipif(sys.platform != "linux", reason="the user's cache is redirected as on Linux")
@pytest.mark.parametrize(("blocked", "kept"), [(["__pycache__"], True), (["__pycache__", "user"], False)])
def test_routines_are_kept_wherever_they_can_be(fresh_routine, tmp_path, blocked, kept):
    for name in blocked:
        (tmp_path / name).touch()  # Unlike a permission, a file in a folder's place stops root too.
    assert [is_loaded(fresh_routine()) for _ in range(2)] == [False, kept]
