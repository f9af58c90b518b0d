GOLANGCI_LINT := golangci-lint=2.12.2
DEVICE_PLUGIN := github.com/squat/generic-device-plugin@v0.0.0-20260515115838-2cc50b05d4d2
PROTOC_GEN_GRPC := google.golang.org/grpc/cmd/protoc-gen-go-grpc@v1.6.2
CONTROL_PLANE := etcd kubernetes-server=1.34
CLIENTS       := kubernetes-helm=4.2.0 kubernetes-client=1.34
OLDEST_KUBELET := kubernetes-node=1.33
PEER          := sigs.k8s.io/scheduler-plugins@v0.34.7
CONTAINERD    := github.com/containerd/containerd/v2/cmd/%@v2.4.2

# KUBE is the version of Kubernetes for which the kubelet module is built and tested.
KUBE ?= 1.37
BERTH_KUBELET ?= $(CURDIR)/bin/berth-kubelet
KUBELET_WORK_1.37 := go.work
KUBELET_WORK_1.36 := kube136.work
KUBELET_TAGS_1.36 := kube136
KUBELET_WORK = $(CURDIR)/kubelet/$(or $(KUBELET_WORK_$(KUBE)),$(error KUBE must be 1.36 or 1.37))
IN_KUBELET   = cd kubelet && GOWORK=$(KUBELET_WORK) GOFLAGS='$(GOFLAGS) -tags=$(KUBELET_TAGS_$(KUBE))'

# A kubelet or a scheduler learns its version only from the linker. This reads it from a go.mod or a go.work.
version_flags = $(shell sed -n 's|.*k8s.io/kubernetes \(v1\.\([0-9]*\)\.[0-9]*\)$$|gitVersion=\1 gitMajor=1 gitMinor=\2|p' $(1))
ldflags_of    = $(addprefix -X k8s.io/component-base/version.,$(call version_flags,$(1)))
KUBELET_LDFLAGS   = $(call ldflags_of,$(KUBELET_WORK))
SCHEDULER_LDFLAGS = $(call ldflags_of,scheduler/go.mod)

MODULE    := github.com/berth/berth
MODULES   := . kubelet agent scheduler test/cluster deploy/images
# The released commits. Add to the list, and never take from it.
RELEASES  := f661d3b 9609ca3
TOOLS     ?= $(CURDIR)/bin
SEQUENCES ?= 2000
FUZZTIME  ?= 2m
CUTS      ?= 10
RACE      ?= -race
SYSTEMS   ?= darwin windows
GUEST     := $(TOOLS)/guest
E2E       := $(TOOLS)/e2e
SUITE     := $(E2E)/$(KUBE)
GUESTS    ?= 2
RUNTIME   := $(addprefix $(GUEST)/bin/,containerd containerd-shim-runc-v2 ctr)

HELM      ?= $(TOOLS)/helm/bin/helm

# The images' tag is the one that the chart asks for.
VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
COMMIT  := $(shell git rev-parse --short HEAD 2>/dev/null)
ARCHES  ?= amd64 arm64
IMAGES  := $(CURDIR)/dist/images

PLATFORMS ?= linux-amd64 linux-arm64 darwin-amd64 darwin-arm64 windows-amd64
DOWNLOADS ?= https://$(MODULE)/releases/download/v$(VERSION)
KREW      := $(CURDIR)/dist/krew

# Without paths in them, builds of the same code in other folders share the cache.
export GOFLAGS := $(shell go env GOFLAGS) -trimpath

.PHONY: build build-kubelet build-agent build-scheduler build-kubectl-berth dist dist-berth dist-kubectl-berth images push image-programs manifests check-manifests test-chart test-install test-migration install-guest bench-agent portable test-release demo test test-long fuzz test-plugin test-claims test-kubelet test-agent test-scheduler test-gpus guest test-vm test-runtimes test-upgrade test-versions test-crowd test-defaults e2e-programs e2e-guest test-e2e test-e2e-all test-isolation test-side-by-side generate tools vet lint bench bench-compare bench-scheduler bench-kubectl-berth

build:
	go build -o bin/berth ./cmd/berth

