"""A worker process returns what its caller would compute, and never outlives or blocks it."""

import os
import sys
from contextlib import closing
from functools import partial

import pytest

from sbml_estimate import process_pool
from sbml_estimate.process_pool import ProcessPool, WorkerTask


def test_tasks_run_in_the_child_and_printing_does_not_corrupt_results():
    with closing(ProcessPool()) as pool:
        tasks = [WorkerTask(function, pool) for function in (partial(print, "text", flush=True), os.getpid)]
        assert tasks[0].get_result() is None
        assert tasks[1].get_result() != os.getpid()
        assert not tasks[1].withdraw()


def test_an_error_is_raised_in_the_caller_and_later_tasks_complete():
    with closing(ProcessPool()) as pool:
        invalid, valid = (WorkerTask(partial(int, text), pool) for text in ("one", "1"))
        with pytest.raises(ValueError, match="'one'"):
            invalid.get_result()
        assert valid.get_result() == 1


def test_a_stalled_child_is_killed_and_its_tasks_run_in_the_caller(monkeypatch):
    monkeypatch.setattr(process_pool, "_CHILD_ARGUMENTS", ("-c", "import time; time.sleep(600)"))
    monkeypatch.setattr(process_pool, "_TIMEOUT_SECONDS", 0.01)
    with closing(ProcessPool()) as pool:
        (child,) = pool._children
        # The first task exceeds the pipe's buffer.
        tasks = [WorkerTask(function, pool) for function in (partial(len, bytes(2**20)), os.getpid, os.getpid)]
        assert tasks[2].withdraw()
        assert [task.get_result() for task in tasks] == [2**20, os.getpid(), os.getpid()]
        assert child.returncode not in (None, 0)


def test_a_missing_interpreter_leaves_tasks_to_the_caller(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    with closing(ProcessPool()) as pool:
        assert WorkerTask(os.getpid, pool).get_result() == os.getpid()


def test_no_child_outlives_the_pool():
    with closing(ProcessPool(2)) as pool:
        tasks = [WorkerTask(os.getpid, pool) for _ in range(4)]
        assert os.getpid() not in {task.get_result() for task in tasks}
    assert all(child.returncode is not None for child in pool._children)
