package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

var update = flag.Bool("update", false, "rewrite the transcripts in testdata")

// asCommand, in the environment, makes the test binary the command.
const asCommand = "BERTH_TEST_AS_COMMAND"

func TestMain(m *testing.M) {
	if os.Getenv(asCommand) != "" {
		main()
	}
	os.Exit(m.Run())
}

// expectExit runs the command, and returns its output, or its error text if it is to fail.
func expectExit(t *testing.T, status int, args ...string) string {
	t.Helper()
	var stdout, stderr bytes.Buffer
	if got := run(t.Context(), args, nil, &stdout, &stderr); got != status {
		t.Fatalf("berth %v exits %d, want %d: %s", args, got, status, &stderr)
	}
	if status != 0 {
		return stderr.String()
	}
	return stdout.String()
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(strings.Join(strings.Fields(text), " "), part) {
			t.Errorf("%q is not in:\n%s", part, text)
		}
	}
}

func write(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	expect.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestReplayTranscripts(t *testing.T) {
	for format, transcript := range map[string]string{"text": "testdata/tour.txt", "json": "testdata/tour.jsonl"} {
		got := expectExit(t, 0, "replay", "testdata/tour.yaml", "-o", format)
		if *update {
			expect.NoError(t, os.WriteFile(transcript, []byte(got), 0o600))
		}
		if want, err := os.ReadFile(transcript); err != nil || got != string(want) {
			t.Errorf("%s differs (%v):\n%s", transcript, err, got)
		}
	}
}

func TestAMalformedScenarioNamesTheStepAndField(t *testing.T) {
	const steps = "machine: {memoryPerNode: 1Gi}\nsteps:\n- advance: 1s\n- "
	const pod = "admit: {metadata: {name: a}, spec: {containers: [{name: c, resources: "
	for text, want := range map[string]string{
		"":                                       "0 documents",
		"steps: []":                              "machine: required",
		"machine: {memoryPerNode: 1Gi}":          "steps: required",
		"machine: {sockets: 0}":                  "machine: sockets: 0 is not",
		"machine: {socket: 2}":                   `machine: unknown field "socket"`,
		"machine: {sysfs: nowhere}":              "machine: sysfs: ",
		steps + "{}":                             "step 2: a step has one verb",
		steps + "{stop: a, release: b}":          "step 2: a step has one verb",
		steps + "jump: 1":                        `step 2: "jump" is not one of the verbs`,
		steps + "advance: soon":                  `step 2: advance: "soon" is not a duration`,
		steps + "start: {pod: a}":                "step 2: start: container: required",
		steps + "active: a":                      "step 2: active: the string",
		steps + "devices: {gpu: []}":             `step 2: devices: resource name "gpu"`,
		steps + "devices: {a/b: [{numa: x}]}":    "step 2: devices: a/b[0].numa: the string",
		steps + pod + "{limits: {cpu: two}}}]}}": "step 2: admit: spec.containers[0].resources.limits.cpu: quantities must",
		steps + pod + "{limits: {cpu: -1}}}]}}":  `step 2: admit: invalid pod default/a: container "c": cpu is negative`,
		steps + pod + "{limit: {}}}]}}":          `step 2: admit: unknown field "spec.containers[0].resources.limit"`,

		steps + "plugin: {resource: a/b, allocate: later}":                              `step 2: plugin: allocate: "later"`,
		steps + "restart: {config: {cpuManagerPolicy: dynamic}}":                        "step 2: restart: config: invalid configuration: cpuManagerPolicy",
		steps + "restart: {config: {cpuManagerPolicy: static, kubeReserved: {cpu: 2}}}": "step 2: restart: malformed scenario: config:",
	} {
		contains(t, expectExit(t, command.ExitBadInput, "replay", write(t, "scenario.yaml", text)), want)
	}
}

func TestUsageErrors(t *testing.T) {
	for _, args := range [][]string{{"nonsense"}, {"replay"}, {"plan"}, {"topology", "-o", "xml"}} {
		contains(t, expectExit(t, command.ExitBadInput, args...), "--help")
	}
}

func smallSysfs() fstest.MapFS {
	sysfs := fstest.MapFS{"host/proc/meminfo": {Data: []byte("MemTotal: 1572864 kB")}}
	for name, text := range map[string]string{"online": "0-1", "cpu0/topology/thread_siblings_list": "0-1", "cpu0/topology/core_siblings_list": "0-1"} {
		sysfs["host/sys/devices/system/cpu/"+name] = &fstest.MapFile{Data: []byte(text)}
	}
	return sysfs
}

func TestTopologyOfAFolderAndAnArchive(t *testing.T) {
	dir, sysfs := t.TempDir(), smallSysfs()
	expect.NoError(t, os.CopyFS(dir, sysfs))
	contains(t, expectExit(t, 0, "topology", "--sysfs", filepath.Join(dir, "host")), "CPUs: 2 cores: 1", "0 1.5Gi - 0-1")

	var archive bytes.Buffer
	zipped := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipped)
	expect.NoError(t, errors.Join(files.AddFS(sysfs), files.Close(), zipped.Close()))
	whole := archive.String()
	contains(t, expectExit(t, 0, "topology", "-o", "json", "--sysfs", write(t, "m.tar.gz", whole)), `"onlineCPUs": 2`, `"cpus": "0-1"`)
	contains(t, expectExit(t, command.ExitFailure, "topology", "--sysfs", write(t, "m.tar.gz", whole[:len(whole)-4])), "m.tar.gz: unexpected EOF")
	contains(t, expectExit(t, command.ExitFailure, "topology", "--sysfs", t.TempDir()), "no folder sys")
}

