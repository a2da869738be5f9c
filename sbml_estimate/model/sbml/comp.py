"""Hierarchical (comp) models, merged into one by libSBML."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import libsbml

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.model.dependency_files import record_dependency
from sbml_estimate.model.network import check_network_size
from sbml_estimate.model.sbml.xml import describe_error, list_errors, parse_document, read_model_file

_REMOTE = re.compile(r"(?!file:)[a-z][a-z0-9+.-]+:|(file:)?[/\\]{2}[^/\\]", re.IGNORECASE)
_FILE_SCHEME = re.compile(r"^file:(//(?=/))?(/(?=[a-z]:))?", re.IGNORECASE)
_MAX_DEPTH = 50


def flatten_document(document: Any, location: str) -> tuple[Any, str]:
    """Return the flattened document and its text. External models are read from local files only.

    libSBML runs in a subprocess, because some invalid references between submodels crash it.
    """
    loader = _SubmodelLoader(location)
    loader.visit(document, document.getModel(), 0)
    try:
        with tempfile.TemporaryDirectory() as directory:
            loader.write_external_documents(Path(directory))
            command = [sys.executable, "-P", "-m", __name__, directory]
            content = libsbml.writeSBMLToString(document).encode()
            process = subprocess.run(command, input=content, capture_output=True, timeout=limits.MAX_MERGE_SECONDS)
    except subprocess.TimeoutExpired:
        raise InputError(
            f"{location}: its submodels were not merged in {limits.MAX_MERGE_SECONDS} s. Fit a part of the model."
        ) from None
    if process.returncode:
        reason = process.stderr.decode(errors="replace").strip()[-1000:] or "libSBML crashed on them."
        raise InputError(f"{location}: its submodels cannot be merged. {reason} Correct the references between them.")
    return parse_document(process.stdout, f"{location}, with its submodels merged")


def _flatten_stdin(directory: str) -> None:
    """Flatten the document on standard input to standard output. This runs in the subprocess."""
    os.chdir(directory)
    document = libsbml.readSBMLFromString(sys.stdin.buffer.read().decode())
    options = libsbml.ConversionProperties()
    options.addOption("flatten comp", True)
    options.addOption("performValidation", False)
    document.getErrorLog().clearLog()
    if document.convert(options) != libsbml.LIBSBML_OPERATION_SUCCESS:
        sys.exit(" ".join(describe_error(error) for error in list_errors(document)[-2:]) or "libSBML gives no reason.")
    sys.stdout.buffer.write(libsbml.writeSBMLToString(document).encode())


class _SubmodelLoader:
    """Reads and checks the submodels before libSBML, which has no validation or recursion limit for them."""

    def __init__(self, location: str) -> None:
        self.location = location
        self.counts: Counter[str] = Counter()
        self.documents: dict[Path, Any] = {}
        self.references: list[tuple[Any, Path]] = []

    def write_external_documents(self, directory: Path) -> None:
        """Write the external documents to `directory` under ASCII names, and redirect their references to those.

        On Windows, libSBML cannot open a path with non-ASCII characters.
        """
        file_names = {path: f"external_{index}.xml" for index, path in enumerate(self.documents)}
        for external, path in self.references:
            external.setSource(file_names[path])
        for path, document in self.documents.items():
            (directory / file_names[path]).write_bytes(libsbml.writeSBMLToString(document).encode())

    def visit(self, document: Any, model: Any, depth: int) -> None:
        self.counts.update(species=model.getNumSpecies(), reactions=model.getNumReactions(), submodels=depth > 0)
        check_network_size(self.counts["species"], self.counts["reactions"], f"{self.location}, with its submodels,")
        if self.counts["submodels"] > limits.MAX_SUBMODELS:
            raise InputError(f"{self.location} has over {limits.MAX_SUBMODELS:,} submodels. Fit a part of the model.")
        plugin = model.getPlugin("comp")
        for submodel in plugin.getListOfSubmodels() if plugin is not None else ():
            self.visit(*self._find_definition(document, submodel.getModelRef(), depth + 1))

    def _find_definition(self, document: Any, id_: str, depth: int) -> tuple[Any, Any, int]:
        if depth > _MAX_DEPTH:
            raise InputError(f"{self.location}: the model '{id_}' seems to contain itself. Correct its submodels.")
        plugin = document.getPlugin("comp")
        if plugin is not None and (external := plugin.getExternalModelDefinition(id_)) is not None:
            other = self._open_external(external, document.getLocationURI())
            return self._find_definition(other, external.getModelRef() or other.getModel().getId(), depth + 1)
        model = None if plugin is None else plugin.getModelDefinition(id_)
        if model is None and document.getModel().getId() != id_:
            raise InputError(f"{self.location}: a submodel refers to '{id_}', which is not defined. Correct the name.")
        return document, document.getModel() if model is None else model, depth

    def _open_external(self, external: Any, base_uri: str) -> Any:
        source = external.getSource()
        prefix = f"{self.location}: the external model '{source}'"
        if _REMOTE.match(source):
            raise InputError(f"{prefix} is not a local file. Download it, and give its path as the source.")
        path = Path(_FILE_SCHEME.sub("", base_uri)).parent / _FILE_SCHEME.sub("", source.replace("\\", "/"))
        if not os.path.isfile(path):
            raise InputError(f"{prefix} was not found. Put it beside the file that refers to it.")
        path = path.resolve()
        self.references.append((external, path))
        if path not in self.documents:
            record_dependency(path)
            self.documents[path], _ = parse_document(read_model_file(path), str(path))
            self.documents[path].setLocationURI(f"file:{path}")
        return self.documents[path]


if __name__ == "__main__":
    _flatten_stdin(sys.argv[1])
