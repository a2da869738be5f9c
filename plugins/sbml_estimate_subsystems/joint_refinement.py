"""Refine the subsystems' estimates together, on the whole model."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.sparse

from sbml_estimate.estimation.local import descend
from sbml_estimate.estimation.protocol import Candidate, Outcome, Run, Task
from sbml_estimate.plugin_api.estimation import search_whole_model
from sbml_estimate.plugin_api.problem import Objective, Problem
from sbml_estimate_subsystems.laplace_approximation import MarginalPosterior, RoundPosteriors
from sbml_estimate_subsystems.search import (
    DISTINCT_DELTA,
    STAGNATION_HITS,
    STAGNATION_MISFIT,
    SubsystemJob,
    fit_subsystem,
    predict_rows,
)
from sbml_estimate_subsystems.simultaneous_fit import is_linked
from sbml_estimate_subsystems.subproblem_factory import SubproblemFactory
from sbml_estimate_subsystems.whole_model_fit import WholeModelFit, assess_whole_fit

MAX_SMALL_SIZE = 100
"""Up to this many parameters, a fit of the whole model is cheap enough to repeat freely."""
MAX_DENSE_SIZE = 500
"""Up to this many, the last steps form the Fisher matrix. Its cost grows with the cube of a network's size, while
conjugate gradients that are preconditioned by the subsystems' covariances take a few dozen products at any size."""
MAX_RESTART_ROUNDS = 3
MAX_DELTA_NLL = 5.0
"""A subsystem's optimum with an objective up to this much higher may still be best in the whole model."""
MAX_SINGLE_SWAPS = 8


class JointRefinement:
    """Joint fits from the subsystems' estimates, repeated where a restart finds another optimum of a subsystem.

    Attributes:
        candidates: Every joint fit.
        retried: The subsystems whose restart improved the joint fit.
    """

    def __init__(
        self,
        run: Run,
        factory: SubproblemFactory,
        posteriors: RoundPosteriors,
        max_restarts: int,
        earlier_fits: Sequence[Candidate],
    ) -> None:
        self._run, self._factory, self._posteriors, self._max_restarts = run, factory, posteriors, max_restarts
        self._covariance = _build_block_covariance(posteriors.combined.values(), run.objective.transform.units)
        self._indices = [np.array(subsystem.spec.parameters, int) for subsystem in factory.subsystems]
        self._is_small = len(run.problem.parameters) <= MAX_SMALL_SIZE
        self.candidates = list(earlier_fits)
        self.retried: list[int] = []

    @property
    def best(self) -> Candidate:
        return min(self.candidates, key=lambda candidate: candidate.value)

    def refine(self, x: np.ndarray) -> None:
        """Fit the whole model from the combined estimate `x`. Without earlier fits, restart suspect subsystems too."""
        restart_rounds = 0 if self.candidates else MAX_RESTART_ROUNDS
        self._fit_from([x])
        for _ in range(restart_rounds):
            if self._run.stop.is_set() or not math.isfinite(self.best.value) or not self._restart_subsystems():
                break

    def search_globally(self) -> None:
        """Search the whole model too, if the best fit may be a local optimum."""
        if not self._run.stop.is_set() and self._needs_global_search():
            self._run.say("The subsystems may not have led to the best fit, so the whole model is searched as well.")
            self.candidates += search_whole_model(self._run, incumbent=Outcome(self.candidates).best).candidates

    def assess_best(self) -> WholeModelFit:
        return assess_whole_fit(self._run, self._factory, self.candidates)

    def _fit_from(self, starts: Sequence[np.ndarray]) -> list[Candidate]:
        candidates = self._run.map("joint fits", partial(_fit_jointly, self._covariance), starts, each=self._run.offer)
        self.candidates += candidates
        return candidates

    def _restart_subsystems(self) -> bool:
        """Refit the suspect subsystems with the whole model's curves as inputs. Return whether the joint fit improved.

        An error in a smoothed input can hide a regulator's effect. The subsystem then switches it off, at a point where
        the joint fit has a zero gradient.
        """
        incumbent, alternatives = self.best, self._find_alternatives()
        improvements = {i: pairs[0][1] for i, pairs in alternatives.items() if pairs[0][0] > 0}
        choices = [improvements] if improvements else []
        if self._is_small:
            singles = [
                (delta, {i: x}) for i, pairs in alternatives.items() for delta, x in pairs if delta > -MAX_DELTA_NLL
            ]
            singles.sort(key=lambda single: -single[0])
            choices = [*choices[: len(improvements) - 1], *(choice for _, choice in singles[:MAX_SINGLE_SWAPS])]
        if not choices:
            return False
        starts = [incumbent.x.copy() for _ in choices]
        for x, choice in zip(starts, choices, strict=True):
            for index, values in choice.items():
                x[self._indices[index]] = values
        candidates = self._fit_from(starts)
        has_improved = self.best.value < incumbent.value - DISTINCT_DELTA
        if has_improved:
            self.retried += [i for i in choices[candidates.index(self.best)] if i not in self.retried]
        return has_improved

    def _find_alternatives(self) -> dict[int, list[tuple[float, np.ndarray]]]:
        factory, x, suspects = self._factory, self.best.x, self._select_suspects()
        inputs = {}
        if keys := factory.list_input_keys(suspects):
            at_knots = factory.build_knot_problem(factory.problem, np.arange(len(factory.problem.measurements)), keys)
            (values,) = self._run.map("whole-model curves", partial(_predict_problem, at_knots), [x])
            if values is None:
                return {}
            inputs = factory.smoothed.build_splines(factory.split_by_key(keys, values))
        jobs = [
            SubsystemJob(
                problem, factory.get_noise(i), x[self._indices[i]], self._max_restarts, required_hits=STAGNATION_HITS
            )
            for i in suspects
            for problem in [factory.decomposition.builder.build_problem(factory.subsystems[i].spec, inputs)]
        ]
        fits = zip(suspects, self._run.map("second looks", fit_subsystem, jobs) if jobs else (), strict=False)
        return {i: fit.alternatives for i, fit in fits if fit and fit.alternatives}

    def _select_suspects(self) -> list[int]:
        """Return the subsystems with a high misfit, or with a parameter that is at a bound or poorly determined.

        Those with unmeasured species are included too: their rates can often be swapped at little cost in likelihood.
        """
        objective, x, sums = self._run.objective, self.best.x, self.assess_best().sums
        if sums is None:
            return []
        misfits, units = sums.compute_misfits(), objective.transform.units
        is_undetermined = np.minimum(x - objective.lower, objective.upper - x) < 0.01 * units
        is_undetermined &= objective.transform.signs != 0
        is_undetermined |= self._covariance.diagonal() > units**2
        is_undetermined &= [parameter.role != "noise" for parameter in self._run.problem.parameters]
        return [
            i
            for i, subsystem in enumerate(self._factory.subsystems)
            if subsystem.parameters
            if is_undetermined[self._indices[i]].any()
            or len(subsystem.species) > len({series.observable for series in subsystem.spec.time_series})
            or max(misfits[t.observable] for t in subsystem.spec.time_series) > STAGNATION_MISFIT
        ]

    def _needs_global_search(self) -> bool:
        """Return whether the joint fit failed, or may be a local optimum of a problem small enough for multistart."""
        if not math.isfinite(self.best.value):
            return True
        covered = {i for posterior in self._posteriors.combined.values() for i in posterior.indices}
        parameters = enumerate(self._run.problem.parameters)
        is_partial = any(p.role == "model" and i not in covered for i, p in parameters)
        return (self._is_small or is_linked(self._factory)) and (is_partial or not self.assess_best().is_adequate)


