"""Collect the experiment labels and the units that tables state."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from sbml_estimate.formats.tables.columns import SETTINGS, ColumnRole
from sbml_estimate.formats.tables.data import TableData
from sbml_estimate.formats.tables.headers import split_unit
from sbml_estimate.problem.annotations import Annotations, ExperimentColumn


def build_annotations(data: TableData) -> Annotations:
    """Return the annotations of the experiments and quantities in `data`."""
    units, time_unit = dict[str, str](), data.time_unit
    for specs in data.specs:
        value_unit = next((spec.unit for spec in specs if spec.role == "value"), None)
        units |= {s.quantity: unit for s in specs if s.role == "measured" and (unit := s.unit or value_unit)}
        time_unit = time_unit or next((spec.unit or "" for spec in specs if spec.role == "time"), "")
    columns = (*_generate_label_columns(data), *_generate_setting_columns(data))
    return Annotations(columns, units, time_unit, data.time_origin)


def _get_names(spec: ColumnRole) -> tuple[str, ...]:
    return tuple(dict.fromkeys([split_unit(spec.header)[0], split_unit(spec.name)[0], spec.header]))


def _generate_label_columns(data: TableData) -> Iterator[ExperimentColumn]:
    """Yield each text column that has at most one label in each experiment."""
    names = list(data.experiments)
    specs_by_header: dict[str, ColumnRole] = {}
    pairs: dict[str, set[tuple[int, str]]] = defaultdict(set)
    for index, (table, specs) in enumerate(zip(data.tables, data.specs, strict=True)):
        points = data.points[data.points["table"] == index]
        rows, first = np.unique(points["row"], return_index=True)
        experiments = points["experiment"][first].tolist()
        for column, spec in enumerate(specs):
            if spec.header and (spec.role in ("experiment", "group") or spec.is_label):
                labels = data.labels.get((index, column)) or table.get_labels(column)
                specs_by_header.setdefault(spec.header.casefold(), spec)
                pairs[spec.header.casefold()].update(zip(experiments, (labels[row] for row in rows), strict=True))
    for header, spec in specs_by_header.items():
        labelled = sorted(pair for pair in pairs[header] if pair[1])
        if labelled and len(dict(labelled)) == len(labelled):
            yield ExperimentColumn(_get_names(spec), {names[experiment]: label for experiment, label in labelled})


def _generate_setting_columns(data: TableData) -> Iterator[ExperimentColumn]:
    specs = {(spec.role, spec.quantity): spec for specs in data.specs for spec in specs if spec.role in SETTINGS}
    for key, spec in specs.items():
        labels = {name: f"{settings[key]:.15g}" for name, settings in data.experiments.items() if key in settings}
        yield ExperimentColumn(_get_names(spec), labels, spec.quantity, spec.role == "before", spec.unit or "")
