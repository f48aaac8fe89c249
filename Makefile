# Each target sets up what it needs in .venv. Choose another torch with, say, `make demo TORCH=torch`.
PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/.package
	$(BIN)/orthoneg generate "A bathroom" --negative bathtub --model demo --seed 1 --compare

test: lint
	$(BIN)/pytest --numprocesses 2 --dist worksteal

lint: .venv/.tools
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

.venv/.package: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet '$(TORCH)' --editable .
	touch $@

.venv/.tools: .venv/.package
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@
