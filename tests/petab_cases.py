"""Small PEtab problems with closed-form solutions, written into a directory."""

import math
from pathlib import Path

import numpy as np

from sbml_estimate.formats.petab.reader import read_petab
from sbml_estimate.problem.objective import Objective

ENGINES = ("roadrunner", "compiled")

_MATH = '<math xmlns="http://www.w3.org/1998/Math/MathML">{}</math>'


def build_turnover_sbml(growing=False):
    """dA/dt = supply - k A, with A = 2 at first and `twice` = 2 k at the start. `Inf` is a species that stays put."""
    flux = "<apply><times/><ci>cell</ci>{}</apply>"
    degradation = flux.format("<ci>k</ci><ci>A</ci>")
    production = "<apply><times/><ci>cell</ci><ci>supply</ci><ci>yield</ci></apply>"
    rule = f'<listOfRules><rateRule variable="cell">{_MATH.format("<cn>0</cn>")}</rateRule></listOfRules>'
    species = 'compartment="cell" hasOnlySubstanceUnits="false" boundaryCondition="false" constant="false"'
    reference = '<speciesReference species="A" stoichiometry="1" constant="true"/>'
    return f"""<?xml version="1.0" encoding="UTF-8"?>
<sbml xmlns="http://www.sbml.org/sbml/level3/version2/core" level="3" version="2"><model id="turnover">
<notes><p xmlns="http://www.w3.org/1999/xhtml">The modeller's notes.</p></notes>
<listOfCompartments><compartment id="cell" size="3" constant="{str(not growing).lower()}"/></listOfCompartments>
<listOfSpecies>
  <species id="A" initialConcentration="2" {species}/><species id="Inf" initialConcentration="7" {species}/>
</listOfSpecies>
<listOfParameters>
  <parameter id="k" value="1" constant="true"/><parameter id="supply" value="0" constant="true"/>
  <parameter id="twice" constant="true"/>
</listOfParameters>
<listOfInitialAssignments><initialAssignment symbol="twice">
  {_MATH.format("<apply><times/><cn>2</cn><ci>k</ci></apply>")}
</initialAssignment></listOfInitialAssignments>
{rule if growing else ""}
<listOfReactions>
  <reaction id="loss" reversible="false"><listOfReactants>{reference}</listOfReactants>
    <kineticLaw>{_MATH.format(degradation)}</kineticLaw></reaction>
  <reaction id="gain" reversible="false"><listOfProducts>{reference}</listOfProducts>
    <kineticLaw>{_MATH.format(production)}
      <listOfLocalParameters><localParameter id="yield" value="1"/></listOfLocalParameters></kineticLaw></reaction>
</listOfReactions></model></sbml>
"""


V1 = {
    "parameters": "parameterId|parameterScale|lowerBound|upperBound|nominalValue|estimate \n k|log10|0.01|100|0.5|1",
    "conditions": "conditionId \n c",
    "observables": "observableId|observableFormula|noiseFormula \n a|A|0.1",
    "measurements": "observableId|simulationConditionId|time|measurement \n a|c|1|1.2 \n a|c|2|0.7",
}
V2 = {
    "parameters": "parameterId|lowerBound|upperBound|nominalValue|estimate \n k|0.01|100|0.5|true",
    "observables": "observableId|observableFormula|noiseFormula \n a|A|0.1",
    "measurements": "observableId|experimentId|time|measurement \n a||1|1.2 \n a||2|0.7",
}


def write_v1(directory, model=None, **tables):
    """Tables have `|` between cells, and a list of them is several files."""
    names = _write_tables(directory, V1 | tables, model)
    file_list = "".join(f"  {kind}_files: {files}\n" for kind, files in names.items() if kind != "parameter")
    index = (
        f"format_version: 1\nparameter_file: {names['parameter']}\nproblems:\n- sbml_files: [model.xml]\n{file_list}"
    )
    return _write_table(Path(directory, "problem.yaml"), index)


def write_v2(directory, model=None, models="{m: {location: model.xml, language: sbml}}", **tables):
    names = _write_tables(directory, V2 | tables, model)
    file_list = "".join(f"{kind}_files: {files}\n" for kind, files in names.items())
    return _write_table(Path(directory, "problem.yaml"), f"format_version: 2.0.0\nmodel_files: {models}\n{file_list}")


def _write_tables(directory, tables, model):
    _write_table(Path(directory, "model.xml"), model or build_turnover_sbml())
    names = {}
    for kind, texts in tables.items():
        for index, text in enumerate([texts] if isinstance(texts, str) else texts):
            lines = (line.strip().replace("|", "\t") for line in text.split("\n"))
            path = _write_table(Path(directory, f"{kind}{index or ''}.tsv"), "\n".join(lines).strip("\n") + "\n")
            names.setdefault(kind[:-1], []).append(path.name)
    return names


def _write_table(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def compute_predictions(path, engine="roadrunner", **keywords):
    objective = Objective(read_petab(path, **keywords), engine)
    return objective.predict(objective.start).mean


def compute_normal_nll(measured, predicted, sd):
    return float(np.sum(0.5 * ((np.array(measured) - predicted) / sd) ** 2 + np.log(sd * math.sqrt(2 * math.pi))))
