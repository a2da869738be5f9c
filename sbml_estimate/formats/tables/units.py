"""Units in a table's headers. They are compared with the model's, and never converted.

Published models often declare a unit that they do not mean, so a conversion could be as wrong as none.
"""

from __future__ import annotations

import math
import re
from functools import lru_cache
from typing import Any

from sbml_estimate.model.model import OdeModel

Unit = tuple[str, float]
"""A kind of unit, and its size in seconds, moles, moles per litre or items."""

_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6, "n": 1e-9, "p": 1e-12, "f": 1e-15}
_TIMES = {
    1e-3: "ms msec",
    1.0: "s sec secs second seconds",
    60.0: "min mins minute minutes",
    3600.0: "h hr hrs hour hours",
    86400.0: "d day days",
    604800.0: "week weeks",
    31557600.0: "year years",
}
_UNITS: dict[str, Unit] = {
    **{name: ("time", size) for size, names in _TIMES.items() for name in names.split()},
    **{f"{prefix}mol": ("amount", size) for prefix, size in _PREFIXES.items()},
    **{f"{prefix}M": ("concentration", size) for prefix, size in _PREFIXES.items()},
    **{f"{a}mol/{b}l": ("concentration", _PREFIXES[a] / _PREFIXES[b]) for a in _PREFIXES for b in ("", "m", "u")},
}
_FACTOR = r"(?:1|[kmunpfd]?(?:g|l|mol|m|u)|iu|molecules?|copies|counts?|cells?|cfu|gdw|s|sec|min|h|d|day)(?:\^?-?\d)?"
_OTHER_UNITS = re.compile(rf"a\.?u\.?|arb\.? units?|rfu|rlu|od\d*|dimensionless|-|/?{_FACTOR}(?:[/* ]{_FACTOR})*")
_KINDS = {
    (("second", 1),): "time",
    (("mole", 1),): "amount",
    (("metre", -3), ("mole", 1)): "concentration",
    (("item", 1),): "count",
}


def is_unit(text: str) -> bool:
    """Return whether the text is a unit. `total`, `log2` and `%` are not, as they change what a column means."""
    return parse_unit(text) is not None or bool(_OTHER_UNITS.fullmatch(_normalize_unit(text).lower()))


def parse_unit(text: str) -> Unit | None:
    """Return the unit of time, amount or concentration in `text`, or None for any other."""
    return _UNITS.get(_normalize_unit(text)) or _UNITS.get(_normalize_unit(text).lower())


def is_same_unit(first: Unit, second: Unit) -> bool:
    return first[0] == second[0] and math.isclose(first[1], second[1], rel_tol=1e-2)


def format_unit(unit: Unit) -> str:
    names = [name for name, candidate in _UNITS.items() if is_same_unit(unit, candidate)]
    return names[0] if names else f"{unit[1]:g} {'items' if unit[0] == 'count' else format_unit((unit[0], 1.0))}"


def _normalize_unit(text: str) -> str:
    return re.sub("[\N{MICRO SIGN}\N{GREEK SMALL LETTER MU}]", "u", text).replace(" / ", "/")


class DeclaredUnits:
    """The units that a model's SBML declares explicitly. The defaults of Levels 1 and 2 are rarely intended."""

    def __init__(self, model: OdeModel) -> None:
        self._document = _parse_document(model.sbml)
        self._model = self._document.getModel() or self._document.createModel()

    def get_time_unit(self) -> Unit | None:
        return _convert_definition(self._get_definition(self._model.getTimeUnits() or "time"))

    def get_parameter_unit(self, id_: str) -> Unit | None:
        parameter = self._model.getParameter(id_)
        return None if parameter is None else _convert_definition(self._get_definition(parameter.getUnits()))

    def get_species_unit(self, id_: str, as_amount: bool) -> Unit | None:
        import libsbml

        species = self._model.getSpecies(id_)
        if species is None:
            return None
        unit = self._get_definition(species.getSubstanceUnits() or self._model.getSubstanceUnits() or "substance")
        if as_amount or unit is None:
            return _convert_definition(unit)
        compartment = self._model.getCompartment(species.getCompartment())
        size = self._get_definition(compartment.getUnits() or self._model.getVolumeUnits() or "volume")
        size = size or (self._get_definition("litre") if self._model.getLevel() < 3 else None)
        return None if size is None else _convert_definition(libsbml.UnitDefinition.divide(unit, size))

    def _get_definition(self, name: str) -> Any:
        import libsbml

        if (definition := self._model.getUnitDefinition(name)) is not None:
            return definition
        if (kind := libsbml.UnitKind_forName(name)) == libsbml.UNIT_KIND_INVALID:
            return None
        definition = libsbml.UnitDefinition(self._model.getLevel(), self._model.getVersion())
        unit = definition.createUnit()
        unit.initDefaults()
        unit.setKind(kind)
        return definition


@lru_cache(maxsize=1)
def _parse_document(sbml: str | None) -> Any:
    """Return the libSBML document, which callers share. Each table and each plot reads its units."""
    import libsbml

    return libsbml.readSBMLFromString(sbml) if sbml else libsbml.SBMLDocument(3, 2)


def _convert_definition(definition: Any) -> Unit | None:
    import libsbml

    if definition is None:
        return None
    in_si = libsbml.UnitDefinition.convertToSI(definition)
    units = list(in_si.getListOfUnits())
    powers = sorted((libsbml.UnitKind_toString(u.getKind()), u.getExponentAsDouble()) for u in units)
    kind = _KINDS.get(tuple(power for power in powers if power[0] != "dimensionless"))
    size = math.prod((u.getMultiplier() * 10.0 ** u.getScale()) ** u.getExponentAsDouble() for u in units)
    return None if kind is None else (kind, size / 1e3 if kind == "concentration" else size)
