# Short names for common jobs; `make help` lists them. CMake does the building.

BUILD ?= build
WERROR ?= OFF
# ON: a test that lacks MPI or torch fails instead of skipping, and torch is installed.
REQUIRE_ALL ?= OFF
# Name an environment that already has the packages of requirements/, and none is made or changed.
VENV ?= .venv
# Likewise, for `make test-applications`.
APPLICATIONS_VENV ?= .venv-applications
FUZZERS ?= onnx npy target passes sharding gguf safetensors
FUZZ_SECONDS ?= 600

PYTHON := $(abspath $(VENV))/bin/python
JOBS := $(shell nproc)
INSTALL := scripts/install-packages.sh
CONFIGURE := cmake -S . -G Ninja --log-level=WARNING -DDOUGONG_WERROR=$(WERROR) \
             -DDOUGONG_REQUIRE_ALL=$(REQUIRE_ALL)
CTEST := ctest --output-on-failure --no-tests=error -j $(JOBS) --test-dir
PYTEST := $(PYTHON) -m pytest -q --numprocesses logical --maxprocesses 8 --dist worksteal
# Packed layouts differ between instruction sets, so these also run on AVX2 where it is not the best.
BEATS_AVX2 = $(shell grep -Eow -m1 'avx512vl|avx_vnni' /proc/cpuinfo)
PACKING_TESTS := $(addprefix tests/python/,models passes onnx/test_onnx_write.py \
                   ops/test_matmul.py ops/test_windows.py ops/test_grouped.py \
                   ops/test_quantised_operators.py)
C_FILES = $(shell find acl bench cli examples include ort python src tests tools -name '*.[ch]')
# These are built against the installed package, so the build folder does not list them.
CXX_FILES = $(shell find examples tests -name '*.cpp')

export PYTHONPATH := $(abspath $(BUILD))/python
export DOUGONG_REQUIRE_ALL := $(REQUIRE_ALL)
export ORT_DISABLE_TELEMETRY := 1
export HF_HUB_DISABLE_TELEMETRY := 1

# The steps share build folders and apt's lock. Ninja and CTest use every core themselves.
.NOTPARALLEL:
.PHONY: all demo test test-c test-sanitized test-python test-neon test-threads test-packages \
        test-models test-applications lint format bench fuzz docs fixtures clean help \
        configure-all build-all

all: ## Build the library and the command line
	@$(INSTALL) build
	$(CONFIGURE) -B $(BUILD)
	cmake --build $(BUILD) --target dougong_cli

demo: all ## Compile and run a small mixture-of-experts transformer that sorts digits
	$(BUILD)/dougong explain examples/sorter.onnx
	@echo; echo 'The model is given the digits 3 1 4 1 5 9 2 6 to sort.'
	$(BUILD)/dougong run examples/sorter.onnx -i digits=examples/digits.npy
	@echo
	$(BUILD)/dougong bench examples/sorter.onnx -i digits=examples/digits.npy

test: test-c test-sanitized test-python ## Run the C tests, plain and sanitized, and the Python tests

test-c: build-all
	$(CTEST) $(BUILD)
	@cmake --build $(BUILD) --target covered_isas -- --quiet

test-sanitized:
	@$(INSTALL) build test
	$(CONFIGURE) -B $(BUILD)/sanitized -DDOUGONG_SANITIZE=address,undefined
	cmake --build $(BUILD)/sanitized
	$(CTEST) $(BUILD)/sanitized

test-python: build-all packages-$(if $(filter ON,$(REQUIRE_ALL)),ci,test)
	@$(INSTALL) pictures
	$(PYTEST)
	$(if $(BEATS_AVX2),DOUGONG_ISA=avx2 $(PYTEST) $(PACKING_TESTS))

test-threads: ## Run concurrent sessions under ThreadSanitizer
	@$(INSTALL) build test
	$(CONFIGURE) -B $(BUILD)/threads -DDOUGONG_SANITIZE=thread -DDOUGONG_SCALAR_ONLY=ON
	cmake --build $(BUILD)/threads --target test_pool test_threads
	$(CTEST) $(BUILD)/threads -R '^test_(pool|threads)$$'

test-packages: build-all packages-wheel ## Install from a wheel and from a git URL, and try both (downloads SmolLM2)
	@$(INSTALL) git
	$(PYTHON) -m pytest -q -m packages tests/python/project/test_packages.py

ifeq ($(shell uname -m),aarch64)
test-neon: build-all
	$(CTEST) $(BUILD) -L kernels
else
ARM64_ROOT := $(abspath $(BUILD))/arm64-root
test-neon: ## Run the kernels' tests on NEON, under QEMU if this is not an Arm machine
	@$(INSTALL) build cross
	@test -d $(ARM64_ROOT) || scripts/fetch-arm64-cmocka.sh $(ARM64_ROOT)
	PKG_CONFIG_SYSROOT_DIR=$(ARM64_ROOT) \
	PKG_CONFIG_LIBDIR=$(ARM64_ROOT)/usr/lib/aarch64-linux-gnu/pkgconfig \
	$(CONFIGURE) -B $(BUILD)/neon -DDOUGONG_KERNELS_ONLY=ON \
	    -DCMAKE_TOOLCHAIN_FILE=scripts/aarch64-toolchain.cmake
	cmake --build $(BUILD)/neon
	$(CTEST) $(BUILD)/neon
	@cmake --build $(BUILD)/neon --target covered_isas -- --quiet
