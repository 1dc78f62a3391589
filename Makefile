# Each target sets up what it needs in .venv; only Python 3.11+ and make are required.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmark

demo: .venv/base.installed
	$(BIN)/sheetlab demo

test: .venv/test.installed
	$(BIN)/pytest -n auto --dist worksteal

lint: .venv/test.installed .venv/lint.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

# make benchmark DATA=folder HARD=folder TOPICS="score search"
benchmark: .venv/test.installed
	$(BIN)/python -m benchmarks $(TOPICS) $(if $(DATA),--data "$(DATA)") $(if $(HARD),--hard "$(HARD)")

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/%.installed: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".$(if $(filter base,$*),,[$*])"
	$(BIN)/python -m compileall -q lab
	touch $@
