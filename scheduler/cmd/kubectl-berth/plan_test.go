package main

// These plans need no cluster. test/cluster has the commands against a real one.

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testslice"
)

// machine has 15 CPUs to give out on NUMA node 0, 16 on node 1, and two GPUs on each.
const machine = `{sockets: 2, coresPerCache: 8, threadsPerCore: 2, memoryPerNode: 64Gi, devices: {example.com/gpu: {perNode: 2}}}`

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file.yaml")
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// A planned is both outputs of a plan, with single spaces between the words.
type planned struct {
	t    *testing.T
	text string
}

func planOnMachine(t *testing.T, status int, manifests string, more ...string) planned {
	t.Helper()
	var out strings.Builder
	args := append([]string{"plan", "--machine", write(t, machine), "-f", "-"}, more...)
	if got := run(t.Context(), args, strings.NewReader(manifests), &out, &out); got != status {
		t.Errorf("it exits %d, want %d:\n%s", got, status, &out)
	}
	return planned{t, strings.Join(strings.Fields(out.String()), " ")}
}

func (p planned) says(parts ...string) {
	p.t.Helper()
	for _, part := range parts {
		if !strings.Contains(p.text, part) {
			p.t.Errorf("%q is not in: %s", part, p.text)
		}
	}
}

// deployment takes its one container's resources, and further fields of its pods' spec.
func deployment(name string, replicas int, resources string, more ...string) string {
	const form = "---\n{apiVersion: apps/v1, kind: Deployment, metadata: {name: %s}, spec: {replicas: %d, template: " +
		"{metadata: {labels: {app: %[1]s}}, spec: {%[3]s}}}}\n"
	return fmt.Sprintf(form, name, replicas, strings.Join(append(more, "containers: [{name: app, resources: {"+resources+"}}]"), ", "))
}

func daemonSet(name, resources string, more ...string) string {
	return strings.NewReplacer("Deployment", "DaemonSet", "replicas: 1, ", "").Replace(deployment(name, 1, resources, more...))
}

func pinned(cpus int) string { return fmt.Sprintf("limits: {cpu: %d, memory: 1Gi}", cpus) }

func affinity(kind, selector, key string) string {
	const form = "affinity: {%s: {requiredDuringSchedulingIgnoredDuringExecution: [{labelSelector: {matchLabels: {%s}}, topologyKey: %s}]}}"
	return fmt.Sprintf(form, kind, selector, key)
}

const hostname = "kubernetes.io/hostname"

func TestThePolicyDecidesHowManyNodesAreNeeded(t *testing.T) {
	strict := write(t, `{cpuManagerPolicy: static, reservedSystemCPUs: "0", topologyManagerPolicy: single-numa-node}`)
	classes := write(t, `classes: [{name: strict, topologyPolicy: single-numa-node}]`)
	pods := deployment("a", 90, pinned(10))
	planOnMachine(t, 0, pods, "--with-config", strict, "--berth-config", classes, "--with-class", "strict").
		says("All pods fit on 30 nodes", "as above 90/90 60 30 30 30", "file.yaml 90/90 90 0 45 45", "--with-class strict 90/90 90 0 45 45")
	everyPod := write(t, `classes: [{name: strict, topologyPolicy: single-numa-node, selector: {}}]`)
	planOnMachine(t, 0, pods, "--with-berth-config", everyPod).says("file.yaml 90/90 90 0 45 45")
}

func TestAPlanCountsTheNodesThatTheSchedulerNeedsAndNotTheFewest(t *testing.T) {
	small, large := deployment("small", 4, "requests: {cpu: 1}"), deployment("large", 2, "requests: {cpu: 31}")
	planOnMachine(t, 0, small+large).says("All pods fit on 6 nodes", "Packed tightly, the pods would fit on 3")
	planOnMachine(t, 0, large+small).says("All pods fit on 3 nodes", "In another order")
}

func TestTheSchedulersOwnRulesCount(t *testing.T) {
	planOnMachine(t, 0, deployment("a", 30, "", affinity("podAntiAffinity", "app: a", hostname))).says("on 30 nodes")
	planOnMachine(t, 0, deployment("a", 111, "")).says("on 2 nodes")
	follower := deployment("b", 1, pinned(2), affinity("podAffinity", "app: a", hostname))
	planOnMachine(t, 0, follower+deployment("a", 1, pinned(2))).says("on 1 node")
	selecting := deployment("a", 1, "", "nodeSelector: {gpu: h100}")
	planOnMachine(t, command.ExitFailure, selecting).says("didn't match Pod's node affinity/selector", "--node-labels")
	planOnMachine(t, 0, selecting, "--node-labels", "gpu=h100").says("on 1 node")
}

func TestDaemonsTakeRoomOnEveryNode(t *testing.T) {
	elsewhere := daemonSet("windows", "requests: {cpu: 9}", "nodeSelector: {kubernetes.io/os: windows}")
	planOnMachine(t, 0, deployment("a", 4, pinned(15))+daemonSet("d", "requests: {cpu: 2}")+elsewhere).
		says("default d 4/4", "default windows 0/0", "on 4 nodes")
	planOnMachine(t, command.ExitFailure, daemonSet("d", "requests: {cpu: 1000}")).says("Insufficient cpu")
	planOnMachine(t, 0, daemonSet("d", "", affinity("podAffinity", "app: a", hostname))+deployment("a", 1, "")).says("default d 1/1")
}

func TestAPodThatFitsNoNodeCostsNoNode(t *testing.T) {
	const spread = "topologySpreadConstraints: [{maxSkew: 1, topologyKey: " + hostname +
		", whenUnsatisfiable: DoNotSchedule, labelSelector: {matchLabels: {app: s}}}]"
	pods := deployment("a", 1, "") + deployment("huge", 2, "requests: {cpu: 99}") + deployment("s", 6, "", spread) + daemonSet("d", "")
	planOnMachine(t, command.ExitFailure, pods).says("cpu: 99 requested, and the node has only 31", "8 of 10 pods fit on 1 node")
}

