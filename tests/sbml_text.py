"""Small SBML documents for tests, written without the code under test."""

import libsbml

NAMESPACES = {
    (2, 4): "http://www.sbml.org/sbml/level2/version4",
    (3, 1): "http://www.sbml.org/sbml/level3/version1/core",
    (3, 2): "http://www.sbml.org/sbml/level3/version2/core",
}
LISTS = {
    "functionDefinition": "listOfFunctionDefinitions",
    "compartment": "listOfCompartments",
    "species": "listOfSpecies",
    "parameter": "listOfParameters",
    "initialAssignment": "listOfInitialAssignments",
    "assignmentRule": "listOfRules",
    "rateRule": "listOfRules",
    "algebraicRule": "listOfRules",
    "reaction": "listOfReactions",
    "event": "listOfEvents",
    "comp:submodel": "comp:listOfSubmodels",
}
COMP = 'xmlns:comp="http://www.sbml.org/sbml/level3/version1/comp/version1" comp:required="true"'


def tag(tag_name, content="", **attributes):
    text = "".join(
        f' {key}="{str(value).lower() if isinstance(value, bool) else value}"'
        for key, value in attributes.items()
        if value is not None
    )
    return f"<{tag_name}{text}>{content}</{tag_name}>"


def math(formula):
    """MathML for a formula in libSBML's notation. None gives nothing, and MathML is passed through."""
    if formula is None:
        return ""
    if str(formula).startswith("<"):
        return tag("math", formula, xmlns="http://www.w3.org/1998/Math/MathML")
    tree = libsbml.parseL3Formula(str(formula))
    assert tree is not None, libsbml.getLastParseL3Error()
    return libsbml.writeMathMLToString(tree).partition("?>")[2]


def function(id_, formula):
    return tag("functionDefinition", math(formula), id=id_)


def compartment(id_="cell", size=1, **attributes):
    return tag("compartment", id=id_, size=size, **{"constant": False, **attributes})


def species(id_, concentration=None, *, amount=None, within="cell", is_amount=False, boundary=False, **attributes):
    attributes = {"constant": False, "initialConcentration": concentration, "initialAmount": amount, **attributes}
    return tag(
        "species", id=id_, compartment=within, hasOnlySubstanceUnits=is_amount, boundaryCondition=boundary, **attributes
    )


def parameter(id_, value=None, **attributes):
    return tag("parameter", id=id_, value=value, constant=False, **attributes)


def initially(id_, formula):
    return tag("initialAssignment", math(formula), symbol=id_)


def rule(id_, formula):
    return tag("assignmentRule", math(formula), variable=id_)


def rate_rule(id_, formula):
    return tag("rateRule", math(formula), variable=id_)


def reference(id_, stoichiometry=1, content="", **attributes):
    return tag("speciesReference", content, species=id_, stoichiometry=stoichiometry, constant=False, **attributes)


def reaction(id_, reactants, products, law, local=None, **attributes):
    """Reactants and products are ids with spaces between them, or `reference`s."""
    sides = {"listOfReactants": reactants, "listOfProducts": products}
    content = "".join(
        tag(name, side if side.startswith("<") else "".join(map(reference, side.split())))
        for name, side in sides.items()
        if side
    )
    values = "".join(tag("localParameter", id=name, value=value) for name, value in (local or {}).items())
    if law is not None:
        content += tag("kineticLaw", math(law) + (values and tag("listOfLocalParameters", values)))
    return tag("reaction", content, id=id_, reversible=False, **attributes)


def event(trigger, assignments, delay=None, priority=None, at_trigger=True, initial=True, persistent=True):
    content = tag("trigger", math(trigger), initialValue=initial, persistent=persistent)
    content += "".join(
        tag(name, math(value)) for name, value in {"priority": priority, "delay": delay}.items() if value is not None
    )
    changes = "".join(tag("eventAssignment", math(value), variable=id_) for id_, value in assignments.items())
    return tag("event", content + tag("listOfEventAssignments", changes), useValuesFromTriggerTime=at_trigger)


def body(*elements):
    lists = dict.fromkeys(LISTS.values(), "")
    for element in elements:
        lists[LISTS[element[1:].replace(">", " ").split()[0]]] += element
    return "".join(tag(name, content) for name, content in lists.items() if content)


def document(*elements, level=(3, 2), packages="", beside="", **attributes):
    model = tag("model", body(*elements), id="test", **attributes)
    header = f'xmlns="{NAMESPACES[level]}" level="{level[0]}" version="{level[1]}" {packages}'
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<sbml {header}>{model}{beside}</sbml>'


def submodel(id_, model):
    return tag("comp:submodel", **{"comp:id": id_, "comp:modelRef": model})


def definitions(**models):
    content = "".join(tag("comp:modelDefinition", body(*elements), id=id_) for id_, elements in models.items())
    return tag("comp:listOfModelDefinitions", content)


def external(id_, source):
    definition = tag("comp:externalModelDefinition", **{"comp:id": id_, "comp:source": source})
    return tag("comp:listOfExternalModelDefinitions", definition)


DECAY = (compartment(size=2), species("A", 3), parameter("k", 0.5), reaction("R", "A", "", "k * A * cell"))
"""[A] = 3 exp(-t / 2), in a volume of 2."""
