PYTHON ?= python3
VENV_PYTHON ?= python$(shell cat .python-version)
OUT ?= out/gpu
RUN ?= runs/bundled-gpu
BIN := .venv/bin
# A folder whose package `ptx` is a pytest plugin that executes Triton's PTX on a CPU.
EMULATOR ?= ../shared/tools
EMULATED = OMP_NUM_THREADS=1 PYTHONPATH=$(EMULATOR) $(BIN)/python -m pytest --quiet -p ptx.plugin

.PHONY: demo test gradcheck emulate emulate-models lint shipped torch-free bench rehearse gpu gpu-train

.venv/ready: pyproject.toml
	$(VENV_PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

demo: .venv/ready
	$(BIN)/python examples/demo.py

# A thread a worker: the tests' tensors are too small to share among more.
test: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet -n auto --maxprocesses 8 --dist worksteal

gradcheck: .venv/ready
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest --quiet -n auto --maxprocesses 8 tests/ops -k "gradcheck or derivative"

# Every op's values and gradients, as compiled for sm_86 and sm_90.
emulate: emulate-sm86 emulate-sm90

emulate-sm%: .venv/ready
	$(EMULATED) --ptx-arch $* --ptx-poison tests/ops -m emulated -k "not reference"

# Whole models on the real crops in FASTMSF_DATA, as compiled for sm_90.
emulate-models: .venv/ready
	$(EMULATED) --ptx-arch 90 tests/models/test_real_crops.py

lint: .venv/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p fastmsf

# The named models' ONNX files, from their checkpoints. int8 is kept only if it reads real crops as well.
shipped: .venv/ready
	$(BIN)/python -m fastmsf.export.shipped $(MODELS) $(if $(FASTMSF_DATA),--scored-on $(FASTMSF_DATA)/train)

# The install that docs/reading.md gives for servers, in an environment of its own.
torch-free:
	PYTHON=$(VENV_PYTHON) bash .ci/torch-free

bench: .venv/ready
	$(BIN)/python -m pytest bench

# `gpu` on a CPU, at the smallest sizes.
rehearse: .venv/ready
	rm -rf out/rehearsal
	$(BIN)/python -m bench.gpu --rehearse --out out/rehearsal

# These two need no install: they run from the tree, on a Python that has the dependencies.
gpu:
	$(PYTHON) -m bench.gpu --out $(OUT) $(STAGES)

gpu-train:
	$(PYTHON) -m fastmsf train --recipe recipes/bundled-gpu.toml --out $(RUN) --resume --pause-after-minutes 7 $(FLAGS)
	$(PYTHON) -c "import fastmsf, sys; fastmsf.load(sys.argv[1]).save(sys.argv[2], half=True)" \
		$(RUN)/last.safetensors $(OUT)/bundled-gpu.safetensors
