PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: demo test lint bench venv

demo: $(READY)
	$(BIN)/ax run
	$(BIN)/ax ds map
	$(BIN)/ax grep -H -m 5 Airport map
	head -5 results/daily.csv

# By default the files with the fewest tests, which are the slowest, would go last and leave a core idle.
test: $(READY)
	$(BIN)/python -m compileall -q accel
	$(BIN)/pytest -n auto --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

venv: $(READY)

# Bytecode is compiled on every core, where pip would use one. As with pip, a file that does not compile stops nothing.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Accel needs Python 3.11 or later. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt -e '.[dev]'
	-$(BIN)/python -m compileall -q -j 0 -x '/tests?/' accel $(VENV)/lib
	touch $@