build-kubelet:
	$(IN_KUBELET) go build -ldflags '$(KUBELET_LDFLAGS)' -o $(BERTH_KUBELET) ./cmd/berth-kubelet

build-agent:
	cd agent && CGO_ENABLED=0 go build -o ../bin/berth-agent ./cmd/berth-agent

build-scheduler:
	cd scheduler && CGO_ENABLED=0 go build -ldflags '$(SCHEDULER_LDFLAGS)' -o ../bin/berth-scheduler ./cmd/berth-scheduler

build-kubectl-berth:
	cd scheduler && CGO_ENABLED=0 go build -ldflags '$(SCHEDULER_LDFLAGS)' -o ../bin/kubectl-berth ./cmd/kubectl-berth

dist: dist-berth dist-kubectl-berth

dist-berth:
	set -e; for arch in amd64 arm64; do CGO_ENABLED=0 GOOS=linux GOARCH=$$arch go build -buildvcs=auto -ldflags '-s -w' -o dist/berth-linux-$$arch ./cmd/berth; done

# An archive for each platform, and a krew manifest that expects them at DOWNLOADS.
dist-kubectl-berth: $(addprefix kubectl-berth-,$(PLATFORMS))
	go -C scheduler run ./internal/krew -dir $(KREW) -platforms '$(PLATFORMS)' -version '$(VERSION)' -url '$(DOWNLOADS)' -licence $(CURDIR)/LICENSE

kubectl-berth-%:
	cd scheduler && CGO_ENABLED=0 GOOS=$(word 1,$(subst -, ,$*)) GOARCH=$(word 2,$(subst -, ,$*)) \
		go build -buildvcs=false -ldflags '$(STAMP) $(SCHEDULER_LDFLAGS)' -o $(KREW)/$*/ ./cmd/kubectl-berth

PACK_IMAGES = go -C deploy/images run . -dir $(IMAGES) -arches '$(ARCHES)' -version '$(VERSION)' -commit '$(COMMIT)'

# OCI layouts in dist/images. The same commit and the same Go give the same digests.
images: image-programs
	$(PACK_IMAGES)

push: image-programs
	$(PACK_IMAGES) -push '$(or $(REGISTRY),$(error name a registry, as in "make push REGISTRY=registry.example.com/berth"))'

# The scheduler's version must stay Kubernetes' own, so Berth's is a suffix to it.
BUILD_STATIC = CGO_ENABLED=0 GOOS=linux GOARCH=$* go build -buildvcs=false -o $(IMAGES)/linux-$*/
STAMP        = -s -w -buildid= -X $(MODULE)/internal/version.stamped=$(VERSION)+$(COMMIT)
SCHEDULER_STAMP = $(shell echo '$(SCHEDULER_LDFLAGS)' | sed 's/gitVersion=[^ ]*/&+berth.$(subst _,-,$(VERSION))/')

image-programs: $(addprefix image-programs-,$(ARCHES))

image-programs-%:
	cd agent && $(BUILD_STATIC) -ldflags '$(STAMP)' ./cmd/berth-agent
	$(BUILD_STATIC) -ldflags '$(STAMP)' ./cmd/berth
	cd scheduler && $(BUILD_STATIC) -ldflags '$(STAMP) $(SCHEDULER_STAMP)' ./cmd/berth-scheduler

# Each of the first three has all of the one before it.
MANIFESTS ?= deploy/manifests
POOLS  = --set pools.default.host=agent,pools.berth-kubelet.host=berth-kubelet
render = $(HELM) template berth deploy/chart -n kube-system --kube-version 1.34.0 $(2) >$(MANIFESTS)/$(1) && \
	sed -i '1i \# Generated from deploy/chart by "make manifests". Do not edit.' $(MANIFESTS)/$(1)

manifests: $(HELM)
	mkdir -p $(MANIFESTS)
	$(call render,observer.yaml)
	$(call render,pools.yaml,$(POOLS))
	$(call render,scheduler.yaml,$(POOLS) --set scheduler.enabled=true --set scheduler.installCRD=false)
	$(call render,crd.yaml,--set scheduler.enabled=true --show-only templates/crd.yaml)

