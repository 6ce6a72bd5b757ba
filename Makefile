PYTHON ?= python3
EXTRAS ?= test
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)
DIGITS := examples/digits

.PHONY: demo test lint

demo: $(INSTALLED)
	$(BIN)/tensorferry convert $(DIGITS)/digits.keras build/digits.tflite --quantize int8 --calibration $(DIGITS)/calibration.npy
	$(BIN)/tensorferry evaluate $(DIGITS)/digits.keras build/digits.tflite --data $(DIGITS)/test.npz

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
