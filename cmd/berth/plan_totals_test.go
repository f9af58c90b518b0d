package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

func requesting(name, resources string) string {
	return podWith(name, "{name: app, resources: {"+resources+"}}")
}

func TestPlanCountsTheTotalsOfPodsThatAreNotPinned(t *testing.T) {
	burstable := requesting("serve", "requests: {cpu: 10, memory: 1Gi}, limits: {example.com/gpu: 1}")
	contains(t, planOn(t, 0, burstable, "--count"), "serve 3", "OutOfcpu", "other pods request 30 of the node's allocatable 31")
	contains(t, planOn(t, 0, requesting("tiny", "requests: {cpu: 1m}"), "--count"), "tiny 31000", "110 pods by default")
	replicas := objectOf("apps/v1", "ReplicaSet", "name: a", "replicas: 5, template: {spec: {containers: [{name: a, resources: {limits: {cpu: 12}}}]}}")
	contains(t, planOn(t, command.ExitFailure, replicas), "OutOfcpu: pod default/a-2", "The same holds for 2 more, up to default/a-4.")
	for resources, reason := range map[string]string{
		"requests: {cpu: 1000}":           "OutOfcpu",
		"limits: {memory: 128Gi}":         "OutOfmemory",
		"limits: {hugepages-2Mi: 2Mi}":    "OutOfhugepages-2Mi",
		"limits: {example.com/gpus: '1'}": "OutOfexample.com/gpus: pod default/a: the node has no example.com/gpus; it has [example.com/gpu]",
	} {
		contains(t, planOn(t, command.ExitFailure, requesting("a", resources)), reason)
	}
}

func TestAPodThatOneCheckRefusesTakesNothingInTheOther(t *testing.T) {
	pods := requesting("shared", "requests: {cpu: 28}") +
		requesting("large", "limits: {cpu: 4, memory: 1Gi, example.com/gpu: 1}") +
		requesting("greedy", "requests: {cpu: 3}, limits: {example.com/gpu: 5}") +
		requesting("small", "limits: {cpu: 3, memory: 1Gi, example.com/gpu: 1}")
	contains(t, planOn(t, command.ExitFailure, pods), "small app 1,16-17 0 example.com/gpu=gpu0", "2 of 4 pods are refused")
}

func TestTheTotalsFollowTheConfiguration(t *testing.T) {
	const static = "cpuManagerPolicy: static\n"
	for _, c := range []struct{ config, resources, want string }{
		{static + "kubeReserved: {cpu: 250m}\nsystemReserved: {cpu: 250m}", "requests: {cpu: 500m}", "a 63 "},
		{static + "kubeReserved: {cpu: 250m}\nreservedSystemCPUs: 0-3", "requests: {cpu: 500m}", "a 56 "},
		{"systemReserved: {memory: 8Gi}", "requests: {memory: 2Gi}", "a 59 "},
		{"evictionHard: {nodefs.available: 10%}", "requests: {memory: 2Gi}", "a 64 "},
		{"evictionHard: {memory.available: 25%}", "requests: {memory: 2Gi}", "a 48 "},
		{"evictionHard: {}\nmergeDefaultEvictionSettings: true", "requests: {memory: 2Gi}", "a 63 "},
		{"maxPods: 0", "", "a 110 "},
		{"podsPerCore: 1", "", "a 32 "},
	} {
		contains(t, planOn(t, 0, requesting("a", c.resources), "--count", "--config", write(t, "k.yaml", c.config)), c.want)
	}
	for config, want := range map[string]string{
		"kubeReserved: {cpus: 1}":                     `kubeReserved: "cpus" is not one of`,
		"evictionHard: {memory.available: 101%}":      "is not from 0% to 100%",
		"maxpods: 3":                                  "the field is maxPods",
		"{kubelet-arg: [max-pods=250], maxPods: 110}": `"max-pods" are not read`,
		"[settings.kubernetes]\na = 1":                "k.yaml",
		static:                                        "reservedSystemCPUs",
	} {
		out := planOn(t, command.ExitBadInput, requesting("a", ""), "--config", write(t, "k.yaml", config))
		contains(t, out, want, "kubectl get --raw /api/v1/nodes/NODE/proxy/configz")
	}
	misspelt := write(t, "k.yaml", "{kind: KubeletConfiguration, reservedCpus: 0, reservedMemory: [{node: 1}]}")
	contains(t, planOn(t, 0, requesting("a", ""), "--config", misspelt), "reservedCpus, reservedMemory[0].node")
}