check-manifests: $(HELM)
	rm -rf $(TOOLS)/manifests
	$(MAKE) manifests MANIFESTS=$(TOOLS)/manifests
	diff -ru deploy/manifests $(TOOLS)/manifests

demo:
	go run ./examples/quickstart

test:
	go test -race ./...

test-long:
	go test -v -count=1 -timeout 30m ./test/crash -kills 1000 -cycles 1000000
	go test -count=1 -timeout 30m ./test/model -histories 2000
	go test -count=1 -timeout 30m ./isolation -histories 60
	go test -v -count=1 -timeout 30m ./history -run Size -changes 1000000

# Each process gets 1 GiB.
fuzz:
	set -e; for package in checkpoint planner podresources state state/kubeletfiles topology; do go test ./$$package -run '^$$' -exec 'prlimit --data=1073741824' -fuzz . -fuzztime $(FUZZTIME) -fuzzminimizetime 20x; done

# An unmodified third-party device plugin, built from source.
test-plugin: $(TOOLS)/generic-device-plugin
	PATH="$(TOOLS):$$PATH" go test -race -count=1 -tags thirdparty ./test/deviceplugin

# A DRA driver built on the real kubeletplugin library, and the fields that only newer versions of Kubernetes have.
# Then the interleavings with every crash, of which "test" has a sample.
# They run one step at a time, so -race has nothing to find there.
test-claims:
	$(IN_KUBELET) go test $(RACE) -count=1 ./claims $(MODULE)/internal/apiskew $(MODULE)/internal/claims
	go test -count=1 -run Interleaving ./internal/claims -crash-every 1

# The adapter, and the kubelet's real managers beside Berth. That needs root or user namespaces.
test-kubelet:
	$(IN_KUBELET) go test -count=1 -timeout 30m ./differential -sequences $(SEQUENCES)
	$(IN_KUBELET) go test -count=1 ./adapter ./cmd/berth-kubelet

# The NRI plugin, against the runtime's side of the real NRI library.
test-agent:
	cd agent && go test -race -count=1 ./...

# The plugin, and then berth-scheduler and the publisher against a real API server. It needs micromamba.
# With SHORT=-short, there is one burst for all topology policies, and none for each.
CLUSTER_TEST = cd test/cluster && go test -v -count=1 -timeout 60m . -control-plane $(TOOLS)/control-plane/bin

KUBECTL_BERTH = -kubectl $(TOOLS)/helm/bin/kubectl -kubectl-berth $(CURDIR)/bin/kubectl-berth

test-scheduler: build-kubectl-berth $(TOOLS)/control-plane $(HELM)
	cd scheduler && go test $(RACE) -count=1 ./...
	cd scheduler && go build $(RACE) -ldflags '-s -w $(SCHEDULER_LDFLAGS)' -o $(TOOLS)/tested/ ./cmd/berth-scheduler
	$(CLUSTER_TEST) $(RACE) $(SHORT) -skip Chart -scheduler $(TOOLS)/tested/berth-scheduler $(KUBECTL_BERTH)

# Claims on the newest control plane, where DRA can back an extended resource. Then docs/gpus.md, in a guest.
test-gpus: build-scheduler $(TOOLS)/control-plane
	$(IN_KUBELET) CGO_ENABLED=0 go build -o $(TOOLS)/ ./internal/gpudriver
	$(MAKE) install-guest INSTALL_ON=1.37
	$(CLUSTER_TEST) -run GPUPods -kubernetes $(TOOLS)/kubernetes-1.37 -scheduler $(CURDIR)/bin/berth-scheduler
	$(E2E_TEST) -run TestGPUs

test-chart: check-manifests $(TOOLS)/control-plane
	cd deploy/images && go test -count=1 .
	$(CLUSTER_TEST) -run Chart -helm $(HELM)

# Real kubelets and containers, in a virtual machine. It needs Debian's apt, and micromamba.
VM_TEST = go test -v -count=1 -timeout 0 -parallel $(GUESTS) -tags vm ./test/vm -parts $(GUEST)

