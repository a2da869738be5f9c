"""The options of the `multistart` estimator."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from sbml_estimate.estimation.protocol import option
from sbml_estimate.plugin_api.utilities import InputError


@dataclass(frozen=True)
class MultistartOptions:
    starts: int | None = option(None, "How many local fits to run. By default, until the search has converged.")
    hops: bool = option(True, "Basin hopping: also start from perturbed copies of the best fits so far.")
    use_start_values: bool = option(True, "Start at and near the start values too. False uses the bounds alone.")
    start_values: Mapping[str, float] | None = option(None, "Start values to use in place of the problem's.")
    start_methods: tuple[str, ...] = option((), "Methods to ask for start points, through their option starts_only.")

    def __post_init__(self) -> None:
        if self.starts is not None and self.starts < 1:
            raise InputError(f"The option starts is {self.starts}, but must be at least 1.")
