# Each target sets up all that it needs in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PIP_INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check

export ORT_DISABLE_TELEMETRY := 1
# Many tests start a process, and without cached bytecode each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: example test lint optional benchmarks

example: $(VENV)/has-package
	$(BIN)/python examples/cumulative_sum.py

test: $(VENV)/has-test
	$(BIN)/python -m pytest -n auto --dist worksteal

lint: $(VENV)/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The packages without which some tests are skipped.
optional: $(VENV)/has-interop $(VENV)/has-openvino

benchmarks: $(VENV)/has-interop $(VENV)/has-peers
	$(BIN)/python -m benchmarks

$(VENV)/has-package: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --editable .
	echo > $@

# OpenVINO needs only NumPy. Its other dependency sends usage data, and an extra cannot omit it.
$(VENV)/has-openvino: $(VENV)/has-package
	$(PIP_INSTALL) --no-deps "openvino>=2026.5"
	echo > $@

$(VENV)/has-%: $(VENV)/has-package
	$(PIP_INSTALL) --editable ".[$*]"
	echo > $@
