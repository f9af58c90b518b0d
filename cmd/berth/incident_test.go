package main

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
	"unicode"

	testingclock "k8s.io/utils/clock/testing"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/class"
	"github.com/berth/berth/history"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

const hostile = "evil\x1b[2J\u009b\a\n"

func isText(t *testing.T, text string) string {
	t.Helper()
	if strings.ContainsFunc(text, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) ||
		strings.Contains(text, "\a\n") {
		t.Errorf("there is a control in %q", text)
	}
	return text
}

// incident returns a state folder with a history in which something happens each minute from 03:01 UTC.
func incident(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	config := testnode.Config(t, testnode.Small)
	config.Classes.Classes = []class.Class{{Name: "wide", TopologyPolicy: topology.PolicyBestEffort}}
	node := testnode.Run(t, config)
	admit(t, node, "old", "cpu=2 memory=1Gi")
	clock := testingclock.NewFakeClock(time.Date(2026, 1, 31, 3, 0, 0, 0, time.UTC))
	recorder, err := history.NewRecorder(node, history.Config{Dir: filepath.Join(dir, history.Folder), Clock: clock})
	expect.NoError(t, err)
	for _, step := range [][2]string{{hostile, "cpu=6"}, {"web", "cpu=2"}, {"late", "cpu=4"}, {hostile, ""}, {"next", "cpu=8"}, {"odd", "cpu=99"}} {
		clock.Step(time.Minute)
		pod := testpod.New(step[0], step[1]+" memory=1Gi")
		if step[1] == "" {
			expect.NoError(t, node.Release(t.Context(), pod.UID))
		} else {
			_, _ = node.Admit(t.Context(), pod) // two are refused
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	recorder.Run(ended)
	return dir
}

func TestHistorySaysWhoHadACPU(t *testing.T) {
	dir := incident(t)
	ask := func(args ...string) string { return isText(t, expectExit(t, 0, append(args, "--history", dir)...)) }
	events := func(args ...string) (all []string) {
		for _, line := range strings.Split(ask(append([]string{"history"}, args...)...), "\n")[1:] {
			if fields := strings.Fields(line); len(fields) > 2 {
				all = append(all, fields[1]+" "+fields[2][:min(len(fields[2]), 12)])
			}
		}
		return all
	}
	for want, args := range map[string][]string{
		"[grant default/evil release default/evil grant default/next]": {"--cpu", "14"},
		"[held default/evil]":                      {"--cpu", "14", "--at", "2026-01-31T03:03:30Z"},
		"[held default/evil release default/evil]": {"--cpu", "14", "--since", "2026-01-31T03:02:00Z", "--until", "2026-01-31T03:04:00Z"},
		"[held default/old]":                       {"--pod", "old"},
		"[held default/next]":                      {"--cpu", "14", "--since", "2026-02-01"},
		"[refusal default/late]":                   {"--pod", "default/late"},
		"[]":                                       {"--device", "gpu0"},
	} {
		if got := fmt.Sprint(events(args...)); got != want {
			t.Errorf("%v: got %s, want %s", args, got, want)
		}
	}
	contains(t, ask("history", "-o", "json", "--pod", "web"), `"kind":"grant"`, `"cpus":"2,10"`)
	contains(t, ask("top", "--at", "2026-01-31T03:02:30Z"), "4: BB BB BB ..", "default/web")
	contains(t, expectExit(t, command.ExitFailure, "top", "--at", "2026-01-30", "--history", dir), "does not reach that time")
	contains(t, expectExit(t, command.ExitBadInput, "history", "--since", "yesterday"), "must be such as 03:10")
}

func TestATimeWithoutADateIsTheLatestThatHasPassed(t *testing.T) {
	now := time.Date(2026, 1, 31, 3, 0, 0, 0, time.FixedZone("", 3600))
	for text, want := range map[string]string{
		"02:10":            "2026-01-31T02:10:00+01:00",
		"3:10:05":          "2026-01-30T03:10:05+01:00",
		"90m":              "2026-01-31T01:30:00+01:00",
		"2026-01-02 03:04": "2026-01-02T03:04:00+01:00",
	} {
		if got, err := parseTime(text, now); err != nil || got.Format(time.RFC3339) != want {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
}

func TestExplain(t *testing.T) {
	dir := incident(t)
	ask := func(args ...string) string {
		return isText(t, expectExit(t, 0, append([]string{"explain", "--history", dir}, args...)...))
	}
	contains(
		t,
		ask("late"),
		"Pod default/late was refused at",
		"single-numa-node",
		"In its way: - default/web: CPUs 2,10",
		"a request for 2 of cpu in container c0",
		"the topology policy best-effort",
		"the annotation berth/class: wide",
	)
	contains(t, ask("odd"), "it would not have fitted without them either")
	contains(t, ask("web"), "c0 2,10 0", "NUMA node 1 could have held all of it")
	contains(t, ask(hostile), "NUMA node 0 alone could not hold it: cpu: 6 requested, 4 free", "Since then:", "release")
	contains(t, ask("old"), "no history has its admission")
	contains(t, ask("late", "-o", "json"), `"inTheWay": [`, `"name": "web"`)
	contains(t, expectExit(t, command.ExitFailure, "explain", "--history", dir, "nobody"), `no record of a pod "nobody"`)
}

func TestACaptureIsAsGoodAsTheNode(t *testing.T) {
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	admit(t, node, "payroll", "cpu=6 memory=1Gi")
	_, socket := testnode.Serve(t, node)
	file := filepath.Join(t.TempDir(), "node.json")
	pod := write(t, "pod.yaml", podYAML)
	expectExit(t, 0, "capture", "--socket", socket, file)
	for _, args := range [][]string{{"top"}, {"plan", "-f", pod}, {"plan", "--count", "-f", pod}} {
		if got, want := expectExit(
			t,
			0,
			append(args, "--capture", file)...), expectExit(
			t,
			0,
			append(args, "--socket", socket)...); got != want {
			t.Errorf("%v: got\n%s\nwant\n%s", args, got, want)
		}
	}
	contains(t, expectExit(t, 0, "topology", "--capture", file), "CPUs: 16")
	contains(t, expectExit(t, 0, "plan", "--count", "-f", pod, "--machine", file), "default a 15")

	expectExit(t, 0, "capture", "--socket", socket, "--anonymize", file)
	contains(t, expectExit(t, 0, "top", "--capture", file), "default/pod-1 CPUs 1-3,9-11")
	if state := expectExit(t, 0, "top", "--capture", file, "-o", "json"); strings.Contains(state, "payroll") {
		t.Error(state)
	}
	contains(t, expectExit(t, command.ExitBadInput, "top", "--capture", pod), `kind: "Pod" is not "Capture"`)
}

// A sickNode has a pinned container and a shared one, whose cgroups are files.
type sickNode struct {
	*berth.Node

	t            *testing.T
	root, socket string
}

const (
	pinnedPod    = "sys/fs/cgroup/kubepods.slice/kubepods-poda.slice/"
	pinnedCgroup = pinnedPod + "cri-containerd-aaa.scope/"
	sharedCgroup = "sys/fs/cgroup/kubepods/burstable/podb/bbb/"
)

func (n sickNode) set(path, text string) {
	path = filepath.Join(n.root, path)
	expect.NoError(n.t, os.MkdirAll(filepath.Dir(path), 0o750))
	expect.NoError(n.t, os.WriteFile(path, []byte(text+"\n"), 0o600))
}

func newSickNode(t *testing.T) sickNode {
	shape := testnode.Small
	shape.HugePagesPerNode = []topology.HugePages{{Size: 2 << 20, Count: 64}}
	n := sickNode{Node: testnode.Run(t, testnode.Config(t, shape)), t: t, root: t.TempDir()}
	_, n.socket = testnode.Serve(t, n.Node, podresources.WithReport(func(_ context.Context, report *berthv1.Report) {
		report.LiftsContainerQuotas = true
		report.LiftsPodQuotas = true
	}))
	admit(t, n.Node, hostile, "cpu=2 memory=1Gi hugepages-2Mi=8Mi")
	admit(t, n.Node, "b", "")
	expect.NoError(t, n.ContainerStarted(t.Context(), hostile, "c0", "aaa"))
	expect.NoError(t, n.ContainerStarted(t.Context(), "b", "c0", "bbb"))
	for path, text := range map[string]string{
		"sys/fs/cgroup/cgroup.controllers":     "cpuset cpu hugetlb",
		"sys/devices/system/cpu/online":        "0-15",
		pinnedCgroup + "cpuset.cpus.effective": "1,9",
		pinnedCgroup + "cpuset.mems.effective": "0",
		pinnedCgroup + "cpu.max":               "max 100000",
		pinnedCgroup + "hugetlb.2MB.max":       "8388608",
		sharedCgroup + "cpuset.cpus.effective": "0,2-8,10-15",
		sharedCgroup + "cpu.max":               "50000 100000",
	} {
		n.set(path, text)
	}
	return n
}

func (n sickNode) doctor(status int, more ...string) string {
	n.t.Helper()
	var out strings.Builder
	args := []string{"doctor", "--socket", n.socket, "--root", n.root, "--kubelet-socket", n.socket, "--patience", "0s"}
	if got := run(n.t.Context(), append(args, more...), nil, &out, &out); got != status {
		n.t.Errorf("it exits %d, want %d: %s", got, status, &out)
	}
	return isText(n.t, out.String())
}

func TestDoctor(t *testing.T) {
	healthy := newSickNode(t)
	if out := healthy.doctor(0); !strings.HasPrefix(out, "pinned: ") {
		t.Errorf("on a healthy node: %s", out)
	}
	contains(t, healthy.doctor(0, "-o", "json"), `"containers": 2, "findings": []`)

	for _, c := range [][3]string{
		{sharedCgroup + "cpuset.cpus.effective", "0-15", "default/b/c0: it runs on CPUs 0-15, and should on 0,2-8,10-15; 1,9 belong to default/evil"},
		{pinnedCgroup + "cpuset.cpus.effective", "1", "it runs on CPUs 1, and should on 1,9"},
		{pinnedCgroup + "cpuset.mems.effective", "0-1", "its memory comes from NUMA nodes 0-1"},
		{pinnedCgroup + "cpu.max", "200000 100000", "and a CFS quota of 200000"},
		// Under systemd, crun runs a container in a child of its scope.
		{pinnedCgroup + "container/cpuset.cpus.effective", "1", "it runs on CPUs 1, and should on 1,9"},
		{pinnedCgroup + "container/cpu.max", "200000 100000", "and a CFS quota of 200000"},
		{pinnedPod + "cpu.max", "200000 100000", "and its pod a CFS quota"},
		{"sys/fs/cgroup/kubepods.slice/hugetlb.2MB.max", "0", "kubepods.slice/hugetlb.2MB.max allows 0"},
		{"sys/devices/system/cpu/online", "0-14", "CPUs 15 are offline"},
	} {
		n := newSickNode(t)
		n.set(c[0], c[1])
		contains(t, n.doctor(command.ExitFailure), c[2])
	}

	shape := testnode.Small
	shape.Offline = cpuset.New(15)
	config := testnode.Config(t, shape)
	config.CPU.Reserved = cpuset.New(0)
	n := sickNode{t: t, root: t.TempDir()}
	_, n.socket = testnode.Serve(t, testnode.Run(t, config))
	n.set("sys/devices/system/cpu/online", "0-14")
	n.set("sys/devices/system/cpu/present", "0-15")
	contains(t, n.doctor(0), "which leaves 7 on cores with fewer threads", `reservedSystemCPUs: "0,8"`)

	n.socket = filepath.Join(n.root, "none.sock")
	contains(t, n.doctor(command.ExitFailure), "start berth-agent or berth-kubelet")
}

func TestDoctorSaysWhatElseCanRunOnPinnedCPUs(t *testing.T) {
	n := newSickNode(t)
	contains(t, n.doctor(0), "/c0, on CPUs 1,9",
		"host processes and pause containers. To stop that: Linux 6.11, and a class with isolation: partition",
		"the devices' interrupts. To stop that: a class with interrupts: away", "the boot argument nohz_full")

	n.set("sys/fs/cgroup/cpuset.cpus.isolated", "")
	n.set(pinnedCgroup+"cpuset.cpus.partition", "root invalid (Cpu list in cpuset.cpus not exclusive)")
	contains(t, n.doctor(0), "pause containers. To stop that: a class with isolation: partition",
		"workqueues. To stop that: a class with isolation: unbalanced")

	for release, remedy := range map[string]string{
		"6.8.0-45-generic":      "Linux 6.11, and a class",
		"6.10.14":               "Linux 6.11, and a class",
		"5.14.0-570.el9.x86_64": "a class",
		"6.12.0":                "a class",
	} {
		n.set("proc/sys/kernel/osrelease", release)
		contains(t, n.doctor(0), "pause containers. To stop that: "+remedy)
	}

	n.set("sys/fs/cgroup/cpuset.cpus.isolated", "1,9")
	n.set(pinnedCgroup+"cpuset.cpus.partition", "isolated")
	n.set("sys/devices/system/cpu/nohz_full", "1-7,9-15")
	expect.Equal(t, strings.Count(n.doctor(0), "also there"), 1)
	contains(t, n.doctor(0, "-o", "json"), `"intruders": [ { "what": "the devices' interrupts"`)
}

func TestDoctorSaysWhetherTheAgentCanRun(t *testing.T) {
	obstacle := &berthv1.Finding{Fault: true, Problem: "no NRI " + hostile, Advice: "turn it on"}
	for verdict, findings := range map[string][]*berthv1.Finding{
		"The agent can run on this node.":             nil,
		"It is unknown whether the agent can run":     {{Problem: "no Node"}},
		"cannot run on this node yet: no Node no NRI": {{Problem: "no Node"}, obstacle},
	} {
		n := newSickNode(t)
		_, n.socket = testnode.Serve(t, n.Node, podresources.WithReport(func(_ context.Context, report *berthv1.Report) {
			report.AgentCheck = &berthv1.AgentCheck{Findings: findings}
		}))
		contains(t, n.doctor(0), verdict)
	}
}
