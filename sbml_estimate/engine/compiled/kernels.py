"""A model's rates, Jacobians, switches and events as machine code.

Every kernel reads one array of variables: states (padded to whole lanes), inputs, time, active constants, the other
constants, modes, and values that depend on constants alone. Active constants are those that a parameter reaches.
Derivatives are taken by the variables up to the last active constant, and indexed as they are.
The same array continues with a large model's leaves and temporaries (`polynomials`), and ends with the linearization:
the rates (padded), the non-zeros of J, and those of the forcing.
"""

from __future__ import annotations

import itertools
from collections.abc import Container

import numpy as np

from sbml_estimate.engine import codegen, sparse_lu
from sbml_estimate.engine.bytecode import Int32s, get_interpreter_address
from sbml_estimate.engine.codegen import generate_kernel
from sbml_estimate.engine.compiled.polynomials import Polynomials
from sbml_estimate.engine.discontinuities.modes import Modes, build_mode_nodes, create_modes
from sbml_estimate.engine.discontinuities.switches import extract_modes
from sbml_estimate.engine.expression_graph import COMPARISONS, ExpressionGraph, Node
from sbml_estimate.engine.numba_types import WIDTH, Ints, Struct, pad_to_lanes
from sbml_estimate.engine.sparse_lu import SparsityPattern, TriangularSolve
from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.model import TIME, Expr, OdeModel

_BOOLEAN_OPERATIONS = {*COMPARISONS.values(), "and", "or", "xor"}
_MAX_COMPILED_OPERATIONS = 7_000  # A longer linearization is evaluated as bytecode.


class System(Struct):
    """A model's dimensions, kernels and sparsity. It is never written to, so threads share it."""

    n: int
    n_padded: int
    n_inputs: int
    time_index: int
    n_active: int
    n_constants: int
    hoisted_offset: int
    prepare: int  # The kernel for the values that depend on constants alone.
    linearize: int  # The kernel for the linearization or, if `has_bytecode`, for the leaves.
    kernel_offset: int  # The indices in the variables of that kernel's output, the temporaries and the linearization.
    temporary_offset: int
    linear_offset: int
    has_bytecode: int
    interpreter: int  # If so, the address of `execute_bytecode`.
    rate_bytecode: Int32s
    linear_bytecode: Int32s
    pattern: SparsityPattern
    jacobian_rows: Ints
    jacobian_columns: Ints
    n_forcing: int  # The forcing is the rates' derivative by the active constants, column by column.
    forcing_bounds: Ints
    forcing_rows: Ints
    forcing: TriangularSolve  # Subtracts the forcing times the constants' tangents from the states' tangents.
    transposed_forcing: TriangularSolve
    n_events: int
    n_delays: int
    n_event_values: int  # The events' assigned values, then their delays, then their priorities.
    jump: int  # The kernel for the event values, then the non-zeros of the jump rows.
    jump_bounds: Ints  # The rows are the derivatives of the switches' levels, then of the assigned values and delays.
    jump_columns: Ints
    event_bounds: Ints
    event_targets: Ints
    event_flags: Ints  # For each event: its trigger's initial value, persistent, uses values from trigger time.
    delay_indices: Ints  # For each event, an index into the event values, or -1.
    priority_indices: Ints


