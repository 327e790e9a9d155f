PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench docs refresh

demo: .venv/.installed
	$(BIN)/hlo fmt examples/mlp_train.hlo --style short

test: .venv/.installed-dev
	$(BIN)/pytest -q -rs -n auto

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-dev
	$(BIN)/python benchmarks/text.py

docs: .venv/.installed-dev
	$(BIN)/mkdocs build --strict

# All that is generated: the op reference, what the course shows, and the list of public names.
refresh: .venv/.installed-dev
	$(BIN)/python -m docs.tools.refresh
	$(BIN)/python -m tests.surface

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ .venv/.installed
