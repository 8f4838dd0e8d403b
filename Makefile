PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt
# The lock serializes parallel targets, since apt-get fails if another instance is running.
APT_INSTALL = [ "$$(id -u)" = 0 ] && flock .venv/apt.lock sh -c \
	'apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $(1) >/dev/null'
CONDA_INSTALL = ! command -v micromamba >/dev/null \
	|| micromamba create --quiet --yes --prefix $(CURDIR)/.venv/$(1) --channel conda-forge $(1)
# Huge pages spare each new process most of its page faults, which are slow in a virtual machine.
HUGE_PAGES := GLIBC_TUNABLES=glibc.malloc.hugetlb=1 PYTHONMALLOC=malloc
PYTEST := OMP_NUM_THREADS=1 PYTHONDONTWRITEBYTECODE= $(HUGE_PAGES) $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadgroup

.PHONY: install demo ui test test-slow lint browser postgres rclone

install: .venv/.runtime

demo: install
	@$(BIN)/touchup demo

ui: install
	@$(BIN)/touchup ui

test: .venv/.dev
	$(PYTEST) -m "not slow"

# Servers, a browser, other processes, installs, large models, and scenarios of several runs.
test-slow: .venv/.dev browser postgres rclone
	$(PYTEST) -m slow

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The slow tests drive the Chromium on PATH, or else Playwright's own.
browser: .venv/.dev
	@command -v chromium >/dev/null \
	|| { $(call APT_INSTALL,chromium); } \
	|| $(BIN)/playwright install chromium

# If a server cannot be installed, its tests skip, or fail if the variable CI is set.
postgres: .venv/.dev
	@command -v pg_ctl >/dev/null || ls /usr/lib/postgresql/*/bin/pg_ctl >/dev/null 2>&1 \
	|| [ -e .venv/postgresql ] || { $(call APT_INSTALL,postgresql); } || $(call CONDA_INSTALL,postgresql)

# rclone is the tests' S3 server.
rclone: .venv/.dev
	@command -v rclone >/dev/null || [ -e .venv/rclone ] || $(call CONDA_INSTALL,rclone)

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/.runtime: pyproject.toml constraints.txt | $(BIN)/pip
	@echo "Installing touchup into .venv; the first time takes some minutes."
	$(INSTALL) --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) --editable '.[dev]'
	@touch .venv/.runtime $@
