package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/component-base/cli"
	"k8s.io/kubernetes/cmd/kubelet/app"
)

const (
	head = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
	// programVariable makes this binary one of the two kubelets, which keep their settings in globals.
	programVariable = "BERTH_TEST_PROGRAM"
)

func TestMain(m *testing.M) {
	switch os.Getenv(programVariable) {
	case "stock":
		os.Exit(cli.Run(app.NewKubeletCommand(context.Background())))
	case "berth":
		main()
	default:
		os.Exit(m.Run())
	}
}

// effectiveConfig returns the configuration that a kubelet logs, or nothing if it cannot read its files.
// The invalid flag stops it right after that, before it has touched the machine.
func effectiveConfig(t *testing.T, program, dir string, args []string) (config, output string) {
	t.Helper()
	self, err := os.Executable()
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.CommandContext(t.Context(), self, slices.Concat(args, []string{"--logging-format=json", "--max-pods=-1"})...)
	cmd.Dir = dir
	cmd.Env = append(os.Environ(), programVariable+"="+program)
	out, err := cmd.CombinedOutput()
	if err == nil {
		t.Fatalf("%s did not stop: %s", program, out)
	}
	for line := range strings.Lines(string(out)) {
		var entry struct{ Msg, Config string }
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Msg == "Effective KubeletConfiguration" {
			config = entry.Config
		}
	}
	return config, string(out)
}

type configTest struct {
	name    string
	file    string
	dropIns []string
	flags   []string
	// refusal is in Berth's error, if the kubelet refuses the files.
	refusal string
}

func (c configTest) write(t *testing.T) (dir string, args []string) {
	t.Helper()
	dir, args = t.TempDir(), c.flags
	write := func(name, text string) {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if c.file != "" {
		write("etc/kubelet.yaml", c.file)
		args = append(args, "--config=etc/kubelet.yaml")
	}
	for i, text := range c.dropIns {
		write(fmt.Sprintf("drop-ins/%d/settings.conf", i), text)
	}
	if c.dropIns != nil {
		write("drop-ins/README", "no drop-in")
		args = append(args, "--config-dir=drop-ins")
	}
	return dir, args
}

func TestTheEffectiveSettingsAreTheKubelets(t *testing.T) {
	const threshold = "evictionHard: {memory.available: 200Mi}\n"
	for _, test := range []configTest{
		{name: "flags alone", flags: []string{"--eviction-hard=memory.available<1Gi", "--reserved-cpus=0"}},
		{name: "an empty file", file: head},
		{name: "a threshold in the file", file: head + threshold},
		{name: "merged thresholds", file: head + threshold + "mergeDefaultEvictionSettings: true"},
		{name: "a threshold in a drop-in", file: head, dropIns: []string{head + threshold}},
		{name: "a default that follows another field", file: head, dropIns: []string{head + "nodeStatusUpdateFrequency: 1m"}},
		{name: "drop-ins alone", dropIns: []string{head + threshold}, flags: []string{"--port=1"}},
		{name: "a drop-in that unsets", file: head + threshold + "port: 1", dropIns: []string{head + "port: null\nevictionHard: null"}},
		{name: "relative paths", file: head + "staticPodPath: pods", dropIns: []string{head + "resolvConf: resolv.conf"}},
		{name: "unknown fields", file: head + "novel: 1", dropIns: []string{head + "newer: 2"}},
		{name: "a secret", file: head + "staticPodURLHeader: {Authorization: [secret]}"},
		{name: "saved on Windows", file: "\ufeff" + strings.ReplaceAll(head+threshold, "\n", "\r\n"), dropIns: []string{"\ufeff" + head}},
		{
			name:    "all together",
			file:    head + "featureGates: {MemoryQoS: true, PodLevelResourceManagers: true}\nkubeReserved: {cpu: '1'}\nclusterDNS: [192.0.2.1]",
			dropIns: []string{head + "kubeReserved: {memory: 1Gi}\nport: 1", head + "clusterDNS: [192.0.2.2]\nport: 2\nfeatureGates: {MemoryQoS: false}"},
			flags:   []string{"--feature-gates=PodLevelResourceManagers=false,KubeletCrashLoopBackOffMax=false", "--system-reserved=cpu=2", "-v=3"},
		},
		{name: "a file without a kind", file: "port: 1", refusal: "kubelet.yaml"},
		{name: "a drop-in without a kind", dropIns: []string{"port: 1"}, refusal: "0/settings.conf"},
		{name: "a drop-in of another kind", dropIns: []string{"apiVersion: v1\nkind: Pod"}, refusal: "must have the apiVersion"},
		{name: "an empty drop-in", dropIns: []string{""}, refusal: "was empty"},
		{name: "a wrong type", dropIns: []string{head + "port: many"}, refusal: "port"},
		{name: "an unknown gate", dropIns: []string{head + "featureGates: {Novel: true}"}, refusal: "unrecognized feature gate: Novel"},
	} {
		t.Run(test.name, func(t *testing.T) {
			dir, args := test.write(t)
			theirs, theirOutput := effectiveConfig(t, "stock", dir, args)
			if (theirs == "") != (test.refusal != "") {
				t.Fatalf("the kubelet says:\n%s", theirOutput)
			}
			ours, ourOutput := effectiveConfig(t, "berth", dir, args)
			if ours != theirs {
				t.Errorf("from the kubelet's to ours:\n%s", diff.Diff(strings.Split(theirs, "\n"), strings.Split(ours, "\n")))
			}
			if !strings.Contains(ourOutput, test.refusal) {
				t.Errorf("%q is not in:\n%s", test.refusal, ourOutput)
			}
		})
	}
}
