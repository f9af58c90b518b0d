package enforce_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testclass"
	"github.com/berth/berth/internal/testing/testnode"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

func TestAPodThatIsAdmittedAgainDuringTheFirstSweepIsMoved(t *testing.T) {
	r, m := withNeighbour(t, expect.WaitBudget)
	r.Stop()
	r = testnode.Open(t, r.Setup)
	h := testnode.Listing("neighbour").Runs("neighbour", "n")
	h.Answering = func() { r.MustAdmit("neighbour", "burstable cpu=1") }
	r.MustSweep(h)
	r.MustAdmit("a", twoCPUs)
	r.MustStart("a", "1")
	expect.Equal(t, strings.Contains(m.take(), "n:0,2-8,10-15/"), true)
}

func TestBeforeTheFirstSweepEveryStoredContainerMayBeInTheWay(t *testing.T) {
	r, _ := withNeighbour(t, 10*time.Millisecond)
	r.Stop()
	r = testnode.Open(t, r.Setup)
	r.MustAdmit("a", twoCPUs)
	expect.Equal(t, fmt.Sprint(r.MustStart("a", "1").Unmoved), "[{neighbour c0 }]")
}

func TestHungMovesStarveNobody(t *testing.T) {
	config, m := testnode.SmallConfig(t), &mover{}
	config.Runtime = m
	r := testnode.Open(t, config)
	var timedOut atomic.Bool
	moved := make(chan struct{})
	m.set(func(ctx context.Context, move berth.Move) error {
		if move.ID == "p100" {
			close(moved)
			return nil
		}
		<-ctx.Done()
		timedOut.Store(true)
		return ctx.Err()
	})
	for i := range 101 {
		name := fmt.Sprint("p", i)
		r.MustAdmit(name, "")
		r.MustStart(types.UID(name), name)
	}
	r.MustAdmit("a", twoCPUs)
	<-moved
	expect.Equal(t, timedOut.Load(), false)
}

func TestThePolicyNoneFreesContainers(t *testing.T) {
	for name, change := range map[string]func(r *testnode.Rig) *testnode.Rig{
		"while it runs": func(r *testnode.Rig) *testnode.Rig {
			_, err := r.Reconfigure(t.Context(), r.Setup)
			expect.NoError(t, err)
			return r
		},
		"after a start that got no further": func(r *testnode.Rig) *testnode.Rig {
			r.Stop()
			testnode.Open(t, r.Setup).Stop()
			return testnode.Open(t, r.Setup)
		},
	} {
		config, m := testnode.SmallConfig(t), &mover{}
		config.Runtime, config.Memory = m, memorymanager.Config{}
		config.CPU.Options.StrictCPUReservation = true
		r := testnode.Open(t, config)
		r.MustAdmit("web", "")
		expect.Equal(t, r.MustStart("web", "w").CPUs.String(), "1-7,9-15")
		r.Setup.CPU = cpumanager.Config{}
		r = change(r)
		r.MustSweep(testnode.Listing("web").Runs("web", "w"))
		settle(r)
		expect.Equal(t, name+": "+m.take(), name+": w:0-15/0-1")
	}
}

func TestAnInitContainerIsExclusiveOnlyIfItIsAlone(t *testing.T) {
	config, m := testnode.SmallConfig(t), &mover{}
	config.Runtime, config.Alignment.Scope, config.PodLevelResourceManagers = m, topology.ScopePod, true
	r := testnode.Open(t, config)
	start := func(pod types.UID, container string) string {
		options, err := r.PrepareContainer(t.Context(), pod, container)
		expect.NoError(t, err)
		expect.NoError(t, r.ContainerStarted(t.Context(), pod, container, string(pod)+container))
		return fmt.Sprint(options.CPUs, options.Exclusive)
	}
	r.MustAdmit("p", "sidecar", "init "+twoCPUs, "", "pod cpu=4 memory=4Gi")
	expect.Equal(t, start("p", "c0"), "2,10 false")
	expect.Equal(t, start("p", "c1"), "1,9 true")
	expect.NoError(t, r.ContainerStopped(t.Context(), "pc1"))
	expect.Equal(t, start("p", "c2"), "1-2,9-10 false")
	settle(r)
	expect.Equal(t, m.take(), "pc0:1-2,9-10/0")

	if _, err := r.Admit(t.Context(), testpod.New("q", "sidecar", "init "+twoCPUs, "", "pod cpu=2 memory=4Gi")); err == nil {
		expect.Equal(t, start("q", "c0"), start("q", "c1"))
	}
}