func TestStateCommands(t *testing.T) {
	const sample = "../../state/kubeletfiles/testdata/default"
	dir, kubelet := filepath.Join(t.TempDir(), "state"), t.TempDir()
	contains(t, expectExit(t, command.ExitFailure, "state", "import", dir, "--kubelet-root", kubelet), "no kubelet state files")
	contains(t, expectExit(t, 0, "state", "import", dir, "--kubelet-root", sample), "pods imported: 6")
	contains(t, expectExit(t, command.ExitFailure, "state", "import", dir, "--kubelet-root", sample), "already has a checkpoint")
	contains(t, expectExit(t, 0, "state", "show", dir), "trainer unknown 8-11,40-43 0 example.com/gpu=gpu0,gpu2")
	contains(t, expectExit(t, 0, "state", "show", dir), "default/shared-gpu prepared gpu.example.com=gpu-0 2")
	contains(t, expectExit(t, 0, "state", "check", dir), "is sound; pods: 6")

	// This machine has none of the pods' CPUs, which must change the export and not the ledger.
	machine, config := t.TempDir(), write(t, "kubelet.yaml", "cpuManagerPolicy: static\nreservedSystemCPUs: 0-1")
	expect.NoError(t, os.CopyFS(machine, smallSysfs()))
	contains(t, expectExit(t, 0, "state", "export", dir, "--kubelet-root", kubelet, "--config", config, "--sysfs", machine), "pods exported: 6")
	contains(t, expectExit(t, 0, "state", "show", dir, "-o", "json"), `"cpus": "8-11,40-43"`)
	exported := filepath.Join(kubelet, "device-plugins", "kubelet_internal_checkpoint")
	contains(t, expectExit(t, 0, "state", "check", exported), "is sound")

	for path, checked := range map[string]string{exported: exported, filepath.Join(dir, "ledger.jsonl"): dir} {
		text, err := os.ReadFile(path)
		expect.NoError(t, errors.Join(err, os.WriteFile(path, bytes.Replace(text, []byte("trainer"), []byte("drainer"), 1), 0o600)))
		contains(t, expectExit(t, command.ExitFailure, "state", "check", checked), "is damaged")
	}
	expectExit(t, command.ExitFailure, "state", "import", dir, "--kubelet-root", sample)
	contains(t, expectExit(t, command.ExitFailure, "state", "check", dir), "unreadable")
	other := filepath.Join(t.TempDir(), "state")
	contains(t, expectExit(t, command.ExitFailure, "state", "import", other, "--kubelet-root", kubelet), "kubelet_internal_checkpoint: the checksum")
	contains(t, expectExit(t, 0, "state", "import", other, "--kubelet-root", kubelet, "--force"), "pods imported: 2")
	contains(t, expectExit(t, command.ExitFailure, "state", "check", other), "pods may be missing")
}

func TestPods(t *testing.T) {
	dir := t.TempDir()
	socket := filepath.Join(dir, "s")
	contains(t, expectExit(t, command.ExitFailure, "pods", "--socket", socket), socket, "no such file")

	machine, err := topology.Synthetic{CoresPerCache: 4, MemoryPerNode: 1}.Build()
	expect.NoError(t, err)
	node, err := berth.Open(t.Context(), berth.Config{Machine: machine, StateDir: dir, CPU: cpumanager.Config{Policy: "static", ReservedCount: 1}})
	expect.NoError(t, err)
	_, err = node.Admit(t.Context(), testpod.New("\x1b[2Ja", "cpu=2 memory=1"))
	expect.NoError(t, err)
	listener, err := podresources.Listen(t.Context(), socket)
	expect.NoError(t, err)
	served := make(chan error, 1)
	go func() { served <- podresources.ServeOn(t.Context(), listener, node) }()
	t.Cleanup(func() { expect.NoError(t, errors.Join(<-served, node.Close())) })
	contains(t, expectExit(t, 0, "pods", "--socket", socket), `default \x1b[2Ja c0 1-2 - - numa=aligned,cpus=performance`)
	contains(t, expectExit(t, 0, "pods", "--socket", socket, "-o", "json"), `"cpuIds": [ "1", "2" ]`)
}
