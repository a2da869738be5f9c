"""Parsing SBML text, with the checks that keep libSBML from crashing, stalling or silently misreading it."""

from __future__ import annotations

import difflib
import gzip
import re
import zlib
from collections import Counter
from pathlib import Path
from typing import Any
from xml.parsers import expat

import libsbml

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.model.network import check_network_size

_INTEGER = re.compile(r"[-+]?[0-9]+(\.0*)?")
_REAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_METADATA_TAGS = ("annotation", "notes", "message")

_DATA_LOSS_ERRORS = {
    getattr(libsbml, name)
    for name in dir(libsbml)
    if re.fullmatch(r"Only\w+InListOf\w+|OnlyOne\w+PerEvent|One(Math|ListOf|SubElement)\w*Per\w+", name)
    and not re.search("Unit|Constraint", name)
} | {libsbml.UnrecognizedElement, libsbml.InvalidReactantsProductsList, libsbml.InvalidSBMLLevelVersion}
"""The errors after which libSBML drops a part of the model. Other errors do not affect the equations."""

_UNKNOWN_ATTRIBUTE = re.compile(r"Attribute '(\w+)' is not part of the definition")
_SEMANTIC_ATTRIBUTES = (
    *("value", "size", "initialAmount", "initialConcentration", "stoichiometry", "conversionFactor"),
    *("boundaryCondition", "hasOnlySubstanceUnits", "initialValue", "persistent", "useValuesFromTriggerTime"),
)


def read_model_file(path: Path) -> bytes:
    """Return the content of a model file, decompressed if it is named `.gz`, within the limit on size."""
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            if path.stat().st_size <= limits.MAX_MODEL_BYTES:
                content = file.read(limits.MAX_MODEL_BYTES + 1)
                if len(content) <= limits.MAX_MODEL_BYTES:
                    return content
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is not a valid gzip file: {error}. Download or compress it again.") from None
    except (OSError, ValueError) as error:
        reason = getattr(error, "strerror", error)
        raise InputError(f"{path!s:.300} cannot be read: {reason}. Check the path of the model.") from None
    raise InputError(f"{path} is larger than {limits.MAX_MODEL_BYTES:,} bytes, the limit for a model file.")


def parse_document(content: str | bytes, location: str) -> tuple[Any, str]:
    """Return the `SBMLDocument` and its text. Raise `InputError` if libSBML drops a part of the model."""
    parts = ['<?xml version="1.0" encoding="UTF-8"?>']
    decoder = expat.ParserCreate()
    decoder.DefaultHandler, decoder.XmlDeclHandler = parts.append, lambda *_: None
    try:
        for parser in (_XmlValidator(location).parser, decoder):
            parser.Parse(content.lstrip(), True)
    except InputError:
        raise
    except (expat.ExpatError, ValueError, LookupError) as error:
        raise InputError(f"{location} is not SBML, as it is not valid XML: {error}. Export the model again.") from None
    text = "".join(parts)
    document = libsbml.readSBMLFromString(text)
    for fatal in filter(_is_fatal, list_errors(document)):
        raise InputError(f"{location}, line {fatal.getLine()}: {describe_error(fatal)} Correct it, or export it again.")
    if document.getModel() is None or document.getNamespaces() is None:
        raise InputError(f"{location} holds no SBML model. Export the model as SBML.")
    return document, text


def find_used_namespaces(text: str) -> set[str]:
    """Return the namespace URIs of the elements, attributes and MathML symbols below the root, outside annotations."""
    uris: set[str] = set()
    open_elements: list[str] = []

    def enter_element(tag: str, attributes: dict[str, str]) -> None:
        if open_elements and set(open_elements).isdisjoint(_METADATA_TAGS):
            uris.update(name.rpartition(" ")[0] for name in (tag, *attributes))
            # distrib's functions are csymbols such as http://www.sbml.org/sbml/symbols/distrib/normal.
            uris.add(attributes.get("definitionURL", "").rpartition("/")[0])
        open_elements.append(tag.rpartition(" ")[2])

    parser = expat.ParserCreate(namespace_separator=" ")
    parser.StartElementHandler, parser.EndElementHandler = enter_element, lambda _: open_elements.pop()
    parser.Parse(text, True)
    return uris


def list_errors(document: Any) -> list[Any]:
    """Return the entries of libSBML's error log, excluding warnings."""
    errors = (document.getError(i) for i in range(document.getNumErrors()))
    return [error for error in errors if error.getSeverity() >= libsbml.LIBSBML_SEV_ERROR]


