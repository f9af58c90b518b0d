// Package snippets declares the variables that the Go snippets of the docs use and do not declare.
package snippets

import (
	"context"
	"os"
	"testing"

	v1 "k8s.io/api/core/v1"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/cpumanager"
)

var (
	ctx    context.Context
	config berth.Config
	// node has admitted pod and old. Its state folder is not config's, so that a snippet can open another.
	node     *berth.Node
	pod, old *v1.Pod
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func setUpNode(t *testing.T) {
	t.Helper()
	ctx = t.Context()
	config = berth.Config{
		Machine:  berthtest.Machine(),
		StateDir: t.TempDir(),
		CPU:      cpumanager.Config{Policy: cpumanager.PolicyStatic, ReservedCount: 2},
	}
	opened, err := berth.Open(ctx, config)
	check(t, err)
	t.Cleanup(func() { check(t, opened.Close()) })
	node = opened
	pod = admitted(t, "pod")
	old = admitted(t, "old")
	config.StateDir = scratch(t)
}

func admitted(t *testing.T, name string) *v1.Pod {
	t.Helper()
	pod, err := berthtest.Pod(name, "cpu=2 memory=1Gi")
	check(t, err)
	pod.Spec.Containers[0].Name = "app"
	_, err = node.Admit(ctx, pod)
	check(t, err)
	return pod
}

// scratch returns a folder with a short path, in which a snippet's goroutines may still write while it is removed.
func scratch(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "snippet")
	check(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}
