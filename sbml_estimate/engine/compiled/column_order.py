"""An order of the Jacobian's columns in which its structural zeros form whole blocks, which the Fisher matrix skips."""

from __future__ import annotations

import numpy as np

from sbml_estimate.engine.compiled.kernels import Kernels
from sbml_estimate.engine.evaluation_plan import EvaluationPlan


def count_reached_states(plan: EvaluationPlan, kernels: Kernels) -> np.ndarray:
    """Return, for each parameter, the number of states that depend on it through the rates."""
    system, state_count = kernels.system, kernels.system.n
    masks = [0] * state_count  # Of the parameters that reach each state.
    forcing_columns = np.repeat(np.arange(system.n_active), np.diff(system.forcing_bounds)).tolist()
    for segment in plan.segments:
        source_masks = {id_: plan.dependency_masks[slot] for id_, slot in segment.sources.items()}
        for row, column in zip(system.forcing_rows.tolist(), forcing_columns, strict=True):
            masks[row] |= source_masks[kernels.constants[column]]
        for row, id_ in enumerate(plan.model.states if segment.parent is None else ()):
            masks[row] |= source_masks[id_]
    dependents: list[list[int]] = [[] for _ in masks]
    for row, column in zip(system.jacobian_rows.tolist(), system.jacobian_columns.tolist(), strict=True):
        dependents[column].append(row)
    worklist = set(range(state_count))
    while worklist:
        batch, worklist = sorted(worklist), set()
        for column in batch:
            for row in dependents[column]:
                if masks[column] & ~masks[row]:
                    masks[row] |= masks[column]
                    worklist.add(row)
    byte_count = plan.n_parameters // 8 + 1
    packed = np.frombuffer(b"".join(mask.to_bytes(byte_count, "little") for mask in masks), np.uint8)
    bits = np.unpackbits(packed.reshape(state_count, byte_count), axis=1, count=plan.n_parameters, bitorder="little")
    return np.asarray(bits.sum(axis=0, dtype=np.int64))
