"""Sample the posterior of a fit: chains from each mode, and tempering if the chains do not mix."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from sbml_estimate.analysis.sampling import nuts, smc, surrogate
from sbml_estimate.analysis.sampling.density import PosteriorDensity, choose_sampling_tolerance
from sbml_estimate.analysis.sampling.lazy_imports import import_quietly
from sbml_estimate.analysis.sampling.modes import PosteriorMode, find_modes
from sbml_estimate.analysis.sampling.posterior import (
    MAX_RHAT,
    MIN_ESS,
    Posterior,
    compute_diagnostics,
    describe_convergence_failures,
)
from sbml_estimate.errors import InputError
from sbml_estimate.estimation.protocol import Candidate, Run, Task, option
from sbml_estimate.limits import MAX_SAMPLE_VALUES
from sbml_estimate.text_formatting import format_count

if TYPE_CHECKING:
    from sbml_estimate.problem.objective import Objective
    from sbml_estimate.problem.problem import Problem

_DEFAULT_DRAWS = 1000
_MAX_DEFAULT_DRAWS = 4000
_NUTS_SEGMENT_LENGTH, _SURROGATE_SEGMENT_LENGTH = 250, 50
_MIN_SURROGATE_DRAWS, _SURROGATE_BURN_IN = 200, 5
_MIN_SURROGATE_OPERATIONS = 3e5
"""The cost of a simulation, about in nanoseconds, from which training a surrogate is quicker than NUTS."""
_MAX_SURROGATE_PARAMETERS, _MAX_SURROGATE_JACOBIAN_SIZE = 30, 500_000
_MAX_SURROGATE_ERROR = 1.5
"""The error of the surrogate's log density above which too few proposals would be accepted."""
_TUNING_FRACTIONS = (0.1, 0.2, 0.4, 0.3)
"""The covariance is estimated anew after each but the last, which adapts the step size."""
_MAX_MIXED_RHAT = 1.1
"""The R-hat above which chains are taken to be in different modes."""


@dataclass(frozen=True)
class SamplingOptions:
    """The options of sampling."""

    draws: int | None = option(
        None, "Draws in each chain. By default 1,000 (200 with a surrogate), and up to 4,000 until the chains converge."
    )
    tune: int = option(400, "Draws in each chain that adapt NUTS, and are not kept.")
    chains: int = option(4, "The minimum number of chains. Each mode that the fit found gets one.")
    target_accept: float = option(
        nuts.TARGET_ACCEPTANCE, "The target acceptance rate of NUTS. More gives smaller steps."
    )
    sampler: Literal["auto", "nuts", "surrogate", "smc"] = option(
        "auto",
        "nuts: chains from the fit. surrogate: the same with one simulation per draw. smc: tempering from the bounds. "
        "auto: surrogate for slow simulations, else nuts, and then smc if the chains differ.",
    )

    def __post_init__(self) -> None:
        for name, minimum in (("draws", 1), ("tune", 0), ("chains", 1)):
            if (value := getattr(self, name)) is not None and value < minimum:
                raise InputError(f"The option {name} is {value}. Give {minimum} or more.")
        if not 0 < self.target_accept < 1:
            raise InputError(f"The option target_accept is {self.target_accept}. Give a number between 0 and 1.")
        if self.sampler in ("surrogate", "smc") and (names := self.list_nuts_options()):
            raise InputError(
                f"The option {names[0]} applies only to NUTS, but sampler is '{self.sampler}'. "
                f"Omit {names[0]}, or set sampler to nuts."
            )

    def list_nuts_options(self) -> list[str]:
        """Return the names of the options that only NUTS reads and that differ from their defaults."""
        return [name for name in ("tune", "target_accept") if getattr(self, name) != getattr(SamplingOptions, name)]

    def check(self, problem: Problem) -> str | None:
        """Return why `problem` cannot be sampled with these options, or None."""
        if self.sampler == "surrogate" and (reason := _check_surrogate_limits(problem)):
            return f"The option sampler is 'surrogate', which {reason}. Choose auto or nuts."
        value_count = self.chains * max(self.draws or _DEFAULT_DRAWS, self.tune) * len(problem.parameters)
        if value_count > MAX_SAMPLE_VALUES:
            return (
                f"The chains would hold {value_count:,} values; the limit is {MAX_SAMPLE_VALUES:,}. Take fewer draws."
            )
        return None


