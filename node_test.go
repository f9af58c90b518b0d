package berth_test

import (
	"context"
	"errors"
	"strings"
	"syscall"
	"testing"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/topology"
)

func TestOpenNamesTheInvalidField(t *testing.T) {
	for want, spoil := range map[string]func(*berth.Config){
		"Machine: required":    func(c *berth.Config) { c.Machine = nil },
		"Machine: CPUs 0,8 ar": func(c *berth.Config) { c.Machine.Cores = c.Machine.Cores[1:] },
		"StateDir: required":   func(c *berth.Config) { c.StateDir = "" },
		"StartGrace":           func(c *berth.Config) { c.StartGrace = -1 },
		"AdmissionGrace":       func(c *berth.Config) { c.AdmissionGrace = -1 },
		"Devices.Timeout":      func(c *berth.Config) { c.Devices.Timeout = -1 },
		"CPU.Reserved: the":    func(c *berth.Config) { c.CPU.Reserved = cpuset.New() },
		"CPU.ReservedCount":    func(c *berth.Config) { c.CPU.Reserved, c.CPU.ReservedCount = cpuset.New(), 17 },
		"Memory.Reserved: the": func(c *berth.Config) { c.Memory.Reserved = nil },
		"Memory.Reserved[0]":   func(c *berth.Config) { c.Memory.Reserved[0].Limits["memory"] = resource.MustParse("33Gi") },

		`CPU.Policy: "Static" is not one of ["none" "static"]`:      func(c *berth.Config) { c.CPU.Policy = "Static" },
		`Memory.Policy: "static" is not one of ["None" "Static"]`:   func(c *berth.Config) { c.Memory.Policy = "static" },
		`Alignment.Scope: "node" is not one of ["container" "pod"]`: func(c *berth.Config) { c.Alignment.Scope = "node" },
		`Alignment.Policy: "x" is not one of ["none" "best-effort"`: func(c *berth.Config) { c.Alignment.Policy = "x" },
		"the policy single-numa-node forbids":                       func(c *berth.Config) { c.CPU.Options.AlignBySocket = true },
		"there are 2 sockets and 1 nodes": func(c *berth.Config) {
			c.CPU.Options.AlignBySocket, c.Alignment.Policy = true, topology.PolicyRestricted
			c.Machine.Nodes = []topology.Node{{CPUs: c.Machine.CPUs, Memory: 32 << 30}}
		},
	} {
		config := testnode.SmallConfig(t)
		spoil(&config)
		if _, err := berth.Open(t.Context(), config); !errors.Is(err, berth.ErrInvalidConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestASecondNodeOnTheFolderIsRefused(t *testing.T) {
	config := testnode.SmallConfig(t)
	config.FS, config.StateDir = nil, t.TempDir()
	first := testnode.Open(t, config)
	first.MustAdmit("a", twoCPUs)
	if _, err := berth.Open(t.Context(), config); !errors.Is(err, checkpoint.ErrLocked) {
		t.Fatalf("got %v", err)
	}
	first.Stop()
	testnode.Open(t, config).ExpectPhases("a:active")
}

func TestASweepErasesARefusedGrantFromADiskThatHasRecovered(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.Disk().SetHook(func(op faultfs.Op) error {
		if op == faultfs.SyncFile {
			return syscall.EIO
		}
		return nil
	})
	if err := <-admitLater(t.Context(), r, "a", twoCPUs); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v", err)
	}
	r.Disk().SetHook(nil)
	r.MustSweep(testnode.Listing())
	r.Setup.FS = r.Disk().PowerCut(func(size int) int { return size })
	testnode.Open(t, r.Setup).ExpectPhases("")
}

func TestASlowDiskHoldsUpNoReadAndNoCancelledCall(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs)
	disk := newGate()
	r.Disk().SetHook(disk.on(faultfs.SyncFile))
	slow := admitLater(t.Context(), r, "slow", twoCPUs)
	<-disk.reached

	r.ExpectPhases("a:admitted")
	for name, call := range map[string]func(context.Context) error{
		"Admit":            func(ctx context.Context) error { return <-admitLater(ctx, r, "b", twoCPUs) },
		"the same Admit":   func(ctx context.Context) error { return <-admitLater(ctx, r, "slow", twoCPUs) },
		"Release":          func(ctx context.Context) error { return r.Release(ctx, "a") },
		"RemoveStaleState": func(ctx context.Context) error { return r.RemoveStaleState(ctx, testnode.Listing("a")) },
		"ContainerStopped": func(ctx context.Context) error { return r.ContainerStopped(ctx, "1") },
		"PrepareContainer": func(ctx context.Context) error { _, err := r.PrepareContainer(ctx, "a", "c0"); return err },
	} {
		inner, cancel := context.WithCancel(t.Context())
		ctx := watched(inner)
		result := background(func() error { return call(ctx) })
		<-ctx.waiting
		if cancel(); !errors.Is(<-result, context.Canceled) {
			t.Errorf("%s ignores its context", name)
		}
	}
	disk.open()
	expect.NoError(t, <-slow)
	r.ExpectPhases("a:admitted slow:admitted")
}

func TestCallsAfterClose(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs)
	r.Stop()
	_, prepared := r.PrepareContainer(t.Context(), "a", "c0")
	for _, err := range []error{<-admitLater(t.Context(), r, "b", twoCPUs), prepared, r.Release(t.Context(), "a"), r.RemoveStaleState(t.Context(), testnode.Listing())} {
		if !errors.Is(err, berth.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
	r.ExpectPhases("a:admitted")
}
