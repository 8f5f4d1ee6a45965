PYTHON ?= python3
TORCH ?= torch==2.13.0
BIN := .venv/bin
READY := .venv/.ready

.PHONY: bench fuzz nightly demo test lint

$(READY): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet "$(TORCH)" --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/python examples/demo.py

test: $(READY)
	$(BIN)/python -m pytest -n 2 $(ARGS)

# The results already in REPORT, if any, are the baseline.
REPORT ?= build/nightly
nightly: $(READY)
	$(BIN)/python -m torchlib.testing $(if $(findstring --mode,$(ARGS)),,--mode static dynamic extreme) \
		--report $(REPORT) $(addprefix --baseline ,$(wildcard $(REPORT)/results.json)) --fail-on regression $(ARGS)
	$(if $(ARGS),,$(MAKE) fuzz)

# Other programs each day. A failure prints its seed.
fuzz: $(READY)
	$(BIN)/python -m torchlib.testing.fuzzing --seed $$(date +%Y%m%d)00000 --count 20000 $(ARGS)

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
