"""The faster import gives libSBML the same information as `inspect` does."""

import inspect
import sys

import libsbml

from sbml_estimate.libsbml_import import accelerate_libsbml_import


def test_replacements_agree_with_inspect_and_are_removed(monkeypatch):
    classes = (libsbml.SBase, libsbml.Model, libsbml.XMLNode, libsbml.ConversionProperties)
    functions = [value for kind in classes for value in vars(kind).values() if inspect.isfunction(value)]
    functions += [inspect.signature, len]
    expected, original = list(map(inspect.getfullargspec, functions)), inspect.getfullargspec
    monkeypatch.delitem(sys.modules, "libsbml")
    with accelerate_libsbml_import():
        assert inspect.getfullargspec is not original
        assert list(map(inspect.getfullargspec, functions)) == expected
        assert "code_context" in inspect.getframeinfo(inspect.currentframe()).code_context[0]
    assert inspect.getfullargspec is original
