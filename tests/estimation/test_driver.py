"""The driver alone, on tasks that need no engine."""

import errno
import math
import signal
import threading
import time
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from sbml_estimate import InputError
from sbml_estimate.engine.blas_threads import limit_blas_threads
from sbml_estimate.estimation.protocol import Candidate
from sbml_estimate.estimation.runtime.checkpoint import MISSING, CheckpointLog
from sbml_estimate.estimation.runtime.driver import Driver, run_supervised
from sbml_estimate.estimation.runtime.serialization import decode_task_result, encode_task_result
from sbml_estimate.estimation.runtime.settings import RunSettings


class NoObjective:
    problem = None


def run_driver(run_tasks, checkpoint=None, **settings):
    return run_supervised(run_tasks, NoObjective(), RunSettings(progress=False, **settings), checkpoint)


def draw_number(task, item):
    return item, task.rng.random()


def wait_for_stop(task, item):
    while item and not task.stop.is_set():
        time.sleep(0.005)
    return item


def run_three_maps(run):
    return [run.map(label, draw_number, range(50)) for label in ("starts", "starts", "others")], run.rng.random()


def test_results_are_ordered_and_generators_independent():
    (maps, run_number), ending = run_driver(run_three_maps, workers=4)
    assert ending == "finished"
    assert all([item for item, _ in results] == list(range(50)) for results in maps)
    assert len({number for results in maps for _, number in results} | {run_number}) == 151


def test_the_seed_alone_decides_the_draws():
    assert run_driver(run_three_maps, workers=1) == run_driver(run_three_maps, workers=5)
    assert run_driver(run_three_maps, seed=1) != run_driver(run_three_maps, seed=2)


def test_tasks_run_concurrently_with_one_blas_thread():
    barrier = threading.Barrier(3, timeout=30)

    def count_blas_threads(task, item):
        barrier.wait()
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with limit_blas_threads():  # A thread that has used the limit, and lives on, must not keep others from setting it.
        pass
    before = threadpool_info()
    assert all(
        counts <= {1} for counts in run_driver(lambda run: run.map("tasks", count_blas_threads, range(3)), workers=3)[0]
    )
    assert threadpool_info() == before


def test_an_empty_map():
    assert run_driver(lambda run: run.map("tasks", draw_number, [])) == ([], "finished")


def test_task_error_propagates():
    with pytest.raises(ZeroDivisionError):
        run_driver(lambda run: run.map("tasks", lambda task, item: 1 / (item - 7), range(100)), workers=3)


@pytest.mark.parametrize("seed", range(5))
def test_truncated_checkpoint_resumes_without_repeating_tasks(tmp_path, seed):
    path, calls = tmp_path / "tasks", []

    def run_tasks(run):
        return run.map("tasks", lambda task, item: calls.append(item) or draw_number(task, item), range(40))

    expected = run_driver(run_tasks, path, workers=2)
    prefix = path.read_bytes()[: np.random.default_rng(seed).integers(path.stat().st_size)]
    path.write_bytes(prefix)
    calls.clear()
    assert run_driver(run_tasks, path, workers=3) == expected
    assert len(calls) == 40 - prefix.count(b"]}}")
    calls.clear()
    assert run_driver(run_tasks, path) == expected
    assert not calls


def test_stored_result_is_not_used_for_another_item(tmp_path):
    run_driver(lambda run: run.map("tasks", draw_number, [1.0, 2.0]), tmp_path / "tasks")
    results, _ = run_driver(lambda run: run.map("tasks", draw_number, [1.0, 3.0]), tmp_path / "tasks")
    assert [item for item, _ in results] == [1.0, 3.0]


def test_timeout_returns_started_tasks_and_stores_only_finished_tasks(tmp_path):
    def run_tasks(run):
        return run.map("tasks", wait_for_stop, [0, 0, 1, 2, 3])

    assert run_driver(run_tasks, tmp_path / "tasks", workers=1, time_limit=0.3) == ([0, 0, 1], "time limit")
    assert (tmp_path / "tasks").read_text().count("\n") == 2


def test_cancelled_map_returns_one_result():
    def run_tasks(run):
        run.stop.set()
        return run.map("tasks", wait_for_stop, [1, 2, 3])

    assert run_driver(run_tasks)[0] == [1]


