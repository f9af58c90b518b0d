GOLANGCI_LINT := github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
DEVICE_PLUGIN := github.com/squat/generic-device-plugin@v0.0.0-20260515115838-2cc50b05d4d2

MODULES   := . kubelet
TOOLS     ?= $(CURDIR)/bin
SEQUENCES ?= 2000
FUZZTIME  ?= 2m

.PHONY: build demo test test-long fuzz test-plugin test-claims test-kubelet vet lint bench bench-compare

build:
	go build -o bin/berth ./cmd/berth

demo:
	go run ./examples/quickstart

test:
	go test -race ./...

test-long:
	go test -v -count=1 -timeout 30m ./test/crash -kills 1000 -cycles 1000000

fuzz:
	set -e; for package in checkpoint state state/kubeletfiles topology; do go test ./$$package -run '^$$' -fuzz . -fuzztime $(FUZZTIME) -fuzzminimizetime 20x; done

# An unmodified third-party device plugin, built from source.
test-plugin: $(TOOLS)/generic-device-plugin
	PATH="$(TOOLS):$$PATH" go test -race -count=1 -tags thirdparty ./test/deviceplugin

# DRA drivers built on the real kubeletplugin library. The interleavings run one step at a time, so -race has nothing to find there.
test-claims:
	cd kubelet && go test -race -count=1 -skip Interleaving ./claims && go test -count=1 -run Interleaving ./claims

# The kubelet's real managers beside Berth. It needs root or user namespaces.
test-kubelet:
	cd kubelet && go test -count=1 -timeout 30m ./differential -sequences $(SEQUENCES)

vet:
	set -e; for module in $(MODULES); do (cd $$module && go build ./... && go vet -tags thirdparty ./... && go mod tidy -diff); done

lint: $(TOOLS)/golangci-lint
	set -e; for module in $(MODULES); do (cd $$module && $(TOOLS)/golangci-lint run); done

bench:
	go test -run '^$$' -bench . -benchtime 5s .

bench-compare:
	cd kubelet && go run ./cmd/bench-compare

$(TOOLS)/golangci-lint:
	GOBIN=$(TOOLS) go install $(GOLANGCI_LINT)

$(TOOLS)/generic-device-plugin:
	GOBIN=$(TOOLS) go install $(DEVICE_PLUGIN)
