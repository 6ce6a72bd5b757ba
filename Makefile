PYTHON ?= python3
EXTRAS ?= test
BIN := .venv/bin
INSTALLED := .venv/installed-$(EXTRAS)
KERAS_RELEASES := 3.3.3 3.6.0 3.10.0 3.13.0
DIGITS := examples/digits

# Each command that a test starts would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint

demo: $(INSTALLED)
	$(BIN)/tensorferry convert $(DIGITS)/digits.keras build/digits.tflite --quantize int8 --calibration $(DIGITS)/calibration.npy
	$(BIN)/tensorferry evaluate $(DIGITS)/digits.keras build/digits.tflite --data $(DIGITS)/test.npz

test: $(INSTALLED) $(if $(findstring judges,$(EXTRAS)),$(KERAS_RELEASES:%=.venv/keras-releases/%))
	$(BIN)/pytest -q -n auto $(if $(ALL_CASES),--all-cases)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/keras-releases/%: | $(INSTALLED)
	$(BIN)/pip install --quiet --no-deps --target $@ keras==$*

$(INSTALLED): pyproject.toml
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	touch $@
