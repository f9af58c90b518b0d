package berth_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
)

func TestPodsThatHoldNothingNeedNoSync(t *testing.T) {
	r, syncs := testnode.Open(t, testnode.SmallConfig(t)), 0
	r.Disk().SetHook(func(op faultfs.Op) error {
		if op == faultfs.SyncFile {
			syncs++
		}
		return nil
	})
	for i := range 50 {
		r.MustAdmit(fmt.Sprint("p", i), "burstable cpu=1")
	}
	expect.Equal(t, syncs, 0)
	r.MustAdmit("pinned", twoCPUs)
	expect.Equal(t, syncs, 1)
}

func TestAdmitRefusesInvalidPods(t *testing.T) {
	changed := func(change func(*v1.Pod)) *v1.Pod {
		pod := testpod.New("a", "init "+twoCPUs, twoCPUs)
		change(pod)
		return pod
	}
	r := testnode.Open(t, testnode.SmallConfig(t))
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
	if refusal := r.MustRefuse("huge", "cpu=9P memory=7Ei"); refusal.Requested != 9e15 {
		t.Errorf("got %v", refusal)
	}
	r.ExpectPhases("")
}

func TestAdmittingAKnownPod(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	first := r.MustAdmit("a", "cpu=8 memory=1Gi").Container("c0")
	r.Disk().SetHook(func(faultfs.Op) error { return syscall.EIO })
	if again := r.MustAdmit("a", "cpu=8 memory=1Gi").Container("c0"); !again.CPUs.Equals(first.CPUs) || first.CPUs.Size() != 8 {
		t.Errorf("got CPUs %v, then %v", first.CPUs, again.CPUs)
	}
	r.Disk().SetHook(nil)
	_, err := r.Admit(t.Context(), testpod.New("a", twoCPUs))
	if _, ok := errors.AsType[*berth.ResizeRequiredError](err); !ok || r.SharedCPUs().Size() != 8 {
		t.Errorf("changed requests gave %v, and left the shared pool %v", err, r.SharedCPUs())
	}
}

func TestAFinishedPodGetsNothing(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	pod := testpod.New("a", "cpu=100 memory=1Gi")
	pod.Status.Phase = v1.PodSucceeded
	if grant, err := r.Admit(t.Context(), pod); err != nil || grant.Containers() != nil {
		t.Errorf("got %v, %v", grant.Containers(), err)
	}
	r.ExpectPhases("")
}

func TestAdmitSyncsOnceAndReleaseNever(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	var ops []faultfs.Op
	r.Disk().SetHook(func(op faultfs.Op) error { ops = append(ops, op); return nil })
	r.MustAdmit("a", "init "+twoCPUs, twoCPUs, twoCPUs)
	r.MustStart("a", "1")
	r.MustSweep(testnode.Listing("a").Runs("a", "1"))
	expect.NoError(t, errors.Join(r.ContainerStopped(t.Context(), "1"), r.Release(t.Context(), "a")))
	if want := []faultfs.Op{faultfs.Write, faultfs.SyncFile, faultfs.Write}; !slices.Equal(ops, want) {
		t.Errorf("the disk saw %v, want %v", ops, want)
	}
}

func TestOnAFullDiskEarlierGrantsStay(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs)
	r.MustAdmit("gone", twoCPUs)
	r.Disk().SetHook(func(op faultfs.Op) error {
		if op == faultfs.Write || op == faultfs.Zero || op == faultfs.SyncPath {
			return syscall.ENOSPC
		}
		return nil
	})
	if _, err := r.Admit(t.Context(), testpod.New("b", twoCPUs)); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("got %v", err)
	}
	expect.NoError(t, r.Release(t.Context(), "gone"))
	r.ExpectPhases("a:admitted")

	// The node also starts on a full disk, even with a pod to repair, and grants again once there is room.
	r.Setup.CPU.Reserved = cpuset.New(0, 1)
	if err := r.Close(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("Close gave %v", err)
	}
	r = testnode.Open(t, r.Setup)
	r.MustSweep(testnode.Listing("a"))
	r.ExpectPhases("a:active")
	r.Disk().SetHook(nil)
	r.MustAdmit("b", twoCPUs)
	r.Setup.FS = r.Disk().PowerCut(nil)
	testnode.Open(t, r.Setup).ExpectPhases("a:active b:active")
}

func TestAReservationGivesWayToTheSharedPoolBeforeAnOlderPodDoes(t *testing.T) {
	r := testnode.OpenWithPlugins(t, strictConfig(t))
	allocation := newGate()
	r.Plug(
		berthtest.PluginConfig{
			Devices:  testnode.GPUs(1),
			Behavior: berthtest.PluginBehavior{Allocate: allocation.allocate},
		},
	)
	r.MustAdmit("old", "cpu=4 memory=1Gi")
	r.MustAdmit("web", "burstable cpu=1")
	admitted := admitLater(t.Context(), r, "new", "cpu=5 memory=1Gi "+gpu+"=1")
	<-allocation.reached
	r.MustSweep(testnode.Listing("old", "web").Runs("web", "1"))
	allocation.open()
	r.ExpectCPUs("old", "1-4")
	expect.Mentions(t, expect.ErrorAs[*berth.Refusal](t, <-admitted), "shared pool")
}

// Its plan is made without the write lock, so its devices are checked again before they are reserved.
func TestASlowPodGetsItsDevices(t *testing.T) {
	r := testnode.OpenWithPlugins(t, wideConfig(t))
	r.Plug(berthtest.PluginConfig{})
	r.MustAdmit("first", withGPU)
	grant := r.MustAdmit("slow", append([]string{withGPU}, slices.Repeat([]string{twoCPUs}, 300)...)...)
	expect.Equal(t, strings.TrimSpace(devicesOf(grant)), "gpu1")
}
