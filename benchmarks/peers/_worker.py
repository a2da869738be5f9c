"""The far side of `environment.run_script`: call a script, and add the conditions that it ran under."""

import json
import logging
import platform
import resource
import sys
from importlib import import_module
from importlib.metadata import version
from pathlib import Path


def _read_peak_mb() -> int:
    """Return the most memory that this process or any one child, such as a compiler, has held."""
    peak = max(
        resource.getrusage(usage_scope).ru_maxrss for usage_scope in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
    )
    return round(peak / (2**20 if sys.platform == "darwin" else 2**10))


if __name__ == "__main__":
    name, function, arguments, answer = sys.argv[1:]
    logging.disable(logging.ERROR)  # Printing every failed solve would count against the tool.
    script = import_module(name)
    result = getattr(script, function)(**json.loads(arguments))
    result["peak_mb"] = _read_peak_mb()
    python = "Python" if name.startswith("comparison") else "the peers' Python"
    result["versions"] = {python: platform.python_version()} | {each: version(each) for each in script.LIBRARIES}
    Path(answer).write_text(json.dumps(result, allow_nan=False))
