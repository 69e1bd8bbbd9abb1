PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin

# dvc.yaml calls `hushtune` by name.
export PATH := $(BIN):$(PATH)

.PHONY: run test test-full test-gpu bench lint install install-cpu

run: install
	"$(BIN)/hushtune" budget open sample-preferences --epsilon 8 --delta 1e-5
	"$(BIN)/hushtune" run

# Tiny random models only, so it downloads none.
test: install
	"$(BIN)/python" -m pytest --numprocesses 2 --dist loadgroup -m "not full"

# First the tests that need real models, Ray, llama.cpp, an install or a long run.
# Then what a user gets: the wheel in a new environment, with the newest libraries that pyproject.toml admits.
# torch goes in first, at its pin: its range is one minor version, and pip then takes a CPU build if it has one.
test-full: install
	"$(BIN)/python" -m pytest --numprocesses 2 --dist loadgroup -m full
	set -e; unset PYTHONPATH; scratch=$$(mktemp -d); trap 'rm -rf "$$scratch"' EXIT; \
	$(PYTHON) -m venv "$$scratch/env"; python="$$scratch/env/bin/python"; \
	"$$python" -m pip wheel --quiet --no-deps --wheel-dir "$$scratch" .; \
	"$$python" -m pip install --quiet $(shell grep '^torch==' requirements.txt); \
	"$$python" -m pip install --quiet "$$(echo "$$scratch"/*.whl)[all]" \
		$(shell grep -E '^(hypothesis|pytest|pytest-xdist)==' requirements.txt); \
	"$$python" -m pytest --numprocesses 2 --durations 3 tests/e2e/newest.py tests/models/test_dpo_reference.py

test-gpu: install
	HF_HUB_OFFLINE=1 "$(BIN)/python" -m pytest -s tests/gpu

# DATA may name the folder of real texts that docs/measurements.md describes. WORK may name some of the rows.
bench: install
	"$(BIN)/python" benchmarks/speed.py $(if $(DATA),--data "$(DATA)") $(WORK)

lint: install
	"$(BIN)/ruff" check .
	"$(BIN)/ruff" format --check .
	"$(BIN)/lint-imports" --no-cache
	"$(BIN)/mypy"

install: $(VENV)/installed

# PyPI's torch for Linux brings about 3 GB of CUDA. uv knows where its makers keep the CPU build.
install-cpu:
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet uv
	"$(BIN)/uv" pip install --quiet --python "$(BIN)/python" --torch-backend cpu $(shell grep '^torch==' requirements.txt)
	$(MAKE) install

$(VENV)/installed: requirements.txt constraints-cuda.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "hushtune needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	"$(BIN)/python" -m pip install --quiet --requirement requirements.txt
	"$(BIN)/python" -m pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@
