package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/cli/render"
	"github.com/berth/berth/internal/testing/expect"
)

const (
	oneCPU     = `containers: [{name: app, resources: {limits: {cpu: 1, memory: 1Mi}}}]`
	podYAML    = "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {" + oneCPU + "}\n"
	sharedSpec = "template: {spec: {containers: [{name: app}]}}"
)

// plan returns each pod as name:CPUs, and what went to standard error.
func plan(t *testing.T, status int, stdin string, paths ...string) (placed, notices string) {
	t.Helper()
	machine := t.TempDir()
	expect.NoError(t, os.CopyFS(machine, smallSysfs()))
	var stdout, stderr bytes.Buffer
	if got := run(t.Context(), append([]string{"plan", "--sysfs", machine, "-o", "json", "-f"}, paths...), strings.NewReader(stdin), &stdout, &stderr); got != status {
		t.Fatalf("it exits %d, want %d: %s", got, status, &stderr)
	}
	var result render.Plan
	if status != command.ExitBadInput {
		expect.NoError(t, json.Unmarshal(stdout.Bytes(), &result))
	}
	for _, pod := range result.Pods {
		placed += " " + pod.Name + ":" + pod.Reason
		for _, c := range pod.Containers {
			placed += c.CPUs
		}
	}
	return strings.TrimSpace(placed), stderr.String()
}

func TestPlanTakesWhatPeopleHave(t *testing.T) {
	asJSON, err := yaml.YAMLToJSON([]byte(podYAML))
	expect.NoError(t, err)
	for name, text := range map[string]string{
		"YAML":             podYAML,
		"CRLF and a BOM":   "\ufeff" + strings.ReplaceAll("---\n"+podYAML, "\n", "\r\n"),
		"CR alone":         strings.ReplaceAll("kind: Service\n---\n"+podYAML, "\n", "\r"),
		"an end marker":    "kind: Service\n...\n" + podYAML,
		"empty documents":  "---\n# nothing\n---\n\n---\n" + podYAML + "---\n",
		"JSON":             string(asJSON),
		"a JSON stream":    `{"kind":"Service"}` + "\n" + string(asJSON),
		"after a comment":  "# all\n" + `{"kind":"Service"}` + string(asJSON),
		"a stream in YAML": "kind: Service\n---\n" + `{"kind":"Service"}` + string(asJSON),
		"ended Jobs":       "kind: Job\nmetadata: {name: j}\nspec: {suspend: true, " + sharedSpec + "}\n---\nkind: Job\nmetadata: {name: k}\nspec: {" + sharedSpec + "}\nstatus: {conditions: [{type: Complete, status: 'True'}]}\n---\n" + podYAML,
		"a JSON array":     "[" + string(asJSON) + "]",
		"a List":           `{"kind":"List","items":[{"kind":"Service"},` + string(asJSON) + "]}",
		"a PodList":        "kind: PodList\nitems: [{metadata: {name: a}, spec: {" + oneCPU + "}}]",
		"twice":            strings.Replace(podYAML, "cpu: 1", "cpu: 99", 1) + "---\n" + podYAML,
		"from a cluster":   strings.Replace(podYAML, "name: a}", "name: a, uid: u, creationTimestamp: null}", 1) + "status: {phase: Running, qosClass: Burstable, novel: 1}",
	} {
		if got, notices := plan(t, 0, text, "-"); got != "a:1" {
			t.Errorf("%s: got %q and %s", name, got, notices)
		}
	}
}

func TestPlanCountsReplicasInFolders(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{
		"1.yaml":           "kind: Deployment\napiVersion: apps/v1\nmetadata: {name: web}\nspec: {replicas: 2, " + sharedSpec + "}",
		"2.yml":            "kind: StatefulSet\nmetadata: {name: db}\nspec: {" + sharedSpec + "}\n---\nkind: Deployment\nmetadata: {name: off-duty}\nspec: {replicas: 0, " + sharedSpec + "}",
		"3/3.YAML":         "kind: DaemonSet\nmetadata: {name: agent}\nspec: {" + sharedSpec + "}",
		"4.yaml":           "kind: Job\nmetadata: {name: job}\nspec: {parallelism: 5, completions: 2, " + sharedSpec + "}",
		"5.yaml":           "kind: Job\napiVersion: batch.volcano.sh/v1alpha1\n---\nkind: ConfigMap\n---\n" + strings.Replace(podYAML, "resources", "resource", 1),
		"6.yaml":           "kind: Pod\nmetadata: {name: web-5f-x, labels: {pod-template-hash: 5f}, ownerReferences: [{kind: ReplicaSet, name: web-5f, controller: true}]}\nspec: {" + oneCPU + "}",
		"README.md":        "not: [a manifest",
		".git/config.yaml": "not: [a manifest",
	} {
		expect.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		expect.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	greedy := "kind: Deployment\nmetadata: {name: big}\nspec: {replicas: 2, template: {spec: {" + strings.Replace(oneCPU, "cpu:", "a.com/gpu: 1, cpu:", 1) + "}}}"
	got, notices := plan(t, command.ExitFailure, "", dir, write(t, "more.txt", greedy))
	if want := "web-0: web-1: db-0: agent: job-0: job-1: a: big-0:1 big-1:UnexpectedAdmissionError"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	contains(t, notices, `5.yaml: document 3: ignoring unknown field "spec.containers[0].resource"`,
		"counted with Deployment default/web", "1 of 9 pods are refused")
}

func TestPlanNamesAMalformedFileAndItsDocument(t *testing.T) {
	for second, want := range map[string]string{
		strings.Replace(podYAML, "1Mi", "'1e-999999999'", 1):                          "document 2: spec.containers[0].resources.limits.memory: the exponent",
		"a: [&a " + strings.Repeat("x", 100_000) + strings.Repeat(", *a", 1000) + "]": "document 2: its aliases expand beyond the limit of 64 MiB",
		"kind: Pod\nspec: {containers: [" + strings.Repeat("{},", 1001) + "]}":        "document 2: spec.containers: beyond the limit of 1000 containers",
		podYAML + podYAML: "document 2: line 6: a second kind",
		strings.Repeat("[", 9000) + strings.Repeat("]", 9000): "document 2" + strings.Repeat(", item 1", 5) + ": lists are nested beyond",
		"kind: [Pod":                            "document 2: yaml: line 1",
		"{kind: Service}\n{kind: Pod}":          "document 2: more follows",
		`{"kind":"a #"} {"kind":`:               "document 3: unexpected EOF",
		"just text":                             "document 2: the string",
		"metadata: {name: a}":                   "document 2: kind: required",
		"kind: Pod":                             "document 2: metadata.name: required",
		"kind: Pod\nmetadata: {name: b}":        "document 2: invalid pod default/b: spec.containers is empty",
		"kind: List\nitems: [{kind: X}, 5]":     "document 2, item 2: the number",
		strings.Replace(podYAML, "1Mi", "x", 1): "document 2: spec.containers[0].resources.limits.memory",
		"kind: Deployment\nmetadata: {name: d}\nspec: {replicas: 2000000000, " + sharedSpec + "}": "document 2: its 2000000000 pods go beyond the limit",
	} {
		path := write(t, "pods.yaml", podYAML+"---\n"+second)
		_, message := plan(t, command.ExitBadInput, "", path)
		contains(t, message, fmt.Sprint(path, ": ", want))
	}
	_, message := plan(t, command.ExitBadInput, "", "absent.yaml")
	contains(t, message, "absent.yaml: no such file")
}
