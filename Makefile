# `make demo`, `make extract VIDEOS=...`, `make train [HEAD=...]`. ARGS="..." passes flags on.
PYTHON_VERSION := $(shell cat .python-version)
PYTHON ?= python$(PYTHON_VERSION)
BIN := .venv/bin

# Passed through the environment, so that spaces and quotes in a path reach vidrift as they are.
override VIDEOS := $(value VIDEOS)
export VIDEOS

.PHONY: demo extract train test lint lint-python lint-javascript bench install

demo: .venv/.installed
	@$(BIN)/vidrift demo $(ARGS)

extract: .venv/.installed
	@test -n "$$VIDEOS" || { echo "Say where the videos are: make extract VIDEOS=FOLDER" >&2; exit 2; }
	@$(BIN)/vidrift extract "$$VIDEOS" $(ARGS)

train: .venv/.installed
	@$(BIN)/vidrift train $(addprefix --head ,$(HEAD)) $(ARGS)

test: .venv/.installed-dev
	$(BIN)/pytest -n 2 --dist worksteal $(ARGS)

lint: lint-python lint-javascript

lint-python: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The annotation page needs Node.js only for these checks.
lint-javascript: node_modules/.package-lock.json
	npm run --silent lint

node_modules/.package-lock.json: package-lock.json
	npm ci --engine-strict --no-audit --no-fund

bench: .venv/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

install: .venv/.installed

$(BIN)/python:
	@$(PYTHON) -V 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." || { echo "vidrift needs Python $(PYTHON_VERSION). Install it, or say where it is: make PYTHON=PATH ..." >&2; exit 2; }
	@$(PYTHON) -m venv .venv

.venv/.installed: pyproject.toml | $(BIN)/python
	@echo "Installing vidrift into .venv. The first time takes a few minutes." >&2
	@$(BIN)/python -m pip install --quiet --editable . >&2
	@touch $@

.venv/.installed-dev: pyproject.toml | $(BIN)/python
	@echo "Installing vidrift and its test tools into .venv." >&2
	@$(BIN)/python -m pip install --quiet --editable '.[dev]' >&2
	@touch $@ .venv/.installed