def test_run_killed_at_its_limit_restores_all_results(tmp_path):
    def run_tasks(run):
        results = []
        while len(results) < 5 and not run.stop.is_set():
            results += run.map("tasks", draw_number, [len(results)])
            time.sleep(0.03)
        return results

    expected, _ = run_driver(run_tasks, tmp_path / "tasks")
    assert run_driver(run_tasks, tmp_path / "tasks", time_limit=1e-3)[0] == expected


def test_ctrl_c_keeps_the_best_so_far():
    def run_tasks(run):
        for value in (3.0, math.nan, 1.0, 2.0):
            run.offer(Candidate(np.zeros(1), value))
        time.sleep(0.2)
        signal.raise_signal(signal.SIGINT)
        run.map("tasks", wait_for_stop, [1, 2])
        return run.best.value

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert run_driver(run_tasks) == (1.0, "interrupted")
    finally:
        signal.signal(signal.SIGINT, previous)


def test_progress_is_drawn_on_a_terminal(capsys, monkeypatch):
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)

    def run_tasks(run):
        run.offer(Candidate(np.zeros(1), 12.5))
        run.map("starts", wait_for_stop, [0, 1])

    with Driver(RunSettings(time_limit=1, workers=1)) as driver:
        driver.supervise(run_tasks, NoObjective())
    output = capsys.readouterr()
    assert "1/2 starts" in output.err and "best objective 12.5" in output.err
    assert not output.out


class FillingDisk:
    def __init__(self, file, free_bytes):
        self.file, self.free_bytes = file, free_bytes

    def write(self, data):
        if not self.free_bytes:
            raise OSError(errno.ENOSPC, "No space left on device")
        written = self.file.write(data[: self.free_bytes])
        self.free_bytes -= written
        return written

    def __getattr__(self, name):
        return getattr(self.file, name)


@pytest.mark.parametrize(("later_free_bytes", "expected"), [(0, [0, 1, MISSING, MISSING]), (1000, [0, 1, 2, 3])])
def test_a_full_disk_leaves_the_checkpoint_readable_and_catches_up(tmp_path, later_free_bytes, expected):
    warnings = []
    log = CheckpointLog(tmp_path / "tasks", warnings.append)
    log._file = disk = FillingDisk(log._file, 100)
    for result in range(4):
        log.write_result(str(result), result, 1.0)
    disk.free_bytes = later_free_bytes
    log.close()
    assert len(warnings) == 1 and "No space left" in warnings[0]
    reopened = CheckpointLog(tmp_path / "tasks", warnings.append)
    assert [reopened.pop_result(str(result)) for result in range(4)] == expected
    reopened.close()


class Colour(Enum):
    RED = 1


class Pair(NamedTuple):
    left: float
    right: list


@dataclass(frozen=True)
class TaskRecord:
    colour: Colour
    table: dict


def test_results_round_trip_exactly(tmp_path):
    record = TaskRecord(Colour.RED, {(1, "a"): Pair(0.1 + 0.2, [None, True, -math.inf]), 2: np.float32(0.1)})
    matrix = np.asfortranarray(np.random.default_rng(0).random((3, 2)))
    log = CheckpointLog(tmp_path / "tasks", print)
    log.write_result("key", (record, matrix, np.zeros((0, 3), int)), 0.0)
    log.close()
    log = CheckpointLog(tmp_path / "tasks", print)
    restored, array, empty = log.pop_result("key")
    log.close()
    assert restored == record and type(restored.table[1, "a"]) is Pair and type(restored.table[2]) is np.float32
    assert np.array_equal(array, matrix) and array.flags.f_contiguous and array.flags.writeable
    assert empty.shape == (0, 3)


def test_a_checkpoint_cannot_name_arbitrary_code():
    for data in ({"dataclass": ["os:getcwd", {}]}, {"named": ["pathlib:Path", []]}, {"enum": ["this:s", "x"]}):
        with pytest.raises(LookupError):
            decode_task_result(data)
    with pytest.raises(TypeError, match="returned a function"):
        encode_task_result([draw_number])


@pytest.mark.parametrize(
    "settings",
    [{"seed": -1}, {"seed": 0.5}, {"workers": 0}, {"time_limit": 0}, {"time_limit": math.nan}, {"engine": "x"}],
)
def test_invalid_settings_are_named(settings):
    with pytest.raises(InputError, match=str(*settings.values())):
        RunSettings(**settings)
