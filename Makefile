# Each target installs what it needs into .venv first. All it takes is Python 3.11 or later.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: lab test lint bench

# Open the course, on your own copy of the notebooks.
lab: $(VENV)/has-tekit
	$(BIN)/tekit lab my-notebooks $(ARGS)

# Run the tests, and run each notebook against its stored outputs.
test: $(VENV)/has-test
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
		--nbval --nbval-current-env --nbval-sanitize-with tests/timings.cfg tests $(wildcard notebooks) $(ARGS)

lint: $(VENV)/has-lint $(VENV)/has-test
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# Race the peers. ARGS=--help lists the options.
bench: $(VENV)/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit("tekit needs Python 3.11 or later: try make PYTHON=python3.12" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv $(VENV)

$(VENV)/has-tekit: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable .
	touch $@

$(VENV)/has-test $(VENV)/has-lint $(VENV)/has-bench: $(VENV)/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --editable '.[$*]'
	touch $@
