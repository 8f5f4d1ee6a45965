PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
READY := .venv/.ready
OLDEST := .venv/oldest-onnxruntime
WEB := .venv/onnxruntime-web
VISION := .venv/vision

.PHONY: libraries test-vision bench fuzz nightly portability demo test lint

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@

$(OLDEST): | $(READY)
	$(BIN)/pip install --quiet --no-deps --target $@ onnxruntime==1.22.0

$(WEB): | $(READY)
	npm install --silent --ignore-scripts --prefix $@ onnxruntime-web

# torchvision needs a torch of its own.
$(VISION): pyproject.toml
	$(PYTHON) -m venv $@
	$@/bin/pip install --quiet torch==2.14.1 torchvision==0.29.1 timm "transformers>=5" pytest --editable ".[cpu,testing]"
	touch $@

test-vision: $(VISION)
	$(VISION)/bin/python -m pytest tests/ops/test_detection.py tests/models/test_libraries.py $(ARGS)

libraries: $(VISION)
	$(VISION)/bin/python -m torchlib.testing.libraries -j 2 --least 0.95 $(ARGS)

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY) $(OLDEST)
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The results already in REPORT, if any, are the baseline.
REPORT ?= build/nightly
nightly: $(READY)
	$(BIN)/python -m torchlib.testing $(if $(findstring --mode,$(ARGS)),,--mode static dynamic extreme) \
		--report $(REPORT) $(addprefix --baseline ,$(wildcard $(REPORT)/results.json)) --fail-on regression $(ARGS)
	$(if $(ARGS),,$(MAKE) fuzz portability libraries)

# Other programs each day. A failure prints its seed.
fuzz: $(READY)
	$(BIN)/python -m torchlib.testing.fuzzing --seed $$(date +%Y%m%d)00000 --count 20000 $(ARGS)

portability: $(READY) $(OLDEST) $(WEB)
	$(BIN)/python -m tests.portability $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
