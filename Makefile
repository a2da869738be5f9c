PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The test environment is installed without bytecode, since most of it is never imported. Imports must then cache theirs.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs notebooks

demo: $(VENV)/installed
	$(BIN)/sbml-estimate fit examples/cascade/model.xml examples/cascade/data.csv --out demo --overwrite

test: lint
	$(BIN)/pytest -n auto

lint: $(VENV)/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/installed-for-tests
	$(BIN)/mkdocs build --strict

notebooks: $(VENV)/installed-for-tests
	$(BIN)/python docs/tools/run_notebooks.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	$(BIN)/python -m compileall -q sbml_estimate plugins
	touch $@

$(VENV)/installed-for-tests: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --no-compile --editable '.[test]'
	touch $@ $(VENV)/installed
