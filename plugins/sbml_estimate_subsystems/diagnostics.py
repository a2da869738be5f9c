"""Diagnostics of the subsystems' fits, as data for `Result.details` and as notes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import numpy as np

from sbml_estimate.plugin_api.problem import ParameterTransform
from sbml_estimate.plugin_api.utilities import format_count, format_list
from sbml_estimate_subsystems.laplace_approximation import MarginalPosterior, RoundPosteriors
from sbml_estimate_subsystems.search import SubsystemFit
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory

CONFLICT_SDS = 4.0
"""The distance in SDs above which two subsystems conflict. It is large because normal tails are too light."""
MAX_RHAT = 1.1
MAX_NOTES = 3
MAX_PAIRWISE_COUNT = 20
MAX_DEVIATION = 1.3
"""The deviation from a smoothed series, in units of its uncertainty, above which an equation is in doubt."""


@dataclass(frozen=True, eq=False)
class WholeModelEvidence:
    """What the best fit of the whole model says about its rate laws.

    Attributes:
        is_adequate: It matches the data, so a subsystem's misfit is due to its smoothed inputs.
        is_converged: The search has converged. Otherwise a poor fit may be a local optimum.
        deviations: By subsystem index, from `compute_deviations`, if they were computed.
    """

    is_adequate: bool
    is_converged: bool
    deviations: np.ndarray | None


class SubsystemDiagnostics:
    """The last round's posteriors, the conflicts between subsystems, and the subsystems that fit poorly.

    Args:
        normal: The normal approximations with the inputs' uncertainty, by which subsystems are judged in any variant.
        evidence: From the fit of the whole model, or None without one. Only a converged, poor fit blames a rate law.

    Attributes:
        conflicts: By parameter index, (distance in SDs, lower subsystem, upper subsystem) of the most distant pair.
        suspects: The indices of the subsystems that fit poorly, by decreasing misfit.
    """

    def __init__(
        self,
        factory: SubproblemFactory,
        fits: Mapping[int, SubsystemFit],
        posteriors: RoundPosteriors,
        normal: RoundPosteriors,
        evidence: WholeModelEvidence | None,
    ) -> None:
        self._factory, self._fits, self._posteriors = factory, fits, posteriors
        self._parameters, self._evidence = factory.problem.parameters, evidence
        variances = {i: normal.input_variances.get(i, 0.0) for i in fits}
        self._misfits = {i: float(fit.sums.compute_misfits(variances[i]).max()) for i, fit in fits.items()}
        poor = [i for i, fit in fits.items() if fit.sums.flag_poor(variances[i]).any()]
        self._poor = sorted(poor, key=lambda index: -self._misfits[index])
        self.suspects: list[int] = []
        self.conflicts: dict[int, tuple[float, int, int]] = {}
        if evidence is None or (evidence.is_converged and not evidence.is_adequate):
            self.suspects = _select_suspects(self._poor, evidence.deviations if evidence else None)
            self.conflicts = {i: pair for i, pair in self._compute_distances(normal) if pair[0] > CONFLICT_SDS}

    def build_details(self) -> dict[str, Any]:
        """Return JSON data with ids and linear-scale values, as docs/subsystems.md describes."""
        combined = {
            id_: item
            for posterior in self._posteriors.combined.values()
            for id_, item in self._list_marginals(posterior)
        }
        names = [subsystem.name for subsystem in self._factory.subsystems]
        return {
            "subsystems": [self._summarize_subsystem(i) for i in range(len(names))],
            "combined": {item.id: combined[item.id] for item in self._parameters if item.id in combined},
            "conflicts": [
                {"parameter": self._parameters[i].id, "subsystems": [names[low], names[high]], "distance": distance}
                for i, (distance, low, high) in self.conflicts.items()
            ],
            "suspects": [names[i] for i in self.suspects],
        }

    def build_arrays(self) -> dict[str, np.ndarray]:
        """Return the linear-scale draws of the sampled posteriors, keyed `subsystem N/NAME` and `combined/NAME`."""
        labelled = [(f"subsystem {i + 1}", posterior) for i, posterior in self._posteriors.by_subsystem.items()]
        labelled += [("combined", posterior) for posterior in self._posteriors.combined.values()]
        return {
            f"{label}/{id_}": column
            for label, posterior in labelled
            if posterior.draws is not None
            for space in [self._build_transform(posterior)]
            for id_, column in zip(space.ids, space.to_linear(posterior.draws).T, strict=True)
        }

    def build_notes(self) -> list[str]:
        return [
            *self._describe_failures(),
            *self._describe_misfits(),
            *self._describe_conflicts(),
            *self._describe_chains(),
        ]

    def _build_transform(self, posterior: MarginalPosterior) -> ParameterTransform:
        return ParameterTransform([self._parameters[i] for i in posterior.indices])

    def _summarize_subsystem(self, index: int) -> dict[str, Any]:
        subsystem, fit = self._factory.subsystems[index], self._fits.get(index)
        summary = {name: getattr(subsystem, name) for name in ("name", "species", "inputs", "experiments")}
        if fit is None:
            return summary | {"parameters": {}, "misfit": None, "starts": 0}
        entries = dict(self._list_marginals(self._posteriors.by_subsystem[index]))
        return summary | {"parameters": entries, "misfit": self._misfits[index], "starts": fit.starts}

    def _list_marginals(self, posterior: MarginalPosterior) -> Iterator[tuple[str, dict[str, float]]]:
        space = self._build_transform(posterior)
        interval = np.sort(space.to_linear(np.array([posterior.low, posterior.high])), axis=0)
        columns = {"estimate": space.to_linear(posterior.mode), "low": interval[0], "high": interval[1]}
        columns["sd"] = posterior.sd
        if posterior.rhat is not None and posterior.ess is not None:
            columns |= {"rhat": posterior.rhat, "ess": posterior.ess}
        for index, id_ in enumerate(space.ids):
            yield id_, {name: float(column[index]) for name, column in columns.items()}

    def _compute_distances(self, normal: RoundPosteriors) -> Iterator[tuple[int, tuple[float, int, int]]]:
        """Yield each shared parameter's index, with the distance and indices of its two most distant subsystems."""
        marginals = defaultdict(list)
        for subsystem, posterior in normal.by_subsystem.items():
            for index, mode, sd in zip(posterior.indices.tolist(), posterior.mode, posterior.sd, strict=True):
                if self._parameters[index].role != "noise":
                    marginals[index].append((subsystem, mode, sd))
        for index, entries in marginals.items():
            if len(entries) > 1:
                # Among many subsystems the furthest two are those whose intervals end lowest and begin highest.
                extremes = {
                    min(entries, key=lambda v: v[1] + CONFLICT_SDS * v[2]),
                    max(entries, key=lambda v: v[1] - CONFLICT_SDS * v[2]),
                }
                is_log = self._parameters[index].scale != "lin"
                pairs = permutations(entries if len(entries) <= MAX_PAIRWISE_COUNT else extremes, 2)
                distances = ((_compute_distance(b[1] - a[1], a[2], b[2], is_log), a[0], b[0]) for a, b in pairs)
                yield index, max(distances, default=(0.0, 0, 0))

    def _describe_failures(self) -> Iterator[str]:
        if missing := [item.name for i, item in enumerate(self._factory.subsystems) if i not in self._fits]:
            count = format_count(len(missing), "subsystem")
            yield f"{count} could not be simulated alone, or not within the time limit: {format_list(missing, 5)}."

    def _describe_misfits(self) -> Iterator[str]:
        if self._evidence is None:
            if names := [self._factory.subsystems[i].name for i in self.suspects]:
                yield (
                    f"These subsystems fit their data poorly: {format_list(names, 6)}. Set refine=true to tell an "
                    "error in the model from one in the smoothed inputs."
                )
            return
        if not (self._evidence.is_adequate or self._evidence.is_converged):
            yield "The fit does not match the data, but the search has not converged. Allow it more time."
        for index in self.suspects[:MAX_NOTES]:
            finding = "deviates most from its data when all measured species are held near theirs"
            if index in self._poor:
                finding = (
                    f"deviates from its data by {self._misfits[index]:.2g} times their noise, even with its inputs "
                    "taken from the data"
                )
            name = self._factory.subsystems[index].name
            yield f"The subsystem {name} {finding}. Check {self._format_rate_laws([index])}."
        if remaining := self.suspects[MAX_NOTES:]:
            yield f"Smaller misfits: {format_list((self._factory.subsystems[i].name for i in remaining), 6)}."
        if len(self.suspects) > 1 and self._find_common_reactions(self.suspects):
            yield f"The subsystems that fit poorly all contain {self._format_rate_laws(self.suspects)}."

    def _describe_conflicts(self) -> Iterator[str]:
        worst = sorted(self.conflicts.items(), key=lambda conflict: -conflict[1][0])
        cause = "The model may be wrong in one of them."
        if self._evidence is None:
            cause = "Set refine=true to tell an error in the model from one in the smoothed inputs."
        for index, (distance, *pair) in worst[:MAX_NOTES]:
            id_ = self._parameters[index].id
            values = [dict(self._list_marginals(self._posteriors.by_subsystem[i]))[id_]["estimate"] for i in pair]
            first, second = (self._factory.subsystems[i].name for i in pair)
            yield (
                f"Conflict: the subsystem {first} estimates {id_} at {values[0]:.3g} and the subsystem {second} at "
                f"{values[1]:.3g}, {distance:.2g} standard deviations apart. {cause}"
            )
        if remaining := worst[MAX_NOTES:]:
            yield f"Subsystems also conflict on {format_list((self._parameters[i].id for i, _ in remaining), 6)}."

    def _describe_chains(self) -> Iterator[str]:
        posteriors = [*self._posteriors.by_subsystem.values(), *self._posteriors.combined.values()]
        sampled = [(p.indices, p.rhat, p.ess) for p in posteriors if p.rhat is not None]
        if sampled:
            indices, rhat, ess = (np.concatenate(column) for column in zip(*sampled, strict=True))
            yield (
                f"Metropolis chains: R-hat is at most {rhat.max():.2f}, and the effective sample size at least "
                f"{ess.min():.0f}."
            )
            if unconverged := dict.fromkeys(self._parameters[i].id for i in indices[rhat > MAX_RHAT]):
                yield f"The chains have not converged for {format_list(unconverged, 6)}. Raise the option draws."

    def _find_common_reactions(self, subsystems: Sequence[int]) -> list[str]:
        first, *others = (self._factory.subsystems[i].spec.dynamic_ids for i in subsystems)
        return [
            id_ for id_ in first if id_ in self._factory.problem.model.reactions and all(id_ in ids for ids in others)
        ]

    def _format_rate_laws(self, subsystems: Sequence[int]) -> str:
        reactions = self._find_common_reactions(subsystems)
        return (
            f"the rate law{'s' * (len(reactions) > 1)} of {format_list(reactions, 6)}" if reactions else "its equations"
        )


def _select_suspects(poor: list[int], deviations: np.ndarray | None) -> list[int]:
    """Return the `poor` subsystems that the `deviations` confirm.

    If there are none, each subsystem can hide the error with parameter values that the others reject. Then the one
    that deviates most is returned, if it deviates by more than the uncertainty.
    """
    if deviations is None:
        return poor
    confirmed = [index for index in poor if deviations[index] > MAX_DEVIATION]
    return confirmed or ([int(deviations.argmax())] if deviations.max() > 1 else [])


def _compute_distance(difference: float, lower_sd: float, upper_sd: float, is_log: bool) -> float:
    """Return `difference` in SDs. If `is_log`, return the smaller of that and its linear-scale value."""
    distance = difference / (math.hypot(lower_sd, upper_sd) + 1e-12)
    if is_log and difference > 0:
        ratio = math.exp(-difference)
        distance = min(distance, (1 - ratio) / (math.hypot(ratio * lower_sd, upper_sd) + 1e-12))
    return float(distance)
