# Every target sets up the virtual environment first, with the newest supported Python that it finds. Choose another with
# PYTHON=python3.13, and install given versions of libraries with PINS=.ci/colab.txt; give each choice its own VENV.
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check $(PINS:%=--requirement %) --editable
WORKERS ?= auto
PYTEST := $(BIN)/pytest --numprocesses $(WORKERS) --maxprocesses 8 --dist worksteal
# Pinned libraries bring their own NVRTC.
CUDA_TOOLS := $(if $(PINS),,$(VENV)/.installed-cuda-tools)

# Compiling fragments the heap, until glibc's malloc takes a quarter of the tests' time. JEMALLOC=path avoids that.
PYTEST := $(JEMALLOC:%=MALLOC_CONF=thp:always LD_PRELOAD=%) $(PYTEST)

.PHONY: demo test test-cuda test-slow conformance examples notebooks lint docs replicate benchmark
.NOTPARALLEL:

demo: $(VENV)/.installed
	$(BIN)/jaxbandits run asynchronous --runs 64

test: $(VENV)/.installed-dev $(CUDA_TOOLS)
	$(PYTEST) $(TESTS)

test-cuda: $(VENV)/.installed-dev $(CUDA_TOOLS)
	$(PYTEST) -m 'slow or not slow' tests/cuda

test-slow: $(VENV)/.installed-dev $(CUDA_TOOLS)
	$(PYTEST) -m slow -rP $(TESTS)

conformance: $(VENV)/.installed-dev
	$(PYTEST) -m conformance tests/conformance

examples: $(VENV)/.installed-dev
	$(PYTEST) -m example tests/test_notebooks.py tests/test_docs.py

notebooks: $(VENV)/.installed-dev
	$(BIN)/python -m scripts.notebooks $(NOTEBOOKS)

lint: $(VENV)/.installed-dev $(VENV)/.installed-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-tools
	PATH="$(abspath $(BIN)):$$PATH" NO_MKDOCS_2_WARNING=1 mkdocs build

replicate: $(VENV)/.installed
	$(BIN)/python -m scripts.replicate $(PAPERS)

benchmark: $(VENV)/.installed-dev $(CUDA_TOOLS)
	$(BIN)/python -m scripts.benchmark $(PARTS)

$(BIN)/python:
	@python=$$(scripts/find_python.sh $(PYTHON)) && echo "$$python -m venv $(VENV)" && "$$python" -m venv $(VENV)

# The `cuda` extra is small, and lets `make demo` use the fast backend once JAX has a GPU.
$(VENV)/.installed: pyproject.toml $(PINS) | $(BIN)/python
	@scripts/find_python.sh $(BIN)/python >/dev/null
	$(INSTALL) '.[cuda]'
	@touch $@

$(VENV)/.installed-%: pyproject.toml $(PINS) | $(BIN)/python
	@scripts/find_python.sh $(BIN)/python >/dev/null
	$(INSTALL) '.[cuda,$*]'
	@touch $@ $(VENV)/.installed