# These are versions of containerd. The guest's own, which its other tests use, is the newest.
AGENT_ON ?= 2.1.9
CROWD_ON ?= 2.4.2
RUNTIMES ?= 1.7.32 2.0.14 2.1.9 2.2.3 2.4.2
containerds = $(addprefix $(TOOLS)/containerd-,$(1))

# SKIP names more tests to leave out.
test-vm: guest $(call containerds,$(AGENT_ON))
	$(VM_TEST) -run '$(RUN)' -skip 'Crowd|Defaults|Upgrade|Runtime$(if $(SKIP),|$(SKIP))' -cuts $(CUTS) -runtimes '$(call containerds,$(AGENT_ON))'

# The agent's refusals and restarts, on each containerd. The first of them also runs beside the oldest kubelet.
test-runtimes: guest $(call containerds,$(RUNTIMES)) $(TOOLS)/oldest-kubelet
	$(VM_TEST) -run Runtime -runtimes '$(call containerds,$(RUNTIMES))' -oldest-kubelet $(TOOLS)/oldest-kubelet/bin/kubelet

# A node goes from berth-kubelet 1.36 to 1.37 and back, with its pods in place.
test-upgrade: guest
	$(MAKE) build-kubelet KUBE=1.36 BERTH_KUBELET=$(TOOLS)/older-berth-kubelet
	$(VM_TEST) -run Upgrade -older-kubelet $(TOOLS)/older-berth-kubelet

# The agent among 30 shared pods.
test-crowd: guest $(call containerds,$(CROWD_ON))
	$(VM_TEST) -run Crowd -runtimes '$(call containerds,$(CROWD_ON))'

# The agent and the kubelet with their default settings, and 200 random pods.
test-defaults: guest
	$(VM_TEST) -run Defaults

guest: $(RUNTIME) $(TOOLS)/generic-device-plugin
	cp $(TOOLS)/generic-device-plugin $(GUEST)/bin/
	$(IN_KUBELET) go build -ldflags '-s -w $(KUBELET_LDFLAGS)' -o $(GUEST)/bin/ ./cmd/berth-kubelet k8s.io/kubernetes/cmd/kubelet
	cd scheduler && go build -ldflags '-s -w $(SCHEDULER_LDFLAGS)' -o $(GUEST)/bin/ ./cmd/berth-scheduler
	cd agent && go build -ldflags '-s -w -linkmode external -extldflags "-static -Wl,--no-warnings"' -o $(GUEST)/bin/ ./cmd/berth-agent ./examples/containers ./examples/host
	go build -o $(GUEST)/bin/ ./cmd/berth
	go test -c -tags vm -o $(GUEST)/bin/guest.test ./test/vm/guest
	test/vm/assemble.sh $(GUEST)

# Kubernetes' own node tests, and the stock kubelet side by side, in guests under systemd. They need root, for debootstrap.
E2E_TEST = go test -v -count=1 -timeout 0 -parallel $(GUESTS) -tags vm ./test/e2e -tools $(TOOLS) -kube $(KUBE)

test-e2e: e2e-guest
	$(E2E_TEST) $(SHORT) -run 'TestSelected|TestJudging|TestQuotas'

test-e2e-all: $(SUITE)/agnhost e2e-guest
	$(E2E_TEST) -run TestAll -results $(CURDIR)/test/e2e/results.csv -only '$(ONLY)'

# Partitions, interrupts and wake latency on Linux 6.12, under each host and cgroup driver. ONLY picks some, as in agent-systemd.
CHURN ?= 50

test-isolation: e2e-guest
	$(E2E_TEST) -run 'TestIsolation/$(ONLY)' -churn $(CHURN)

test-side-by-side: e2e-guest
	$(E2E_TEST) -run TestSideBySide

# The getting-started page, with the real images and helm, on the oldest supported control plane or on the newest.
INSTALL_ON ?= 1.34
KUBERNETES_1.34 = $(GUEST)/conda/bin
KUBERNETES_1.37 = $(TOOLS)/kubernetes-1.37
CONTAINERD_1.34 = $(call containerds,$(AGENT_ON))
CONTAINERD_1.37 = $(GUEST)/bin

test-install: install-guest
	$(E2E_TEST) -run TestInstall

