"""How many BioModels files have an S-system, why the others do not, and whether the Jacobians agree.

    python benchmarks/ssystem_approximate.py [s-system | gma] [operating-point | trajectory] [files to skip]

At a steady state the original's Jacobian is taken by finite differences of libRoadRunner's rates for the file itself.
"""

import sys
from collections import Counter

import numpy as np
import roadrunner
from corpus import CORPUS

import sbml_estimate as se


def compute_original_jacobian(path, system):
    """Return d(rate)/d(log variable), or None if libRoadRunner lacks one of the variables' names."""
    runner = roadrunner.RoadRunner(str(path))
    species = se.load_model(path).core.species
    if any(name.startswith("amount(") for name in system.variables):
        return None
    names = [f"[{name}]" if name in species and not species[name].is_amount else name for name in system.variables]
    volumes = [runner[species[name[1:-1]].compartment] if name[0] == "[" else 1.0 for name in names]
    ids = [name.removesuffix("'") for name in runner.getRatesOfChangeNamedArray().colnames]
    rows = [ids.index(name) for name in system.variables]

    def compute_rates(state):
        for name, value in zip(names, state, strict=True):
            runner[name] = value
        return runner.getRatesOfChange()[rows] / volumes

    state = np.array(list(system.operating_point.values()))
    steps = np.exp(1e-5 * np.eye(len(state)))
    return np.transpose([(compute_rates(state * step) - compute_rates(state / step)) / 2e-5 for step in steps])


def compute_jacobian_error(path, system):
    """Return the largest difference, as a fraction of each variable's turnover or of its largest entry."""
    if (original := compute_original_jacobian(path, system)) is None:
        return np.nan
    state = np.array(list(system.operating_point.values()))
    turnover = np.abs(system.stoichiometry) @ (system.gamma * np.exp(system.f @ np.log(state)))
    sizes = np.maximum(np.abs(original).max(axis=1), turnover) + 1e-300
    return (np.abs(system.jacobian() * state - original).max(axis=1) / sizes).max()


def main(form="s-system", method="operating-point", skipped="0"):
    roadrunner.Logger.setLevel(roadrunner.Logger.LOG_FATAL)
    counts, errors = Counter(), []
    for path in sorted((CORPUS / "biomodels").glob("*.xml"))[int(skipped) :]:
        try:
            system = se.approximate(path, form=form, method=method)
        except se.InputError as error:
            counts["refused with a reason"] += 1
            print(f"{path.stem} refused: {error}", flush=True)
            continue
        counts["approximated"] += 1
        line = f"{path.stem} {repr(system).splitlines()[0]} {system.notes[0]}"
        # A model that reads the clock or has events is at its steady state under other conditions than at the start.
        if method == "operating-point" and "the steady state" in system.notes[0]:
            counts["at a steady state"] += 1
            if not any("events" in note or "depend on time" in note for note in system.notes):
                errors.append(compute_jacobian_error(path, system))
                line += f" Jacobians differ by {errors[-1]:.1e}."
        print(line, flush=True)
    print(dict(counts))
    if errors:
        print(f"Jacobians compared: {np.isfinite(errors).sum()}; largest difference {np.nanmax(errors):.1e}")


if __name__ == "__main__":
    main(*sys.argv[1:])
