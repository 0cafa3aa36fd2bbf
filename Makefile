# `make demo` and `make test` work on a fresh Debian or Ubuntu machine: they install what is missing.

BUILD := build/release
BIN := $(CURDIR)/.venv/bin
PYTHON = $(WITH_CUDA) PYTHONPATH=$(CURDIR)/$(BUILD)/package $(BIN)/python
CXX_FILES = $(shell find include src python tests examples benchmarks -name '*.cc' -o -name '*.c' -o -name '*.h' -o -name '*.cuh')

# NVIDIA's libraries, where `make setup` had to take them from wheels.
CUDA_WHEELS = $(wildcard $(CURDIR)/.venv/lib/*/site-packages/nvidia/cu*/lib)
WITH_CUDA = $(if $(CUDA_WHEELS),ONNXFUSE_CUDA_PATH=$(subst $() ,:,$(CUDA_WHEELS)))

.PHONY: demo setup build wheel test test-arm test-huge test-optional plans sanitize fuzz lint format clean

demo: build
	$(WITH_CUDA) $(BUILD)/package/onnxfuse/bin/onnxfuse run examples/demo/model.onnx \
	  --input examples/demo/tokens.npy --expect examples/demo/probabilities.npy

setup: .venv/ready

.venv/ready: scripts/setup.sh scripts/requirements.txt
	scripts/setup.sh
	touch $@

build: setup
	cmake -B $(BUILD) -G Ninja --log-level=NOTICE -DPython_EXECUTABLE=$(BIN)/python \
	  -DONNXFUSE_PYTHON=ON -DONNXFUSE_TESTS=ON
	cmake --build $(BUILD) --parallel $(shell nproc)

wheel: setup
	rm -rf dist
	scripts/build_wheel.sh x86_64
	scripts/build_wheel.sh aarch64

test: build
	$(WITH_CUDA) ctest --test-dir $(BUILD) --output-on-failure --parallel $(shell nproc)
	$(PYTHON) -m pytest -q -n auto

test-arm: setup
	scripts/test_arm.sh

test-huge: build
	$(PYTHON) -m pytest -q -m huge
	$(WITH_CUDA) $(BUILD)/package/onnxfuse/bin/unit_tests --gtest_also_run_disabled_tests \
	  --gtest_filter='*MillionRequests'

test-optional: build wheel
	scripts/install_packages.sh chromium espeak-ng git
	$(BIN)/pip install --quiet --disable-pip-version-check -r scripts/requirements-optional.txt
	scripts/install_optimum.sh
	$(PYTHON) -m pytest -q tests/optional

plans: build
	cd tests && $(PYTHON) -m plans

sanitize: setup
	scripts/sanitize.sh

fuzz: setup
	scripts/sanitize.sh fuzz npy -max_total_time=300
	scripts/sanitize.sh fuzz model -max_total_time=3600

lint: build
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy
	$(BIN)/python scripts/check_layers.py
	$(BIN)/python scripts/tidy.py $(BUILD) $(BIN)/clang-tidy

format: setup
	$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only --quiet
	$(BIN)/ruff format --quiet

clean:
	rm -rf build dist
