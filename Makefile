PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# For `make test-gpu`: an environment that already has CUDA builds, and the backends that must run in it.
GPU_PYTHON ?= python3
GPU_BACKENDS ?= cuda

# Without cached bytecode, each of the tests' many processes would compile pytest's plugins again.
unexport PYTHONDONTWRITEBYTECODE
export OPENVINO_TELEMETRY_OPTOUT := 1
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-fast test-versions lint test-gpu example-minilm bench

# torch goes in first, alone: asked for by range, pip would fetch its newest build instead.
$(VENV)/.demo: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet torch==2.13.0
	$(BIN)/python -m pip install --quiet -c constraints.txt -e '.[torch,onnx,sklearn]'
	touch $@

$(VENV)/.dev: $(VENV)/.demo requirements-dev.txt
	$(BIN)/python -m pip install --quiet -c constraints.txt -r requirements-dev.txt
	touch $@

demo: $(VENV)/.demo
	@$(BIN)/python examples/demo.py

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	$(BIN)/python examples/demo.py --perfguard-require=jax
	$(BIN)/pytest -q -n 2 --dist loadfile -p no:benchmark --perfguard-require=numpy,torch,onnxruntime,jax

test-fast: $(VENV)/.dev
	$(BIN)/pytest -q -n 2 --dist loadfile -p no:benchmark --ignore=tests/e2e

test-versions:
	bash .ci/other-versions

test-gpu:
	PYTHONPATH=. $(GPU_PYTHON) -m pytest -p pytest_perfguard.plugin -p no:perfguard \
		tests/e2e/test_backend_contract.py examples --perfguard-require=$(GPU_BACKENDS)

example-minilm: $(VENV)/.dev
	$(BIN)/pytest examples/minilm.py

bench: $(VENV)/.dev
	for script in verdicts identical stalls ratios costs bundles diffs rounding varied layers revisions tuning startup; do $(BIN)/python benchmarks/$$script.py || exit 1; done