func TestNeighboursLeaveBeforeTheStartAndReturnAtOnce(t *testing.T) {
	r, m := withNeighbour(t, expect.WaitBudget)
	reached, release := m.hold()
	r.MustAdmit("a", twoCPUs)
	<-reached
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := r.PrepareContainer(ctx, "a", "c0"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the start did not wait: %v", err)
	}
	r.MustAdmit("unpinned", "burstable cpu=1")
	r.MustStart("unpinned", "u")
	release()
	expect.Equal(t, len(r.MustStart("a", "1").Unmoved), 0)
	expect.Equal(t, m.take(), "n:0,2-8,10-15/")

	expect.NoError(t, r.Release(t.Context(), "a"))
	expect.Equal(t, len(r.PendingMoves()), 0)
	expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
	settle(r)
	expect.Equal(t, m.take(), "n:0-15/ u:0-15/")
}

func TestAStartWaitsForANeighbourThatIsStartingOnTheOldPool(t *testing.T) {
	r, m := withNeighbour(t, expect.WaitBudget)
	r.MustAdmit("late", "burstable cpu=1")
	_, err := r.PrepareContainer(t.Context(), "late", "c0")
	expect.NoError(t, err)
	r.MustAdmit("a", twoCPUs)
	moved := make(chan string)
	go func() { _, _ = r.PrepareContainer(t.Context(), "a", "c0"); moved <- m.take() }()
	expect.Eventually(t, "the start", func() bool { return r.Snapshot().Pod("a").MayRun("c0") })
	expect.NoError(t, r.ContainerStarted(t.Context(), "late", "c0", "l"))
	expect.Equal(t, <-moved, "l:0,2-8,10-15/ n:0,2-8,10-15/")
}

func TestAStuckNeighbourIsReportedAndRetried(t *testing.T) {
	r, m := withNeighbour(t, 10*time.Millisecond)
	m.set(func(context.Context, berth.Move) error { return errors.New("busy") })
	r.MustAdmit("a", twoCPUs)
	expect.Equal(t, fmt.Sprint(r.MustStart("a", "1").Unmoved), "[{neighbour c0 n}]")
	expect.Eventually(t, "a try", func() bool { return m.take() != "" })

	// A failed move may have had its effect, so the way back is sent although it is where the container started.
	expect.NoError(t, errors.Join(r.Release(t.Context(), "a"), r.ContainerStopped(t.Context(), "1")))
	expect.Equal(t, len(r.PendingMoves()), 1)
	m.set(nil)
	settle(r)
	expect.Equal(t, strings.Contains(m.take(), "n:0-15/"), true)
}

func TestAResizeMovesTheContainerBeforeItsCPUsAreHandedOn(t *testing.T) {
	r, m := withNeighbour(t, expect.WaitBudget)
	r.MustAdmit("a", "cpu=4 memory=1Gi")
	r.MustStart("a", "1")
	m.take()
	reached, release := m.hold()
	_, err := r.Resize(t.Context(), testpod.New("a", twoCPUs))
	expect.NoError(t, err)
	<-reached
	expect.Equal(t, r.SharedCPUs().String(), "0,3-8,11-15")
	release()
	expect.Eventually(t, "the CPUs", func() bool { return r.SharedCPUs().Contains(2) })
	settle(r)
	expect.Equal(t, m.take(), "1:1,9/0 n:0,2-8,10-15/")
}

