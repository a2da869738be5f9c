"""Network generation by BioNetGen, within the limits."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from sbml_estimate import limits
from sbml_estimate.cache import load_cached
from sbml_estimate.errors import InputError
from sbml_estimate.model.network import check_network_size

_ITERATION = re.compile(r"Iteration\s+(\d+):\s+(\d+) species\s+(\d+) rxns")


@dataclass(frozen=True)
class NetworkOptions:
    """The options of `generate_network` that affect the network. `max_stoich` is keyed by molecule name."""

    max_iter: int | None = None
    max_agg: int = 10**9
    check_iso: int = 1
    max_stoich: Mapping[str, int] = field(default_factory=dict)

    def format_action(self) -> str:
        """Return the action. One iteration over the limit shows whether the network still grows."""
        max_iter = limits.MAX_NETWORK_ROUNDS + 1
        if self.max_iter is not None:
            max_iter = min(max_iter, self.max_iter)
        max_stoich = ",".join(f"'{name}'=>{count}" for name, count in self.max_stoich.items())
        return (
            f"generate_network({{overwrite=>1,max_iter=>{max_iter},max_agg=>{self.max_agg},"
            f"check_iso=>{self.check_iso},max_stoich=>{{{max_stoich}}}}})"
        )


def generate_net_text(model_text: str, options: NetworkOptions, location: str, hint: str) -> str:
    """Return the `.net` file for the BNGL `model_text`, from the cache if possible.

    Args:
        model_text: It must hold no action of the user's, because BioNetGen evaluates actions as Perl.
        hint: The remedy for a network that does not stop growing.
    """
    text = f"{model_text}\n{options.format_action()}\n"
    # The key avoids `_find_program`, whose import of PySB takes as long as reading a large network.
    versions = [distribution.version for distribution in metadata.distributions(name="bionetgen")]
    key = (versions, os.environ.get("BNGPATH"), text)
    return load_cached(key, ".net", lambda: _run_bionetgen(text, location, hint)).decode()


def _find_program(location: str) -> Path:
    from pysb.pathfinder import get_path

    try:
        return Path(get_path("bng")).resolve()
    except Exception as error:  # PySB raises a bare Exception.
        raise InputError(
            f"{location} needs BioNetGen to generate its reactions, and it was not found. Install it with "
            "pip install 'sbml-estimate[bionetgen]', or set BNGPATH to the directory of BNG2.pl."
        ) from error


def _build_command(location: str) -> list[str]:
    program = _find_program(location)
    if program.suffix == ".bat":
        return [str(program)]
    if shutil.which("perl") is None:
        raise InputError(f"{location}: BioNetGen needs perl, which is not on the PATH. Install perl.")
    # Unbuffered, it reports each iteration immediately.
    return ["perl", "-e", "$| = 1; $0 = shift; do $0; die $@ if $@", str(program)]


def _run_bionetgen(text: str, location: str, hint: str) -> bytes:
    """Return the content of the `.net` file. PySB's runner has no timeout and accepts a truncated network."""
    command = [*_build_command(location), "model.bngl"]
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "model.bngl").write_text(text, encoding="utf-8")
        with subprocess.Popen(command, cwd=directory, encoding="utf-8", errors="replace", **pipes) as process:
            timer = threading.Timer(limits.MAX_NETWORK_SECONDS, process.kill)
            timer.start()
            try:
                errors = _monitor_output(process.stdout, location, hint)
                process.wait()
                timed_out = timer.finished.is_set() or (process.returncode < 0 and not errors)
            finally:
                timer.cancel()
                process.kill()
        if timed_out:
            raise InputError(f"{location}: its network was not finished in {limits.MAX_NETWORK_SECONDS} s. {hint}")
        network = Path(directory, "model.net")
        if process.returncode or errors or not network.exists():
            reason = " ".join(errors).replace(" of file 'model.bngl'", "")
            raise InputError(f"{location}: BioNetGen cannot generate its reactions. {reason:.1000}")
        return network.read_bytes()


def _monitor_output(output: Any, location: str, hint: str) -> list[str]:
    """Check each iteration against the limits, and return BioNetGen's output from its first error on."""
    errors: list[str] = []
    for line in output:
        if errors or line.startswith(("ERROR", "ABORT")):
            errors.append(line.strip())
        elif match := _ITERATION.match(line):
            iteration, species, reactions = map(int, match.groups())
            check_network_size(species, reactions, f"{location}, after {iteration} rounds of its rules,")
            if iteration > limits.MAX_NETWORK_ROUNDS:
                raise InputError(
                    f"{location}: its network still grows after {iteration - 1} rounds of its rules. {hint}"
                )
    return errors
