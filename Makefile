# Every target sets up what it needs: the compilers in build/tools, and the rest in .venv.
PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
TOOLS := $(CURDIR)/build/tools/bin
export PATH := $(BIN):$(PATH)
NATIVE := $(shell find csrc -type f)
SOURCES := $(NATIVE) $(shell find cmake torch_fastlinalg -type f -not -name '*.pyc')
BUILD ?= build
OLDEST_AND_NEWEST := 2.11 2.16

.PHONY: run test torches soak sanitize wheel installs architectures bench sweep tables lint emulator

run: .venv/installed
	$(BIN)/python -m torch_fastlinalg

test: emulator
	$(BIN)/python -m pytest -n 2 $(ARGS)

torches: emulator
	set -e; for version in $(OLDEST_AND_NEWEST); do \
	  venv=build/torch-$$version; $(PYTHON) -m venv $$venv; \
	  $$venv/bin/pip install --quiet "torch==$$version.*" "$$(echo $(BUILD)/wheel/*.whl)[test]"; \
	  $$venv/bin/pip install --quiet --force-reinstall --no-deps $(BUILD)/wheel/*.whl; \
	  $$venv/bin/python -m pytest -n 2 $(ARGS); \
	done

soak: .venv/installed
	$(BIN)/python tests/soak.py $(ARGS)

sanitize: .venv/installed
	$(BIN)/python tests/sanitize.py $(ARGS)

wheel: $(BUILD)/wheel/built
	PATH="$(TOOLS):$$PATH" auditwheel repair --strip --exclude libgomp.so.1 --wheel-dir dist $(BUILD)/wheel/*.whl

installs: wheel
	tests/check_installs.sh

architectures: build/tools/installed
	PATH="$(TOOLS):$$PATH" TORCH_CUDA_ARCH_LIST="8.0;8.6;9.0;10.0;12.0" python -m build --wheel \
	  --no-isolation --outdir build/architectures -Ccmake.define.FASTLINALG_WERROR=ON

bench: .venv/installed
	$(BIN)/python -m benchmarks $(ARGS)

sweep: .venv/installed
	$(BIN)/python -m benchmarks.override benchmarks/results/override.csv $(ARGS)

tables: .venv/installed
	$(BIN)/python -m benchmarks.tables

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

# Apart from .venv, because torch brings other releases of NVIDIA's wheels.
build/tools/installed: pyproject.toml
	$(PYTHON) -m venv build/tools
	$(TOOLS)/pip install --quiet build auditwheel patchelf "cmake>=3.26"
	$(TOOLS)/python -c "import build; print(*build.ProjectBuilder('.').build_system_requires, sep='\n')" \
	  | $(TOOLS)/pip install --quiet --requirement /dev/stdin
	touch $@

# Only what has changed is compiled again.
$(BUILD)/wheel/built: CMakeLists.txt $(SOURCES) build/tools/installed
	rm -rf $(BUILD)/wheel
	PATH="$(TOOLS):$$PATH" python -m build --wheel --no-isolation --outdir $(BUILD)/wheel -Cbuild-dir=$(BUILD)/cmake
	touch $@

.venv/installed: $(BUILD)/wheel/built | $(BIN)/python
	$(BIN)/pip install --quiet "$$(echo $(BUILD)/wheel/*.whl)[test,lint]"
	$(BIN)/pip install --quiet --force-reinstall --no-deps $(BUILD)/wheel/*.whl
	touch $@
