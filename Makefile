PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
LOWEST ?= $(VENV)/lowest
# vLLM starts in about half the time with its bytecode compiled.
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode -c constraints.txt
# The tests start hundreds of processes, each of which would compile the source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: chromium soak soak-mock test test-fast test-full test-lowest lint bench bench-bugs bench-emulator constraints dashboards

soak: $(VENV)/.vllm
	$(BIN)/vllm-chaos soak smoke --standin $(ARGS)

soak-mock: $(VENV)/.base
	$(BIN)/vllm-chaos soak smoke $(ARGS) -- $(BIN)/vllm-chaos mock --port {port}

# Four workers on two cores: one has real vLLM, and most whole runs spend their time waiting.
test: $(VENV)/.vllm $(BIN)/promtool $(VENV)/validators chromium lint
	$(BIN)/pytest -n 4 --dist loadgroup -m "not full"

test-fast: lint
	$(BIN)/pytest -n 2 -m "not vllm and not slow and not full"

test-full: $(VENV)/.nixl $(BIN)/promtool $(VENV)/validators chromium lint
	$(BIN)/pytest -n 3 --dist loadgroup

# The oldest release that pyproject.toml allows of each dependency, in an environment of its own.
test-lowest: | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python $(LOWEST)
	$(BIN)/uv pip compile --quiet --python $(LOWEST) --resolution lowest-direct \
		--extra mcp --extra gpu pyproject.toml >$(LOWEST)/pins.txt
	$(BIN)/uv pip install --quiet --python $(LOWEST) -c $(LOWEST)/pins.txt -e '.[dev]'
	$(LOWEST)/bin/pytest $(or $(ARGS),-n 3 --dist loadgroup -m "not vllm and not full")

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python scripts/options_page.py | diff docs/options.md -
	$(BIN)/python scripts/finding_pages.py findings | diff docs/findings.md -
	$(BIN)/python scripts/finding_pages.py vllm-defects | diff docs/vllm-defects.md -

bench: $(VENV)/.base
	$(BIN)/python -m bench.speed $(ARGS)

bench-bugs: $(VENV)/.nixl
	$(BIN)/python -m bench.bugs $(ARGS)

bench-emulator: $(VENV)/.vllm
	$(BIN)/python -m bench.emulator $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate pyproject.toml -o constraints.txt

dashboards: $(VENV)/.dev
	$(BIN)/python -m dashboards.source

docs/options.md: chaos/core/options.py scripts/options_page.py $(VENV)/.base
	$(BIN)/python scripts/options_page.py >$@

docs/findings.md docs/vllm-defects.md: docs/%.md: $(shell find chaos -name '*.py' -o -name '*.toml') \
		scripts/finding_pages.py $(VENV)/.base
	$(BIN)/python scripts/finding_pages.py $* >$@

$(BIN)/promtool: | $(BIN)/uv
	$(BIN)/python scripts/get_prometheus.py $(BIN)

# For the tests of deploy/. Without micromamba they use what is on PATH, and skip the rest.
$(VENV)/validators: | $(BIN)/uv
	-micromamba create -qy -p $(abspath $@) --override-channels -c conda-forge \
		actionlint docker-compose kubernetes-client shellcheck

# For the browser tests of the report, which skip without it. It never asks for a password.
chromium:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null \
		|| { [ "$$(id -u)" = 0 ] && echo "Installing Chromium" && apt-get -qq update \
			&& DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends \
				chromium fonts-dejavu-core >/dev/null; } \
		|| echo "Chromium is not on PATH, so the browser tests will be skipped."

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Python 3.11 or later is needed. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt uv

$(VENV)/.base: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) -e .
	@touch $@

$(VENV)/.dev: $(VENV)/.base
	$(INSTALL) -e '.[dev]'
	@touch $@

$(VENV)/.vllm: $(VENV)/.base
	@$(BIN)/python scripts/vllm_fits.py $(VENV)
	@echo "Installing vLLM (about 9 GB the first time)"
	@$(INSTALL) -e '.[vllm]' || { echo "vLLM could not be installed, for the reason above. 'make soak-mock' and 'make test-fast' need no vLLM."; exit 1; }
	@touch $@

$(VENV)/.nixl: $(VENV)/.vllm
	$(INSTALL) -e '.[nixl]'
	@touch $@
