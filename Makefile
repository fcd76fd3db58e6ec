PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
LOWEST := .venv-lowest
# A file stays with one worker, so that the runs which its tests share are trained once.
TEST := pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

# Read by the shell, not pasted into it, so that any path stays one word.
override DATA := $(value DATA)
override OUT := $(value OUT)
export DATA OUT
ON_DATA = --out "$${OUT:-runs/$(1)}" $${DATA:+--data.source "$$DATA"} $(ARGS)
# The phantom needs no more than the small backbone, which is much quicker.
ON_PHANTOM = $(if $(value DATA),,--model.encoder.name vit_small_patch14_dinov2.lvd142m)

.PHONY: setup demo benchmark paper ablation ablation-plus sensitivity speed docs test test-quick \
	test-lowest lint

setup: $(INSTALLED)

$(INSTALLED): pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable '.[dev]'
	touch $@

demo: $(INSTALLED)
	$(BIN)/anomexpert fit --config first-look --out runs/first-look --resume --explain

benchmark: $(INSTALLED)
	$(BIN)/anomexpert benchmark --config strong $(ON_PHANTOM) $(call ON_DATA,comparison)

paper: $(INSTALLED)
	$(BIN)/anomexpert paper $(call ON_DATA,paper)

ablation ablation-plus sensitivity: $(INSTALLED)
	$(BIN)/anomexpert benchmark --config $@ $(call ON_DATA,$@)

speed: $(INSTALLED)
	$(BIN)/anomexpert speed $(ARGS)

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict
	@echo Open site/index.html

test: $(INSTALLED)
	$(BIN)/$(TEST) $(ARGS)

test-quick: $(INSTALLED)
	$(BIN)/$(TEST) -m "not slow" $(ARGS)

# Each "name>=version" of pyproject.toml becomes the constraint name==version.
$(LOWEST)/.installed: pyproject.toml
	$(PYTHON) -m venv --clear $(LOWEST)
	grep -oE '"[A-Za-z][^" ]*>=[0-9.]+' $< | sed -E 's/"|\[.*\]//g; s/>=/==/' > $(LOWEST)/bounds.txt
	$(LOWEST)/bin/pip install --constraint $(LOWEST)/bounds.txt --editable '.[dev]'
	touch $@

test-lowest: $(LOWEST)/.installed
	$(LOWEST)/bin/$(TEST) $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
