PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# For `make test-gpu`: an environment that already has CUDA builds, and the backends that must run in it.
GPU_PYTHON ?= python3
GPU_BACKENDS ?= cupy,torch-cuda,jax
# A folder of wheels, for a machine that reaches no index.
GPU_WHEELS ?=
# For `make test`: an expression of markers, as pytest's -m takes it.
MARKED ?=

# Without cached bytecode, each of the tests' many processes would compile pytest's plugins again.
unexport PYTHONDONTWRITEBYTECODE
export OPENVINO_TELEMETRY_OPTOUT := 1
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-fast test-versions test-windows test-floors test-gpu test-onnx-nodes test-models lint bench

# torch goes in first, alone: asked for by range, pip would fetch its newest build instead.
$(VENV)/.demo: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --no-compile torch==2.13.0
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -e '.[torch,onnx,sklearn]' pandas polars pyarrow
	touch $@

# Triton and some plugins change every run that finds them, so they lie apart, and only their own tests put them on the path.
$(VENV)/.dev: $(VENV)/.demo requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt -r requirements-dev.txt
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt --no-deps --upgrade --target $(VENV)/plugins pytest-codspeed pytest-randomly
	$(BIN)/python -m pip install --quiet --no-compile -c constraints.txt --no-deps --upgrade --target $(VENV)/triton/site-packages "triton; sys_platform == 'linux'"
	touch $@

demo: $(VENV)/.demo
	@$(BIN)/python examples/demo.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	bash .ci/programs
	$(BIN)/python examples/demo.py --perfguard-require=jax
	$(BIN)/pytest -q -n 2 --dist loadfile -p no:benchmark -m '$(MARKED)' --perfguard-require=numpy,torch,onnxruntime,jax,openvino

test-fast: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile -p no:benchmark --ignore=tests/e2e

test-versions:
	bash .ci/other-versions oldest
	bash .ci/other-versions newest

test-windows:
	bash .ci/windows

test-floors:
	bash .ci/floors

test-gpu:
	GPU_PYTHON="$(GPU_PYTHON)" GPU_BACKENDS="$(GPU_BACKENDS)" GPU_WHEELS="$(GPU_WHEELS)" bash .ci/gpu

test-onnx-nodes: $(VENV)/.dev
	ALL_NODE_CASES=1 $(BIN)/pytest -q -s tests/e2e/test_node_cases.py

test-models: $(VENV)/.dev
	$(BIN)/pytest examples/minilm.py examples/decoders.py examples/many_cases.py --perfguard-require=onnxruntime,openvino
	$(BIN)/pytest tests/e2e/downloading_tutorial.py

bench: $(VENV)/.dev
	for script in verdicts identical stalls children loops ratios costs bundles recordings diffs rounding varied fresh outside layers revisions tuning startup; do $(BIN)/python benchmarks/$$script.py || exit 1; done