func TestAPlanBesideANodesPodsCountsWhatItsViewKnows(t *testing.T) {
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	admit(t, node, "db", "cpu=4 memory=1Gi")
	admit(t, node, "web", "burstable cpu=1")
	_, socket := testnode.Serve(t, node)
	var out strings.Builder
	manifest := strings.NewReader(requesting("a", "requests: {cpu: 1}"))
	expect.Equal(t, run(t.Context(), []string{"plan", "--count", "--socket", socket, "-f", "-"}, manifest, &out, &out), 0)
	contains(t, out.String(), "default a 10 ", "lacks the requests of 1 of its pods")
}

func TestADescribedMachineStartsFromACaptureAndDiffersBetweenNodes(t *testing.T) {
	uneven := strings.TrimSuffix(gpuMachine, "}") + ", nodes: [{id: 1, cores: 2, memory: 8Gi, hugepages: {1Gi: 2}}]}"
	captured := filepath.Join(t.TempDir(), "node.json")
	expectExit(t, 0, "capture", "--machine", write(t, "m.yaml", uneven), captured)
	idle := requesting("a", "")
	contains(t, planOn(t, 0, idle, "--machine", captured), "node 1 3 of 3 CPUs free", "6Gi of 6Gi free", "2Gi of 2Gi free")

	changed := fmt.Sprintf("{capture: %q, nodes: [{id: 0, memory: 16Gi}], devices: {a.com/nic: {perNode: 1}}}", captured)
	contains(t, planOn(t, 0, idle, "--machine", write(t, "m.yaml", changed)),
		"15.9Gi of 15.9Gi free", "6Gi of 6Gi free", "a.com/nic . 1 of 1", "example.com/gpu .. 2 of 2")
	for text, want := range map[string]string{
		fmt.Sprintf("{capture: %q, sockets: 4}", captured):             "capture: stands instead of sockets",
		"{memoryPerNode: 1Gi, nodes: [{id: 1}]}":                       "nodes[0].id: must be one of the machine's NUMA nodes 0",
		"{memoryPerNode: 1Gi, nodes: [{id: 0, cores: 2}]}":             "nodes[0].cores: 2 is more than the 1",
		"{memoryPerNode: 1Gi, nodes: [{id: 0, hugepages: {1Gi: 2}}]}":  "huge pages",
		`<?xml version="1.0"?>` + "\n<topology version=\"2.0\">":       "berth capture --sysfs /",
		"Architecture:  x86_64\nCPU(s):  2\nNUMA node0 CPU(s):  0,1\n": "berth capture --sysfs /",
		"# CPU,Core,Socket,Node\n0,0,0,0\n":                            "berth capture --sysfs /",
	} {
		contains(t, planOn(t, command.ExitBadInput, idle, "--machine", write(t, "m.yaml", text)), want)
	}
}

func TestARefusalForMemoryGroupsNamesTheWayOut(t *testing.T) {
	pods := requesting("small", "limits: {cpu: 1, memory: 1Gi}") + requesting("wide", "limits: {cpu: 1, memory: 100Gi}")
	contains(t, planOn(t, command.ExitFailure, pods), "a class with memory: split")
	split := write(t, "c.yaml", "{defaultClass: any, classes: [{name: any, memory: split}]}")
	planOn(t, 0, pods, "--berth-config", split)
}