class Kernels:
    """A compiled model.

    Attributes:
        constants: The ids of the constants that the kernels read, in the order of the variables.
    """

    def __init__(self, model: OdeModel, active: Container[str]) -> None:
        if len(model.states) > sparse_lu.MAX_STATES:
            raise UnsupportedError(f"The compiled engine cannot run over {sparse_lu.MAX_STATES:,} states.")
        self._mode_model = mode_model = extract_modes(model, timed_only=False)
        state_indices = {id_: k for k, id_ in enumerate(model.states)}
        graph = ExpressionGraph(mode_model.rules, state_indices | dict.fromkeys(model.inputs, -2) | {TIME.name: -3})
        rates = graph.lower(mode_model.rates.values())
        mode_nodes = build_mode_nodes(graph, mode_model)
        levels = graph.lower(switch.level for switch in mode_model.switches)
        assigned = graph.lower(value for event in model.events for value in event.assignments.values())
        delays = graph.lower(event.delay for event in model.events if event.delay is not None)
        priorities = graph.lower(event.priority for event in model.events if event.priority is not None)
        event_values = assigned + delays + priorities

        constants = [id_ for id_ in graph.list_reads() if id_ in model.initial and id_ not in state_indices]
        actives = [id_ for id_ in constants if id_ in active]
        self.constants = actives + [id_ for id_ in constants if id_ not in active]
        n, n_padded = len(state_indices), pad_to_lanes(len(state_indices))
        other_ids = [*model.inputs, TIME.name, *self.constants, *(switch.id for switch in mode_model.switches)]
        self.variable_indices = indices = state_indices | {id_: n_padded + k for k, id_ in enumerate(other_ids)}
        time_index, hoisted_offset = indices[TIME.name], n_padded + len(other_ids)

        gradients = graph.differentiate(rates, {*state_indices, *actives})
        entries = sorted(
            (indices[id_], row, node) for row, gradient in enumerate(gradients) for id_, node in gradient.items()
        )
        jacobian, forcing = [e for e in entries if e[0] < n], [e for e in entries if e[0] >= n]
        linear = rates + [graph.zero] * (n_padded - n) + [node for _, _, node in entries]
        constant_nodes = _find_constant_nodes(graph, linear, set(constants))
        is_large = len(graph.operations) + len(linear) > _MAX_COMPILED_OPERATIONS
        polynomials = Polynomials(graph, linear, constant_nodes) if is_large else None
        compiled = polynomials.leaves if polynomials else linear
        hoisted = _select_hoisted_nodes(graph, compiled, constant_nodes)
        hoisted = list(dict.fromkeys([*hoisted, *polynomials.coefficients])) if polynomials else hoisted
        precomputed = {node: hoisted_offset + k for k, node in enumerate(hoisted)}
        kernel_offset = temporary_offset = linear_offset = pad_to_lanes(hoisted_offset + len(hoisted))
        bytecode = {}
        if polynomials:
            temporary_offset += len(compiled)
            linear_offset = pad_to_lanes(temporary_offset + len(polynomials.temporaries))
            operands = {graph.emit("read", id_): index for id_, index in indices.items()} | precomputed
            operands |= {node: kernel_offset + k for k, node in enumerate([*compiled, *polynomials.temporaries])}
            bytecode["rate_bytecode"] = polynomials.assemble_outputs(n, operands, linear_offset)
            bytecode["linear_bytecode"] = polynomials.assemble_outputs(len(linear), operands, linear_offset)
        jumps = graph.differentiate(levels + assigned + delays, {*state_indices, *model.inputs, TIME.name, *actives})
        jump = event_values + [node for gradient in jumps for node in gradient.values()]
        self._library = codegen.load_kernels(
            (
                generate_kernel(graph, hoisted, indices),
                generate_kernel(graph, compiled, indices, precomputed),
                generate_kernel(graph, mode_nodes, indices),
                generate_kernel(graph, jump, indices),
            ),
            hot=True,
        )
        self.n_variables, self.n_jump = linear_offset + len(linear) + WIDTH, len(jump)
        pattern = sparse_lu.analyze_sparsity(n, tuple((row, column) for column, row, _ in jacobian), True)
        forcing_product, transposed_product = sparse_lu.plan_products(
            tuple((row, column) for column, row, _ in forcing), bool(pattern.is_compiled)
        )
        self.system = System(
            n=n,
            n_padded=n_padded,
            n_inputs=len(model.inputs),
            time_index=time_index,
            n_active=len(actives),
            n_constants=len(constants),
            hoisted_offset=hoisted_offset,
            prepare=self._library.addresses[0],
            linearize=self._library.addresses[1],
            kernel_offset=kernel_offset,
            temporary_offset=temporary_offset,
            linear_offset=linear_offset,
            has_bytecode=is_large,
            interpreter=get_interpreter_address() if is_large else 0,
            **bytecode,
            pattern=pattern,
            jacobian_rows=[row for _, row, _ in jacobian],
            jacobian_columns=[column for column, _, _ in jacobian],
            n_forcing=len(forcing),
            forcing_bounds=np.searchsorted([e[0] for e in forcing], time_index + 1 + np.arange(len(actives) + 1)),
            forcing_rows=[row for _, row, _ in forcing],
            forcing=forcing_product,
            transposed_forcing=transposed_product,
            n_events=len(model.events),
            n_delays=len(delays),
            n_event_values=len(event_values),
            jump=self._library.addresses[3],
            jump_bounds=np.cumsum([0, *map(len, jumps)]),
            jump_columns=[indices[id_] for gradient in jumps for id_ in gradient],
            event_bounds=np.cumsum([0, *(len(event.assignments) for event in model.events)]),
            event_targets=[state_indices[id_] for event in model.events for id_ in event.assignments],
            event_flags=[(e.initial_value, e.persistent, e.use_values_from_trigger_time) for e in model.events],
            delay_indices=_index_formulas([e.delay for e in model.events], len(assigned)),
            priority_indices=_index_formulas([e.priority for e in model.events], len(assigned) + len(delays)),
        )

    def create_modes(self, variables: np.ndarray) -> Modes:
        return create_modes(self._mode_model, self._library.addresses[2], variables, self.variable_indices)


def _index_formulas(formulas: list[Expr | None], first_index: int) -> list[int]:
    """Number the formulas consecutively from `first_index`, with -1 for each None."""
    indices = itertools.count(first_index)
    return [-1 if formula is None else next(indices) for formula in formulas]


def _find_constant_nodes(graph: ExpressionGraph, outputs: list[Node], constants: Container[str]) -> set[Node]:
    """Return the nodes of the outputs that depend on `constants` alone."""
    constant_nodes: set[Node] = set()
    for node in graph.list_dependencies(outputs):
        name, *arguments = graph.operations[node]
        if name == "read":
            if arguments[0] in constants:
                constant_nodes.add(node)
        elif name == "number" or (name not in _BOOLEAN_OPERATIONS and constant_nodes.issuperset(arguments)):
            constant_nodes.add(node)
    return constant_nodes


def _select_hoisted_nodes(graph: ExpressionGraph, outputs: list[Node], constant_nodes: set[Node]) -> list[Node]:
    """Return the largest constant parts of the outputs, which need computing once per segment."""
    parts = set(outputs)
    for node in graph.list_dependencies(outputs, constant_nodes):
        if node not in constant_nodes and graph.operations[node][0] != "read":
            parts.update(graph.operations[node][1:])
    return sorted(node for node in parts & constant_nodes if graph.operations[node][0] not in ("read", "number"))
