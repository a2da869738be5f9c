"""Import PyMC and ArviZ without their messages about unused features."""

from __future__ import annotations

import logging
import sys
import warnings
from importlib import import_module
from typing import Any, Literal


def import_quietly(name: Literal["arviz", "pymc"]) -> Any:
    """Return the module. ArviZ 0.23 announces its successor on import, and PyTensor warns without a C compiler."""
    if name in sys.modules:
        return import_module(name)
    logger = logging.getLogger("pytensor.configdefaults")
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            return import_module(name)
    finally:
        logger.disabled = was_disabled
