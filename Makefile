PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.installed

# Small arrays gain nothing from threads, and the tests already run side by side.
export OMP_NUM_THREADS ?= 1
export OPENBLAS_NUM_THREADS ?= 1

.PHONY: demo test test-every-case lint line-coverage test-engines coverage fuzz bench

demo: $(READY)
	$(BIN)/kcc examples/digits.h5
	$(BIN)/kcc examples/digits.h5 --target barracuda -o build/digits.nn --verify-with examples/digits.npz
	$(BIN)/kcc examples/digits.h5 --target onnx -o build/digits.onnx --verify-with examples/digits.npz

test: $(READY)
	$(BIN)/pytest -q -n auto

test-every-case: $(READY)
	KCC_EVERY_CASE=1 $(BIN)/pytest -q -n auto tests/backends/test_accepted_cases.py tests/compiler/ir/test_round_trip.py

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy examples
	$(BIN)/lint-imports

line-coverage: $(READY)
	$(BIN)/pytest -q -n auto --cov=kcc --cov-report=term:skip-covered --cov-report=html:build/coverage $(ARGS)

# The targets below install real Keras or real engines under $KCC_ENVS (default ~/.cache/kcc-envs).
test-engines: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/pytest -q -m engine -n 2 --dist loadfile

coverage: $(READY)
	$(BIN)/python tools/coverage_table.py

fuzz: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tools/fuzz/run.py $(ARGS)

bench: $(READY)
	PATH="$(CURDIR)/$(BIN):$$PATH" $(BIN)/python tools/bench/run.py $(ARGS)

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q compiler passes backends tools/kcc
	touch $@
