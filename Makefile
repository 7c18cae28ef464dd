PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)
# Without compiled bytecode, TensorFlow takes twice as long to import.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraints constraints.txt

.PHONY: demo quick test benchmark lint format constraints compiled

demo: $(VENV)/.runtimes compiled
	$(BIN)/python examples/demo/make_models.py
	$(BIN)/opverify run examples/demo/suite.yaml --fix build/fixed --html build/demo.html
	@echo "To see this run in the web app: $(BIN)/opverify serve"

quick: $(VENV)/.development compiled
	scripts/install-test-programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile -k 'not postgresql' @tests/quick.txt

test: $(VENV)/.development compiled
	scripts/install-test-programs
	$(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

benchmark: $(VENV)/.benchmarks compiled
	scripts/install-test-programs
	$(BIN)/python -m benchmarks.speed

lint: $(VENV)/.development
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.development
	$(BIN)/ruff check --fix
	$(BIN)/ruff format

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

# Under PYTHONDONTWRITEBYTECODE, which containers often set, each process would compile the source again.
compiled: | $(BIN)/uv
	$(BIN)/python -m compileall -q opverify pipeline workers web migrations tests/support

$(BIN)/uv:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "opverify needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt uv

$(VENV)/.runtimes: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[all]'
	touch $@

$(VENV)/.benchmarks: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[benchmarks]'
	touch $@

$(VENV)/.development: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --editable '.[dev]'
	touch $@
