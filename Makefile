# `make help` lists what a contributor runs.
TOOLS ?= $(CURDIR)/bin/tools
DIST ?= dist
export PATH := $(TOOLS):$(PATH)

# Modules that hold code. tools/ and packaging/ only pin programs.
MODULES := . bench oracle

# The release that today's code must stay compatible with, and where its source is unpacked.
BASELINE_COMMIT := 51ac7e1
BASELINE := $(CURDIR)/bin/baseline-$(BASELINE_COMMIT)

.PHONY: help build test test-python lint-python test-agents test-model test-compat breaking soak bench demo generate tidy lint dist tools
help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | awk -F':.*## ' '{printf "%-12s %s\n", $$1, $$2}'

build: ## Build sledd, gateway, sledctl and sledhook into bin/
	go build -o bin/ ./cmd/...

test: ## Run the tests that need only Go and a C compiler
	go test ./...

# Each name holds a checksum, so that only a change of the requirements installs them again.
PYTHON_BIN := $(TOOLS)/python-test/bin
PYTHON_INSTALLED := $(TOOLS)/python-test/installed-$(firstword $(shell cksum python/requirements-test.txt))
PROTOC_INSTALLED := $(TOOLS)/python-generate/installed-$(firstword $(shell cksum python/requirements-generate.txt))
test-python: $(PYTHON_INSTALLED) ## Install the Python package, and test it against real nodes
	$(PYTHON_BIN)/pip install --quiet --no-deps --no-build-isolation --force-reinstall ./python
	$(PYTHON_BIN)/pip check
	$(PYTHON_BIN)/pytest -q -p no:cacheprovider python

lint-python: $(PYTHON_INSTALLED) ## Run ruff on all Python, and mypy on the package and its example
	$(PYTHON_BIN)/ruff check --no-cache .
	$(PYTHON_BIN)/ruff format --no-cache --check python examples/python
	$(PYTHON_BIN)/mypy --config-file python/pyproject.toml --cache-dir /dev/null python/src examples/python

AGENTS := $(CURDIR)/bin/agents
# The name holds a checksum, so that only a change of the lock file installs the agents again.
AGENTS_INSTALLED := $(AGENTS)/installed-$(firstword $(shell cksum e2e/agents/package-lock.json))
test-agents: $(AGENTS_INSTALLED) ## Run the hooks and the MCP server inside five real coding agents (needs root)
	SLEDMESH_TEST_AGENTS=$(AGENTS) go test -v -count 1 -timeout 30m ./e2e/agents

MODEL ?= $(CURDIR)/bin/model
LLAMA_CPP := 9222=cpu_mkl_h261e0c4_0
LLAMA_INSTALLED := $(MODEL)/llama/installed-$(subst =,-,$(LLAMA_CPP))
SDKS_INSTALLED := $(MODEL)/python/installed-$(firstword $(shell cksum e2e/model/requirements.txt))
test-model: $(LLAMA_INSTALLED) $(MODEL)/tiny.gguf ## Send our requests to llama.cpp's server, and read its cache counts
	SLEDMESH_TEST_MODEL=$(abspath $(MODEL)) go test -v -count 1 ./e2e/model

test-compat: $(BASELINE)/bin/sledd ## Run the baseline release's programs beside today's
	SLEDMESH_TEST_BASELINE=$(BASELINE)/bin go test ./e2e/compat

breaking: $(TOOLS)/buf $(TOOLS)/apidiff $(BASELINE)/go.mod ## Check that no proto or Go API of the baseline release broke
	buf breaking --against $(BASELINE)
	scripts/apidiff $(BASELINE)

SEEDS ?= 10000
KILLS ?= 100
soak: ## Kill -9 real nodes KILLS=100 times, then simulate SEEDS=10000 fault schedules
	go test ./e2e -count 1 -timeout 0 -v -run TestKillingNodesUnderLoad -kills $(KILLS)
	go test ./internal/testing/sim -count 1 -timeout 0 -v -run TestPromisesHoldUnderFaults -seeds $(SEEDS)
	go test ./internal/testing/sim -count 1 -timeout 0 -v -run TestRetentionKeeps -seeds $$(($(SEEDS) / 5))

