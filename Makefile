# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
NATIVE := $(shell find csrc -type f)

.PHONY: run test soak sanitize installs architectures bench lint emulator

run: .venv/installed
	$(BIN)/python -m torch_fastlinalg

test: emulator
	$(BIN)/python -m pytest -n 2 $(ARGS)

soak: .venv/installed
	$(BIN)/python tests/soak.py $(ARGS)

sanitize: .venv/installed
	$(BIN)/python tests/sanitize.py $(ARGS)

installs:
	tests/check_installs.sh

architectures: | $(BIN)/python
	TORCH_CUDA_ARCH_LIST="8.0;8.6;8.9;9.0;10.0;12.0" SKBUILD_CMAKE_DEFINE=FASTLINALG_WERROR=ON \
	  $(BIN)/pip wheel --no-deps --wheel-dir build/architectures .

bench: .venv/installed
	$(BIN)/python -m torch_fastlinalg.bench $(ARGS)

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(NATIVE) $(wildcard tests/emulator/*.*h tests/emulator/*.cpp)

emulator: .venv/installed
	$(BIN)/cmake -S tests/emulator -B build/emulator -G Ninja -DPython_EXECUTABLE=$(BIN)/python
	$(BIN)/cmake --build build/emulator

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml CMakeLists.txt $(NATIVE) | $(BIN)/python
	$(BIN)/pip install --editable ".[test,lint]"
	touch $@
