PYTHON ?= python3
VENV ?= .venv
# `make install CONSTRAINTS=` takes the newest versions instead of the tested ones.
CONSTRAINTS ?= constraints.txt
BIN := $(VENV)/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: install demo lint test test-slow docs notebooks diagrams benchmark gpu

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

notebooks: install
	$(BIN)/python docs/scripts/run_notebooks.py

# It needs Graphviz. The SVG files are committed, so the site builds without it.
diagrams:
	for source in docs/diagrams/*.dot; do \
		dot -Tsvg -o $${source%.dot}.svg $$source -Granksep=0.25 -Gnodesep=0.3 -Gstyle=rounded -Gcolor=gray70 \
			-Gfontname=Arial -Gfontsize=11 -Glabeljust=l -Ecolor=gray35 -Earrowsize=0.6 \
			-Nfontname=Arial -Nfontsize=11 -Nshape=box -Nstyle=rounded,filled -Nheight=0.3 -Nmargin=0.14,0.07 \
			-Ncolor='#0072b2' -Nfillcolor='#e1eff8' || exit; \
	done

benchmark: install
	$(BIN)/python -m benchmarks
	$(BIN)/python -m benchmarks.steps drnet_qvh --rounds 3

gpu: install
	$(BIN)/python -m benchmarks.gpu

# mamba-ssm's Python half, to test against. A full install that is already there stays.
$(VENV)/.mamba-ssm: $(VENV)/.installed
	[ "$$(uname)" != Linux ] || $(BIN)/pip show -q mamba-ssm || MAMBA_FORCE_BUILD=TRUE MAMBA_SKIP_CUDA_BUILD=TRUE \
		$(BIN)/pip install $(if $(CONSTRAINTS),-c $(CONSTRAINTS)) --no-deps --no-build-isolation mamba-ssm
	touch $@
