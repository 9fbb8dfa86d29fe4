PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
PINS ?= constraints.txt
PIP := $(BIN)/python -m pip install -q --no-compile
# PyTorch's own index of builds without CUDA. `make CPU_INDEX=` takes the usual build instead.
CPU_INDEX ?= $(if $(filter Linux,$(shell uname -s)),https://download.pytorch.org/whl/cpu)
# Where a pinned version has no wheel for this Python or platform, install what the package allows.
UNPINNED = { echo "The pinned versions do not install here; taking the newest." && $(PIP) -e "$(1)"; }

# pip compiles on one core, which is most of an install. Like pip, pass over files meant for a later Python.
define install
$(PIP) --only-binary :all: -c $(PINS) -e "$(1)" || $(UNPINNED)
$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib src || true
touch $@
endef

.PHONY: demo test test-lowest mypy pytest docs

demo: $(VENV)/has-package
	$(BIN)/fewbayes demo

test: $(VENV)/has-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --no-print-directory -j2 mypy pytest

# The tests with each dependency at its lower bound, in an environment of their own.
test-lowest: build/lowest.txt
	$(MAKE) --no-print-directory pytest VENV=build/lowest PINS=$< UNPINNED=false

mypy: $(VENV)/has-tests
	$(BIN)/mypy

pytest: $(VENV)/has-tests
	OMP_NUM_THREADS=1 $(BIN)/pytest -q -n auto --maxprocesses 4 --dist loadgroup

docs: $(VENV)/has-docs
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

build/lowest.txt: pyproject.toml
	mkdir -p build
	sed -n '/^dependencies/,/^test = /p' $< | grep -oE '[a-z][a-z0-9-]*>=[0-9.]+' | sed 's/>=/==/' >$@

# On Linux the usual build of PyTorch brings gigabytes of CUDA. Ask pip's own sources for one without, first.
$(VENV)/has-torch: TORCH = $(shell grep '^torch==' $(PINS))
$(VENV)/has-torch:
	$(PYTHON) -m venv $(VENV)
	[ -z "$(CPU_INDEX)" ] || $(PIP) --no-deps "$(TORCH)+cpu" 2>/dev/null \
	  || $(PIP) --no-deps --index-url $(CPU_INDEX) "$(TORCH)" || $(PIP) --no-deps --index-url $(CPU_INDEX) torch \
	  || echo "No build of PyTorch without CUDA was found; taking the usual one."
	touch $@

$(VENV)/has-package: pyproject.toml $(PINS) $(VENV)/has-torch
	$(call install,.)

$(VENV)/has-tests: pyproject.toml $(PINS) $(VENV)/has-torch
	$(call install,.[test])

$(VENV)/has-docs: pyproject.toml $(PINS) $(VENV)/has-torch
	$(call install,.[docs])