func TestAfterARestartEachContainerIsPutRightOnce(t *testing.T) {
	r, m := withNeighbour(t, expect.WaitBudget)
	r.MustAdmit("a", twoCPUs)
	r.MustStart("a", "1")
	restart := func() string {
		r.Stop()
		m.take()
		r = testnode.Open(t, r.Setup)
		for range 2 {
			r.MustSweep(testnode.Listing("a", "neighbour").Runs("a", "1").Runs("neighbour", "n"))
			settle(r)
		}
		expect.Eventually(t, "the end of the unpinning", func() bool { return !r.Snapshot().Unpinning() })
		return m.take()
	}
	expect.Equal(t, restart(), "1:1,9/0 n:0,2-8,10-15/")
	r.Setup.CPU, r.Setup.Memory = cpumanager.Config{}, memorymanager.Config{}
	expect.Equal(t, restart(), "1:0-15/0-1 n:0-15/0-1")
	expect.Equal(t, restart(), "") // without policies, cpusets are not Berth's
}

func TestATrackedPodRunsSharedUntilItIsAdmitted(t *testing.T) {
	r, m := withNeighbour(t, expect.WaitBudget)
	r.MustAdmit("in-the-way", "cpu=8 memory=1Gi")
	settle(r)
	r.Disk().SetHook(func(faultfs.Op) error { return syscall.ENOSPC })
	expect.NoError(t, r.Track(t.Context(), "a", types.NamespacedName{Namespace: "default", Name: "a"}))
	r.Disk().SetHook(nil)
	options, err := r.PrepareUndeclared(t.Context(), "a", "c0")
	expect.NoError(t, errors.Join(err, r.ContainerStarted(t.Context(), "a", "c0", "1")))
	expect.Equal(t, options.CPUs.String(), "0-3,8-11")
	expect.Equal(t, r.MustRefuse("a", "cpu=8 memory=1Gi").Container, "c0")

	r.Stop()
	r = testnode.Open(t, r.Setup)
	r.MustSweep(testnode.Listing("a").Runs("a", "1"))
	settle(r)
	m.take()
	r.MustAdmit("a", "cpu=8 memory=1Gi")
	settle(r)
	expect.Equal(t, m.take(), "1:4-7,12-15/1")
	expect.NoError(t, r.Release(t.Context(), "a"))
	r.ExpectPhases("a:terminating")
}

// On one NUMA node, its cpuset is the same before and after.
func TestAMixedContainerThatIsPinnedLateIsToldToLiftItsQuota(t *testing.T) {
	config := testnode.Config(t, topology.Synthetic{CoresPerCache: 4, MemoryPerNode: 32 << 30})
	config.Classes = testclass.Parse(t, "{name: mixed, cpus: exclusive-and-shared, memory: unpinned}")
	config.Runtime = &mover{}
	node, err := berth.Open(t.Context(), config)
	expect.NoError(t, err)
	defer node.Close()
	expect.NoError(t, node.Track(t.Context(), "p", types.NamespacedName{Namespace: "default", Name: "p"}))
	options, err := node.PrepareUndeclared(t.Context(), "p", "c0")
	expect.NoError(t, errors.Join(err, node.ContainerStarted(t.Context(), "p", "c0", "id")))
	_, err = node.Admit(t.Context(), testpod.InClass("mixed", "p", "cpu=1500m memory=1Gi"))
	expect.NoError(t, err)
	moves := node.PendingMoves()
	if len(moves) != 1 || !moves[0].Exclusive || !moves[0].CPUs.Equals(options.CPUs) {
		t.Errorf("it started on %v, and its moves are %+v", options.CPUs, moves)
	}
}

func TestAHostThatKnowsOnlyItsContainersReleasesNoPod(t *testing.T) {
	r, m := withNeighbour(t, expect.WaitBudget)
	r.MustAdmit("a", twoCPUs)
	settle(r)
	r.Stop()
	m.take()
	r = testnode.Open(t, r.Setup)
	r.MustSweep(testnode.Host{Err: berth.ErrPodsNotReady}.Runs("neighbour", "n"))
	r.ExpectPhases("neighbour:active a:active")
	settle(r)
	expect.Equal(t, m.take(), "n:0,2-8,10-15/")
}
