COMP ?= demo
PYTHON ?= python3
VENV ?= .venv

BIN := $(VENV)/bin
READY := $(VENV)/.ready
TORCH := $(abspath $(VENV))/torch
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal
FLAGS = $(if $(DATA),--data "$(DATA)") $(ARGS)

.PHONY: submit cv kernel report test test-slow test-torch test-all lint install install-torch

submit cv kernel: $(READY)
	@$(BIN)/foldwise $@ "$(COMP)" $(if $(PRESET),--preset "$(PRESET)") $(FLAGS)

report: $(READY)
	@$(BIN)/foldwise $@ "$(COMP)" $(FLAGS)

test: $(READY)
	$(PYTEST) -m "not slow" -k "not torch" $(ARGS)
	@echo "make test-all also runs the slow tests and the PyTorch tests."

test-slow: $(READY)
	$(PYTEST) -m slow -k "not torch" $(ARGS)

test-torch: $(TORCH)/.ready
	PYTHONPATH=$(TORCH) $(PYTEST) -k torch $(ARGS)

test-all: test test-slow test-torch

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

install-torch: $(TORCH)/.ready

# Set-up prints to stderr, so that ARGS=--json still gives one JSON object.
$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("foldwise needs Python 3.11 or later; set PYTHON=." if sys.version_info < (3, 11) else 0)'
	@echo "Setting up $(VENV)" >&2
	@$(PYTHON) -m venv $(VENV)
	@$(BIN)/python -m pip install --quiet uv >&2
	@$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint constraints.txt \
		--editable ".[kaggle,cluster,int8,tensorboard,dev]" >&2
	@touch $@

# The transformers extra gets a directory of its own, so that the other tests cover an installation without it.
$(TORCH)/.ready: $(READY)
	@rm -rf $(TORCH)
	$(BIN)/python -m pip install --quiet --no-compile --target $(TORCH) --constraint constraints.txt \
		torch transformers peft sentencepiece
	@touch $@
