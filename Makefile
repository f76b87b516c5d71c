# Each target sets up all that it needs in .venv, and none needs root.
# For another Python, remove .venv and name it: make test PYTHON=python3.13
PYTHON ?= python3
BIN := .venv/bin
# Compiling all of PyTorch's modules would take longer than importing the few that are used.
PIP := $(BIN)/python -m pip install --quiet --no-compile
FOR_TESTS := HALOTILE_CACHE_DIR=build/test-cache OPENBLAS_NUM_THREADS=1
# The extra that suits this machine's NVIDIA driver, if it has one. Release 580 brought CUDA 13.
DRIVER = $(firstword $(subst ., ,$(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader \
	2>/dev/null | grep '^[0-9]')))
GPU_EXTRA = $(if $(DRIVER),$(shell [ $(DRIVER) -ge 580 ] && echo '[cuda]' || echo '[cuda12]'))

SEED ?= 0
FIRST ?= 0
COUNT ?= 10000
# Of each family, under qemu, where a kernel takes over a second to compile.
CASES ?= 2

.PHONY: demo test test-cuda12 test-gpu lint bench fuzz qemu qemu-nehalem qemu-aarch64

demo: .venv/has-demo
	$(BIN)/python examples/demo.py

test: .venv/has-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 --dist worksteal

# Every kernel and the driver's code, with the oldest CUDA that the extra cuda12 allows.
test-cuda12: .venv-cuda12/has-cuda
	.venv-cuda12/bin/python -m pytest -q tests/cuda/test_kernels.py \
		tests/cuda/test_versions.py -k 'compiles or driver'

# On a machine with a GPU, in an environment that has the extra cuda, pytest-xdist, Hypothesis,
# ml_dtypes, and PyTorch, CuPy and JAX for that GPU: make test-gpu PYTHON=/its/python
test-gpu:
	PYTHONPATH=src:tests:$$PYTHONPATH $(PYTHON) -m gpu

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-dev
	$(BIN)/halotile bench

fuzz: .venv/has-dev
	$(FOR_TESTS) PYTHONPATH=tests $(BIN)/python -m fuzz --seed $(SEED) --first $(FIRST) --count $(COUNT)

# Other CPUs, emulated. It needs Debian on x86-64, with the package qemu-user.
qemu: .venv/has-dev
	$(MAKE) --jobs 2 --no-print-directory qemu-aarch64 qemu-nehalem

# The oldest CPU that NumPy's wheels run on. It has neither AVX nor float16 conversions.
qemu-nehalem: .venv/has-dev
	$(FOR_TESTS) OPENBLAS_CORETYPE=Nehalem PYTHONPATH=tests \
		qemu-x86_64 -cpu Nehalem $(BIN)/python -m platforms.sample sse2 $(CASES)

qemu-aarch64: build/aarch64/has-python
	$(FOR_TESTS) PYTHONPATH=src:tests:build/aarch64/site qemu-aarch64 -cpu cortex-a72 \
		-L build/aarch64 build/aarch64/usr/bin/python3 -m platforms.sample neon $(CASES)

build/aarch64/has-python: tests/platforms/fetch_aarch64.sh | .venv/has-pip
	$< $(BIN)/python build/aarch64
	touch $@

.venv/has-pip:
	$(PYTHON) -m venv .venv
	$(PIP) 'pip>=25.1'  # the first to know dependency groups
	touch $@

.venv/has-demo: .venv/has-pip pyproject.toml
	$(PIP) --editable '.$(GPU_EXTRA)' --group demo
	touch $@

# OpenVINO and ncnn come without their dependencies, which bring telemetry and a second OpenCV.
.venv/has-dev: .venv/has-pip pyproject.toml
	$(PIP) --editable '.[bench,cuda,dask]' --group dev
	$(PIP) --no-deps openvino ncnn
	touch $@

.venv-cuda12/has-cuda: pyproject.toml | .venv/has-pip
	$(PYTHON) -m venv --clear --without-pip .venv-cuda12
	$(BIN)/python -m pip --python .venv-cuda12/bin/python install --quiet \
		--editable '.[cuda12]' --group oldest-cuda
	touch $@
