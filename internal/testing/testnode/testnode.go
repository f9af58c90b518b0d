// Package testnode runs a node and its socket, for the tests of other packages.
package testnode

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// Small has CPUs 0-3,8-11 on node 0, and 4-7,12-15 on node 1.
var Small = topology.Synthetic{Sockets: 2, CoresPerCache: 4, ThreadsPerCore: 2, MemoryPerNode: 32 << 30}

// Config has static CPUs and memory under single-numa-node, with the first core and 1 GiB reserved,
// and its state in memory.
func Config(t expect.T, shape topology.Synthetic) berth.Config {
	t.Helper()
	machine, err := shape.Build()
	expect.NoError(t, err)
	reserved := memorymanager.Reservation{Limits: v1.ResourceList{v1.ResourceMemory: resource.MustParse("1Gi")}}
	memory := memorymanager.Config{Policy: memorymanager.PolicyStatic, Reserved: []memorymanager.Reservation{reserved}}
	return berth.Config{
		Machine:   machine,
		StateDir:  "state",
		FS:        &faultfs.FS{},
		Alignment: topology.Alignment{Policy: topology.PolicySingleNUMANode},
		CPU:       cpumanager.Config{Policy: cpumanager.PolicyStatic, Reserved: machine.Cores[0]},
		Memory:    memory,
	}
}

// SmallConfig is Config for the machine Small, whose CPUs 0 and 8 are reserved.
func SmallConfig(t expect.T) berth.Config { return Config(t, Small) }

// Run opens a node, and runs it until the test ends.
func Run(t testing.TB, config berth.Config) *berth.Node { return Open(t, config).Node }

// ShortDir returns a temporary folder whose path leaves room for a socket's name.
func ShortDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "berth") //nolint:usetesting // t.TempDir has the test's name in it
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, os.RemoveAll(dir)) })
	return dir
}

// Socket returns a path that is short enough for one.
func Socket(t testing.TB) string { return filepath.Join(ShortDir(t), "s.sock") }

// Serve serves until the test ends, and returns a client and its socket.
func Serve(t testing.TB, source podresources.Source, options ...podresources.Option) (*podresources.Client, string) {
	t.Helper()
	socket := Socket(t)
	listener, err := podresources.Listen(t.Context(), socket)
	expect.NoError(t, err)
	served := make(chan error)
	go func() { served <- podresources.ServeOn(t.Context(), listener, source, options...) }()
	client, err := podresources.Dial(socket)
	expect.NoError(t, err)
	t.Cleanup(func() { expect.NoError(t, errors.Join(client.Close(), <-served)) })
	return client, socket
}
