package main

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"unicode"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/cli/command"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

func admit(t *testing.T, node *berth.Node, name, container string) {
	t.Helper()
	_, err := node.Admit(t.Context(), testpod.New(name, container))
	expect.NoError(t, err)
}

// asKubelet hides all but the kubelet's own API.
type asKubelet struct{ podresources.Source }

func TestTopDrawsTheNode(t *testing.T) {
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	admit(t, node, "db", "cpu=3 memory=8Gi")
	admit(t, node, "old", "cpu=8 memory=1Gi")
	admit(t, node, "web", "burstable")
	expect.NoError(t, errors.Join(node.ContainerStarted(t.Context(), "old", "c0", "1"), node.Release(t.Context(), "old")))
	_, socket := testnode.Serve(t, node)
	const want = `node 0   3 of 6 CPUs free      [#####...............] 23Gi of 31Gi free
    0: -- AA A. ..
node 1   0 of 8 CPUs free      [#...................] 31Gi of 32Gi free
    4: BB BB BB BB

Each word is a core, and each number starts an L3 group.  . shared  - reserved
A default/db   CPUs 1-2,9  8Gi
B default/old  (terminating)  CPUs 4-7,12-15  1Gi
. pods without CPUs or devices of their own: 1
`
	if got := expectExit(t, 0, "top", "--socket", socket); got != want {
		t.Errorf("got:\n%s", got)
	}
	contains(t, expectExit(t, 0, "top", "--socket", socket, "-o", "yaml"), "phase: PHASE_TERMINATING", "freeCpus: 3,10-11")
	contains(
		t,
		expectExit(t, 0, "plan", "--socket", socket, "-f", write(t, "a.yaml", podYAML)),
		"default a app 10 0",
		"0: -- AA AC ..",
	)

	// A kubelet's machine is not this one, which has two CPUs.
	_, socket = testnode.Serve(t, asKubelet{node})
	machine := t.TempDir()
	expect.NoError(t, os.CopyFS(machine, smallSysfs()))
	contains(
		t,
		expectExit(t, 0, "top", "--socket", socket, "--sysfs", machine),
		"23Gi of 31Gi free",
		"no node 3 of 14 CPUs free",
		"1: A A . B B B B A . . B B B B",
	)
	contains(
		t,
		expectExit(t, command.ExitFailure, "plan", "--socket", socket, "-f", write(t, "a.yaml", podYAML)),
		"only Berth's own can answer",
	)
	contains(t, expectExit(t, command.ExitFailure, "top", "--watch", "--socket", socket+".absent"), "no such file")
}

func TestTopOfALargeNodeFitsEightyColumnsAndPrintsNamesAsText(t *testing.T) {
	node := testnode.Run(
		t,
		testnode.Config(
			t,
			topology.Synthetic{
				Sockets:        2,
				NodesPerSocket: 4,
				CoresPerCache:  48,
				ThreadsPerCore: 2,
				MemoryPerNode:  1 << 40,
			},
		),
	)
	for i := range 250 {
		admit(t, node, fmt.Sprint(strings.Repeat("界", 40), "\x1b[2J\u009b\a\n", i), "cpu=3 memory=1Gi")
	}
	_, socket := testnode.Serve(t, node)
	for _, args := range [][]string{{"top"}, {"top", "-o", "json"}, {"top", "-o", "yaml"}, {"pods"}, {"pods", "-o", "json"}} {
		if text := expectExit(
			t,
			0,
			append(args, "--socket", socket)...); strings.ContainsFunc(
			text,
			func(r rune) bool { return unicode.IsControl(r) && r != '\n' },
		) {
			t.Errorf("%v prints a control", args)
		}
	}
	picture, _, _ := strings.Cut(expectExit(t, 0, "top", "--socket", socket), "\n\n")
	for _, block := range strings.Split(picture, "node ")[1:] {
		_, cores, _ := strings.Cut(block, ":")
		marks := strings.Join(strings.Fields(cores), "")
		for _, mark := range strings.Trim(marks, "-.") {
			if count := strings.Count(marks, string(mark)); len(marks) != 96 || count != 3 && mark != '.' {
				t.Fatalf("%d CPUs are drawn, and %d of them as %c:\n%s", len(marks), count, mark, block)
			}
		}
	}
	for line := range strings.Lines(expectExit(t, 0, "top", "--socket", socket)) {
		if width := len([]rune(line)) - 1 + strings.Count(line, "界"); width > 80 {
			t.Fatalf("%d columns: %s", width, line)
		}
	}
}

func TestTopFollowsChanges(t *testing.T) {
	node := testnode.Run(t, testnode.Config(t, testnode.Small))
	_, socket := testnode.Serve(t, node)
	top := exec.CommandContext(t.Context(), os.Args[0], "top", "-w", "--socket", socket)
	top.Env = append(os.Environ(), asCommand+"=1")
	reader, err := top.StdoutPipe()
	expect.NoError(t, errors.Join(err, top.Start()))
	var seen bytes.Buffer
	await := func(text string) {
		for chunk := make([]byte, 4096); !strings.Contains(seen.String(), text); {
			n, err := reader.Read(chunk)
			expect.NoError(t, err)
			seen.Write(chunk[:n])
		}
	}
	await("0: -- .. .. ..")
	admit(t, node, "a", "cpu=2 memory=1Gi")
	await("0: -- AA .. ..")
	expect.NoError(t, top.Process.Signal(syscall.SIGPIPE)) // as from a write to the socket of a node that has died
	admit(t, node, "b", "cpu=2 memory=1Gi")
	expect.NoError(t, node.Release(t.Context(), "a"))
	await("default/b")

	// As when its reader is head.
	expect.NoError(t, reader.Close())
	admit(t, node, "c", "cpu=2 memory=1Gi")
	expect.NoError(t, top.Wait())
}

func TestVersionAndCompletion(t *testing.T) {
	contains(t, expectExit(t, 0, "--version"), "berth version")
	contains(t, expectExit(t, 0, "completion", "bash"), "__start_berth")
	contains(t, expectExit(t, 0, "__complete", "top", "-o", ""), "text json yaml")
	contains(t, expectExit(t, 0, "replay", "testdata/tour.yaml", "-o", "yaml"), "--- ok: true")
}

func TestTheREADMEShowsTheRealPicture(t *testing.T) {
	readme, err := os.ReadFile("../../README.md")
	expect.NoError(t, err)
	_, picture, _ := strings.Cut(
		expectExit(t, 0, "replay", "../../examples/busy-node.yaml"), "\n\n",
	)
	if !strings.Contains(
		string(readme), "```\n"+picture+"```",
	) {
		t.Errorf("the picture is now:\n%s", picture)
	}
}
