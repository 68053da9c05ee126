PYTHON ?= python3
BIN := .venv/bin
PYTHON312 ?= python3.12
ISAACLAB := .venv-isaaclab
LEROBOT := .venv-lerobot
# It pins an older MuJoCo than it needs. With its dependencies, pip would pick a release that crashes on ours.
METAWORLD := --no-deps metaworld==3.1.2 imageio
# Without a network, so that a test that needs a remote asset fails. Empty it where unshare is not allowed.
OFFLINE ?= unshare --map-root-user --net

.PHONY: walk test test-slow lint install metaworld isaaclab test-isaaclab lerobot test-lerobot

walk: .venv/trainable
	$(BIN)/twinstep train g1-walk $(ARGS)

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

test-slow: metaworld
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[mjx]'
	$(BIN)/pytest -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "twinstep needs Python 3.11 or later. Name one: make PYTHON=python3.11 ...")'
	$(PYTHON) -m venv .venv

# Only what training needs. The extras are large, and some have no wheel for Linux on ARM.
.venv/trainable: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@ .venv/trainable

metaworld: install
	$(BIN)/pip install --quiet $(METAWORLD)

isaaclab: $(ISAACLAB)/installed

$(ISAACLAB)/pyvenv.cfg:
	@$(PYTHON312) -c 'import sys; sys.exit(sys.version_info[:2] != (3, 12))' || \
		{ echo "Isaac Lab needs Python 3.12. Name one: make isaaclab PYTHON312=/path/to/python3.12"; exit 1; }
	$(PYTHON312) -m venv $(ISAACLAB)

# uv installs these 200 packages in a minute or two.
$(ISAACLAB)/installed: pyproject.toml constraints-isaaclab.txt | $(ISAACLAB)/pyvenv.cfg
	$(ISAACLAB)/bin/pip install --constraint constraints-isaaclab.txt uv
	$(ISAACLAB)/bin/uv pip install --python $(ISAACLAB)/bin/python --constraint constraints-isaaclab.txt \
		--editable . isaaclab mujoco-usd-converter pytest hypothesis
	touch $@

test-isaaclab: isaaclab
	$(OFFLINE) $(ISAACLAB)/bin/pytest -m slow -k isaaclab tests/test_conformance.py tests/test_isaaclab.py $(ARGS)

lerobot: $(LEROBOT)/installed

$(LEROBOT)/pyvenv.cfg:
	@$(PYTHON312) -c 'import sys; sys.exit(sys.version_info < (3, 12))' || \
		{ echo "LeRobot needs Python 3.12. Name one: make lerobot PYTHON312=/path/to/python3.12"; exit 1; }
	$(PYTHON312) -m venv $(LEROBOT)

$(LEROBOT)/installed: pyproject.toml constraints-lerobot.txt | $(LEROBOT)/pyvenv.cfg
	$(LEROBOT)/bin/pip install uv
	$(LEROBOT)/bin/uv pip install --python $(LEROBOT)/bin/python --constraint constraints-lerobot.txt \
		--editable '.[lerobot]' pytest hypothesis
	$(LEROBOT)/bin/uv pip install --python $(LEROBOT)/bin/python $(METAWORLD)
	touch $@

test-lerobot: lerobot
	$(LEROBOT)/bin/pytest -m slow tests/vla/test_lerobot.py $(ARGS)
