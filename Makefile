# `make help` lists what a contributor runs.
TOOLS ?= $(CURDIR)/bin/tools
export PATH := $(TOOLS):$(PATH)

.PHONY: help generate
help: ## List these targets
	@grep -hE '^[a-z-]+:.*## ' $(MAKEFILE_LIST) | awk -F':.*## ' '{printf "%-14s %s\n", $$1, $$2}'

$(TOOLS)/buf: | tools/go.mod
	GOBIN=$(TOOLS) go install -C tools tool

generate: $(TOOLS)/buf ## Generate code and the OpenAPI file from the protos
	buf generate
	buf generate --template buf.gen.http.yaml