def describe_error(error: Any) -> str:
    """Return a libSBML error as one sentence: the last line of its message, which is specific to the document."""
    lines = [line.strip() for line in error.getMessage().splitlines() if line.strip()]
    detail = lines[-1] if lines and not lines[-1].startswith("Reference:") else error.getShortMessage()
    return f"{detail[:400].rstrip('.')}."


def _is_fatal(error: Any) -> bool:
    if error.getCategory() in (libsbml.LIBSBML_CAT_XML, libsbml.LIBSBML_CAT_MATHML_CONSISTENCY):
        return True
    message = error.getMessage()
    if error.getErrorId() in _DATA_LOSS_ERRORS:
        return not re.search(r" Package (?!comp)", message)
    match = _UNKNOWN_ATTRIBUTE.search(message)
    if match is None or match[1] in _SEMANTIC_ATTRIBUTES:
        return False
    return bool(difflib.get_close_matches(match[1], _SEMANTIC_ATTRIBUTES, cutoff=0.8))


class _XmlValidator:
    """Checks sizes, because libSBML recurses into elements, and number syntax, because it reads `1,5` as 1."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.child_counts = [0]  # For each open element.
        self.counts: Counter[str] = Counter()
        self.term_count: int | None = None  # In the open `math` element.
        self.metadata_depth: int | None = None  # The depth of the outermost open element that is not mathematics.
        self.digits: list[str] = []
        self.is_integer = False
        self.parser = parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self._start_element, self._end_element
        parser.EntityDeclHandler = self._reject_entity

    def _raise_error(self, reason: str) -> None:
        raise InputError(f"{self.location}, line {self.parser.CurrentLineNumber}: {reason}")

    def _reject_entity(self, name: str, *_: object) -> None:
        self._raise_error(f"it declares the XML entity '{name}', which SBML does not use. Write it out.")

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        name = tag.rpartition(":")[2]
        self.child_counts[-1] += 1
        self.child_counts.append(0)
        if len(self.child_counts) > limits.MAX_XML_DEPTH:
            self._raise_error(f"elements are nested over {limits.MAX_XML_DEPTH:,} deep. Split the formula into rules.")
        if self.metadata_depth is not None:
            return
        if name in _METADATA_TAGS:
            self.metadata_depth = len(self.child_counts)
        elif self.term_count is not None:
            self._enter_math(name, attributes)
        elif name == "math":
            self.term_count = 0
        elif name in ("species", "reaction"):
            self.counts[name] += 1
            check_network_size(self.counts["species"], self.counts["reaction"], self.location)
        elif "formula" in attributes:
            self._check_level_1_formula(attributes["formula"])

    def _enter_math(self, name: str, attributes: dict[str, str]) -> None:
        self.term_count = (self.term_count or 0) + (name != "apply")
        if self.term_count > limits.MAX_FORMULA_TERMS:
            self._raise_error(f"a formula has over {limits.MAX_FORMULA_TERMS:,} terms. Split it into rules.")
        if self.child_counts[-2] > limits.MAX_OPERANDS + 1:
            self._raise_error(f"an operation has over {limits.MAX_OPERANDS:,} operands. Split it into rules.")
        if name == "math":
            self._raise_error("a math element is inside another. Remove the inner tag.")
        if name == "cn":
            self.digits, self.is_integer = [], attributes.get("type") in ("integer", "rational")
            self.parser.CharacterDataHandler = self.digits.append
        elif name == "sep":
            self.digits.append(" ")

    def _check_level_1_formula(self, formula: str) -> None:
        if len(formula) > limits.MAX_OPERANDS:
            self._raise_error(f"a formula has over {limits.MAX_OPERANDS:,} characters. Split it into rules.")
        if libsbml.parseFormula(formula) is None:
            self._raise_error(f"the formula '{formula:.200}' cannot be read. Check its brackets and operators.")

    def _end_element(self, tag: str) -> None:
        name = tag.rpartition(":")[2]
        if self.metadata_depth == len(self.child_counts):
            self.metadata_depth = None
        elif self.metadata_depth is None and name == "math":
            self.term_count = None
        elif name == "cn" and self.parser.CharacterDataHandler is not None:
            self.parser.CharacterDataHandler = None
            tokens = "".join(self.digits).split()
            if not all(map((_INTEGER if self.is_integer else _REAL).fullmatch, tokens)):
                kind = "an integer, which its type says it is" if self.is_integer else "a number such as 1.5"
                self._raise_error(f"'{' '.join(tokens):.80}' is not {kind}. Correct it.")
        self.child_counts.pop()
