"""Antimony models, converted to SBML by libAntimony."""

from __future__ import annotations

import os
import re
import subprocess
import sys
from dataclasses import replace
from importlib.util import find_spec
from itertools import product
from pathlib import Path, PureWindowsPath

from sbml_estimate import limits
from sbml_estimate.errors import InputError
from sbml_estimate.model.dependency_files import record_dependency
from sbml_estimate.model.model import OdeModel
from sbml_estimate.model.sbml.reader import read_sbml
from sbml_estimate.model.sbml.xml import read_model_file

_CONVERTER = """
import os, sys, antimony
os.chdir(sys.argv[1])
is_loaded = antimony.loadAntimonyString(sys.stdin.read()) >= 0
print(is_loaded and antimony.getSBMLString(antimony.getMainModuleName()) or sys.exit(antimony.getLastError() or 1))
"""
# The first alternatives consume comments, notes and other strings, so that only an import fills the group.
_IMPORT = re.compile(r'/\*(?s:.*?)\*/|```(?s:.*?)```|(?:#|//).*|"[^"\n]*"|\bimport\s*"([^"\n]+)"')
_XML_SOURCE = re.compile(r"""\bsource\s*=\s*(["'])(?:file:)?(.+?)\1""")
_INDEX_NAME = ".antimony"
"""The file in which libAntimony looks up substitutes for imports: the last of three tab-separated columns."""


def read_antimony(path: Path) -> OdeModel:
    """Return the main model of an Antimony file, with its submodels flattened."""
    sbml = _convert_to_sbml(path)
    for imported in _find_imported_files(path.resolve()):
        record_dependency(imported)
    try:
        model = read_sbml(sbml)
    except InputError as error:
        raise type(error)(str(error).replace("The SBML text", f"{path}, as SBML")) from None
    if not model.initial and not model.rules:
        raise InputError(f"{path} defines no model. Add reactions or rate rules.")
    return replace(model, id=path.stem) if model.id == "__main" else model  # libAntimony's name for an unnamed model.


def _convert_to_sbml(path: Path) -> str:
    """Run libAntimony in a child process, because it has global state and never returns from a circular import."""
    text = read_model_file(path).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it with that encoding.")
    if find_spec("antimony") is None:
        raise InputError(f"{path} needs libAntimony. Install it with pip install 'sbml-estimate[antimony]'.")
    try:
        process = subprocess.run(
            [sys.executable, "-P", "-X", "utf8", "-c", _CONVERTER, str(path.resolve().parent)],
            input=text.replace("\r\n", "\n") + "\n",
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=limits.MAX_ANTIMONY_SECONDS,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            f"{path} was not converted to SBML in {limits.MAX_ANTIMONY_SECONDS} s, the limit. Check for a circular "
            "import, or convert it yourself."
        ) from None
    if process.returncode:
        reason = " ".join(process.stderr.split()).removeprefix("Error in model string, ")
        raise InputError(f"{path} cannot be read as Antimony: {reason or f'exit status {process.returncode}':.1000}")
    return process.stdout


def _find_imported_files(path: Path) -> list[Path]:
    """Return every file that libAntimony may have read for `path`, since it does not report them.

    It searches the directories of all files that it has opened, for the name as written and then without directories.
    """
    files, names, index = [path], dict.fromkeys([_INDEX_NAME]), 0
    while index < len(files):
        for name in _list_referenced_names(files[index]):
            names |= dict.fromkeys([name, PureWindowsPath(name).name])
        for directory, name in product(dict.fromkeys(file.parent for file in files), names):
            if os.path.isfile(candidate := directory / name) and candidate.resolve() not in files:
                files.append(candidate.resolve())
        index += 1
    return files[1:]


def _list_referenced_names(path: Path) -> list[str]:
    """Return the file names in an Antimony file's imports, an SBML file's external models, or an index of imports."""
    text = read_model_file(path).decode("utf-8-sig", errors="replace")
    if path.name == _INDEX_NAME:
        return [line.rpartition("\t")[2] for line in text.splitlines()]
    if text.lstrip().startswith("<"):
        return [name for _, name in _XML_SOURCE.findall(text)]
    return [name for name in _IMPORT.findall(text) if name]
