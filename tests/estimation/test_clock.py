"""Which time counts against a limit. The clock that it reads is a fake, which only the tests move."""

from contextlib import closing
from types import SimpleNamespace

import numba
import pytest
from numba.core import event
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import overload

from sbml_estimate.engine import compilation_progress
from sbml_estimate.estimation.runtime import clock


@pytest.fixture
def environment(monkeypatch):
    state = SimpleNamespace(seconds=0.0)
    monkeypatch.setattr(clock, "time", SimpleNamespace(monotonic=lambda: state.seconds))
    with closing(clock.Clock()) as state.clock:
        state.clock.resume_from(5.0)
        yield state


@pytest.mark.parametrize("is_package_code", [True, False])
def test_compilation_is_excluded_and_announced_for_package_code(environment, is_package_code, monkeypatch, capsys):
    monkeypatch.setattr(compilation_progress, "time", clock.time)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)

    @numba.njit
    def get_one():
        return 1

    def slow_to_compile():
        raise NotImplementedError

    @overload(slow_to_compile)
    def implementation():
        environment.seconds = 30.0
        return lambda: 1

    def routine():
        return slow_to_compile() + get_one()

    routine.__module__ = get_one.py_func.__module__ = clock.__name__ if is_package_code else pytest.__name__
    listener = compilation_progress.CompilationProgress()
    with (
        event.install_listener(compilation_progress.PASS_EVENT, listener),
        global_compiler_lock,
    ):
        numba.cfunc("int64()")(routine)
        environment.seconds += 10  # Machine code is made after the last pass.
    environment.seconds += 2
    assert (environment.clock.get_elapsed_seconds(), environment.clock.get_wall_seconds()) == (7, 47)
    output = capsys.readouterr().err
    assert (compilation_progress.NOTICE in output, "get_one" in output) == (is_package_code, is_package_code)


def test_loading_code_counts(environment):
    with global_compiler_lock:
        environment.seconds += 3
    assert environment.clock.get_elapsed_seconds() == 8
