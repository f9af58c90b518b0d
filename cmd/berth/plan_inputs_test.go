package main

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/internal/cli/command"
)

const gpuMachine = `{sockets: 2, coresPerCache: 8, threadsPerCore: 2, memoryPerNode: 64Gi, devices: {example.com/gpu: {perNode: 2}}}`

func podWith(name, containers string) string {
	return fmt.Sprintf(
		"---\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {containers: [%s]}}\n", name, containers,
	)
}

// planOn returns both outputs.
func planOn(t *testing.T, status int, manifests string, more ...string) string {
	t.Helper()
	var out strings.Builder
	args := []string{"plan", "--machine", write(t, "machine.yaml", gpuMachine), "-f", "-"}
	if got := run(t.Context(), append(args, more...), strings.NewReader(manifests), &out, &out); got != status {
		t.Errorf("it exits %d, want %d: %s", got, status, &out)
	}
	return out.String()
}

func TestPlanPlacesDevicesOnADescribedMachine(t *testing.T) {
	trainer := podWith("trainer", "{name: app, resources: {limits: {cpu: 6, memory: 1Gi, example.com/gpu: 1}}}")
	contains(t, planOn(t, 0, trainer), "example.com/gpu=gpu0")
	contains(t, planOn(t, 0, trainer+podWith("web", "{name: app}"), "--count"),
		"default trainer 4", "default web any number", "One more is refused", "pod default/trainer-4")
	const web = "---\n{apiVersion: apps/v1, kind: %s, metadata: {name: web}, spec: {replicas: %d, template: {spec: {%s}}}}\n"
	const almost = "containers: [{name: app, resources: {limits: {cpu: 2, memory: 1Gi}}}, {name: logger}]"
	namesakes := fmt.Sprintf(web, "Deployment", 2, oneCPU) + fmt.Sprintf(web, "StatefulSet", 1, almost)
	contains(t, planOn(t, 0, namesakes, "--count"), "default web 31 default web 15", "logger has no limits")
	contains(t, planOn(t, 0, fmt.Sprintf(web, "Deployment", 0, oneCPU), "--count"), "has no replicas")
	for text, want := range map[string]string{
		"{memoryPerNode: 1Gi, devices: {gpu: {perNode: 1}}}":               `"gpu"`,
		"{memoryPerNode: 1Gi, devices: {a.com/gpu: 4}}":                    "such as {perNode: 4}",
		"{memoryPerNode: 1Gi, devices: {a.com/gpu: [{id: a, numa: [3]}]}}": "numa: 3 is not among",
		"{memoryPerNode: 1Gi, socket: 2}":                                  `unknown field "socket"`,
	} {
		contains(t, planOn(t, command.ExitBadInput, trainer, "--machine", write(t, "bad.yaml", text)), want)
	}
}

func TestPlanSaysWhyAPodJustMissesBeingPinned(t *testing.T) {
	const pinned = "{name: app, resources: {limits: {cpu: 2, memory: 1Gi}}}"
	for containers, want := range map[string]string{
		pinned + ", {name: logger}":                                                        "container logger has no limits",
		"{name: app, resources: {limits: {cpu: 2}}}":                                       "has no memory among its limits",
		"{name: app, resources: {limits: {cpu: 2, memory: 2Gi}, requests: {memory: 1Gi}}}": "requests 1Gi of memory, and has a limit of 2Gi",
		"{name: app, resources: {limits: {cpu: 1500m, memory: 1Gi}}}":                      "1500m, which is no whole number",
	} {
		contains(t, planOn(t, 0, podWith("a", containers)), "default/a gets no CPUs of its own", want)
	}
	ordinary := podWith("a", pinned) + podWith("b", "{name: app, resources: {limits: {cpu: 2}, requests: {cpu: 100m}}}")
	if out := planOn(t, 0, ordinary); strings.Contains(out, "warning") {
		t.Error(out)
	}
}

