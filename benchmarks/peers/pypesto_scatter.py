"""pyPESTO's scatter search, which is packaged as PyScat, with AMICI, fides and the default settings for one worker."""

from typing import Any

import pyscat

from peers import pypesto_multistart
from peers._amici_problem import PetabProblem
from peers._attempts import Attempt, run_attempts

LIBRARIES = (*pypesto_multistart.LIBRARIES, "pyscat")


def measure(problem: str, **rules: Any) -> dict[str, Any]:
    imported = PetabProblem(problem).pypesto()
    (settings,) = pyscat.get_default_ess_options(
        1, imported.dim, local_optimizer=pypesto_multistart.create_fides_optimizer()
    )

    def search(attempt: Attempt) -> None:
        with pypesto_multistart.monitor_evaluations(imported, attempt):
            while True:
                attempt.starts += 1
                pyscat.ESSOptimizer(**settings, max_iter=10**9).minimize(imported)

    return run_attempts(search, problem, **rules)
