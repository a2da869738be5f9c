"""bngsim's time for the predictions of a rule-based problem, over a ladder of tolerances."""

import csv
import itertools
import statistics
import time
from typing import Any

import bngsim

from peers.environment import CORPUS

LIBRARIES = ("bngsim",)

TOLERANCES = (1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9)
"""Both relative and absolute, as in BioNetGen."""
REFERENCE_TOLERANCE = 1e-12


def measure(problem: str, network: str, values: dict[str, float], seconds: float = 0.4) -> dict[str, Any]:
    """Time each tolerance with and without generated C code. `network` is the path of the `.net` file."""
    with (CORPUS / "bngl" / problem / "data.csv").open() as file:
        rows = list(csv.DictReader(file))
    simulate = _simulate_pulses if "experiment" in rows[0] else _simulate_time_course
    model = bngsim.Model.load(network)
    model.set_params(values)
    ladder = []
    for codegen in (False, True):
        simulator = bngsim.Simulator(model, method="ode", codegen=codegen)
        for tolerance in TOLERANCES:
            times: list[float] = []
            while len(times) < 3 or sum(times) < seconds:
                start_time = time.process_time()
                predictions = simulate(model, simulator, rows, tolerance)
                times.append(time.process_time() - start_time)
            milliseconds = round(1e3 * statistics.median(times), 3)
            ladder.append({"rtol": tolerance, "codegen": codegen, "ms": milliseconds, "predictions": predictions})
    return {"ladder": ladder, "reference": simulate(model, simulator, rows, REFERENCE_TOLERANCE)}


def _simulate_time_course(model: Any, simulator: Any, rows: list[dict[str, str]], tolerance: float) -> list[float]:
    times = [0, *(float(row["time"]) for row in rows)]
    result = simulator.run(sample_times=times, rtol=tolerance, atol=tolerance, start="initial")
    names = [name for name in rows[0] if f"{name}_sd" in rows[0]]
    return list(itertools.chain.from_iterable(result.observables[name][1:].tolist() for name in names))


def _simulate_pulses(model: Any, simulator: Any, rows: list[dict[str, str]], tolerance: float) -> list[float]:
    """Follow the degranulation model's actions, which share the first pulse of 5 minutes."""

    def advance(duration: float) -> float:
        result = simulator.run(t_span=(0, duration), n_points=2, rtol=tolerance, atol=tolerance, start="live")
        return float(result.observables["degranulation"][-1])

    model.reset()
    predictions = [advance(5)]
    first_pulse_state = model.get_state()
    for row in rows[1:]:
        model.set_state(first_pulse_state)
        model.set_concentration("Ag(DNP)", 0)
        advance(float(row["time"]) - 10)
        model.set_concentration("Ag(DNP)", model.get_param("Ag_tot_1"))
        model.set_concentration("H(loc~out)", 0)
        predictions.append(advance(5))
    return predictions
