# `make run` and `make test` each build a virtual environment of their own on first use.
PYTHON ?= $(firstword $(foreach name,python3 python3.12 python3.11,\
    $(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
ARGS ?=
PYTEST = tests/isolated .venv-test/bin/python -m pytest --numprocesses 2 --dist loadgroup

.PHONY: install run test test-exhaustive lint clean

run: .venv/ready
	@.venv/bin/python scripts/search.py $(ARGS)

install: .venv/ready

test: .venv-test/ready
	$(PYTEST) -m "not exhaustive" $(ARGS)

# Assembles every kernel variant for every architecture.
test-exhaustive: .venv-test/ready
	$(PYTEST) -m exhaustive $(ARGS)

lint: .venv-test/ready
	.venv-test/bin/ruff check .
	.venv-test/bin/ruff format --check .
	.venv-test/bin/mypy

clean:
	rm -rf .venv .venv-test

.venv/ready: EXTRAS = $(shell $(PYTHON) fleetsearch/backends/cuda_extra.py)
.venv-test/ready: EXTRAS = test,lint,$(or $(shell $(PYTHON) fleetsearch/backends/cuda_extra.py),cu13)

# The installer writes to standard error, which leaves standard output to `ARGS=--json`.
%/ready: pyproject.toml
	@$(if $(PYTHON),,$(error fleetsearch needs Python 3.11 or newer: set PYTHON to its path))
	@$(PYTHON) -m venv $* >&2
	@$*/bin/python -m pip install --editable ".$(if $(EXTRAS),[$(EXTRAS)])" >&2
	@$*/bin/python -c 'import sys; print("%d.%d" % sys.version_info[:2])' > scripts/cluster_python.txt
	@touch $@