# From the last release's manifest to the chart, by the steps in the changelog.
test-migration: $(TOOLS)/released-agent
	$(MAKE) install-guest
	$(E2E_TEST) -run TestMigration

install-guest: guest $(HELM) $(KUBERNETES_$(INSTALL_ON)) $(CONTAINERD_$(INSTALL_ON))
	$(MAKE) images ARCHES=amd64
	test/e2e/assemble-install.sh $(TOOLS) $(KUBERNETES_$(INSTALL_ON)) $(CONTAINERD_$(INSTALL_ON)) $(IMAGES)

# The target guest makes these.
$(KUBERNETES_1.34) $(CONTAINERD_1.37): guest ;

$(KUBERNETES_1.37):
	$(IN_KUBELET) go build -ldflags '-s -w $(KUBELET_LDFLAGS)' -o $@.new/ \
		$(addprefix k8s.io/kubernetes/cmd/,kubelet kube-apiserver kube-controller-manager kube-scheduler)
	mv $@.new $@

$(TOOLS)/released-agent:
	rm -rf $@.new && mkdir -p $@.new/source
	git archive 9609ca3 | tar -x -C $@.new/source
	CGO_ENABLED=0 go -C $@.new/source/agent build -o $@.new/ ./cmd/berth-agent
	mv $@.new/source/agent/deploy/berth-agent.yaml $@.new/ && rm -rf $@.new/source
	mv $@.new $@

e2e-programs: $(SUITE)/e2e_node.test $(SUITE)/sample-device-plugin

e2e-guest: guest e2e-programs $(HELM)
	$(IN_KUBELET) go build -o $(E2E)/ ./internal/janitor
	HELM=$(HELM) test/e2e/assemble.sh $(GUEST) $(E2E) $(SUITE)

$(SUITE)/e2e_node.test:
	$(IN_KUBELET) go test -vet=off -c -ldflags '-s -w $(KUBELET_LDFLAGS)' -o $@ k8s.io/kubernetes/test/e2e_node

$(SUITE)/sample-device-plugin $(SUITE)/agnhost:
	$(IN_KUBELET) go build -ldflags '-s -w -linkmode external -extldflags "-static -Wl,--no-warnings"' -o $@ k8s.io/kubernetes/test/images/$(@F)

# Berth as others get it: from a git URL, vendored beside Kubernetes, and as a binary.
# Then each release's examples, snippets and stored files, with today's code. That needs the whole git history.
test-release: dist-berth
	go test -count=1 -timeout 30m -tags release ./test/release -run '$(RUN)' -releases '$(RELEASES)'

# Berth from a git URL in programs on each version of Kubernetes' modules, and in forks of the kubelet.
# With SHORT=-short, it leaves out the agent module.
VERSIONS ?= 0.35.0 0.36.8 0.37.4 0.38.0
FORKS    ?= 1.36.0 1.37.3

test-versions:
	go test -v -count=1 -timeout 2h -tags release ./test/release -run Versions $(SHORT) -versions '$(VERSIONS)' -forks '$(FORKS)'

# A kubelet fork's tree must compile for these too.
portable:
	set -e; for system in $(SYSTEMS); do GOOS=$$system go build ./...; done

# It needs protoc.
generate:
	GOBIN=$(TOOLS) go install google.golang.org/protobuf/cmd/protoc-gen-go
	GOBIN=$(TOOLS) go install $(PROTOC_GEN_GRPC)
	PATH="$(TOOLS):$$PATH" protoc -I berth=. -I staging/src/k8s.io/kubelet="$$(go list -m -f '{{.Dir}}' k8s.io/kubelet)" \
		--go_out=. --go-grpc_out=. --go_opt=module=$(MODULE) --go-grpc_opt=module=$(MODULE) berth/api/v1/berth.proto berth/internal/viewpb/view.proto

vet:
	set -e; for module in $(MODULES); do (cd $$module && go build -o /dev/null ./... && go vet -tags thirdparty,vm,release ./... && go mod tidy -diff); done

# The linter's cache holds the paths of files, so two checkouts cannot share one.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint: $(TOOLS)/golangci-lint
	set -e; for module in $(MODULES); do (cd $$module && $(TOOLS)/golangci-lint run); done
	cd kubelet && GOWORK=$$PWD/$(KUBELET_WORK_1.36) $(TOOLS)/golangci-lint run --build-tags $(KUBELET_TAGS_1.36)