func TestWhatAPlanCannotKnowIsNotJudged(t *testing.T) {
	for field, want := range map[string]string{
		"nodeName: w1": "its nodeName",
		"volumes: [{name: v, persistentVolumeClaim: {claimName: v}}]":              "its volume v",
		"resourceClaims: [{name: g, resourceClaimTemplateName: g}]":                "its claim g",
		affinity("podAntiAffinity", "app: a", "zone"):                              "its affinity by zone",
		affinity("podAntiAffinity", "apps.kubernetes.io/pod-index: '0'", hostname): "its selector for apps.kubernetes.io/pod-index",
	} {
		planOnMachine(t, command.ExitNotJudged, deployment("a", 2, pinned(1), field)).says(want, "as far as they are judged")
	}
}

func TestWhatTheAPIServerWouldRefuseIsBadInput(t *testing.T) {
	const template = "---\n{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: t}, " +
		"spec: {spec: {devices: {requests: [{name: r, exactly: {deviceClassName: c, count: -1}}]}}}}"
	for manifests, want := range map[string]string{
		deployment("a", 1, "", "tolerations: [{operator: exists}]"): "spec.tolerations[0].operator",
		deployment("a", 1, "limits: {gpu: 1}"):                      `"gpu" is not cpu`,
		deployment("a", 1, "", "overhead: {cpu: '1e16'}"):           "overflows",
		template: "count: Invalid value: -1",
	} {
		planOnMachine(t, command.ExitBadInput, manifests).says(want)
	}
}

// withDRA gives each new node 4 GPUs, and defines the template and the claim "gpu".
func withDRA(t *testing.T, saysNUMANode bool) string {
	t.Helper()
	var text strings.Builder
	add := func(kind, name string, spec []byte, err error) {
		expect.NoError(t, err)
		fmt.Fprintf(&text, "---\n{apiVersion: resource.k8s.io/v1, kind: %s, metadata: {name: %s}, spec: %s}\n", kind, name, spec)
	}
	spec, err := json.Marshal(testslice.Board{NUMANodes: 2, Slots: 4, SaysNUMANode: saysNUMANode}.GPUs("any").Spec)
	add("ResourceSlice", "any", spec, err)
	spec, err = json.Marshal(testslice.DeviceClasses()[0].Spec)
	add("DeviceClass", testslice.GPUDriver, spec, err)
	spec, err = json.Marshal(testslice.Asking(testslice.GPUDriver, 1))
	add("ResourceClaim", "gpu", spec, err)
	add("ResourceClaimTemplate", "gpu", fmt.Appendf(nil, "{spec: %s}", spec), err)
	return text.String()
}

func TestNewNodesHaveTheInputsResourceSlices(t *testing.T) {
	const (
		using    = "claims: [{name: g}], limits: {cpu: 4, memory: 1Gi}"
		extended = "limits: {cpu: 4, memory: 1Gi, " + testslice.GPUResource + ": 1}"
		own      = "resourceClaims: [{name: g, resourceClaimTemplateName: gpu}]"
		shared   = "resourceClaims: [{name: g, resourceClaimName: gpu}]"
	)
	dra := withDRA(t, true)
	planOnMachine(t, 0, dra+deployment("a", 9, using, own), "--pods").says("a 9/9 9 0 3", "memory on node 1; gpu.nvidia.com=gpu-2")
	planOnMachine(t, 0, dra+deployment("a", 9, extended)).says("a 9/9 9 0 3")
	planOnMachine(t, command.ExitFailure, dra+deployment("a", 9, using, shared)).says("a 7/9")
	crowded := write(t, "maxPods: 300")
	planOnMachine(t, command.ExitFailure, dra+deployment("a", 257, "", shared), "--config", crowded).says("a 256/257", "as many pods as")
	misplaced := strings.Replace(dra, "spec: {spec:", "spec: {specs:", 1)
	planOnMachine(t, command.ExitNotJudged, misplaced+deployment("a", 9, using, own)).says(`unknown field "spec.specs"`)

	for _, pods := range []string{deployment("a", 2, using, own), deployment("a", 2, extended)} {
		planOnMachine(t, 0, withDRA(t, false)+pods).says("a 2/2 0 0 1", "not judged for alignment")
	}
}

func TestNamesStayText(t *testing.T) {
	pods := deployment(`"a\e[2J\u202e"`, 1, "requests: {cpu: 99}") + deployment(`"b\e"`, 1, "", "nodeName: w")
	for _, format := range []string{"text", "json", "yaml"} {
		if out := planOnMachine(t, command.ExitFailure, pods, "--pods", "-o", format); strings.ContainsAny(out.text, "\x1b\u202e") {
			t.Errorf("%s: %q", format, out.text)
		}
	}
}

func TestTheExampleInTheREADME(t *testing.T) {
	var out strings.Builder
	args := []string{"plan", "-f", "examples/planning/serve.yaml", "--machine", "examples/planning/gpu-node.yaml"}
	t.Chdir("../../..")
	expect.Equal(t, run(t.Context(), args, nil, &out, &out), 0)
	readme, err := os.ReadFile("README.md")
	expect.NoError(t, err)
	words := func(text string) string { return strings.Join(strings.Fields(text), " ") }
	if want := "kubectl berth " + strings.Join(args, " ") + "\n" + out.String(); !strings.Contains(words(string(readme)), words(want)) {
		t.Errorf("the README lacks:\n%s", want)
	}
}
