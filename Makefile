# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
SOURCES := pyproject.toml setup.py $(wildcard native/*/*)

.PHONY: example test quick lint benchmarks

example: .venv/plain
	$(BIN)/pytest example_project --pascal-rate=0.2

# Tests share the CPUs, except those that judge real times.
test: .venv/test
	$(BIN)/pytest -n 3 --dist worksteal -m "not clock"
	$(BIN)/pytest -m clock

# The logic and the reports, on scripted timings.
quick: .venv/test
	$(BIN)/pytest $(patsubst %,tests/test_%.py,rule budget verdicts gate steps pooling settings reports)

lint: .venv/test
	$(BIN)/pip install --quiet --editable '.[lint]'
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/test
	$(BIN)/python -m benchmarks

$(BIN)/python:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade pip

.venv/plain: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/test: $(SOURCES) | $(BIN)/python
	$(BIN)/pip install --quiet --editable '.[test]'
	touch $@ .venv/plain
