package berth_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/checkpoint"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/topology"
)

const twoCPUs = "cpu=2 memory=1Gi"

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
		config := smallConfig(t)
		spoil(&config)
		if _, err := berth.Open(t.Context(), config); !errors.Is(err, berth.ErrInvalidConfig) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAdmitRefusesInvalidPods(t *testing.T) {
	changed := func(change func(*v1.Pod)) *v1.Pod {
		pod := testpod.New("a", "init "+twoCPUs, twoCPUs)
		change(pod)
		return pod
	}
	r := open(t, smallConfig(t))
	for want, pod := range map[string]*v1.Pod{
		"nil":                     nil,
		"metadata.uid is empty":   changed(func(p *v1.Pod) { p.UID = "" }),
		"not valid UTF-8":         changed(func(p *v1.Pod) { p.UID = "\xff" }),
		`duplicate container nam`: changed(func(p *v1.Pod) { p.Spec.Containers[0].Name = "c0" }),
		"containers is empty":     testpod.New("a"),
		"limit of 1000":           testpod.New("a", slices.Repeat([]string{""}, 1001)...),
		"cpu is negative":         testpod.New("a", "cpu=-1 memory=1Gi"),
		"cpu overflows":           testpod.New("a", "cpu=9300P memory=1Gi"),
		"memory overflows":        testpod.New("a", "cpu=1 memory=1e999999999"),
		"sum of memory overflows": testpod.New("a", "cpu=1 memory=7Ei", "cpu=1 memory=7Ei"),
		"not a whole number":      testpod.New("a", gpu+"=500m"),
		"more cpu than spec.reso": testpod.New("a", "pod cpu=1 memory=1Gi", twoCPUs),
	} {
		if _, err := r.Admit(t.Context(), pod); !errors.Is(err, berth.ErrInvalidPod) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if refusal := r.refuse("huge", "cpu=9P memory=7Ei"); refusal.Requested != 9e15 {
		t.Errorf("got %v", refusal)
	}
	r.expect("")
}

func TestASecondNodeOnTheFolderIsRefused(t *testing.T) {
	config := smallConfig(t)
	config.FS, config.StateDir = nil, t.TempDir()
	first := open(t, config)
	first.admit("a", twoCPUs)
	if _, err := berth.Open(t.Context(), config); !errors.Is(err, checkpoint.ErrLocked) {
		t.Fatalf("got %v", err)
	}
	first.close()
	open(t, config).expect("a:active")
}

func TestAdmittingAKnownPod(t *testing.T) {
	r := open(t, smallConfig(t))
	first := r.admit("a", "cpu=8 memory=1Gi").Container("c0")
	r.disk().SetHook(func(faultfs.Op) error { return syscall.EIO })
	if again := r.admit("a", "cpu=8 memory=1Gi").Container("c0"); !again.CPUs.Equals(first.CPUs) || first.CPUs.Size() != 8 {
		t.Errorf("got CPUs %v, then %v", first.CPUs, again.CPUs)
	}
	r.disk().SetHook(nil)
	_, err := r.Admit(t.Context(), testpod.New("a", twoCPUs))
	if _, ok := errors.AsType[*berth.ResizeRequiredError](err); !ok || r.SharedCPUs().Size() != 8 {
		t.Errorf("changed requests gave %v, and left the shared pool %v", err, r.SharedCPUs())
	}
}

func TestAFinishedPodGetsNothing(t *testing.T) {
	r := open(t, smallConfig(t))
	pod := testpod.New("a", "cpu=100 memory=1Gi")
	pod.Status.Phase = v1.PodSucceeded
	if grant, err := r.Admit(t.Context(), pod); err != nil || grant.Containers() != nil {
		t.Errorf("got %v, %v", grant.Containers(), err)
	}
	r.expect("")
}

func TestAdmitSyncsOnceAndReleaseNever(t *testing.T) {
	r := open(t, smallConfig(t))
	var ops []faultfs.Op
	r.disk().SetHook(func(op faultfs.Op) error { ops = append(ops, op); return nil })
	r.admit("a", "init "+twoCPUs, twoCPUs, twoCPUs)
	r.start("a", "1")
	r.sweep(listing("a").runs("a", "1"))
	must(t, errors.Join(r.ContainerStopped(t.Context(), "1"), r.Release(t.Context(), "a")))
	if want := []faultfs.Op{faultfs.Write, faultfs.SyncFile, faultfs.Write}; !slices.Equal(ops, want) {
		t.Errorf("the disk saw %v, want %v", ops, want)
	}
}

func TestOnAFullDiskEarlierGrantsStay(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs)
	r.admit("gone", twoCPUs)
	r.disk().SetHook(func(op faultfs.Op) error {
		if op == faultfs.Write || op == faultfs.Zero || op == faultfs.SyncPath {
			return syscall.ENOSPC
		}
		return nil
	})
	if _, err := r.Admit(t.Context(), testpod.New("b", twoCPUs)); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	must(t, r.Release(t.Context(), "gone"))
	r.expect("a:admitted")

	// The node also starts on a full disk, even with a pod to repair, and grants again once there is room.
	r.config.CPU.Reserved = cpuset.New(0, 1)
	if err := r.Close(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Close gave %v", err)
	}
	r = open(t, r.config)
	r.sweep(listing("a"))
	r.expect("a:active")
	r.disk().SetHook(nil)
	r.admit("b", twoCPUs)
	r.config.FS = r.disk().PowerCut(nil)
	open(t, r.config).expect("a:active b:active")
}

