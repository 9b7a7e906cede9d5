PYTHON ?= python3
CUDA ?= cuda13
BIN := .venv/bin

.PHONY: demo test test-slow lint gpu

demo: .venv/installed
	$(BIN)/jsas demo

# Optimising programs that run for only a moment costs more than it saves. `make test XLA_FLAGS=` does optimise.
test test-slow: export XLA_FLAGS = --xla_backend_optimization_level=0
test: .venv/installed-dev $(if $(filter Linux,$(shell uname)),.venv/gpu-compiler)
	$(BIN)/pytest -n 2 --dist=worksteal -q -m 'not slow'

test-slow: .venv/installed-dev
	$(BIN)/pytest -n 2 --dist=worksteal -q -m slow

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# On a machine with an NVIDIA card. JAX fails here if it finds none. For a driver older than 580, give CUDA=cuda.
gpu: export JAX_PLATFORMS = cuda,cpu
gpu: export XLA_PYTHON_CLIENT_PREALLOCATE = false
gpu: .venv/installed-$(CUDA) .venv/gpu-compiler
	$(BIN)/python experiments/card.py --tools=.venv/gpu-compiler
	$(BIN)/pytest -n 2 -q tests/test_imaging.py tests/sea/test_long_lines.py tests/kernels/test_gpu.py -k 'not compile and not collide'

# uv installs the same packages as pip, several times faster.
$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet uv

.venv/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -e .
	touch $@

.venv/installed-%: pyproject.toml | $(BIN)/uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python -e '.[dev,$*]'
	touch $@

# XLA's GPU compiler runs without a GPU. It has its own folder, since JAX would complain of it at every start.
.venv/gpu-compiler: .venv/installed-dev
	rm -rf $@
	v=$$($(BIN)/python -c 'import jaxlib; print(jaxlib.__version__)'); \
	$(BIN)/uv pip install --quiet --python $(BIN)/python --target $@ --no-deps \
	  jax-cuda13-plugin==$$v jax-cuda13-pjrt==$$v \
	  nvidia-cuda-nvcc nvidia-nvvm nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm || { rm -rf $@; exit 1; }
