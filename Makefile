PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
OLDEST ?= $(VENV)-oldest
FUZZ_SECONDS ?= 20
# One more than the cores, since many tests wait for a clock.
PYTEST := -m pytest --numprocesses $(shell expr `nproc` + 1) --dist worksteal
CORE_TESTS := tests/format/test_scope.py tests/net/test_http_server.py tests/datadir tests/adapters tests/journal/providers tests/tsa/test_token.py \
	tests/audit/verify/test_gates.py tests/audit/verify/test_odd_lines.py tests/daemon/ingest/test_pipeline.py \
	tests/witness/test_server.py tests/test_commands.py -k 'not hiveloom'

# Nothing here may reach a public timestamp authority.
export HIVE_TSA_URL := off

.PHONY: demo fuzz test test-deployed test-oldest lint bench clean

demo: $(VENV)/.product
	$(BIN)/recorderd demo

test: $(VENV)/.test
	$(BIN)/python $(PYTEST) $(ARGS)

# Images, pods, a booted systemd and each way to install. Slow, and needs root: .ci/deployed installs the rest.
test-deployed: $(VENV)/.test
	$(BIN)/python -m pytest --timeout 900 tests/deployed $(ARGS)

# The core tests, with each library at the lower bound that pyproject.toml states.
test-oldest: $(OLDEST)/.test
	$(OLDEST)/bin/python $(PYTEST) $(CORE_TESTS) $(ARGS)

# Each parser of outside bytes in turn. ARGS names some targets, or their modules in tests/fuzz/.
fuzz: $(VENV)/.fuzz
	$(BIN)/python -m tests.fuzz --seconds $(FUZZ_SECONDS) $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test
	$(BIN)/python -m bench $(ARGS)

clean:
	rm -rf $(VENV) $(OLDEST) build dist

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test]'
	touch $@

$(VENV)/.fuzz: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test,fuzz]'
	touch $@

$(VENV)/.lint: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[test,lint]'
	touch $@

# The fleet's extras are left out: constraints.txt pins them at their lower bounds, so `make test` covers those.
$(OLDEST)/.test: pyproject.toml constraints-oldest.txt
	$(PYTHON) -m venv --clear $(OLDEST)
	sed -n '/^dependencies/,/^test = /p' pyproject.toml | grep -oE '[A-Za-z0-9_.-]+>=[0-9.]+' | tr '>' = \
		| grep -vE '^(obstore|pyarrow|opentelemetry|distributed)' > $(OLDEST)/bounds.txt
	$(OLDEST)/bin/python -m pip install --quiet --disable-pip-version-check --no-compile \
		--requirement $(OLDEST)/bounds.txt --constraint constraints-oldest.txt --editable . \
		hypothesis langchain langchain-openai pytest-asyncio pytest-timeout pytest-xdist
	touch $@
