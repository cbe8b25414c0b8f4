PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-all lint docs bench calibration fuzz

demo: .venv/has-plot
	$(BIN)/python examples/concrete_strength.py

test: .venv/has-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -rs -m "not slow"

test-all: .venv/has-test
	$(BIN)/python -m pytest -q -n 2 --dist worksteal -rs

lint: .venv/has-test .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# From scratch, so that no stale page hides a warning.
docs: .venv/has-docs
	rm -rf build/docs docs/reference
	$(BIN)/python -m sphinx --fail-on-warning --quiet docs build/docs
	@echo "The manual is at build/docs/index.html"

bench: .venv/has-bench
	$(BIN)/python -m tests.benchmarks.small_jobs
	$(BIN)/python -m tests.benchmarks.speed
	$(BIN)/python -m tests.benchmarks.physics
	$(BIN)/python -m tests.benchmarks.out_of_core
	$(BIN)/python -m tests.benchmarks.sampling_errors
	$(BIN)/python -m tests.benchmarks.fit_speed
	$(BIN)/python -m tests.benchmarks.fit_groups
	$(BIN)/python -m tests.benchmarks.any_model_speed
	$(BIN)/python -m tests.benchmarks.tables
	$(BIN)/python -m tests.benchmarks.design

calibration: .venv/has-bench
	$(BIN)/python -m tests.benchmarks.calibration
	$(BIN)/python -m tests.benchmarks.fit_defaults
	$(BIN)/python -m tests.benchmarks.experiments
	$(BIN)/python -m tests.benchmarks.any_model
	$(BIN)/python -m tests.benchmarks.hard_tables

fuzz: .venv/has-fuzz
	$(BIN)/python -m tests.fuzz

# One stamp for each extra, so that a target installs only what it needs.
.venv/has-%: pyproject.toml setup.cfg
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
