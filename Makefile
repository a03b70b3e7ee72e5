# PYTHON only installs uv, so any version will do. uv finds or downloads the version in .python-version.
PYTHON ?= python3
PYTHON_VERSION := $(shell cat .python-version)
NODE_VERSION := 26
UV ?= $(or $(shell command -v uv),.uv/bin/uv)
LOCAL_UV := $(filter .uv/bin/uv,$(UV))
BIN := .venv/bin
# The names of the interpreter and of the stamps hold the version, so a .venv of another Python is replaced.
VENV_PYTHON := $(BIN)/python$(PYTHON_VERSION)
STAMP := $(PYTHON_VERSION).stamp
INSTALL := $(UV) pip install --quiet --python $(VENV_PYTHON) --constraints constraints.txt
# Installing compiles the dashboard, so a change to it installs again.
INSTALL_UPEND := $(INSTALL) --reinstall-package upend-robotics --editable
SOURCES := pyproject.toml constraints.txt hatch_build.py $(wildcard samples/*) app/dashboard/package-lock.json \
	$(wildcard app/dashboard/*.html app/dashboard/*.ts) $(shell find app/dashboard/src -type f ! -name '*.d.ts')

.PHONY: run test lint bench check-node

run: .venv/serving-$(STAMP)
	@$(BIN)/upend demo samples/box.png samples/camera.json

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: .venv/testing-$(STAMP)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python app/dashboard/write_openapi.py
	npm --prefix app/dashboard run --silent check

bench: .venv/peers-$(STAMP)
	@set -e; for name in service evaluation policy_step arm_loop stop learning tables sizes dashboard; do \
		echo; echo "benchmarks/$$name.py"; $(BIN)/python benchmarks/$$name.py; \
	done

check-node:
	@{ npm --version && node -e 'process.exit(+(parseInt(process.versions.node) < $(NODE_VERSION)))'; } >/dev/null 2>&1 || \
		{ echo "Upend needs Node $(NODE_VERSION) or newer, with npm, to compile its dashboard: see nodejs.org" >&2; exit 1; }

# Run outside the checkout, where pyenv would require the version in .python-version to be installed.
.uv/bin/uv:
	@echo "Installing uv into .uv"
	@cd / && $(PYTHON) -m venv --clear "$(CURDIR)/.uv"
	@.uv/bin/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

$(VENV_PYTHON): | $(LOCAL_UV)
	@echo "Creating .venv with Python $(PYTHON_VERSION)"
	@$(UV) venv --quiet --clear --seed --python $(PYTHON_VERSION) .venv

.venv/serving-$(STAMP): $(SOURCES) | check-node $(LOCAL_UV) $(VENV_PYTHON)
	@echo "Installing Upend into .venv"
	@$(INSTALL_UPEND) .
	@touch $@

# pupil-apriltags needs a C compiler, and the robot libraries have no wheels for some platforms.
.venv/testing-$(STAMP): $(SOURCES) | check-node $(LOCAL_UV) $(VENV_PYTHON)
	@echo "Installing Upend, torch and the test tools into .venv: several GB the first time"
	@$(INSTALL_UPEND) '.[train,postgres,ray,dev]'
	@for library in pupil-apriltags pyrealsense2 ur-rtde; do \
		$(INSTALL) $$library || echo "Could not install $$library. The tests that need it will be skipped." >&2; \
	done
	@touch $@ .venv/serving-$(STAMP)

.venv/peers-$(STAMP): .venv/testing-$(STAMP)
	@echo "Installing the benchmarks' peers into .venv"
	@$(INSTALL_UPEND) '.[bench]'
	@touch $@
