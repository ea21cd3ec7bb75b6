PYTHON ?= python3
VENV ?= .venv
# `make install CONSTRAINTS=` takes the newest versions instead of the tested ones.
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin

.PHONY: install demo lint test test-slow

install: $(VENV)/.installed

$(VENV)/.installed: setup.cfg pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install $(if $(CONSTRAINTS),-c $(CONSTRAINTS)) -e '.[dev]'
	touch $@

demo: install
	$(BIN)/vmr-zoo demo

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/pytest -m 'not slow'

test-slow: install
	$(BIN)/pytest -m slow
