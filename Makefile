# Each target sets up what it needs in .venv. Only Python 3.11 or newer and make are required.
PYTHON ?= $(shell command -v python3.11 || command -v python3)
BIN := .venv/bin
# Unlike pip, uv leaves bytecode to the first import, which would slow the first start.
INSTALL := $(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraints constraints.txt
COMPILE := $(BIN)/python -m compileall -q oop_kernels oop_dist workflows

.PHONY: demo test lint install constraints

demo: .venv/.demo
	$(BIN)/python -m oop_workflows.demo

test: .venv/.dev
	$(BIN)/python -m pytest

lint: .venv/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.dev

# Moves the tested versions to the newest. Run `.ci/run` before committing them.
constraints: | $(BIN)/uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --python-version 3.11 --extra dev --no-annotate \
		--custom-compile-command 'make constraints' --output-file constraints.txt pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check uv

.venv/.demo: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable . scikit-image
	$(COMPILE)
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	$(COMPILE)
	@touch $@ .venv/.demo
