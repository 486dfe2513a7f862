VERSION := $(shell cat .python-version)
PYTHON ?= python$(VERSION)
BIN := .venv/bin
BIOME := npx --yes @biomejs/biome@2.6.13

.PHONY: install demo test lint reference benchmark

install: .venv/installed

demo: .venv/installed
	$(BIN)/genecourse demo -o genecourse-demo

test: .venv/installed-dev
	$(BIN)/python -m pytest -n auto

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIOME) ci --error-on-warnings

reference: .venv/installed-dev
	$(BIN)/python docs/build_reference.py

benchmark: .venv/installed-benchmark
	$(BIN)/python benchmarks/trees.py

# uv downloads the interpreter if it is missing. The bootstrap runs in / because pyenv's python3
# fails in a directory whose .python-version is not installed.
.venv/python-$(VERSION):
	if $(PYTHON) -c '' 2>/dev/null; then \
	  $(PYTHON) -m venv --clear .venv; \
	else \
	  (cd / && python3 -m venv "$(CURDIR)/.tools/uv") && \
	  .tools/uv/bin/python -m pip install --quiet uv && \
	  .tools/uv/bin/uv venv --clear --seed --python $(VERSION) .venv; \
	fi
	touch $@

.venv/installed: pyproject.toml .venv/python-$(VERSION)
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/installed-%: pyproject.toml .venv/python-$(VERSION)
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
