"""Control of the cyclic garbage collector."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Pause it for imports or compilation, whose many long-lived objects each collection would traverse."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            if not gc.get_freeze_count():  # This moves them to the oldest generation without a traversal.
                gc.freeze()
                gc.unfreeze()
            gc.enable()
