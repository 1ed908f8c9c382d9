# Each target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin
NATIVE := CMakeLists.txt pyproject.toml $(filter-out native/fuzz/% native/checks/%,$(wildcard native/*/*))

.PHONY: demo quick docs test lint benchmarks fuzz

demo: .venv/demo.done
	$(BIN)/python examples/demo.py $(CSV) $(LABEL)

quick: .venv/quick.done
	$(BIN)/pytest -n 2 --ignore tests/integrations -m 'not slow'

docs: .venv/docs.done
	$(BIN)/python docs/build_api.py
	$(BIN)/mkdocs build --strict

test: .venv/test.done
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/lint.done
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmarks: .venv/benchmarks.done
	$(BIN)/python -m benchmarks --publish

fuzz:
	native/fuzz/run 600

$(BIN)/python:
	$(PYTHON) -m venv .venv

# The editable install with one extra. WERROR=ON makes C++ warnings errors.
WERROR ?= OFF
.venv/%.done: $(NATIVE) | $(BIN)/python
	FEEDLINE_WERROR=$(WERROR) $(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
