# Short names for the tasks of make.py, which says what each does. ARGS passes options on.

PYTHON ?= python3
VENV ?= .venv
export VENV

.PHONY: lab test lint bench site test-arm test-windows

lab test lint bench site:
	$(PYTHON) make.py $@ $(ARGS)

# The CPU's tests under qemu and under Wine. docs/machines.md says what these need.
test-arm test-windows: test-%:
	.ci/emulate $* $(ARGS)