def sample_posterior(run: Run, x: np.ndarray, candidates: Sequence[Candidate], options: SamplingOptions) -> Posterior:
    """Return a sample around the fit at `x`, and around the other modes among `candidates`."""
    objective = run.objective
    if reason := options.check(objective.problem):
        raise InputError(reason)
    tolerance = choose_sampling_tolerance(objective, x)
    if options.sampler == "smc":
        return _sample_by_smc(run, smc.ReferenceDistribution(objective), options, tolerance)
    modes = find_modes(PosteriorDensity(objective, tolerance), x, candidates)
    can_select_surrogate = options.sampler == "auto" and not options.list_nuts_options()
    if options.sampler == "surrogate" or (can_select_surrogate and _is_surrogate_quicker(objective, x, tolerance)):
        posterior = _sample_by_surrogate(run, modes, options, tolerance)
        if posterior is not None:
            return posterior
    import_quietly("pymc")
    posterior, chain_draws = _sample_by_nuts(run, modes, options, tolerance)
    if options.sampler != "auto" or posterior.rhat.max() <= _MAX_MIXED_RHAT or run.stop.is_set():
        return posterior
    if chain_draws.shape[1] < 10 * len(x):
        return posterior
    run.say("The chains do not mix, so tempering will estimate the weights of their modes.")
    tempered = _sample_by_smc(run, smc.ReferenceDistribution(objective, list(chain_draws)), options, tolerance)
    note = "The chains stayed in separate modes, which were then weighed by sequential Monte Carlo."
    return replace(tempered, notes=(note,)) if tempered.rhat.max() < posterior.rhat.max() else posterior


@dataclass(frozen=True, eq=False)
class _ChainState:
    mode: int
    x: np.ndarray
    step_size: float


def _check_surrogate_limits(problem: Problem) -> str | None:
    """Return why the problem cannot be sampled with a surrogate, or None."""
    size = len(problem.parameters)
    if problem.constraints:
        return "does not support constraints"
    if size > _MAX_SURROGATE_PARAMETERS:
        return f"supports at most {_MAX_SURROGATE_PARAMETERS} parameters, not {size}"
    if (entry_count := size * len(problem.measurements.time)) > _MAX_SURROGATE_JACOBIAN_SIZE:
        return f"supports at most {_MAX_SURROGATE_JACOBIAN_SIZE:,} parameters x measurements, not {entry_count:,}"
    return None


def _is_surrogate_quicker(objective: Objective, x: np.ndarray, tolerance: float) -> bool:
    """Return whether a surrogate applies and pays off, by the operation count, which does not depend on the clock."""
    evaluation = objective.get_native_state().evaluation
    initial_count = evaluation.operation_count
    objective.value(x, tolerance)
    is_slow = evaluation.operation_count - initial_count >= _MIN_SURROGATE_OPERATIONS
    return is_slow and _check_surrogate_limits(objective.problem) is None


