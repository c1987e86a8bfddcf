PYTHON ?= python3
VENV ?= .venv
BENCH ?= predict pipelines commands crf network training sampling arst live archive editor
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

.PHONY: install demo test lint bench

install: $(VENV)/.installed

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 15) else \
		"surgphase needs Python 3.15 or later. Name one, as in: make PYTHON=python3.15")'
	test -x "$(BIN)/pip" || $(PYTHON) -m venv "$(VENV)"
	"$(BIN)/pip" install --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: install
	"$(BIN)/surgphase" demo demo

# Two files at a time. Threads that spin while they wait would starve the other process.
test: install
	OMP_WAIT_POLICY=passive "$(BIN)/pytest" --numprocesses 2 --dist loadfile

# Only the checks of the editor's front end need Node.
node_modules/.package-lock.json: package-lock.json
	npm ci --ignore-scripts

lint: install node_modules/.package-lock.json
	npm run --silent lint
	"$(BIN)/ruff" check
	"$(BIN)/ruff" format --check
	"$(BIN)/mypy" --strict
	"$(BIN)/lint-imports"

# A missed target fails the run, after the rest have been measured.
bench: install
	@status=0; for name in $(BENCH); do \
		echo "== $$name"; "$(BIN)/python" "benchmarks/$$name.py" || status=1; \
	done; exit $$status