bench: ## Measure beside Redis and JetStream (BENCH=-quick for the first five rows)
	go run -C bench . $(BENCH)

demo: build ## Show a live cluster until Ctrl-C (ONCE=1 exits)
	@ONCE='$(ONCE)' scripts/demo bin

generate: $(TOOLS)/buf $(PROTOC_INSTALLED) ## Generate code and the OpenAPI file from the protos
	buf generate
	buf generate --template buf.gen.http.yaml
	rm -f python/src/sledmesh/v1/*_pb2.*
	$(TOOLS)/python-generate/bin/python -m grpc_tools.protoc -I proto --python_out python/src --pyi_out python/src \
		proto/sledmesh/v1/*.proto

tidy: ## Run go mod tidy in every module that holds code
	set -e; for module in $(MODULES); do go mod tidy -C $$module; done

lint: $(TOOLS)/buf ## Run go vet, golangci-lint and buf lint
	set -e; for module in $(MODULES); do (cd $$module && go vet ./... && golangci-lint run --allow-parallel-runners); done
	buf lint

dist: $(TOOLS)/nfpm ## Build archives, a .deb and checksums into dist/ (VERSION=v1.2.3)
	scripts/dist '$(DIST)'

tools: $(TOOLS)/buf $(TOOLS)/apidiff $(TOOLS)/nfpm ## Build the pinned linters, generators and packager into bin/tools

$(TOOLS)/nfpm: | packaging/go.mod
	GOBIN=$(TOOLS) go install -C packaging tool

# This builds every program that tools/go.mod lists.
$(TOOLS)/buf: | tools/go.mod
	GOBIN=$(TOOLS) go install -C tools tool

$(TOOLS)/apidiff: | tools/go.mod
	GOBIN=$(TOOLS) go install -C tools golang.org/x/exp/cmd/apidiff

$(PYTHON_INSTALLED): REQUIREMENTS := python/requirements-test.txt
$(PROTOC_INSTALLED): REQUIREMENTS := python/requirements-generate.txt
$(PYTHON_INSTALLED) $(PROTOC_INSTALLED):
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps --requirement $(REQUIREMENTS)
	touch $@

$(BASELINE)/go.mod:
	mkdir -p $(BASELINE)
	git archive --output $(BASELINE).tar $(BASELINE_COMMIT)
	tar -xf $(BASELINE).tar -C $(BASELINE)
	rm $(BASELINE).tar

$(BASELINE)/bin/sledd: $(BASELINE)/go.mod
	cd $(BASELINE) && VERSION=$(BASELINE_COMMIT) scripts/build bin

# Two packages need their install scripts, to link their programs. The others' would compile optional extras.
# "npm install" keeps to the lock file, and unlike "npm ci" it accepts one that lacks other platforms' packages.
$(AGENTS_INSTALLED): export PATH := $(AGENTS)/node/bin:$(PATH)
$(AGENTS_INSTALLED):
	rm -rf $(AGENTS)
	micromamba create --yes --quiet --prefix $(AGENTS)/node --channel conda-forge nodejs=24.16.0
	cp e2e/agents/package.json e2e/agents/package-lock.json $(AGENTS)
	cd $(AGENTS) && npm install --ignore-scripts --no-audit --no-fund
	cd $(AGENTS) && npm rebuild @anthropic-ai/claude-code opencode-ai
	touch $@

$(LLAMA_INSTALLED):
	rm -rf $(@D)
	micromamba create --yes --quiet --prefix $(abspath $(@D)) --channel conda-forge llama.cpp=$(LLAMA_CPP)
	touch $@

$(SDKS_INSTALLED):
	python3 -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --no-deps --requirement e2e/model/requirements.txt
	touch $@

$(MODEL)/tiny.gguf: e2e/model/write_model.py e2e/model/template.jinja $(SDKS_INSTALLED)
	$(MODEL)/python/bin/python e2e/model/write_model.py $@
