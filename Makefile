PYTHON ?= python3
BIN = .venv/bin
MINIMUM_VENV = build/minimum

.PHONY: demo docs test test-minimum

demo: .venv/installed
	$(BIN)/python examples/demo.py

docs: .venv/installed
	$(BIN)/mkdocs build --strict

test: docs
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/python -c "import tsdb"  # PyPOTS' first import writes a config file, for which two workers would race
	$(BIN)/pytest -n 2

# The tests (all, or TESTS=...) with each dependency at its lower bound in setup.cfg (torch at TORCH=..., if given).
# It leaves out the baselines, whose libraries require newer versions.
test-minimum:
	$(PYTHON) -m venv $(MINIMUM_VENV)
	sed -nE -e '/^test =/q' -e '$(if $(TORCH),s/ torch>=.*/ torch>=$(TORCH)/)' -e 's/^ +([a-z-]+)(\[.*\])?>=([0-9.]+).*/\1==\3/p' setup.cfg \
		> $(MINIMUM_VENV)/constraints.txt
	$(MINIMUM_VENV)/bin/pip install --quiet --constraint $(MINIMUM_VENV)/constraints.txt --editable '.[test]'
	$(MINIMUM_VENV)/bin/pytest --ignore-glob='*baseline*' -k 'not (timelt_baselines or cli_runs_baseline)' $(TESTS)

.venv/installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet $$(grep '^torch==' constraints.txt)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
