PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
LINKS := turnscope/audio_fixtures turnscope/instrumentation turnscope/pipeline
# With UV set to its path, uv installs in place of pip. It is much quicker, but reads none of pip's settings.
INSTALL := $(if $(UV),$(UV) pip install --python $(BIN)/python,$(BIN)/python -m pip install) --quiet

.PHONY: demo jaeger test lint install constraints

demo: $(VENV)/.demo-installed
	$(BIN)/turnscope replay $(ARGS)

jaeger: $(VENV)/.demo-installed
	$(BIN)/turnscope jaeger $(ARGS)

test: install
	$(BIN)/pytest $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(VENV)/.installed | $(LINKS)

# Only the tests and the linters need the `dev` extra, which doubles the size.
$(VENV)/.installed: EXTRAS := [dev]

# constraints.txt holds the versions tested on Python 3.11. Later Pythons may have no wheels for them.
$(VENV)/.installed $(VENV)/.demo-installed: pyproject.toml setup.py constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info < (3, 11) and sys.exit("Turnscope needs Python 3.11 or later: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable '.$(EXTRAS)' \
		$$($(BIN)/python -c 'import sys; sys.version_info < (3, 12) and print("--constraint constraints.txt")')
	touch $(VENV)/.demo-installed $@

# Editors, mypy and import-linter do not follow setuptools' package-dir, but they do follow links.
$(LINKS):
	ln -s ../$(notdir $@) $@

constraints:
	$(BIN)/python -m pip freeze --exclude-editable > constraints.txt
