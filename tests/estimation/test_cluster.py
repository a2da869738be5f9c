"""Maps on a real scheduler and worker processes, on loopback."""

import os
import socket
import sys
import time
import uuid
from functools import partial

import cloudpickle
import pytest

from sbml_estimate import InputError
from sbml_estimate.engine import deadline
from sbml_estimate.estimation.runtime import dask_executor
from sbml_estimate.estimation.runtime.driver import run_supervised
from sbml_estimate.estimation.runtime.settings import RunSettings

distributed = pytest.importorskip("distributed")
psutil = pytest.importorskip("psutil")  # A dependency of distributed.


class Objective:
    """Gets a unique id each time it is unpickled."""

    problem = None

    def __init__(self):
        self.padding = bytes(200_000)

    def __setstate__(self, state):
        self.instance_id = uuid.uuid4().hex


def draw_number(seconds, task, item):
    time.sleep(seconds)
    return item, task.rng.random()


def get_worker_ids(task, item):
    time.sleep(0.02)
    return os.getpid(), task.objective.instance_id


def wait_for_stop(task, item):
    while item and not task.stop.is_set():
        time.sleep(0.01)
    return item


def wait_for_deadline(task, item):
    timeout = time.monotonic() + 20
    while not deadline.get_deadline().flag[0] and time.monotonic() < timeout:
        time.sleep(0.01)
    return bool(deadline.get_deadline().flag[0]), task.stop.is_set()


def raise_input_error(task, item):
    raise InputError("refused on a worker")


@pytest.fixture(scope="module")
def client():
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    local = distributed.LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with local, distributed.Client(local) as connected:
        yield connected


def run_driver(run_tasks, **settings):
    return run_supervised(run_tasks, Objective(), RunSettings(progress=False, **settings))


def test_an_address_gives_the_local_result(client):
    def run_tasks(run):
        return run.map("tasks", partial(draw_number, 0), range(5000))

    assert run_driver(run_tasks, client=client.scheduler.address) == run_driver(run_tasks)


def test_each_worker_loads_the_objective_once(client):
    worker_ids, _ = run_driver(
        lambda run: [p for _ in range(3) for p in run.map("tasks", get_worker_ids, range(20))], client=client
    )
    processes = {process for process, _ in worker_ids}
    assert len(set(worker_ids)) == len(processes) == 2 and os.getpid() not in processes


def test_the_time_limit_reaches_the_workers(client):
    results, ending = run_driver(lambda run: run.map("tasks", wait_for_stop, range(100)), client=client, time_limit=1)
    assert ending == "time limit"
    assert 1 < len(results) < 100 and results == list(range(len(results)))


def test_the_deadline_interrupts_evaluations_on_the_workers(client):
    def run_tasks(run):
        with deadline.apply_deadline(deadline.Deadline(lambda: 0.2)):
            return run.map("tasks", wait_for_deadline, range(2))

    assert run_driver(run_tasks, client=client)[0][0] == (True, True)


def test_an_error_on_a_worker_reaches_the_caller(client):
    with pytest.raises(InputError, match="refused on a worker"):
        run_driver(lambda run: run.map("tasks", raise_input_error, range(10)), client=client)


def test_a_worker_killed_midway_changes_nothing(client):
    target_pids = list(client.run(os.getpid).values())[:1]

    def kill_worker(result):
        if result[0] >= 20 and target_pids:
            psutil.Process(target_pids.pop()).kill()

    actual = run_driver(
        lambda run: run.map("tasks", partial(draw_number, 0.02), range(100), kill_worker), client=client
    )
    assert not target_pids
    assert actual == run_driver(lambda run: run.map("tasks", partial(draw_number, 0), range(100)))


def test_an_absent_scheduler_is_bad_input(monkeypatch):
    monkeypatch.setattr(dask_executor, "_CONNECT_TIMEOUT", 0.3)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            run_driver(print, client=f"tcp://127.0.0.1:{bound_socket.getsockname()[1]}")
