"""A small COPASI task, built through python-copasi, and COPASI's own score of a file."""

import COPASI

ROLES = {"time": COPASI.CExperiment.time, "set": COPASI.CExperiment.independent, "fit": COPASI.CExperiment.dependent}


class TaskBuilder:
    """`-> A -> B ->` in a cell of volume 2, with `signal = gain * [B] + offset` and `ratio` of two rate constants."""

    def __init__(self, directory):
        self.folder = directory
        self.document = COPASI.CRootContainer.addDatamodel()
        self.model = model = self.document.getModel()
        model.createCompartment("cell", 2.0)
        model.createMetabolite("A", "cell", 3.0)
        model.createMetabolite("B-P", "cell", 1.0)
        for name, scheme, constant in (("feed", "-> A", 0.5), ("step 1", "A -> B-P", 0.8), ("drain", "B-P ->", 0.3)):
            reaction = model.createReaction(name)
            reaction.setReactionScheme(scheme)
            reaction.setParameterValue("v" if name == "feed" else "k1", constant)
        for name, value in (("gain", 1.5), ("offset", 0.2), ("signal", 0), ("ratio", 0)):
            model.createModelValue(name, value)
        self.assign("signal", "<{}> * <{}> + <{}>", "Values[gain].InitialValue", "[B-P]", "Values[offset]")
        self.assign("ratio", "<{}> / 0.1", "(drain).k1")
        model.compileIfNecessary()
        model.updateInitialValues(COPASI.CCore.Framework_Concentration)
        self.problem = self.document.getTask("Parameter Estimation").getProblem()
        self.keys = {}

    def common_name(self, display):
        found = self.document.findObjectByDisplayName(display)
        return (found if found.getObjectType() == "Reference" else found.getValueObject()).getCN()

    def assign(self, name, formula, *displays):
        value = self.model.getModelValue(name)
        value.setStatus(COPASI.CModelEntity.Status_ASSIGNMENT)
        value.setExpression(formula.format(*(self.common_name(display).getString() for display in displays)))

    def experiment(self, name, columns, rows, steady=False, validation=False):
        """`columns` is like `time, set [A]_0, fit [B-P]`. A cell of None is empty."""
        columns = [column.strip().partition(" ")[::2] for column in columns.split(",")]
        lines = [[display or role for role, display in columns], *rows]
        path = self.folder / f"{name}.txt"
        path.write_text("".join("\t".join("" if c is None else str(c) for c in line) + "\n" for line in lines))
        experiments = self.problem.getCrossValidationSet() if validation else self.problem.getExperimentSet()
        experiment = experiments.addExperiment(COPASI.CExperiment(self.document, name))
        experiment.setFileName(str(path))
        experiment.setFirstRow(1)
        experiment.setLastRow(len(lines))
        experiment.setHeaderRow(1)
        experiment.setNumColumns(len(columns))
        experiment.setExperimentType(COPASI.CTaskEnum.Task_steadyState if steady else COPASI.CTaskEnum.Task_timeCourse)
        mapping = experiment.getObjectMap()
        mapping.setNumCols(len(columns))
        for column, (role, display) in enumerate(columns):
            mapping.setRole(column, ROLES[role])
            if display:
                mapping.setObjectCN(column, self.common_name(display))
        self.keys[name] = experiment.getKey()
        return experiment

    def item(self, display, start, lower="1e-3", upper="1e3", experiments=()):
        item = self.problem.addFitItem(self.common_name(display))
        item.setStartValue(start)
        return self._set_bounds(item, lower, upper, experiments)

    def add_constraint(self, display, lower="-inf", upper="inf", experiments=()):
        return self._set_bounds(self.problem.addFitConstraint(self.common_name(display)), lower, upper, experiments)

    def _set_bounds(self, item, lower, upper, experiments):
        for setter, bound in ((item.setLowerBound, lower), (item.setUpperBound, upper)):
            setter(self.common_name(bound).getString() if "[" in bound else bound)
        for name in experiments:
            item.addExperiment(self.keys[name])
        return item

    def save(self):
        path = self.folder / "task.cps"
        assert self.document.saveModel(str(path), True)
        return path


def compute_copasi_objective(path):
    """The weighted sum of squares at the file's start values."""
    document = COPASI.CRootContainer.addDatamodel()
    assert document.loadModel(str(path))
    task = document.getTask("Parameter Estimation")
    task.setMethodType(COPASI.CTaskEnum.Method_Statistics)
    task.getProblem().setCalculateStatistics(False)
    assert task.initialize(COPASI.CCopasiTask.NO_OUTPUT)
    assert task.processRaw(True)
    value = task.getProblem().getSolutionValue()
    COPASI.CRootContainer.removeDatamodel(document)
    return value
