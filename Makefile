PYTHON ?= python3
EXTRAS ?= test
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)

.PHONY: test lint

test: $(INSTALLED)
	$(BIN)/pytest -q -n auto

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
