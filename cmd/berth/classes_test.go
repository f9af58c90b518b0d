package main

import (
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/berth/berth/cmd/berth/internal/scenario"
	"github.com/berth/berth/internal/testing/expect"
)

func TestTheExamplesOfClasses(t *testing.T) {
	var all string
	for name, want := range map[string]map[string]string{
		"router": {
			"router":   "{12-13,28-29 1 map[example.com/sriov:[vf0]]}",
			"database": "{8-11,24-27 1 map[]}",
			"shared":   "0-3,16-19",
			"refusal":  `InvalidClass: pod default/guest: class "dpdk" is not for this namespace; namespace "default" may use none`,
		},
		"trainer": {
			"cache":   "{1,65 0 map[]}",
			"trainer": "{2-13,32-43,66-77,96-107 0-1 map[example.com/gpu:[gpu0 gpu1 gpu2 gpu3 gpu4 gpu5 gpu6 gpu7]]}",
		},
		"opt-in": {"web": "{  map[]}", "database": "{1-2,17-18 0 map[]}"},
	} {
		path := "../../examples/classes/" + name + ".yaml"
		lines := strings.Split(strings.TrimSpace(expectExit(t, 0, "replay", "-o", "json", path)), "\n")
		var last scenario.Result
		expect.NoError(t, json.Unmarshal([]byte(lines[len(lines)-1]), &last))
		got := map[string]string{"shared": last.Shared}
		for pod, containers := range last.Pods {
			got[pod] = fmt.Sprint(containers["app"])
		}
		if last.Failure != nil {
			got["refusal"] = last.Message
		}
		for key := range want {
			if got[key] != want[key] {
				t.Errorf("%s: %s is %q, want %q", name, key, got[key], want[key])
			}
		}
		text, err := os.ReadFile(path)
		expect.NoError(t, err)
		all += string(text)
	}

	page, err := os.ReadFile("../../docs/classes.md")
	expect.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```yaml\n(.*?)```").FindAllStringSubmatch(string(page), -1)
	if len(blocks) < 3 {
		t.Fatalf("the page has %d examples", len(blocks))
	}
	for _, block := range blocks {
		for part := range strings.SplitSeq(block[1], "---") {
			contains(t, all, strings.Join(strings.Fields(part), " "))
		}
	}
}

func TestPlanKnowsClasses(t *testing.T) {
	machine := t.TempDir()
	expect.NoError(t, os.CopyFS(machine, smallSysfs()))
	pod := write(t, "pod.yaml", strings.Replace(podYAML, "{name: a}", "{name: a, annotations: {berth/class: fast}}", 1))
	planWith := func(status int, classes string) string {
		return expectExit(
			t, status, "plan", "--sysfs", machine, "-f", pod, "--berth-config", write(t, "classes.yaml", classes),
		)
	}
	contains(
		t, planWith(0, "classes: [{name: fast}]"), "POD CLASS CONTAINER", "default a fast app", "default/a class fast",
	)
	contains(t, planWith(0, "classes: [{name: fast, cpus: shared}]"), "default a fast app - 0", "of class fast: 1")
	contains(t, planWith(1, "classes: [{name: slow}]"), "1 of 1 pods are refused")
	contains(t, planWith(2, "classes: [{name: fast, cpu: shared}]"), `classes.yaml: unknown field "classes[0].cpu"`)

	_, notices := plan(t, 0, "", pod)
	contains(t, notices, `the class "fast" is ignored`)

	const named = "metadata: {name: a, annotations: {berth/class: fast}}"
	deployment := "apiVersion: apps/v1\nkind: Deployment\n" + named + "\nspec: {template: {%s spec: {" + oneCPU + "}}}"
	_, notices = plan(t, 0, fmt.Sprintf(deployment, ""), "-")
	contains(t, notices, "ignoring berth/class")
	_, notices = plan(t, 0, fmt.Sprintf(deployment, named+","), "-")
	contains(t, notices, `the class "fast" is ignored`)
}

func TestPlanSelectsAClassByTheLabelsOfAPodTemplate(t *testing.T) {
	machine := t.TempDir()
	expect.NoError(t, os.CopyFS(machine, smallSysfs()))
	deployment := write(t, "app.yaml", "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: a, labels: {app: other}}\n"+
		"spec: {template: {metadata: {labels: {app: web}}, spec: {"+oneCPU+"}}}")
	classes := write(t, "classes.yaml", `classes:
- {name: other, selector: {matchLabels: {app: other}}}
- {name: web, selector: {matchLabels: {app: web}}}`)
	contains(t, expectExit(t, 0, "plan", "--sysfs", machine, "-f", deployment, "--berth-config", classes), "default a-0 web app")
}
