PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint

demo: .venv/installed
	$(BIN)/jsas demo

test: .venv/installed-dev $(if $(filter Linux,$(shell uname)),.venv/gpu-compiler)
	$(BIN)/pytest -n 2 --dist=worksteal -q

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# uv installs the same packages as pip, several times faster.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -e .
	touch $@

.venv/installed-dev: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -e '.[dev]'
	touch $@

# XLA's GPU compiler runs without a GPU. It has its own folder, since JAX would complain of it at every start.
.venv/gpu-compiler: .venv/installed-dev
	rm -rf $@
	v=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)'); \
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $@ --no-deps \
	  jax-cuda12-plugin==$$v jax-cuda12-pjrt==$$v nvidia-cuda-nvcc-cu12 || { rm -rf $@; exit 1; }
