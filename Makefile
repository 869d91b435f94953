# Every target sets up what it needs. `make help` lists them.
PYTHON ?= python3
PYTHON312 ?= python3.12
TOOLS ?= .tools
BIN := $(CURDIR)/.venv/bin
INSTALLED := .venv/installed

# Nothing here may call home or ask a cloud's metadata address.
export RAY_USAGE_STATS_ENABLED := 0
export AWS_EC2_METADATA_DISABLED := true
export PATH := $(BIN):$(PATH)

.PHONY: help install demo test lint integration conformance robosuite bench gpu weights idm-weights

help:
	@sed -n 's/^\([a-z-]*\):.*## /\1\t/p' Makefile | expand -t 14

$(INSTALLED): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Python 3.11 or newer is needed: make PYTHON=...")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@# The guardrail installs two builds of OpenCV into one folder. The headless one needs no system libraries.
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --force-reinstall --no-deps opencv-python-headless
	touch $@

install: $(INSTALLED) ## make .venv

demo: $(INSTALLED) ## run the pilot on the sandbox
	$(BIN)/dreamreel run pilot

test: $(INSTALLED) ## the tests that need only Python packages
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: $(INSTALLED) ## ruff, mypy and import-linter
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

# robosuite needs an older MuJoCo than we do. It draws with OSMesa, which is Debian's package libosmesa6.
ROBOSUITE := $(TOOLS)/robosuite/installed
export ROBOSUITE_PYTHON := $(abspath $(TOOLS))/robosuite/bin/python

$(ROBOSUITE):
	$(PYTHON) -m venv $(TOOLS)/robosuite
	$(ROBOSUITE_PYTHON) -m pip install --quiet robosuite==1.5.2 mujoco==3.3.7 h5py
	touch $@

robosuite: $(INSTALLED) $(ROBOSUITE) ## record the robosuite test bed and train its miniature; about 30 CPU minutes
	$(BIN)/python -m benchmarks.robosuite

integration: $(INSTALLED) $(ROBOSUITE) ## the tests that need a Ray head, robosuite, or minio or chromium on the PATH
	$(BIN)/pytest tests/integration

$(TOOLS)/lerobot/installed:
	$(PYTHON312) -m venv $(TOOLS)/lerobot
	$(TOOLS)/lerobot/bin/python -m pip install --quiet --upgrade 'lerobot[dataset,training,pi]' h5py
	touch $@

conformance: $(INSTALLED) $(TOOLS)/lerobot/installed ## the newest lerobot reads our datasets and trains on them
	LEROBOT_PYTHON=$(abspath $(TOOLS))/lerobot/bin/python $(BIN)/pytest tests/conformance

bench: $(INSTALLED) $(TOOLS)/lerobot/installed $(ROBOSUITE) ## every benchmark in docs/performance.md
	for name in sampler real_size fast idm idm_shipped idm_scale rollouts endings drift audit policy_gain datasets hdf5 \
	    verify verified_runs page commands scale; do \
	  LEROBOT_PYTHON=$(abspath $(TOOLS))/lerobot/bin/python $(BIN)/python -m benchmarks.$$name || exit 1; done

gpu: ## the checks in docs/gpu.md; this one installs nothing
	$(or $(wildcard $(BIN)/python),$(PYTHON)) -m benchmarks.gpu

WORK := models/sandbox
SHIPPED := dreamreel/sandbox/weights

$(WORK)/episodes/meta/info.json: | $(INSTALLED)
	$(BIN)/dreamreel sandbox record $(WORK)/episodes --episodes 1600 --seed 0

weights: $(INSTALLED) $(WORK)/episodes/meta/info.json ## train the shipped miniature and IDM again; about two CPU hours
	$(BIN)/dreamreel finetune dataset=$(WORK)/episodes out=$(WORK)/model codec_steps=8000 steps=5000
	cp $(WORK)/model/model.yaml $(WORK)/model/model.safetensors $(SHIPPED)/model/
	$(MAKE) idm-weights

idm-weights: $(INSTALLED) $(WORK)/episodes/meta/info.json ## train only the shipped IDM again, for the shipped miniature
	$(BIN)/dreamreel idm train dataset=$(WORK)/episodes model=sandbox out=$(WORK)/idm steps=10000
	cp $(WORK)/idm/idm.json $(WORK)/idm/idm.safetensors $(SHIPPED)/idm/
