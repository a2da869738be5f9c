"""Structure searches of all equations, in rounds between which the fitted equations update the shared curves."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from sbml_estimate.estimation.protocol import Run, Task
from sbml_estimate_alternating_regression.decoupled import IntegratedEquation
from sbml_estimate_alternating_regression.empirical_bayes import update_degradation_prior, update_regulation_prior
from sbml_estimate_alternating_regression.equation import SSystemEquation
from sbml_estimate_alternating_regression.options import IdentifyOptions
from sbml_estimate_alternating_regression.ranking import FittedStructure, Structures
from sbml_estimate_alternating_regression.structure_search import StructureSearch

_MAX_ROUNDS = 10
_MIN_POOLED_EQUATIONS = 3
_STAGNATION_RATIO = 10.0
_SWEEP_COUNT = 3
"""The number of curve updates after each round. An update costs far less than a search."""


def search_once(run: Run, equations: Sequence[SSystemEquation], options: IdentifyOptions) -> list[StructureSearch]:
    """Return one thorough search of each of `equations`, which must be independent of each other."""
    searches = [StructureSearch(equation, options) for equation in equations]
    results = run.map("equations", partial(_search_from_start, equations, options, False), range(len(equations)))
    for search, structures in zip(searches, results, strict=False):
        search.structures = structures
    return [search if search.structures else search.fit_sparsest() for search in searches]


def search_in_rounds(
    run: Run, equations: Sequence[IntegratedEquation], options: IdentifyOptions
) -> list[StructureSearch]:
    """Search until a thorough round changes no structure, and return that round's search of each of `equations`.

    Samples are often too sparse for a smoother to follow a transient, and its errors then favour wrong structures.
    A fitted equation interpolates its samples far better.
    """
    searches = [StructureSearch(equation, options).fit_sparsest() for equation in equations]
    seen, thorough = {tuple(search.best.pattern for search in searches)}, False
    for round_number in range(1, _MAX_ROUNDS + 1):
        function = partial(_continue_search, equations, options, thorough, round_number > 2)
        results = run.map("equations", function, enumerate(search.sort_structures()[:3] for search in searches))
        for index, result in enumerate(results):
            if result:
                searches[index] = StructureSearch(equations[index], options)
                searches[index].structures, drift, equations[index].restarts = result
                equations[index].filter_data = equations[index].filter_data._replace(drift=drift)
        stagnated = _find_stagnated(equations, searches) if thorough else []
        restarts = run.map("restarts", partial(_search_from_start, equations, options, True), stagnated)
        for index, structures in zip(stagnated, restarts, strict=False):
            searches[index].merge_structures(structures)
        patterns = tuple(search.best.pattern for search in searches)
        run.say(f"Round {round_number}: {sum(len(pattern) - 2 for pattern in patterns)} orders")
        if (thorough and patterns in seen) or round_number == _MAX_ROUNDS or run.stop.is_set():
            break
        thorough = thorough or (round_number > 1 and patterns in seen) or round_number >= _MAX_ROUNDS // 2
        seen.add(patterns)
        _update_curves(equations, searches, mixed=round_number > 2)
    return searches


def _search_from_start(
    equations: Sequence[SSystemEquation], options: IdentifyOptions, is_wide: bool, task: Task, index: int
) -> Structures:
    """Return the structures of a thorough search of equation `index` from its sparsest pattern; none if cancelled."""
    search = StructureSearch(equations[index].copy(), options, is_wide)
    return {} if task.stop.is_set() else search.fit_sparsest().run_strategy(thorough=True)


def _continue_search(
    equations: Sequence[IntegratedEquation],
    options: IdentifyOptions,
    thorough: bool,
    mixed: bool,
    task: Task,
    item: tuple[int, list[FittedStructure]],
) -> tuple[Structures, np.ndarray, bool] | None:
    """Return the structures, `drift` and `restarts` of a search from (index, starts) in `item`; None if cancelled."""
    if task.stop.is_set():
        return None
    equation, starts = equations[item[0]].copy(), item[1]
    equation.select_process_noise(starts[0].pattern, starts[0].theta, mixed)
    search = StructureSearch(equation, options)
    for start in starts:
        search.fit_pattern(start.pattern, [start.theta])
    return search.run_strategy(thorough), equation.filter_data.drift, equation.restarts


def _find_stagnated(equations: Sequence[IntegratedEquation], searches: Sequence[StructureSearch]) -> list[int]:
    """Return the indices of the equations whose misfit is far above the best one, which suggests a local optimum."""
    misfits = [e.compute_misfit(s.best.pattern, s.best.theta) for e, s in zip(equations, searches, strict=True)]
    tolerance = _STAGNATION_RATIO * max(min(misfits), equations[0].curves.resolution)
    return [i for i, equation in enumerate(equations) if equation.restarts and misfits[i] > tolerance]


def _update_curves(equations: Sequence[IntegratedEquation], searches: Sequence[StructureSearch], mixed: bool) -> None:
    fits = [(search.best.pattern, search.best.theta) for search in searches]
    for sweep in range(_SWEEP_COUNT):
        for i, equation in enumerate(equations):
            pattern, theta = fits[i]
            if sweep == 0:
                equation.select_process_noise(pattern, theta, mixed)
            fits[i] = pattern, equation.fit_coefficients(pattern, theta, 30)[1]
            equation.curves.logs[:, :, equation.index + 1] = equation.compute_curve(*fits[i])
        noisy = [i for i, search in enumerate(searches) if not equations[i].restarts and search.has_free_degradation]
        if len(noisy) >= _MIN_POOLED_EQUATIONS:
            update_degradation_prior([searches[i] for i in noisy], [fits[i] for i in noisy])
    if len(noisy) >= _MIN_POOLED_EQUATIONS:
        update_regulation_prior([searches[i] for i in noisy])
