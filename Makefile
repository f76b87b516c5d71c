# `make demo` and `make test` set up all that they need, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint bench

demo: .venv/has-demo
	$(BIN)/python examples/demo.py

test: .venv/has-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-dev
	$(BIN)/halotile bench

.venv/has-pip:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'  # the first to know dependency groups
	touch $@

.venv/has-demo: .venv/has-pip pyproject.toml
	$(PIP) --editable . --group demo
	touch $@

# OpenVINO and ncnn come without their dependencies, which bring telemetry and a second OpenCV.
.venv/has-dev: .venv/has-pip pyproject.toml
	$(PIP) --editable '.[bench,cuda,dask]' --group dev
	$(PIP) --no-deps openvino ncnn
	touch $@
