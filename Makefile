# Each target sets up what it needs in the virtual environment. `make help` lists them.
SHELL := bash
PYTHON ?= python3
VENV ?= .venv
BUILD ?= build

BIN := $(abspath $(VENV))/bin
STAMPS := $(VENV)/stamps
TEST_LIBRARIES := $(abspath $(VENV))/test-libraries
PIP_INSTALL := $(BIN)/python -m pip install --quiet --constraint requirements-dev.txt
CXX_FOLDERS := include src plugins tests/cpp tests/fuzz tests/simulator bench examples
CXX_FILES = $(shell find $(wildcard $(CXX_FOLDERS)) -name '*.cpp' -o -name '*.c' -o -name '*.h' \
              -o -name '*.cuh')
CONFIGURE = $(BIN)/cmake -S . -B $(BUILD) -G Ninja --log-level=WARNING -DFUSEE_DEVELOP=ON \
            -DPython_EXECUTABLE=$(BIN)/python -DCMAKE_PREFIX_PATH=$(TEST_LIBRARIES)/usr
PACKAGES = $(shell $(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')
JOBS ?= $(shell nproc)

export PATH := $(BIN):$(PATH)
# With paths relative to the checkout, ccache shares objects with the builds of `package-check`.
export CCACHE_BASEDIR := $(CURDIR)
export CCACHE_SLOPPINESS := pch_defines,time_macros

.PHONY: help demo build test test-cpp test-python bench lint tidy format package-check install-check clean \
        configure-tests bench-operators conformance zoo test-large
# The targets share one environment and one build folder; Ninja does the parallel work.
.NOTPARALLEL:
.PRECIOUS: $(STAMPS)/group-%

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 16

demo: $(STAMPS)/group-demo build ## compile a pretrained MiniLM, check it and time it
	$(BIN)/python examples/demo.py

build: $(STAMPS)/editable ## build the library and the Python extension
	$(CONFIGURE) -DFUSEE_TESTS=OFF
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	@$(BIN)/python -m compileall -q python # As pip does, or importing would take most of a small compile.

.PHONY: delegate
delegate: build $(STAMPS)/delegate ## build and install the ExecuTorch plug-in

test: test-cpp test-python ## run all the tests

test-cpp: $(STAMPS)/group-nvrtc configure-tests ## run the C++ tests; ARGS goes to GoogleTest
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	FUSEE_CUDA_PATH=$(PACKAGES) FUSEE_CACHE=$(CURDIR)/.cache/kernels \
	  $(BUILD)/fusee_tests --gtest_brief=1 $(ARGS)

test-python: $(STAMPS)/group-test delegate ## run the Python tests; ARGS goes to pytest
	$(BIN)/python -m pytest $(ARGS)

# ExecuTorch needs the PyTorch that it was built for, so its tests and pages are left out.
NEWEST = $(BUILD)/newest
.PHONY: test-newest
test-newest: build ## run the Python tests on the newest PyTorch; ARGS goes to pytest
	test -x $(NEWEST)/bin/pip || $(PYTHON) -m venv $(NEWEST)
	$(NEWEST)/bin/python -m pip install --quiet --upgrade pip
	$(NEWEST)/bin/python -m pip install --quiet --upgrade --group test
	$(NEWEST)/bin/python -m pip install --quiet --no-build-isolation -C wheel.cmake=false \
	  -C 'wheel.exclude=fusee' .
	PATH=$(abspath $(NEWEST))/bin:$$PATH PYTHONPATH=$(CURDIR)/python $(NEWEST)/bin/python -m pytest \
	  -k 'not executorch' --ignore tests/python/executorch $(ARGS)

test-large: $(STAMPS)/group-test build ## save and load past 4 GiB; needs 10 GB of memory
	$(BIN)/python -m pytest -m large tests/python/file $(ARGS)

.PHONY: soak
soak: $(STAMPS)/group-test build ## show that memory stays flat over a million calls
	$(BIN)/python -m bench.soak $(ARGS)

.PHONY: sanitize sanitize-quick
sanitize: $(STAMPS)/group-build ## run the C++ tests under ASan, UBSan and TSan; ARGS="address thread"
	scripts/get_test_libraries.sh $(TEST_LIBRARIES)
	JOBS=$(JOBS) CMAKE_PREFIX_PATH=$(TEST_LIBRARIES)/usr \
	  scripts/sanitize.sh $(BUILD) $(or $(ARGS),address thread)

sanitize-quick: configure-tests ## the same in two minutes, watching only the runtime and the readers
	JOBS=$(JOBS) scripts/sanitize.sh $(BUILD) quick

.PHONY: test-emulated
PROCESSORS ?= nehalem haswell aarch64
test-emulated: configure-tests ## run the C++ tests under qemu-user, on older x86 and on Arm
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	scripts/test_emulated.sh $(BUILD) $(PROCESSORS)

.PHONY: test-cuda-simulated test-cuda-quick
test-cuda-simulated: configure-tests ## run the C++ tests for CUDA on a simulated GPU
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	scripts/simulate_cuda.sh $(BUILD)/fusee_tests --gtest_brief=1 --gtest_filter='*Cuda*:*cuda*' $(ARGS)

CUDA_SAMPLE = Gpus/*:Seeds/Cuda*/0:Seeds/Cuda*/1:Backends/*cuda*-*_of_floats:*convert_from*
test-cuda-quick: ## a sample of the same, in half a minute
	$(MAKE) test-cuda-simulated ARGS="--gtest_filter='$(CUDA_SAMPLE)'"

# NVIDIA's wheels are large, so they go where `make clean` removes them.
CUDNN_PACKAGES = $(BUILD)/cudnn
.PHONY: test-cudnn-plans
test-cudnn-plans: configure-tests ## have the real cuDNN plan for a described H100, with no GPU
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --constraint requirements-dev.txt \
	  --group cudnn --target $(CUDNN_PACKAGES)
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)
	scripts/plan_cudnn.sh $(CUDNN_PACKAGES) $(BUILD)/fusee_tests --gtest_filter='*CudaCudnn*' $(ARGS)

.PHONY: gpu
gpu: ## build, test and measure on a GPU with the active Python; ARGS="build python"
	PYTHON=$(PYTHON) scripts/gpu.sh $(ARGS)

.PHONY: test-pretrained bench-generation
test-pretrained: $(STAMPS)/group-test build ## generate with pretrained models; downloads 1 GB
	$(BIN)/python -m pytest -m pretrained tests/python/generation $(ARGS)

bench-generation: $(STAMPS)/group-bench build ## time text generation beside its peers
	$(BIN)/python -m bench.generation $(ARGS)

BENCH_PROGRAMS = $(addprefix bench.,lengths gemm sharing throughput scaling precision generation trees delegate)
bench: $(STAMPS)/group-bench delegate ## run every benchmark, or with ARGS the main one; try ARGS=--help
	@status=0; for program in bench $(if $(ARGS),,$(BENCH_PROGRAMS)); do \
	  $(BIN)/python -m $$program $(ARGS) || status=1; echo; done; exit $$status

bench-operators: $(STAMPS)/group-test build ## time common operators beside eager; without ARGS, sweep all
	@status=0; for program in bench.operators $(if $(ARGS),,bench.sweep); do \
	  $(BIN)/python -m $$program $(ARGS) || status=1; echo; done; exit $$status

conformance: $(STAMPS)/group-test build ## run PyTorch's operator samples; try ARGS=--help
	$(BIN)/python -m conformance $(ARGS)

zoo: $(STAMPS)/group-test build ## compare transformers architectures with eager; ARGS="bert t5"
	$(BIN)/python -m zoo $(ARGS)

PROGRAMS ?= 5000
SEED ?= 1
.PHONY: fuzz
fuzz: $(STAMPS)/group-test build ## compare random programs with eager; PROGRAMS=5000 SEED=1
	FUSEE_PROGRAMS=$(PROGRAMS) FUSEE_PROGRAMS_SEED=$(SEED) \
	  $(BIN)/python -m pytest tests/python/test_random_programs.py $(ARGS)

FUZZ_SECONDS ?= 3600
.PHONY: fuzz-files
fuzz-files: $(STAMPS)/group-build ## run libFuzzer on files and IR text; FUZZ_SECONDS=3600 for each target
	JOBS=$(JOBS) scripts/fuzz_files.sh $(BUILD)-fuzz $(FUZZ_SECONDS) $(ARGS)

lint: $(STAMPS)/group-lint ## check the formatting, and run ruff and mypy
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/ruff format --check
	$(BIN)/ruff check
	$(BIN)/mypy

tidy: prepare-tidy run-tidy ## run clang-tidy, which takes minutes

# With its own copy of the commands, clang-tidy can run while other targets configure the build.
# The copy names no precompiled header, which is GCC's and would hide a missing #include.
.PHONY: prepare-tidy run-tidy
prepare-tidy: $(STAMPS)/group-lint delegate configure-tests
	mkdir -p $(BUILD)/tidy
	sed -E 's/ -fpch-preprocess//; s/ -Winvalid-pch//; s/ -include [^ ]*cmake_pch.hxx//' \
	  $(BUILD)/compile_commands.json > $(BUILD)/tidy/compile_commands.json

TIDY_SOURCES ?= .*
run-tidy:
	$(BIN)/clang-tidy -p $(BUILD)/executorch -quiet plugins/executorch/src/*.cpp
	@set -o pipefail; $(BIN)/run-clang-tidy.py -p $(BUILD)/tidy -j $(JOBS) -quiet -hide-progress \
	  -extra-arg=-Wno-unknown-warning-option -extra-arg=-Wno-ignored-optimization-argument \
	  '^$(CURDIR)/(?=src|tests|plugins/cuda)($(TIDY_SOURCES))$$' 2>&1 | sed '/Processing file/d; /^$$/d'

format: $(STAMPS)/group-lint ## format the sources
	@$(BIN)/clang-format -i $(CXX_FILES)
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

FROM ?= wheel sdist git
package-check: $(STAMPS)/group-package $(STAMPS)/group-executorch ## install outside the checkout; FROM="wheel sdist git"
	scripts/check_package.sh $(BIN)/python $(FROM)

install-check: $(STAMPS)/group-demo build ## `cmake --install`, then build and run the examples
	rm -rf $(BUILD)/installed
	$(BIN)/cmake --install $(BUILD) --prefix $(BUILD)/installed >/dev/null
	$(BIN)/python scripts/check_native.py $(BUILD)/installed/lib*/cmake/fusee

clean: ## remove what was built, but not the environment
	rm -rf $(BUILD) build-gpu dist python/fusee/*.so $(STAMPS)/delegate

# Builds what is configured and installs nothing, so it can run beside `make lint`.
.PHONY: compile
compile:
	$(BIN)/cmake --build $(BUILD) -j $(JOBS)

configure-tests: $(STAMPS)/editable
	scripts/get_test_libraries.sh $(TEST_LIBRARIES)
	$(CONFIGURE) -DFUSEE_TESTS=ON

$(STAMPS)/pip: requirements-dev.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	  "Fusee needs Python 3.11 or later. Name one with PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) pip
	@mkdir -p $(STAMPS) && touch $@

$(STAMPS)/group-%: $(STAMPS)/pip pyproject.toml
	$(PIP_INSTALL) --group $*
	@touch $@

$(STAMPS)/delegate: $(STAMPS)/group-executorch $(wildcard cmake/*) $(wildcard include/fusee/*) \
                    $(shell find plugins/executorch -type f ! -name '*.pyc')
	$(PIP_INSTALL) --no-build-isolation -C build-dir=$(abspath $(BUILD))/executorch ./plugins/executorch
	@touch $@

# pip installs only the metadata and entry points. The code, with the development build's extension,
# is found by a plain path, which unlike the hook of `pip install --editable` yields to PYTHONPATH.
$(STAMPS)/editable: $(STAMPS)/group-build
	$(PIP_INSTALL) --no-build-isolation -C wheel.cmake=false -C 'wheel.exclude=fusee' .
	echo $(CURDIR)/python > "$$($(BIN)/python -c \
	  'import sysconfig; print(sysconfig.get_path("purelib"))')/fusee.pth"
	@touch $@
