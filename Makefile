PYTHON ?= python3
BIN := .venv/bin
# Settings for `make run`, as in: make run ARGS="model=gpt2"
ARGS ?=

.PHONY: run test journeys lint docs bench

run: .venv/installed
	$(BIN)/probegeom run $(ARGS)

test: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile

# The tests whose subject is a real process, a browser or a real model.
journeys: .venv/installed
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m journey

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	PATH="$(CURDIR)/$(BIN):$$PATH" snakefmt --check Snakefile workflow
	$(BIN)/snakemake --lint

# The README is the site's first page, so the pages are gathered in one folder.
docs: .venv/installed
	$(BIN)/python docs/generate_reference.py
	rm -rf build/pages
	mkdir -p build/pages
	cp -R README.md CHANGELOG.md LICENSE docs build/pages
	$(BIN)/zensical build --strict --clean
	@echo "To read the manual with its search, run: $(BIN)/zensical serve"

bench: .venv/peers-installed
	$(BIN)/python benchmarks/extraction.py $(ARGS)
	$(BIN)/python benchmarks/prepacking.py
	$(BIN)/python benchmarks/covariance.py
	$(BIN)/python benchmarks/erasure.py
	$(BIN)/python benchmarks/gpu.py
	$(BIN)/python benchmarks/groups.py
	$(BIN)/python benchmarks/probes.py
	$(BIN)/python benchmarks/reading.py
	$(BIN)/python benchmarks/scoring.py
	$(BIN)/python benchmarks/superposition.py
	$(BIN)/python benchmarks/sweep.py
	$(BIN)/python benchmarks/token_probes.py $(ARGS)
	$(BIN)/python benchmarks/watching.py

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("probegeom needs Python 3.11 or later: make PYTHON=python3.11" if sys.version_info < (3, 11) else 0)'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

.venv/peers-installed: .venv/installed
	$(BIN)/pip install --constraint constraints.txt --editable '.[bench]'
	touch $@
