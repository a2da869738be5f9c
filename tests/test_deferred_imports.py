"""A deferred module is not executed until it is used, and is complete when it is imported later."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module

import pytest

from sbml_estimate.deferred_imports import defer_import


@pytest.fixture(autouse=True)
def create_package(tmp_path, monkeypatch):
    (tmp_path / "slow_package").mkdir()
    (tmp_path / "slow_package/__init__.py").write_text("from . import part\nVALUE = 1")
    (tmp_path / "slow_package/part.py").write_text("VALUE = 2")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("slow_package", "slow_package.part", "slow_package.late"):
        sys.modules.pop(name, None)


def test_a_submodule_is_imported_without_its_package():
    with defer_import("slow_package"):
        assert import_module("slow_package.part").VALUE == 2
        proxy = import_module("slow_package")
    assert "VALUE" not in vars(proxy) and "slow_package" not in sys.modules
    assert proxy.VALUE == 1
    assert import_module("slow_package").part.VALUE == 2


def test_an_attribute_read_in_the_context_imports_the_module():
    with defer_import("slow_package"):
        from slow_package import VALUE
    assert VALUE == vars(sys.modules["slow_package"])["VALUE"] == 1


def test_another_threads_import_of_a_submodule_outlasts_the_context(tmp_path, monkeypatch):
    monkeypatch.setattr(threading, "import_started", threading.Event(), raising=False)
    source = "import threading, time\nthreading.import_started.set()\ntime.sleep(0.1)\nVALUE = 3"
    (tmp_path / "slow_package/late.py").write_text(source)
    with ThreadPoolExecutor(1) as executor, defer_import("slow_package"):
        future = executor.submit(import_module, "slow_package.late")
        assert threading.import_started.wait(10)
    assert future.result().VALUE == 3
    assert import_module("slow_package").part.VALUE == 2


def test_a_missing_module_still_raises():
    with defer_import("missing_package"), pytest.raises(ImportError):
        import_module("missing_package")
