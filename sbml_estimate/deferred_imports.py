"""Importing a part of a library without the slow modules that it would import but does not use."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec, module_from_spec
from typing import Any

_removal_lock = threading.Lock()


@contextmanager
def defer_import(name: str) -> Iterator[None]:
    """In this context, importing the module `name` or its submodules does not execute `name` itself.

    The importer gets a proxy, which imports the module when an attribute is first read. Later imports are unaffected.
    """
    if name in sys.modules or (spec := find_spec(name)) is None:
        yield
        return

    def list_submodules() -> list[str]:
        is_installed = sys.modules.get(name) is proxy
        return [key for key in list(sys.modules) if key.startswith(f"{name}.")] if is_installed else []

    def remove_proxy() -> None:
        for key in list_submodules():
            with suppress(ImportError):
                import_module(key)  # This waits for another thread's import, which fails if its modules are removed.
        with _removal_lock:
            if sys.modules.get(name) is proxy:
                # A submodule that stayed in `sys.modules` would never become an attribute of the real package.
                for key in (*list_submodules(), name):
                    sys.modules.pop(key, None)

    def get_attribute(attribute: str) -> Any:
        remove_proxy()
        return getattr(import_module(name), attribute)

    proxy = module_from_spec(spec)
    vars(proxy)["__getattr__"] = get_attribute
    sys.modules.setdefault(name, proxy)
    try:
        yield
    finally:
        remove_proxy()