def _predict_problem(problem: Problem, task: Task, x: np.ndarray) -> np.ndarray | None:
    return predict_rows(Objective(problem, task.objective.engine), x)


def _fit_jointly(covariance: scipy.sparse.csr_array, task: Task, x: np.ndarray) -> Candidate:
    """Return a coarse fit from `x`, refined. The function tolerance grows with the number of parameters."""
    objective, function_tolerance = task.objective, 1e-5 * max(len(x), MAX_SMALL_SIZE)
    run_descent = partial(descend, objective, stop=task.stop)
    if len(x) <= MAX_SMALL_SIZE:
        coarse_fit = run_descent(x, tolerance=1e-4, function_tolerance=function_tolerance)
        refined_fit = run_descent(coarse_fit.x)
    else:
        inverse = covariance.dot if objective.capabilities.has_exact_derivatives else None
        coarse_fit = run_descent(x, tolerance=1e-4, function_tolerance=function_tolerance, preconditioner=inverse)
        final_inverse = inverse if len(x) > MAX_DENSE_SIZE else None
        refined_fit = run_descent(
            coarse_fit.x, tolerance=1e-6, function_tolerance=function_tolerance, preconditioner=final_inverse
        )
    return replace(
        refined_fit, value=objective.value(refined_fit.x), iterations=coarse_fit.iterations + refined_fit.iterations
    )


def _build_block_covariance(posteriors: Iterable[MarginalPosterior], units: np.ndarray) -> scipy.sparse.csr_array:
    """Return the block-diagonal matrix of the covariances of `posteriors`, a preconditioner for the whole model."""
    posteriors = list(posteriors)
    uncovered = np.setdiff1d(np.arange(len(units)), [i for posterior in posteriors for i in posterior.indices])
    rows = [uncovered, *(np.repeat(p.indices, len(p.indices)) for p in posteriors)]
    columns = [uncovered, *(np.tile(p.indices, len(p.indices)) for p in posteriors)]
    entries = [units[uncovered] ** 2, *(p.covariance.ravel() for p in posteriors)]
    coordinates = np.concatenate(rows), np.concatenate(columns)
    return scipy.sparse.csr_array((np.concatenate(entries), coordinates), shape=(len(units), len(units)))