def _sample_by_surrogate(
    run: Run, modes: Sequence[PosteriorMode], options: SamplingOptions, tolerance: float
) -> Posterior | None:
    """Return the posterior by surrogate transitions, or None if NUTS should sample it instead."""
    trained, is_auto = surrogate.train_surrogate(run, modes, tolerance), options.sampler == "auto"
    if trained is None and run.stop.is_set():
        segments = [
            nuts.ChainSegment(mode.x[None], np.zeros(0), np.array([mode.density]), np.zeros(1, bool), 0.0)
            for mode in modes
        ]
        warning = "The run ended while the surrogate was still being trained."
        return _join_segments(run.objective, [segments], "surrogate", warning)[0]
    if trained is not None and not (is_auto and trained.error > _MAX_SURROGATE_ERROR):
        advance = partial(_advance_surrogate_chain, trained, tolerance)
        chains = [_ChainState(index, modes[index].x, 0.0) for index in _assign_modes(modes, options)]
        chains = _update_chains(chains, run.map("tuning segments", partial(advance, _SURROGATE_BURN_IN), chains))
        schedule = _SURROGATE_SEGMENT_LENGTH, range(_MIN_SURROGATE_DRAWS, _MAX_DEFAULT_DRAWS, _SURROGATE_SEGMENT_LENGTH)
        posterior = _collect_draws(run, advance, chains, options, "surrogate", *schedule)[0]
        is_too_short = posterior.draws.shape[1] < _MIN_SURROGATE_DRAWS
        if not is_auto or run.stop.is_set() or is_too_short or posterior.rhat.max() <= _MAX_MIXED_RHAT:
            return posterior
    if not run.stop.is_set():
        run.say("The surrogate does not cover the posterior, so NUTS will sample it.")
    return None


def _advance_surrogate_chain(
    trained: surrogate.TrainedSurrogate, tolerance: float, count: int, task: Task, chain: _ChainState
) -> nuts.ChainSegment:
    density = PosteriorDensity(task.objective, tolerance)
    return surrogate.advance_chain(density, trained, chain.x, count, task.rng, task.stop)


def _assign_modes(modes: Sequence[PosteriorMode], options: SamplingOptions) -> list[int]:
    """Return the index of the mode at which each chain starts."""
    return [index % len(modes) for index in range(max(options.chains, len(modes)))]


def _sample_by_nuts(
    run: Run, modes: Sequence[PosteriorMode], options: SamplingOptions, tolerance: float
) -> tuple[Posterior, np.ndarray]:
    """Return the posterior by NUTS, and its draws on the search scale."""
    objective, roots = run.objective, [mode.root for mode in modes]
    mode_indices = _assign_modes(modes, options)
    step_size = 0.5 * len(modes[0].x) ** -0.25
    chains = [
        _ChainState(
            mode_index, nuts.draw_initial_point(objective, modes[mode_index].x, roots[mode_index], run.rng), step_size
        )
        for mode_index in mode_indices
    ]
    advance = partial(_advance_chain, options.target_accept, tolerance)
    for fraction in _TUNING_FRACTIONS if options.tune else ():
        count = math.ceil(fraction * options.tune)
        segments = run.map("tuning segments", partial(advance, tuple(roots), True, count), chains)
        if run.stop.is_set():
            return _join_segments(
                objective, [segments], "nuts", "The run ended while the sampler was still being tuned."
            )
        chains = _update_chains(chains, segments)
        for mode_index in range(len(modes)) if fraction != _TUNING_FRACTIONS[-1] else ():
            mode_segments = [
                segment for chain_mode, segment in zip(mode_indices, segments, strict=True) if chain_mode == mode_index
            ]
            roots[mode_index] = nuts.retune_root(objective, roots[mode_index], mode_segments)
    schedule = _NUTS_SEGMENT_LENGTH, range(_DEFAULT_DRAWS, _MAX_DEFAULT_DRAWS, _DEFAULT_DRAWS)
    return _collect_draws(run, partial(advance, tuple(roots), False), chains, options, "nuts", *schedule)


