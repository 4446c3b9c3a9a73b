PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo horovod test test-slow test-cluster lint docs check-infra

install: .venv/.installed

.venv/.installed: pyproject.toml
	@command -v $(if $(JAVA_HOME),"$(JAVA_HOME)/bin/java",java) >/dev/null || { \
	  echo "Spark needs Java 17 or later. On Debian or Ubuntu: apt-get install default-jre-headless"; \
	  exit 1; }
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
	  "flowdrift needs Python 3.11 or later. Name one with: make PYTHON=python3.11")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing the libraries: about 6 GB, most of it torch's."
	$(BIN)/pip install -q -e '.[dev]'
	$(BIN)/flowdrift setup
	touch $@

demo: install
	$(BIN)/flowdrift demo --samples sample_data

horovod: .venv/.horovod

.venv/.horovod: .venv/.installed infra/build_horovod.sh
	PYTHON=$(BIN)/python infra/build_horovod.sh
	touch $@

test: horovod
	$(BIN)/pytest

test-slow: horovod
	$(BIN)/pytest -m 'slow and not cluster'

test-cluster: horovod .venv/seaweedfs/bin/weed
	PATH="$$PATH:$(CURDIR)/.venv/seaweedfs/bin" $(BIN)/pytest -m cluster

.venv/seaweedfs/bin/weed:
	micromamba create -q -y -p $(CURDIR)/.venv/seaweedfs -c conda-forge seaweedfs

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python -m flowdrift.reporting.reference docs

check-infra:
	infra/check.sh
