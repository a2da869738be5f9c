"""How far a gradient is from a reference, and which of a peer's tolerances matches our accuracy."""

import math
from typing import Any


def compute_gradient_error(slopes: dict[str, float], reference: dict[str, float]) -> float:
    """Return the distance over the reference's length, which counts as at least 1, since it vanishes at an optimum.

    A slope is the objective's derivative by the parameter's logarithm, or by a linear one itself where it is 0.
    """
    distance = math.dist([slopes[name] for name in reference], list(reference.values()))
    return float(f"{distance / max(math.hypot(*reference.values()), 1):.3g}")


def match_accuracy(ladder: list[dict[str, Any]], error: float) -> dict[str, Any]:
    """Return the fastest step that is within half a decade of our error, or else of the peer's least.

    The step at our own tolerance always qualifies, so that a small error of ours never forces a peer to a tighter one.
    """
    finished = [step for step in ladder if step["error"] is not None]
    if not finished:
        return ladder[0]
    max_error = 3 * max(error, min(step["error"] for step in finished))
    qualified = (step for step in finished if step["error"] <= max_error or step["rtol"] == 1e-8)
    return min(qualified, key=lambda step: step["ms"])
