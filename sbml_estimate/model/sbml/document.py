"""Opening an SBML document: flat, and free of packages that change its meaning."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeAlias

import libsbml

from sbml_estimate.errors import UnsupportedError
from sbml_estimate.model.sbml.comp import flatten_document
from sbml_estimate.model.sbml.xml import find_used_namespaces, parse_document, read_model_file

Source: TypeAlias = str | os.PathLike[str] | libsbml.SBMLDocument


def is_xml(source: Any) -> bool:
    """Return whether a source is the text of a document, rather than its path."""
    return isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")


def open_document(source: Source) -> tuple[Any, str, str]:
    """Return a flattened copy of the `SBMLDocument`, its text, and its location for error messages."""
    if isinstance(source, libsbml.SBMLDocument):
        location, content, uri = "The SBML document", libsbml.writeSBMLToString(source), source.getLocationURI()
    elif is_xml(source):
        location, content, uri = "The SBML text", str(source).lstrip("\ufeff"), ""
    else:
        location, content, uri = str(source), read_model_file(Path(source)), f"file:{Path(source).resolve()}"
    document, text = parse_document(content, location)
    _check_packages(document, text, location)
    if document.isPackageEnabled("comp"):
        document.setLocationURI(uri)
        document, text = flatten_document(document, location)
        _check_packages(document, text, location)
    return document, text, location


def _check_packages(document: Any, text: str, location: str) -> None:
    """Raise `UnsupportedError` if `document` uses a required package. A declaration alone is accepted."""
    namespaces = document.getNamespaces()
    for uri in (namespaces.getURI(i) for i in range(namespaces.getLength())):
        _, is_package, suffix = uri.partition("http://www.sbml.org/sbml/level3/")
        name = suffix.split("/")[1] if is_package and "/" in suffix else "core"
        if name in ("core", "comp") or not document.getPackageRequired(uri):
            continue
        if find_used_namespaces(text) & {uri, f"http://www.sbml.org/sbml/symbols/{name}"}:
            raise UnsupportedError(f"{location} needs the SBML package '{name}', which is unsupported. Use core SBML.")
    # Kinetic models use fbc too, for charges and chemical formulas.
    fbc = document.getModel().getPlugin("fbc")
    if fbc is not None and (fbc.getNumObjectives() or fbc.getNumFluxBounds() or _lacks_kinetics(document.getModel())):
        raise UnsupportedError(f"{location} is a flux-balance (fbc) model. Only kinetic models can be fitted.")


def _lacks_kinetics(model: Any) -> bool:
    return any(not reaction.isSetKineticLaw() for reaction in model.getListOfReactions())
