"""The conditions on time, as constants of libRoadRunner's model that are set at each switch."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from sbml_estimate.engine import codegen
from sbml_estimate.engine.discontinuities.modes import build_mode_nodes, create_modes, update_timed_modes
from sbml_estimate.engine.discontinuities.switches import FixedModeModel
from sbml_estimate.engine.expression_graph import ExpressionGraph
from sbml_estimate.engine.roadrunner.pieces import MIN_HOISTED_MODES, hoist_static_formulas
from sbml_estimate.model.model import TIME

_KERNEL = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)


class TimedModes:
    """The kernels of a model's timed switches.

    Attributes:
        model: The formulas for libRoadRunner.
        ids: The constants of those formulas that change at a switch: the modes or, if many, formulas over them.
    """

    def __init__(self, mode_model: FixedModeModel, constants: Sequence[str]) -> None:
        self.model = self.mode_model = replace(mode_model, triggers=())
        self.ids = [switch.id for switch in mode_model.switches]
        self.variable_indices = {id_: k for k, id_ in enumerate([TIME.name, *constants, *self.ids])}
        if not self.ids:
            return
        graph = ExpressionGraph(mode_model.rules, {})
        outputs = [build_mode_nodes(graph, self.mode_model)]
        if len(self.ids) >= MIN_HOISTED_MODES:
            self.model, formulas = hoist_static_formulas(self.mode_model, constants)
            self.ids = list(formulas)
            outputs.append(graph.lower(formulas.values()))
        texts = tuple(codegen.generate_kernel(graph, nodes, self.variable_indices) for nodes in outputs)
        self.library = codegen.load_kernels(texts, hot=False)

    def create_state(self) -> TimedModeState:
        return TimedModeState(self)


class TimedModeState:
    """One thread's values of the modes."""

    def __init__(self, timed_modes: TimedModes) -> None:
        self._variables, self._values = np.zeros(len(timed_modes.variable_indices)), np.zeros(len(timed_modes.ids))
        self._modes, self._kernels = None, []
        if timed_modes.mode_model.switches:
            address, *addresses = timed_modes.library.addresses
            self._modes = create_modes(timed_modes.mode_model, address, self._variables, timed_modes.variable_indices)
            self._kernels = [_KERNEL(address) for address in addresses]

    def set_constants(self, values: np.ndarray) -> None:
        self._variables[1 : 1 + len(values)] = values

    def compute_values(self, time: float, end: float) -> tuple[np.ndarray, float]:
        """Return the values of `TimedModes.ids` at `time`, and the time, up to `end`, until which they hold."""
        if self._modes is None:
            return self._values, end
        until = update_timed_modes(self._modes, time, end)
        if not self._kernels:
            return self._variables[self._modes.mode_offset :], until
        self._kernels[0](self._variables.ctypes.data, self._values.ctypes.data)
        return self._values, until
