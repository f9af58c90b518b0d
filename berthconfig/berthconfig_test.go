package berthconfig_test

import (
	"encoding/binary"
	"reflect"
	"strings"
	"testing"
	"unicode/utf16"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth/berth/berthconfig"
	"github.com/berth/berth/class"
	"github.com/berth/berth/topology"
)

const clean = `apiVersion: berth/v1alpha1
kind: BerthConfiguration
defaultClass: plain
isolatedCPUs: "3"
classes:
- {name: plain, cpus: shared, memory: unpinned, cpuOptions: {}}
- name: dpdk
  namespaces: [telco]
  topologyPolicy: fewest-numa-nodes
  topologyScope: pod
  cpuKind: isolated
  devicePairing: required
  wakeLatency: "0"
  cpuOptions: {full-pcpus-only: "true", align-by-socket: "false"}
`

func TestAFileAsPeopleSaveIt(t *testing.T) {
	want := class.Config{Default: "plain", IsolatedCPUs: topology.NewSet(3), Classes: []class.Class{
		{Name: "plain", CPUs: class.Shared, Memory: class.Unpinned, CPUOptions: &class.CPUOptions{}},
		{
			Name:           "dpdk",
			Namespaces:     []string{"telco"},
			TopologyPolicy: class.FewestNUMANodes,
			TopologyScope:  "pod",
			CPUKind:        "isolated",
			DevicePairing:  class.Required,
			WakeLatency:    &metav1.Duration{},
			CPUOptions:     &class.CPUOptions{FullPCPUsOnly: true},
		},
	}}
	wide, err := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune("\ufeff"+clean)))
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":          clean,
		"CRLF and a BOM": "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":         string(wide),
		"separators":     "# ours\n---\n" + clean + "---\n",
		"no quotes":      strings.ReplaceAll(clean, `"`, ""),
		"no header":      strings.SplitN(clean, "\n", 3)[2],
	} {
		if got, err := berthconfig.Parse([]byte(text)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestAnErrorNamesItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"# nothing":                               "empty",
		"classes: []\n---\nclasses: []":           "2 documents",
		"kind: KubeletConfiguration\nport: 1":     `kind: "KubeletConfiguration" is not`,
		"apiVersion: berth/v2":                    `apiVersion: "berth/v2" is not`,
		"Classes: []":                             `unknown field "Classes"`,
		"classes: [{name: a, cpuKnid: x}]":        `unknown field "classes[0].cpuKnid"`,
		"classes: [{name: a, name: b}]":           `"name" already set`,
		`{"classes": [], "classes": []}`:          `duplicate field "classes"`,
		"classes: [{name: a}, {name: a}]":         `class "a" is defined twice`,
		"classes: [{cpus: shared}]":               "classes[0]: name: required",
		"classes: [{name: a b}]":                  `class "a b": name:`,
		"classes: [{name: 1.10}]":                 "classes[0].name: the number",
		"classes: [{name: a, namespaces: [no]}]":  "classes[0].namespaces[0]: the bool",
		"classes: [{name: a, namespaces: telco}]": "classes[0].namespaces: the string",
		"classes: [{name: a, namespaces: ['*']}]": `"*" cannot be the name of a namespace`,
		"classes: [{name: a, memory: Split}]":     `class "a": memory: "Split" is not one of ["pinned" "unpinned" "split"]`,
		"defaultClass: b\nclasses: [{name: a}]":   `defaultClass: "b" is not one of the classes ["a"]`,

		"isolatedCPUs: 3-1":                                                      "isolatedCPUs: ",
		"classes: [{name: a, wakeLatency: 20}]":                                  `wakeLatency: "20" is not a duration`,
		"classes: [{name: a, wakeLatency: fast}]":                                `wakeLatency: "fast" is not a duration`,
		"classes: [{name: a, wakeLatency: 20m}]":                                 "wakeLatency: 20m0s is not between",
		"classes: [{name: a, isolation: isolated}]":                              `isolation: "isolated" is not one of`,
		"classes: [{name: a, cpus: shared, interrupts: away}]":                   "interrupts: is for exclusive CPUs",
		"classes: [{name: a, cpus: exclusive-and-shared, isolation: partition}]": "a partition has no shared CPUs",

		"classes: [{name: a, selector: {app: web}}]":                                   `unknown field "classes[0].selector.app"`,
		"classes: [{name: a, selector: app=web}]":                                      "classes[0].selector: the string",
		"classes: [{name: a, selector: {matchLabels: {gpu: true}}}]":                   "selector.matchLabels.gpu: the bool",
		"classes: [{name: a, selector: {matchLabels: {app: '*'}}}]":                    `class "a": selector: `,
		"classes: [{name: a, selector: {matchExpressions: [{key: a, operator: in}]}}]": `"in" is not a valid`,

		"classes: [{name: a, cpus: shared, cpuKind: isolated}]":               "cpuKind: is for exclusive CPUs",
		"classes: [{name: a, cpuOptions: {full-pcpus-only: maybe}}]":          `full-pcpus-only: "maybe" is not`,
		"classes: [{name: a, cpuOptions: {strict-cpu-reservation: 'false'}}]": "is for the whole node",
	} {
		if _, err := berthconfig.Parse([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}