func TestPlanCountsACronJobOnceAndGoesByCreation(t *testing.T) {
	const job = "{template: {spec: {" + oneCPU + "}}}"
	placed, _ := plan(t, 0, `
{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {jobTemplate: {spec: `+job+`}}}
---
{apiVersion: batch/v1, kind: Job, spec: `+job+`,
 metadata: {name: nightly-1, ownerReferences: [{kind: CronJob, name: nightly, controller: true}]}}
---
{apiVersion: batch/v1, kind: CronJob, metadata: {name: paused}, spec: {suspend: true, jobTemplate: {spec: `+job+`}}}
---
{kind: Pod, metadata: {name: a, creationTimestamp: "2026-01-02T00:00:00Z"}, spec: {containers: [{name: app}]}}
---
{kind: Pod, metadata: {name: b, creationTimestamp: "2026-01-01T00:00:00Z"}, spec: {containers: [{name: app}]}}`, "-")
	contains(t, placed, "nightly-0:1 b: a:")
	contains(t, planOn(t, command.ExitBadInput, "# nothing\n"), "there is no manifest")
}

func TestPlanLaysDropInsOverTheConfiguration(t *testing.T) {
	base := write(t, "kubelet.yaml", `reservedSystemCPUs: "0-3"`)
	pod := podWith("a", "{name: app, resources: {limits: {cpu: 1, memory: 1Gi}}}")
	contains(t, planOn(t, 0, pod, "--config", base), "the configuration pins nothing")
	dropIns := filepath.Dir(write(t, "10-cpu.conf", "cpuManagerPolicy: static"))
	contains(t, planOn(t, 0, pod, "--config", base, "--config-dir", dropIns), "default a app 16")
	misnamed := filepath.Dir(write(t, "10-cpu.yaml", "cpuManagerPolicy: static"))
	contains(t, planOn(t, 0, pod, "--config", base, "--config-dir", misnamed), "10-cpu.yaml is ignored")
}

func TestReplayJudgesExpectations(t *testing.T) {
	scenario := func(expectation string) string {
		return write(t, "s.yaml", `
machine: {sockets: 2, coresPerCache: 4, threadsPerCore: 2, memoryPerNode: 32Gi}
config: {cpuManagerPolicy: static, reservedSystemCPUs: "0,8"}
steps:
- devices: {example.com/gpu: [{id: g0, numa: [0]}]}
- admit: {metadata: {name: a}, spec: {containers: [{name: app, resources: {limits: {cpu: 2, memory: 1Gi, example.com/gpu: 1}}}]}}
  expect: `+expectation)
	}
	const all = `{shared: "0,2-8,10-15", pods: [a], podCPUs: {a: 2}, hold: {a/app: {cpus: "9,1", mems: "", count: 2,
    within: 0-9, includes: 1, perNode: [2], cores: 1, caches: 1, sockets: 1, devices: {example.com/gpu: [g0]}}}}`
	contains(t, expectExit(t, 0, "replay", "--check", scenario(all)), "ok ")
	for _, unmet := range []string{
		"{ok: false}", "{reason: X}", "{retryable: true}", "{message: [x]}", "{shared: 0}", "{runsOn: 1}", "{pods: []}",
		"{displaced: [a]}", "{victims: [a]}", "{unsuitable: [0]}", "{podCPUs: {a: 3}}", "{hold: {a/b: {}}}",
	} {
		contains(t, expectExit(t, command.ExitFailure, "replay", "--check", scenario(unmet)), "1 of 1 scenarios have failed")
	}
	for _, unmet := range []string{
		"cpus: 1", "mems: 0", "count: 1", "within: 1", "includes: 2", "perNode: [1, 1]", "cores: 2", "caches: 2", "sockets: 2",
		"devices: {example.com/gpu: 2}", "devices: {example.com/gpu: [g1]}",
	} {
		expectExit(t, command.ExitFailure, "replay", "--check", scenario("{hold: {a/app: {"+unmet+"}}}"))
	}
	misspelt := scenario("{hodl: {}}")
	contains(t, expectExit(t, command.ExitBadInput, "replay", "--check", misspelt), `step 2: expect: unknown field "hodl"`)
	expectExit(t, 0, "replay", misspelt)
}
