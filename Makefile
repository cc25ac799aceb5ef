PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test test-all lint bench
.PRECIOUS: $(VENV)/has-%

demo: $(VENV)/has-all
	$(BIN)/python examples/photo.py demo

test: $(VENV)/has-test
	$(BIN)/python -m pytest -q --numprocesses 2 -m "not slow"

test-all: $(VENV)/has-test
	$(BIN)/python -m pytest -q --numprocesses 2

lint: $(VENV)/has-test $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(or $(SUITES),--help)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
