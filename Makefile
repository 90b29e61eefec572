# Each target makes the virtual environment that it needs. Only Python 3.14 or later and make are assumed.
PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test test-install test-gpu on-gpu test-ecosystem lint docs bench fuzz clean

demo: $(VENV)/.demo
	$(BIN)/python examples/demo.py

test: $(VENV)/.test
	$(BIN)/python -m pytest -n auto --maxprocesses 8 --dist loadfile --ignore tests/gpu

test-install: $(VENV)/.test
	$(BIN)/python -m pytest tests/installation.py

test-gpu: $(VENV)/.test $(VENV)/.gpu
	$(BIN)/python -m pytest -n auto --maxprocesses 2 tests/gpu

# For a machine that has a GPU and the packages already: it installs nothing.
on-gpu:
	PYTHONPATH=src $(PYTHON) -m pytest -n 8 tests/gpu
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu

test-ecosystem: $(VENV)/.test $(VENV)/.ecosystem
	$(BIN)/python -m tests.estimators.sklearn_suite
	$(BIN)/python -m pytest tests/estimators/embeddings.py

lint: $(VENV)/.lint $(VENV)/.test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.docs
	$(BIN)/sphinx-build --fail-on-warning --quiet docs build/docs

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.test
	$(BIN)/python -m tests.fuzz $(ARGS)

clean:
	rm -rf $(VENV)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# The stamp's name is the extra to install.
$(VENV)/.%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