func TestASweepErasesARefusedGrantFromADiskThatHasRecovered(t *testing.T) {
	r := open(t, smallConfig(t))
	r.disk().SetHook(func(op faultfs.Op) error {
		if op == faultfs.SyncFile {
			return syscall.EIO
		}
		return nil
	})
	if err := <-r.admitLater(t.Context(), "a", twoCPUs); !errors.Is(err, syscall.EIO) {
		t.Fatalf("got %v", err)
	}
	r.disk().SetHook(nil)
	r.sweep(listing())
	r.config.FS = r.disk().PowerCut(func(size int) int { return size })
	open(t, r.config).expect("")
}

func TestASlowDiskHoldsUpNoReadAndNoCancelledCall(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs)
	disk := newGate()
	r.disk().SetHook(disk.on(faultfs.SyncFile))
	slow := r.admitLater(t.Context(), "slow", twoCPUs)
	<-disk.reached

	r.expect("a:admitted")
	for name, call := range map[string]func(context.Context) error{
		"Admit":            func(ctx context.Context) error { return <-r.admitLater(ctx, "b", twoCPUs) },
		"the same Admit":   func(ctx context.Context) error { return <-r.admitLater(ctx, "slow", twoCPUs) },
		"Release":          func(ctx context.Context) error { return r.Release(ctx, "a") },
		"RemoveStaleState": func(ctx context.Context) error { return r.RemoveStaleState(ctx, listing("a")) },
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
	must(t, <-slow)
	r.expect("a:admitted slow:admitted")
}

func TestCallsAfterClose(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs)
	r.close()
	_, prepared := r.PrepareContainer(t.Context(), "a", "c0")
	for _, err := range []error{<-r.admitLater(t.Context(), "b", twoCPUs), prepared, r.Release(t.Context(), "a"), r.RemoveStaleState(t.Context(), listing())} {
		if !errors.Is(err, berth.ErrClosed) {
			t.Errorf("got %v", err)
		}
	}
	r.expect("a:admitted")
}

func TestPrepareContainerOptions(t *testing.T) {
	config := smallConfig(t)
	config.PodLevelResourceManagers, config.Alignment.Scope = true, topology.ScopePod
	r := open(t, config)
	r.admit("pinned", twoCPUs)
	r.admit("pooled", "pod cpu=4 memory=4Gi", "", twoCPUs)
	r.admit("shared", "burstable cpu=1")
	for pod, want := range map[string]string{"pinned": "1,9 true 0", "pooled": "3,11 false 0", "shared": "0,4-8,12-15 false "} {
		if got := r.start(testpod.New(pod).UID, pod); fmt.Sprint(got.CPUs, got.Exclusive, got.Mems) != want {
			t.Errorf("%s: got %+v, want %s", pod, got, want)
		}
	}
	if _, err := r.PrepareContainer(t.Context(), "pinned", "other"); !errors.Is(err, berth.ErrNotFound) {
		t.Errorf("an unknown container gave %v", err)
	}
}

func TestNoContainerStartsInAnEmptySharedPool(t *testing.T) {
	config := smallConfig(t)
	config.CPU.Options = cpumanager.Options{StrictCPUReservation: true}
	r := open(t, config)
	r.admit("a", "cpu=6 memory=1Gi", "cpu=8 memory=1Gi")
	r.admit("b", "burstable cpu=1")
	if _, err := r.PrepareContainer(t.Context(), "b", "c0"); refusalIn(t, err).Reason != ledger.EmptySharedPool {
		t.Errorf("got %v", err)
	}
	must(t, r.Release(t.Context(), "b"))
	r.expect("a:admitted")
}