def _collect_draws(
    run: Run,
    advance: Callable[[int, Task, _ChainState], nuts.ChainSegment],
    chains: Sequence[_ChainState],
    options: SamplingOptions,
    sampler: str,
    segment_length: int,
    check_lengths: range,
) -> tuple[Posterior, np.ndarray]:
    """Return the posterior and its search-scale draws. Without `options.draws`, stop at one of `check_lengths`."""
    rounds: list[list[nuts.ChainSegment]] = []
    max_length = options.draws or _MAX_DEFAULT_DRAWS
    for offset in range(0, max_length, segment_length):
        count = min(segment_length, max_length - offset)
        rounds.append(run.map("chain segments", partial(advance, count), chains))
        if run.stop.is_set():
            break
        chains = _update_chains(chains, rounds[-1])
        if not options.draws and offset + count in check_lengths:
            posterior, chain_draws = _join_segments(run.objective, rounds, sampler)
            has_converged = posterior.rhat.max() <= MAX_RHAT and posterior.ess.min() >= MIN_ESS
            if has_converged or (posterior.rhat.max() > 1.5 and options.sampler == "auto"):
                return posterior, chain_draws
    return _join_segments(run.objective, rounds, sampler)


def _advance_chain(
    target: float, tolerance: float, roots: Sequence[np.ndarray], tune: bool, count: int, task: Task, chain: _ChainState
) -> nuts.ChainSegment:
    density, start = PosteriorDensity(task.objective, tolerance), (chain.x, roots[chain.mode], chain.step_size)
    return nuts.advance_chain(density, *start, count, task.rng, tune=tune, target=target, stop=task.stop)


def _update_chains(chains: Sequence[_ChainState], segments: Sequence[nuts.ChainSegment]) -> list[_ChainState]:
    pairs = zip(chains, segments, strict=False)
    return [_ChainState(chain.mode, segment.draws[-1], segment.step_size) for chain, segment in pairs]


def _join_segments(
    objective: Objective, rounds: Sequence[Sequence[nuts.ChainSegment]], sampler: str, *warnings: str
) -> tuple[Posterior, np.ndarray]:
    """Return the posterior and search-scale draws of the joined segments, truncated to the shortest chain."""
    chains = [[round_[index] for round_ in rounds if index < len(round_)] for index in range(len(rounds[0]))]
    length = min(sum(len(segment.draws) for segment in chain) for chain in chains)
    x, densities, diverging = (
        np.array([np.concatenate([getattr(segment, name) for segment in chain])[:length] for chain in chains])
        for name in ("draws", "densities", "diverging")
    )
    return _build_posterior(objective, x, densities, diverging, sampler, warnings), x


def _sample_by_smc(
    run: Run, reference: smc.ReferenceDistribution, options: SamplingOptions, tolerance: float
) -> Posterior:
    # The accuracy of a population's mode weights depends on its size, and R-hat compares them.
    draw_count = options.draws or _DEFAULT_DRAWS
    populations = smc.run_tempering(run, reference, options.chains, max(draw_count, 2 * _DEFAULT_DRAWS), tolerance)
    rows = np.linspace(0, len(populations[0].x), draw_count, endpoint=False).astype(int)
    x = np.array([population.x[rows] for population in populations])
    densities = np.array([population.densities[rows] for population in populations])
    unfinished = sum(population.beta < 1 for population in populations)
    warning = f"Tempering ended before {format_count(unfinished, 'population')} reached the posterior."
    posterior = _build_posterior(run.objective, x, densities, np.zeros(densities.shape, bool), "smc", ())
    return replace(posterior, rhat=np.full(x.shape[2], np.inf), warnings=(warning,)) if unfinished else posterior


def _build_posterior(
    objective: Objective,
    x: np.ndarray,
    densities: np.ndarray,
    diverging: np.ndarray,
    sampler: str,
    warnings: Sequence[str],
) -> Posterior:
    names = tuple(parameter.id for parameter in objective.problem.parameters)
    rhat, ess = compute_diagnostics(x)
    warnings = (*warnings, *describe_convergence_failures(names, rhat, ess, diverging))
    return Posterior(names, objective.transform.to_linear(x), densities, diverging, rhat, ess, sampler, warnings)
