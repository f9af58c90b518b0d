package main

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
)

// gathered is a made-up machine, laid out as by hwloc-gather-topology: bzip2, a top folder, and symbolic links.
const gathered = "testdata/gathered.tar.bz2"

const twoCPUPod = `{apiVersion: v1, kind: Pod, metadata: {name: a},
 spec: {containers: [{name: c, resources: {limits: {cpu: 2, memory: 1Gi}}}]}}`

func TestACaptureAsHwlocGathersIt(t *testing.T) {
	contains(t, expectExit(t, 0, "topology", "--sysfs", gathered),
		"efficient CPUs 3-4", "isolated CPUs 5", "node 1 no normal memory",
		"0 network pci0000:00/0000:00:01.0/0000:01:00.0 and 1 more")
	contains(t, expectExit(t, 0, "topology", "--sysfs", gathered, "-o", "json"),
		`"efficient": "3-4"`, `"movableOnly": true`, `"path": "pci0000:00/0000:00:01.0/0000:01:00.1", "node": 0`)

	whole, err := os.ReadFile(gathered)
	expect.NoError(t, err)
	cut := write(t, "cut.tar.bz2", string(whole[:len(whole)-9]))
	contains(t, expectExit(t, command.ExitFailure, "topology", "--sysfs", cut), "cut.tar.bz2: unexpected EOF")
	contains(
		t,
		expectExit(t, command.ExitFailure, "topology", "--sysfs", write(t, "m.tar.xz", "\xfd7zXZ and more")),
		".tar.gz nor a .tar.bz2",
	)
}

func TestAPlanSaysHowWellEachContainerIsAligned(t *testing.T) {
	pod := write(t, "pod.yaml", twoCPUPod)
	contains(t, expectExit(t, 0, "plan", "-f", pod, "--sysfs", gathered), "1-2 0 - numa=aligned,cpus=performance")
	contains(t, expectExit(t, 0, "plan", "-f", pod, "--sysfs", gathered, "-o", "json"),
		`"alignment": { "numa": "aligned", "cpuKind": "performance" }`)
}

func TestACaptureWithoutMeminfo(t *testing.T) {
	dir := t.TempDir()
	sysfs := smallSysfs()
	delete(sysfs, "host/proc/meminfo")
	expect.NoError(t, os.CopyFS(dir, sysfs))
	contains(t, expectExit(t, 0, "topology", "--sysfs", dir), "CPUs: 2", "0 unknown - 0-1")

	pod := write(t, "pod.yaml", strings.Replace(twoCPUPod, "cpu: 2", "cpu: 1", 1))
	contains(t, expectExit(t, 0, "plan", "-f", pod, "--sysfs", dir), "default a c 1 -")

	config := write(
		t, "kubelet.yaml", "memoryManagerPolicy: Static\nreservedMemory: [{numaNode: 0, limits: {memory: 1Gi}}]",
	)
	var stdout, stderr bytes.Buffer
	if run(
		t.Context(), []string{"plan", "-f", pod, "--sysfs", dir, "--config", config}, nil, &stdout, &stderr,
	) != command.ExitFailure {
		t.Error("a pod is given memory that is not known")
	}
	contains(t, stdout.String(), "proc/meminfo is missing")
}

func TestAnArchiveThatUnpacksPastTheLimit(t *testing.T) {
	padding := strings.Repeat("x", 1<<19)
	for name, header := range map[string]tar.Header{
		"one large file":  {Size: 1 << 40},
		"endless headers": {PAXRecords: map[string]string{"comment": padding}},
	} {
		var archive bytes.Buffer
		zipped, err := gzip.NewWriterLevel(&archive, gzip.BestSpeed)
		expect.NoError(t, err)
		files := tar.NewWriter(zipped)
		header.Name = "file"
		expect.NoError(t, errors.Join(files.WriteHeader(&header), zipped.Close()))
		// Members of a gzip file follow each other.
		repeated := strings.Repeat(archive.String(), 600)
		contains(
			t, expectExit(t, command.ExitFailure, "topology", "--sysfs", write(t, fmt.Sprint(name, ".tar.gz"), repeated)), "limit",
		)
	}
}

func TestAScenarioCanDescribeUnevenHardware(t *testing.T) {
	const machine = "machine: {coresPerCache: 6, memoryPerNode: 8Gi, isolated: 1-2, efficient: '5'}\n"
	const steps = `config: {cpuManagerPolicy: static, reservedSystemCPUs: "0"}
steps:
- admit: ` + twoCPUPod + "\n"
	contains(t, expectExit(t, 0, "replay", "-o", "json", write(t, "s.yaml", machine+steps)), `"cpus":"3-4"`)
	for text, want := range map[string]string{
		"machine: {memoryPerNode: 1Gi, movableOnly: '1'}\n" + steps:    "movableOnly: 1 is not among",
		machine + steps + "- devices: {a/b: [{id: x, pci: upstairs}]}": "a/b[0].pci:",
	} {
		contains(t, expectExit(t, command.ExitBadInput, "replay", write(t, "s.yaml", text)), want)
	}
}
