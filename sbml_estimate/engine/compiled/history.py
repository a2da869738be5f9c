"""The solution's recent history as divided differences: prediction, update, interpolation, and their tape records."""

from __future__ import annotations

from sbml_estimate.engine.compiled.stepper import (
    FLUSH_OFFSET,
    HISTORY_DEPTH,
    Stepper,
    set_weights,
)
from sbml_estimate.engine.compiled.tape import (
    FACTORS_OFFSET,
    POINT,
    STEP,
    commit_record,
    get_step_length,
    reserve_record,
)
from sbml_estimate.engine.jit import jit_inner
from sbml_estimate.engine.numba_types import (
    WIDTH,
    Floats,
    as_lanes,
    get_zero,
    offset_pointer,
    store_lanes,
    sum_lanes,
)


@jit_inner
def begin_integration(stepper: Stepper, time: float) -> None:
    """Reset the history, and start from the variables and the probe's `change`."""
    n_padded = stepper.system.n_padded
    for i in range(stepper.size):
        stepper.differences[i] = stepper.variables[i] if i < n_padded else stepper.change[i - n_padded]
    stepper.origin = stepper.now = time
    as_lanes(stepper.times)[0] = get_zero(as_lanes(stepper.times))
    stepper.order, stepper.factored_c = 1, 0.0
    stepper.step_count = stepper.order_step_count = stepper.last_order = stepper.instability_count = 0
    set_weights(stepper)


@jit_inner
def predict_solution(stepper: Stepper, time: float) -> float:
    """Extrapolate the history, so that the step's equation is `z = base + c f(z)`. Return `c`."""
    order, spans, blocks = stepper.order, stepper.spans, stepper.size // WIDTH
    span_lanes = as_lanes(spans)[0] = time - as_lanes(stepper.times)[0]
    inverses = as_lanes(stepper.inverse_spans)[0] = 1.0 / span_lanes
    c = 1.0 / sum_lanes(inverses * as_lanes(stepper.prefix_masks)[order])
    differences, predicted, base = as_lanes(stepper.differences), as_lanes(stepper.predicted), as_lanes(stepper.base)
    for i in range(blocks):
        value, slope = differences[order * blocks + i], get_zero(differences)
        for j in range(order - 1, -1, -1):
            slope = value + spans[j] * slope
            value = differences[j * blocks + i] + spans[j] * value
        predicted[i] = value
        base[i] = value - c * slope
    return c


@jit_inner
def _compute_lagrange_weights(stepper: Stepper, time: float, count: int) -> float:
    """Return, as lanes, the weights of the newest `count` solutions in their interpolant at `time`, then zeros."""
    times, mask = stepper.times, as_lanes(stepper.prefix_masks)[count]
    numerator = denominator = mask
    for m in range(count):
        unit = as_lanes(stepper.unit_vectors)[m]
        numerator *= unit + (1.0 - unit) * (time - times[m])
        denominator *= unit + (as_lanes(times)[0] - times[m])
    return numerator / (denominator + (1.0 - mask))


@jit_inner
def record_step(stepper: Stepper, time: float, c: float, record: Floats) -> None:
    """Complete and commit the `record` of the step to `time`, whose factors and forcing the corrector has written."""
    system, record[2] = stepper.system, stepper.order
    weights = _compute_lagrange_weights(stepper, time, stepper.order)
    store_lanes(offset_pointer(record, 3), c * as_lanes(stepper.inverse_spans)[0] * weights)
    if stepper.tape.used >= stepper.tape.point_threshold:
        record[FACTORS_OFFSET] = c
        commit_record(stepper.tape, float(POINT), FACTORS_OFFSET + system.hoisted_offset + 2)
    else:
        commit_record(stepper.tape, float(STEP), get_step_length(system))


@jit_inner
def accept_step(stepper: Stepper, time: float) -> None:
    """Add the solution to the history. `predicted` holds its local error."""
    blocks, differences, z = stepper.size // WIDTH, as_lanes(stepper.differences), as_lanes(stepper.solution)
    peaks, errors, local_errors = as_lanes(stepper.peaks), as_lanes(stepper.errors), as_lanes(stepper.predicted)
    times, inverse_spans = stepper.times, stepper.inverse_spans
    older_times = as_lanes(times)[0]
    store_lanes(offset_pointer(times, 1), older_times)
    times[0] = time
    for i in range(stepper.system.n_padded // WIDTH):
        peaks[i] = max(peaks[i], abs(z[i]))
        errors[i] = max(errors[i], abs(local_errors[i]))
    stepper.step_count += 1
    stepper.order_step_count += 1
    stepper.last_order = stepper.order
    depth = min(stepper.order + 2, stepper.step_count + 1, HISTORY_DEPTH - 1)
    for i in range(blocks):
        new, entry = (z[i] + FLUSH_OFFSET) - FLUSH_OFFSET, offset_pointer(differences, i)
        for j in range(depth):
            entry[0], new = new, (new - entry[0]) * inverse_spans[j]
            entry = offset_pointer(entry, blocks)
        entry[0] = new
    set_weights(stepper)


@jit_inner
def _get_elapsed_time(stepper: Stepper, time: float) -> float:
    return (
        stepper.times[0] if time >= stepper.now else min(max(time - stepper.origin, stepper.times[1]), stepper.times[0])
    )


@jit_inner
def interpolate_state(stepper: Stepper, time: float, index: int) -> float:
    """Return one entry of the states and probe, at a time within the last step."""
    value, time = stepper.differences[stepper.last_order * stepper.size + index], _get_elapsed_time(stepper, time)
    for j in range(stepper.last_order - 1, -1, -1):
        value = stepper.differences[j * stepper.size + index] + (time - stepper.times[j]) * value
    return value


@jit_inner
def interpolate_vector(stepper: Stepper, time: float, offset: int, result: Floats) -> None:
    """Write the states (`offset` 0) or the probe (`offset` `n_padded`), at a time within the last step, to `result`."""
    rows, blocks = as_lanes(offset_pointer(stepper.differences, offset)), stepper.size // WIDTH
    order, times, time = stepper.last_order, stepper.times, _get_elapsed_time(stepper, time)
    for i in range(stepper.system.n_padded // WIDTH):
        value = rows[order * blocks + i]
        for j in range(order - 1, -1, -1):
            value = rows[j * blocks + i] + (time - times[j]) * value
        as_lanes(result)[i] = value


@jit_inner
def record_weights(stepper: Stepper, kind: float, index: int, time: float) -> bool:
    """Record the same interpolation as weights on the history. False if the tape is full."""
    count, time = stepper.last_order + 1, _get_elapsed_time(stepper, time)
    if not reserve_record(stepper.tape, count + 5):
        return False
    record = offset_pointer(stepper.tape.data, stepper.tape.used)
    record[2], record[3] = count, index
    store_lanes(offset_pointer(record, 4), _compute_lagrange_weights(stepper, time, count))
    commit_record(stepper.tape, kind, count + 5)
    return True
