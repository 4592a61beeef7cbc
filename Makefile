PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest -n 2 --dist loadfile --no-loadscope-reorder

.PHONY: quickstart check test test-all test-gpu lint docs bench bench-gpu

quickstart: .venv/.installed
	$(BIN)/python -m asrkit.train --config configs/quickstart.yaml

check: lint
	$(PYTEST) -m 'not slow and not hub and not gpu'

test: .venv/.installed-dev
	$(PYTEST) -m 'not long'

# In new processes, since their memory grows with each graph. Both halves in one would take over 22 GB.
test-all: test
	$(PYTEST) -m long

test-gpu: .venv/.installed-cuda
	$(BIN)/python -m tests.gpu.report

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.installed-dev
	$(BIN)/python scripts/config_reference.py
	$(BIN)/python scripts/command_reference.py
	$(BIN)/python scripts/api_reference.py

bench: .venv/.installed-dev
	$(BIN)/python benchmarks/train_step.py
	$(BIN)/python benchmarks/losses.py
	$(BIN)/python benchmarks/epoch.py

bench-gpu: .venv/.installed-cuda
	$(BIN)/python benchmarks/gpu.py

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "asrkit needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	touch $@

.venv/.installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/.installed

.venv/.installed-cuda: .venv/.installed-dev
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,cuda]'
	touch $@
