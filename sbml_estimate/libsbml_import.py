"""A faster import of libSBML, which spends most of its time in two functions of `inspect`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from inspect import getframeinfo, getfullargspec
from types import FunctionType
from typing import Any


@contextmanager
def accelerate_libsbml_import() -> Iterator[None]:
    """Replace those functions in this context. Every other caller, on any thread, gets the same results as before."""
    if "libsbml" in sys.modules:
        yield
        return
    vars(inspect).update(getframeinfo=_get_frame_info, getfullargspec=_get_argument_spec)
    try:
        yield
    finally:
        vars(inspect).update(getframeinfo=getframeinfo, getfullargspec=getfullargspec)


def _get_frame_info(frame: Any, context: int = 1) -> inspect.Traceback:
    """libSBML needs only its file name, and not the lines of its 4 MB of source."""
    return getframeinfo(frame, 0 if getattr(frame, "f_globals", {}).get("__name__") == "libsbml" else context)


def _get_argument_spec(function: Any) -> inspect.FullArgSpec:
    """libSBML inspects thousands of plain methods, for each of which `getfullargspec` would build a signature."""
    if not isinstance(function, FunctionType) or function.__module__ != "libsbml":
        return getfullargspec(function)
    if vars(function) or function.__annotations__ or function.__code__.co_kwonlyargcount:
        return getfullargspec(function)
    return inspect.FullArgSpec(*inspect.getargs(function.__code__), function.__defaults__, [], None, {})
