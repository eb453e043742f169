PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

# pip compiles nothing, so Python has to keep what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint docs package benchmark

demo: $(READY)
	$(BIN)/gnn-limits compare --data KarateClub --out results/demo

test: $(READY)
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadgroup

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

docs: $(READY)
	$(BIN)/sphinx-build --quiet --fresh-env --fail-on-warning --conf-dir docs . build/docs
	cp build/docs/README.html build/docs/index.html

package:
	PYTHON=$(PYTHON) scripts/check_package.sh

benchmark: $(READY)
	$(BIN)/python scripts/benchmark.py
	$(BIN)/python scripts/benchmark_scale.py
	$(BIN)/python scripts/benchmark_estimates.py

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]"
	touch $@