endif

test-models: build-all packages-bench ## Check full-size models against ONNX Runtime (downloads 1.7 GB)
	$(PYTHON) examples/embed_sentences.py --check
	$(PYTHON) -m pytest -q -m full_size

test-applications: build-all $(filter .venv-applications/%,$(APPLICATIONS_VENV)/installed) ## Run applications from PyPI here and on ONNX Runtime (downloads torch and models)
	$(APPLICATIONS_VENV)/bin/python -m pytest -q tests/applications $(ARGS)

# With so many features, the entropic schedule would take nine tenths of the time.
FUZZ := $(abspath $(BUILD))/fuzz
fuzz: build-all packages-ci ## Fuzz each reader in FUZZERS for FUZZ_SECONDS
	@$(INSTALL) fuzz
	$(CONFIGURE) -B $(FUZZ) -DCMAKE_C_COMPILER=clang \
	    -DDOUGONG_SANITIZE=address,undefined,fuzzer-no-link
	cmake --build $(FUZZ) --target $(FUZZERS:%=fuzz_%)
	PYTHONPATH=$(PYTHONPATH):tests/python $(PYTHON) tests/fuzz/seeds.py $(FUZZ)/corpus
	cd $(FUZZ)/corpus && for name in $(FUZZERS); do \
	    ../tests/fuzz/fuzz_$$name $$name -max_total_time=$(FUZZ_SECONDS) -timeout=60 \
	        -entropic=0 -artifact_prefix=$$name- -print_final_stats=1 || exit; \
	done

bench: build-all packages-bench ## Race llama.cpp, ONNX Runtime and OpenVINO; ARGS=--help shows the choices
	$(PYTHON) -m bench $(ARGS)

docs: configure-all ## Generate the passes' guides and the table of operators again
	@$(INSTALL) pictures
	cmake --build $(BUILD) --target generate_docs
	python3 tools/update_docs.py $(BUILD)/tools/generate_docs docs/reference
	cd tools && python3 -B -m aclnn_table.operators > ../src/target/operator_dtypes.h
	cd tools && python3 -B -m aclnn_table.manual > ../docs/ascend/aclnn-apis.md

fixtures: build-all packages-bench ## Export the tests' and the demo's models again
	PYTHONPATH=$(PYTHONPATH):tests/python $(PYTHON) -m tests.fixtures.regenerate
	$(PYTHON) -m examples.train_sorter

lint: configure-all packages-lint ## Check format, clang-tidy, ruff and mypy
	@$(INSTALL) lint
	@clang-format --dry-run --Werror $(C_FILES) $(CXX_FILES)
	$(PYTHON) -m ruff format --check
	$(PYTHON) -m ruff check
	$(PYTHON) -m mypy
	cmake --build $(BUILD) --target acl/generated/table.c
	run-clang-tidy -quiet -j $(JOBS) -p $(BUILD) >$(BUILD)/clang-tidy.log 2>&1 || \
	    { grep -A2 'error: ' $(BUILD)/clang-tidy.log; false; }
	@printf '%s\n' $(CXX_FILES) | xargs -P $(JOBS) -I{} clang-tidy --quiet {} -- -Iacl/include \
	    -isystem $(BUILD)/acl/generated/include -isystem $(BUILD)/acl/generated/include/aclnnop \
	    2>>$(BUILD)/clang-tidy.log

format: packages-lint ## Format the C and Python sources
	@$(INSTALL) lint
	@clang-format -i $(C_FILES) $(CXX_FILES)
	$(PYTHON) -m ruff format

clean: ## Remove the build folder
	rm -rf $(BUILD)

help: ## List these targets
	@awk -F':.*## ' 'NF == 2 && /^[a-z]/ { printf "%-18s %s\n", $$1, $$2 }' Makefile

# With the packages that make CMake add the tests and the Python package.
configure-all:
	@$(INSTALL) build test python
	$(CONFIGURE) -B $(BUILD)

build-all: configure-all
	cmake --build $(BUILD)

# packages-NAME puts the packages of requirements/NAME.txt in the environment.
ifeq ($(VENV),.venv)
packages-%: .venv/%.installed ;
else
packages-%: ;
endif

# llama-cpp-python is compiled as it is installed, and must suit this processor to be a fair peer.
.venv/bench.installed: export CMAKE_ARGS := -DGGML_NATIVE=ON -DLLAVA_BUILD=OFF

.PRECIOUS: .venv/%.installed
.venv/%.installed: $(wildcard requirements/*.txt)
	@$(INSTALL) python
	@echo "Installing requirements/$*.txt into .venv"
	python3 -m venv .venv
	$(PYTHON) -m pip install --quiet --disable-pip-version-check -r requirements/$*.txt
	touch $@

# The applications need other versions of some packages, so they have an environment of their own.
.venv-applications/installed: $(wildcard requirements/applications*.txt)
	@$(INSTALL) python
	python3 -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet -r requirements/applications.txt
	$(@D)/bin/python -m pip install --quiet --no-deps -r requirements/applications-alone.txt
	touch $@
