# Everything is installed into .venv. To use an environment that has tkc already: make test VENV=path

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin

# An environment that someone else made is left as it is.
ifeq ($(VENV),.venv)
INSTALLED = .venv/installed
INSTALLED_FOR_DEVELOPMENT = .venv/installed-for-development
endif

.PHONY: demo test report calibrate fuzz same-ptx lint clean

demo: $(INSTALLED)
	$(BIN)/tkc compile examples/matmul.tk --kernel matmul -D T=f16 -o build
	$(BIN)/python examples/demo.py build/matmul.yaml

test: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python -m pytest -n auto $(PYTEST_FLAGS)

# On a machine with a GPU: the tests and benchmarks there, and a report to send back.
report: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python tests/report.py $(REPORT_FLAGS)

# The simulator against Triton's and CUTLASS's code for Blackwell. It needs nvcc.
calibrate: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps \
	    triton==3.6.0 nvidia-cutlass==4.2.0.0
	$(BIN)/python -m pytest --full tests/simulator/test_calibration.py $(PYTEST_FLAGS)

FUZZ_FLAGS ?= --seeds 0:5000 -j $(shell nproc)

fuzz: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python tests/fuzz/run.py --sm 80 --shrink $(FUZZ_FLAGS)
	$(BIN)/python tests/fuzz/run.py --sm 90 --shrink $(FUZZ_FLAGS)
	$(BIN)/python tests/fuzz/run.py --sm 90,90,80 --schedules --shrink $(FUZZ_FLAGS)
	$(BIN)/python tests/fuzz/run.py --sm 90 --clusters --shrink $(FUZZ_FLAGS)
	$(BIN)/python tests/fuzz/run.py --sm 100a,100a,103a,120 --sums --shuffle 0 --shrink $(FUZZ_FLAGS)
	$(BIN)/python tests/fuzz/run.py --sm 80,90 --dense $(FUZZ_FLAGS)
	$(BIN)/python tests/fuzz/layouts.py 0 2000

BASE ?= main

same-ptx: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/python tests/same_ptx.py -j $(shell nproc) $(BASE)

lint: $(INSTALLED_FOR_DEVELOPMENT)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/tkc fmt --check tkc examples benchmarks
	$(BIN)/mypy
	$(BIN)/lint-imports

clean:
	rm -rf .venv build dist *.egg-info

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable .
	touch $@

.venv/installed-for-development: .venv/installed
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[dev,amd,intel]'
	touch $@
