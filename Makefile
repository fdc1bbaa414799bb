PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
PYTEST := $(BIN)/pytest --numprocesses=2 --dist=loadgroup --no-loadscope-reorder
export PATH := $(BIN):$(PATH)
# The demo installs PyTorch uncompiled, and each lane would otherwise compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: bench install demo lint test test-slow test-mesh

install: .venv/installed

.venv/installed: pyproject.toml
	@echo "Installing lobes into .venv, which takes a minute."
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[dev]'
	@touch $@

demo: install
	@$(BIN)/lobesctl demo

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/ansible-lint --offline

test: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

test-mesh: install
	molecule/testbed/with-engine.sh molecule test

# The rival gets an environment of its own. nginx and LiteLLM are measured too if they are on PATH.
bench: install
	$(BIN)/pip install --quiet --editable '.[bench]'
	$(PYTHON) -m venv .cache/vllm-router
	.cache/vllm-router/bin/pip install --quiet vllm-router==0.1.17
	PATH="$$PATH:$(CURDIR)/.cache/vllm-router/bin:/usr/sbin" $(BIN)/python -m benchmarks.cost
