"""Gradients of the published problems, against central differences of libRoadRunner's objective.

python benchmarks/gradients.py [Boehm Raia ...]
"""

import sys

import numpy as np
from corpus import CORPUS

import sbml_estimate as se
from sbml_estimate.estimation.starts import random_start

STEPS = (1e-4, 1e-3, 1e-5, 1e-2, 1e-6, 1e-7)
TOLERANCE = 1e-3
LARGE = 1000  # States times parameters. Past this, libRoadRunner's own gradient is too slow to check.
HUGE = 200  # States. Past this, libRoadRunner takes many minutes at a random point.


def draw_points(objective, rng):
    """One near the nominal values, which mostly are optima with no gradient, and one anywhere, if they simulate."""
    fractions = {"near nominal": 0.002} | ({} if len(objective.problem.model.states) > HUGE else {"random": 1.0})
    for name, fraction in fractions.items():
        for _ in range(50):
            x = objective.start + fraction * (random_start(objective, rng) - objective.start)
            if np.isfinite(objective.value(x)):
                yield name, x
                break


def compute_directional_errors(reference, x, direction, gradients):
    """Return each gradient's error along a direction, as a fraction of the length of the terms that its slope adds up.

    No one step suits every problem, so steps are tried until one agrees, and the nearest counts.
    """
    errors, size = np.full(len(gradients), np.inf), np.linalg.norm(gradients[0] * direction)
    for step in STEPS:
        forward_value, backward_value = (reference.value(x + sign * step * direction, 1e-12) for sign in (1, -1))
        errors = np.fmin(errors, np.abs(gradients @ direction - (forward_value - backward_value) / (2 * step)) / size)
        if errors.max() < TOLERANCE / 3:
            break
    return errors


def check_gradients(path):
    problem, rng = se.load_problem(path), np.random.default_rng(0)
    compiled, reference = problem.objective("compiled"), problem.objective("roadrunner")
    n, space = len(compiled.start), compiled.transform
    large = n * len(problem.core.model.states) > LARGE
    engines, worst = ["compiled"] if large else ["compiled", "roadrunner"], []
    for name, x in draw_points(compiled, rng):
        result = [problem.evaluate(space.to_dict(x), gradient=True, engine=engine).gradient for engine in engines]
        gradients = np.array([[each[id_] for id_ in space.ids] for each in result]) * space.get_slopes(x)
        # A linear parameter moves by a fraction of its value, so that it keeps its sign.
        directions = rng.choice([-1.0, 1.0], (1 if large else 3, n)) * np.where(space.signs, 1.0, x) / np.sqrt(n)
        errors = np.max(
            [compute_directional_errors(reference, x, direction, gradients) for direction in directions], axis=0
        )
        formatted = "  ".join(f"{engine} {error:.0e}" for engine, error in zip(engines, errors, strict=True))
        print(f"{path.stem:28} {name:13} {formatted}{'' if errors.max() <= TOLERANCE else '  MISS'}", flush=True)
        worst.append(errors.max())
    return max(worst, default=np.inf) <= TOLERANCE


if __name__ == "__main__":
    paths = [path for name in sys.argv[1:] or [""] for path in sorted(CORPUS.glob(f"petab-benchmarks/{name}*/*.yaml"))]
    print(f"{sum(map(check_gradients, paths))} of {len(paths)} agree within {TOLERANCE:g}")
