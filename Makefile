PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint docs tutorials

demo: $(VENV)/.has-package
	$(BIN)/hsfd demo

test: $(VENV)/.has-test
	$(BIN)/python -m pytest --numprocesses=auto --maxprocesses=4 --dist=loadfile

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy hsfd

docs: $(VENV)/.has-docs
	$(BIN)/python -m sphinx --fail-on-warning --fresh-env --quiet docs docs/_build/html

# Runs the notebooks and stores their outputs in place.
tutorials: $(VENV)/.has-test
	$(BIN)/python tutorials/refresh.py

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that a target installs only what it needs, and only once.
$(VENV)/.has-package: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[$*]"
	touch $@
