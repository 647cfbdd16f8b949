# Short names for the tasks of make.py, which says what each does. ARGS passes options on.

PYTHON ?= python3
VENV ?= .venv
export VENV

.PHONY: lab test lint bench

lab test lint bench:
	$(PYTHON) make.py $@ $(ARGS)
