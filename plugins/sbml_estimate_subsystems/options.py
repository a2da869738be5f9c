"""The options of the `subsystems` estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from sbml_estimate.estimation.protocol import option
from sbml_estimate.plugin_api.utilities import InputError


@dataclass(frozen=True)
class SubsystemOptions:
    variant: Literal["optimised", "sampled", "published"] = option(
        "optimised",
        "optimised: local fits, with normal posteriors. sampled: Metropolis on the raw data, over draws of the "
        "inputs. published: Metropolis on the smoothed series, with feedback rounds, as in Georgoulas et al. 2012.",
    )
    refine: bool = option(True, "Finish with a fit of the whole model, which gives the maximum-likelihood estimate.")
    rounds: int | None = option(
        None, "Maximum rounds; each takes the previous round's curves as inputs. By default 8 if published, else 1."
    )
    partition: tuple[tuple[str, ...] | str, ...] = option((), "Species to keep together, such as m1+p1,m2+p2.")
    starts: int = option(40, "Maximum starts for a subsystem, or for all at once. A good fit needs only a few.")
    draws: int = option(6000, "Metropolis steps kept for each posterior, over all its chains.")
    input_draws: int = option(16, "Number of Gaussian-process draws that propagate the inputs' uncertainty.")
    kernel: Any = option(  # noqa: RUF009
        None, 'A scikit-learn kernel for smoothing, or JSON such as {"class": "Matern", "nu": 1.5}.'
    )
    global_search: bool = option(True, "Search the whole model too if the refined fit does not match the data.")
    starts_only: bool = option(False, "Return a few unrefined start points for another method, with no diagnostics.")

    def __post_init__(self) -> None:
        if self.kernel is not None:
            from sbml_estimate.plugin_api.decomposition import describe_kernel

            object.__setattr__(self, "kernel", describe_kernel(self.kernel))
        for name, minimum in {"rounds": 1, "starts": 1, "draws": 400, "input_draws": 4}.items():
            if (value := getattr(self, name)) is not None and value < minimum:
                raise InputError(f"The option {name} of subsystems is {value}, but must be at least {minimum}.")
        if self.variant == "sampled" and self.rounds not in (None, 1):
            raise InputError(
                f"The option rounds of subsystems is {self.rounds}, but the variant sampled has one round: fitted "
                "curves would drop the inputs' uncertainty. Omit it, or choose another variant."
            )