bench:
	go test -run '^$$' -bench . -benchtime 5s . ./internal/enforce ./isolation

# The image's berth-agent, with a real API server. It needs root or user namespaces.
bench-agent: image-programs-amd64 $(TOOLS)/control-plane
	$(CLUSTER_TEST) -run '^$$' -bench Agent -benchtime 1x -agent $(IMAGES)/linux-amd64/berth-agent

bench-compare:
	$(IN_KUBELET) go run ./cmd/bench-compare
	@$(IN_KUBELET) go test ./adapter -run '^$$' -bench AgainstTheKubelet -benchtime 1x | grep '^|'

# TRACE is the folder with the CSV files of the openb trace. Without it, that table is left out.
# An interrupted replay of the trace goes on from the runs that RESULTS has.
RESULTS ?= $(TOOLS)/trace-$(COMMIT)

bench-scheduler: build-scheduler $(TOOLS)/control-plane $(if $(TRACE),$(TOOLS)/peer/scheduler)
	cd scheduler && go test -run '^$$' -bench Memory -benchtime 1x
	$(CLUSTER_TEST) -run '^$$' -bench '$(or $(BENCH),.)' -skip Kubectl -benchtime 1x -scheduler $(CURDIR)/bin/berth-scheduler
	$(CLUSTER_TEST) -run Trace -parallel 5 -timeout 0 -scheduler $(CURDIR)/bin/berth-scheduler \
		-openb '$(abspath $(TRACE))' -peer $(TOOLS)/peer/scheduler -results $(RESULTS)

bench-kubectl-berth: build-kubectl-berth $(TOOLS)/control-plane $(HELM)
	$(CLUSTER_TEST) -run '^$$' -bench Kubectl -benchtime 1x $(KUBECTL_BERTH)

# The large programs that other targets would build when they first need them.
tools: $(TOOLS)/golangci-lint $(HELM) $(TOOLS)/control-plane $(RUNTIME) $(call containerds,$(AGENT_ON))

$(GUEST)/bin/%:
	GOBIN=$(GUEST)/bin go install -tags no_btrfs,no_devmapper,no_zfs $(subst %,$*,$(CONTAINERD))

# Before version 2, the module's path has no suffix.
$(TOOLS)/containerd-%:
	cd "$$(go mod download -json github.com/containerd/containerd$(if $(filter 1.%,$*),,/v2)@v$* | sed -n 's/.*"Dir": "\(.*\)",/\1/p')" && \
		go build -mod=readonly -tags no_aufs,no_btrfs,no_devmapper,no_zfs -o $@.new/ ./cmd/containerd ./cmd/containerd-shim-runc-v2
	mv $@.new $@

$(TOOLS)/oldest-kubelet:
	micromamba create -q -y -p $@ -c conda-forge $(OLDEST_KUBELET)

$(TOOLS)/golangci-lint:
	micromamba create -q -y -p $(TOOLS)/lint -c conda-forge $(GOLANGCI_LINT)
	ln -s lint/bin/golangci-lint $@

$(TOOLS)/helm/bin/helm:
	micromamba create -q -y -p $(TOOLS)/helm -c conda-forge $(CLIENTS)

$(TOOLS)/control-plane:
	micromamba create -q -y -p $@ -c conda-forge $(CONTROL_PLANE)

# Not every module proxy has all of Kubernetes' staging modules at v0.34.7, so it gets a later patch of them.
$(TOOLS)/peer/scheduler:
	mkdir -p $(@D) && cd "$$(go mod download -json $(PEER) | sed -n 's/.*"Dir": "\(.*\)",/\1/p')" && \
		sed '/=>/s/v0.34.7/v0.34.11/' go.mod >$(@D)/go.mod && cat go.sum >$(@D)/go.sum && \
		go build -modfile $(@D)/go.mod -mod=mod -o $@ ./cmd/scheduler

$(TOOLS)/generic-device-plugin:
	GOBIN=$(TOOLS) go install $(DEVICE_PLUGIN)
