"""The protocol, NONMEM doses and measured inputs of a problem that is read from tables."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from sbml_estimate.errors import InputError
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.formats.tables.file import Table, TableSource
from sbml_estimate.formats.tables.inputs import InputReader
from sbml_estimate.formats.tables.names import ModelSymbolTable, check_units
from sbml_estimate.formats.tables.nonmem import RecordReader, is_nonmem_table
from sbml_estimate.formats.tables.protocol import (
    FormulaParser,
    ProtocolReader,
    attach_protocol,
    check_protocol_effects,
)
from sbml_estimate.model.experiment import Experiment
from sbml_estimate.model.model import Expr, OdeModel
from sbml_estimate.problem.problem import Problem
from sbml_estimate.problem.protocols import check_ties
from sbml_estimate.problem.value_overrides import DataFlow


class Interventions:
    """What changes the model during the experiments. The methods are in the order in which a reader calls them."""

    def __init__(
        self, model: OdeModel, protocol: TableSource | None, inputs: Mapping[str, str], parse_text: FormulaParser
    ) -> None:
        self._model = model
        self._protocol = None if protocol is None else ProtocolReader(model, protocol, parse_text)
        self._rows = self._protocol.read_rows() if self._protocol else []
        self.inputs = InputReader(model, inputs)

    @property
    def changed_ids(self) -> set[str]:
        """The inputs and the targets of actions."""
        return {*self.inputs.ids, *(row.action.target for row in self._rows)}

    def affects(self, formula: Expr) -> bool:
        """Return whether `formula` reads one of `changed_ids`."""
        ids = self.changed_ids
        return bool(ids) and not ids.isdisjoint(self._model.list_reads([formula]))

    def split_records(
        self, tables: Sequence[Table], observables: Collection[str], rename: Mapping[str, str], ignore: Collection[str]
    ) -> tuple[list[Table], dict[str, str]]:
        """Take the doses out of NONMEM-style `tables`. Return the tables, and the entries of `rename` that remain."""
        results, remaining, dosed_subjects = [], dict(rename), set[str]()
        for table in tables:
            if is_nonmem_table(table, self._model, ignore):
                reader = RecordReader(self._model, table, observables, rename, ignore)
                table, doses = reader.split_records()
                if repeated := next((dose for dose in doses if dose.experiment in dosed_subjects), None):
                    raise InputError(
                        f"{repeated.location}: subject {repeated.experiment!r} also has doses in another table. "
                        "Give each subject its own ID, or put its records in one table."
                    )
                dosed_subjects.update(dose.experiment for dose in doses)
                self._rows += doses
                remaining = {header: name for header, name in remaining.items() if header not in reader.renamed}
            results.append(table)
        return results, remaining

    def check_units(self, data: TableData, symbols: ModelSymbolTable) -> list[str]:
        """`names.check_units` for the data and the protocol together. Return the notes on both."""
        if self._protocol is None:
            return check_units(data, symbols)
        specs = self._protocol.list_unit_specs(symbols.find)
        table = self._protocol.table
        combined = replace(data, tables=[*data.tables, table], specs=[*data.specs, specs])
        return [*table.notes, *check_units(combined, symbols)]

    def apply(self, experiments: Sequence[Experiment]) -> tuple[Experiment, ...]:
        """Return `experiments` with their inputs and actions."""
        for experiment in experiments if self.inputs.ids else ():
            if conflicts := [id_ for period in experiment.periods for id_ in period.changes if id_ in self.inputs.ids]:
                raise InputError(
                    f"inputs: experiment {experiment.id!r} also sets {conflicts[0]} in a column or in "
                    "`preequilibrate`. Remove that value: a pre-equilibration uses the input's value at the start."
                )
        return attach_protocol([replace(e, inputs=self.inputs.curves.get(e.id, {})) for e in experiments], self._rows)

    def check_effects(self, problem: Problem) -> None:
        """Refuse actions and inputs that nothing reads, and inputs that are also estimated or fixed."""
        if not self.changed_ids:
            return
        check_ties(problem)
        data_flow = DataFlow.from_problem(problem)
        check_protocol_effects(data_flow, self._rows)
        for id_ in self.inputs.ids:
            is_set = any(id_ in experiment.periods[0].changes for experiment in problem.experiments)
            if is_set or id_ in problem.fixed or any(parameter.target == id_ for parameter in problem.parameters):
                raise InputError(f"inputs: {id_} is a measured input, so it cannot be estimated or fixed. Choose one.")
            data_flow.check_dynamic_effect(id_, "inputs")
