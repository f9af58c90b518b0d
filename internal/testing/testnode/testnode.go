// Package testnode runs a node and its socket, for the tests of the packages above it.
package testnode

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// Small has CPUs 0-3,8-11 on node 0, and 4-7,12-15 on node 1.
var Small = topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Config has static CPUs and memory under single-numa-node, with the first core and 1 GiB reserved,
// and its state in memory.
func Config(t testing.TB, shape topology.Synthetic) berth.Config {
	t.Helper()
	machine, err := shape.Build()
	must(t, err)
	reserved := memorymanager.Reservation{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}}
	return berth.Config{
		Machine: machine, StateDir: "state", FS: &faultfs.FS{}, Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode},
		CPU:    cpumanager.Config{Policy: cpumanager.PolicyStatic, Reserved: machine.Cores[0]},
		Memory: memorymanager.Config{Policy: memorymanager.PolicyStatic, Reserved: []memorymanager.Reservation{reserved}},
	}
}

// Run opens a node, and runs it until the test ends.
func Run(t testing.TB, config berth.Config) *berth.Node {
	t.Helper()
	ctx := klog.NewContext(context.Background(), klog.Logger{})
	node, err := berth.Open(ctx, config)
	must(t, err)
	ran := make(chan error)
	go func() { ran <- node.Run(ctx) }()
	t.Cleanup(func() { must(t, errors.Join(node.Close(), <-ran)) })
	return node
}

// Socket returns a path that is short enough for one.
func Socket(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "berth") //nolint:usetesting // t.TempDir has the test's name in it
	must(t, err)
	t.Cleanup(func() { must(t, os.RemoveAll(dir)) })
	return filepath.Join(dir, "s.sock")
}

// Serve serves until the test ends, and returns a client and its socket.
func Serve(t testing.TB, source podresources.Source, options ...podresources.Option) (*podresources.Client, string) {
	t.Helper()
	socket := Socket(t)
	listener, err := podresources.Listen(t.Context(), socket)
	must(t, err)
	served := make(chan error)
	go func() { served <- podresources.ServeOn(t.Context(), listener, source, options...) }()
	client, err := podresources.Dial(socket)
	must(t, err)
	t.Cleanup(func() { must(t, errors.Join(client.Close(), <-served)) })
	return client, socket
}
