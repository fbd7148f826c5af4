# `make help` lists what a contributor runs.
TOOLS ?= $(CURDIR)/bin/tools
DIST ?= dist
export PATH := $(TOOLS):$(PATH)

# Modules that hold code. tools/ and packaging/ only pin programs.
MODULES := . bench oracle

.PHONY: help build test soak bench demo generate lint dist
help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | awk -F':.*## ' '{printf "%-10s %s\n", $$1, $$2}'

build: ## Build sledd, gateway and sledctl into bin/
	go build -o bin/ ./cmd/...

test: ## Run the tests that need only Go and a C compiler
	go test ./...

SEEDS ?= 10000
KILLS ?= 100
soak: ## Kill -9 real nodes KILLS=100 times, then simulate SEEDS=10000 fault schedules
	go test ./e2e -count 1 -timeout 0 -v -run TestKillingNodesUnderLoad -kills $(KILLS)
	go test ./internal/testing/sim -count 1 -timeout 0 -v -run TestPromisesHoldUnderFaults -seeds $(SEEDS)

bench: ## Measure beside Redis and JetStream (BENCH=-quick for the first five rows)
	go run -C bench . $(BENCH)

demo: build ## Show a live cluster until Ctrl-C (ONCE=1 exits)
	@ONCE='$(ONCE)' scripts/demo bin

generate: $(TOOLS)/buf ## Generate code and the OpenAPI file from the protos
	buf generate
	buf generate --template buf.gen.http.yaml

lint: $(TOOLS)/buf ## Run go vet, golangci-lint and buf lint
	set -e; for module in $(MODULES); do (cd $$module && go vet ./... && golangci-lint run --allow-parallel-runners); done
	buf lint

dist: $(TOOLS)/nfpm ## Build archives, a .deb and checksums into dist/ (VERSION=v1.2.3)
	scripts/dist '$(DIST)'

$(TOOLS)/nfpm: | packaging/go.mod
	GOBIN=$(TOOLS) go install -C packaging tool

$(TOOLS)/buf: | tools/go.mod
	GOBIN=$(TOOLS) go install -C tools tool
