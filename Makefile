PYTHON ?= python3
VENV ?= .venv
# `make install CONSTRAINTS=` takes the newest versions instead of the tested ones.
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo lint test test-slow docs benchmark gpu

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
	$(PYTEST) -m 'not slow'

test-slow: $(VENV)/.mamba-ssm
	$(PYTEST) -m slow

docs: install
	$(BIN)/mkdocs build

benchmark: install
	$(BIN)/python -m benchmarks

gpu: install
	$(BIN)/python -c 'import sys, torch; sys.exit(0 if torch.cuda.is_available() else "torch finds no CUDA device.")'
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks --device cuda --parts layer lengths
	$(BIN)/python -m benchmarks --device cuda --bf16 --parts layer steps

# mamba-ssm's Python half, to test against. A full install that is already there stays.
$(VENV)/.mamba-ssm: $(VENV)/.installed
	[ "$$(uname)" != Linux ] || $(BIN)/pip show -q mamba-ssm || MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE \
		$(BIN)/pip install $(if $(CONSTRAINTS),-c $(CONSTRAINTS)) --no-deps --no-build-isolation mamba-ssm
	touch $@
