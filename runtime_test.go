package berth_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
)

// mover is a runtime that logs the moves that it is asked for, as id:CPUs/memory nodes.
type mover struct {
	mu    sync.Mutex
	log   []string
	react func(context.Context, berth.Move) error
}

func (m *mover) Move(ctx context.Context, move berth.Move) error {
	m.mu.Lock()
	m.log = append(m.log, fmt.Sprintf("%s:%v/%v", move.ID, move.CPUs, move.Mems))
	react := m.react
	m.mu.Unlock()
	if react == nil {
		return nil
	}
	return react(ctx, move)
}

func (m *mover) set(react func(context.Context, berth.Move) error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.react = react
}

// take returns the moves since the last call, sorted.
func (m *mover) take() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	log := slices.Sorted(slices.Values(m.log))
	m.log = nil
	return strings.Join(log, " ")
}

// withNeighbour has the container n running in the shared pool.
func withNeighbour(t *testing.T, timeout time.Duration) (*rig, *mover) {
	t.Helper()
	config, m := smallConfig(t), &mover{}
	config.Runtime, config.MoveTimeout = m, timeout
	r := open(t, config)
	r.admit("neighbour", "burstable cpu=1")
	r.start("neighbour", "n")
	return r, m
}

func (r *rig) settle() {
	r.t.Helper()
	eventually(r.t, "the moves", func() bool { return len(r.PendingMoves()) == 0 })
}

func TestNeighboursLeaveBeforeTheStartAndReturnAtOnce(t *testing.T) {
	r, m := withNeighbour(t, waitBudget)
	g := newGate()
	m.set(func(ctx context.Context, _ berth.Move) error { return g.pass(ctx) })
	r.admit("a", twoCPUs)
	<-g.reached
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := r.PrepareContainer(ctx, "a", "c0"); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("the start did not wait: %v", err)
	}
	r.admit("unpinned", "burstable cpu=1")
	r.start("unpinned", "u")
	g.open()
	same(t, len(r.start("a", "1").Unmoved), 0)
	same(t, m.take(), "n:0,2-8,10-15/")

	must(t, r.Release(t.Context(), "a"))
	same(t, len(r.PendingMoves()), 0)
	must(t, r.ContainerStopped(t.Context(), "1"))
	r.settle()
	same(t, m.take(), "n:0-15/ u:0-15/")
}

func TestAStartWaitsForANeighbourThatIsStartingOnTheOldPool(t *testing.T) {
	r, m := withNeighbour(t, waitBudget)
	r.admit("late", "burstable cpu=1")
	_, err := r.PrepareContainer(t.Context(), "late", "c0")
	must(t, err)
	r.admit("a", twoCPUs)
	moved := make(chan string)
	go func() { _, _ = r.PrepareContainer(t.Context(), "a", "c0"); moved <- m.take() }()
	eventually(t, "the start", func() bool { return r.Snapshot().Pod("a").MayRun("c0") })
	must(t, r.ContainerStarted(t.Context(), "late", "c0", "l"))
	same(t, <-moved, "l:0,2-8,10-15/ n:0,2-8,10-15/")
}

func TestAStuckNeighbourIsReportedAndRetried(t *testing.T) {
	r, m := withNeighbour(t, 10*time.Millisecond)
	m.set(func(context.Context, berth.Move) error { return errors.New("busy") })
	r.admit("a", twoCPUs)
	same(t, fmt.Sprint(r.start("a", "1").Unmoved), "[{neighbour c0 n}]")
	eventually(t, "a try", func() bool { return m.take() != "" })

	// A failed move may have had its effect, so the way back is sent although it is where the container started.
	must(t, errors.Join(r.Release(t.Context(), "a"), r.ContainerStopped(t.Context(), "1")))
	same(t, len(r.PendingMoves()), 1)
	m.set(nil)
	r.settle()
	same(t, strings.Contains(m.take(), "n:0-15/"), true)
}

func TestAResizeMovesTheContainerBeforeItsCPUsAreHandedOn(t *testing.T) {
	r, m := withNeighbour(t, waitBudget)
	r.admit("a", cpus("4"))
	r.start("a", "1")
	m.take()
	g := newGate()
	m.set(func(ctx context.Context, _ berth.Move) error { return g.pass(ctx) })
	_, err := r.Resize(t.Context(), testpod.New("a", twoCPUs))
	must(t, err)
	<-g.reached
	same(t, r.SharedCPUs().String(), "0,3-8,11-15")
	g.open()
	eventually(t, "the CPUs", func() bool { return r.SharedCPUs().Contains(2) })
	r.settle()
	same(t, m.take(), "1:1,9/0 n:0,2-8,10-15/")
}

func TestAfterARestartEachContainerIsPutRightOnce(t *testing.T) {
	r, m := withNeighbour(t, waitBudget)
	r.admit("a", twoCPUs)
	r.start("a", "1")
	restart := func() string {
		r.close()
		m.take()
		r = open(t, r.config)
		for range 2 {
			r.sweep(listing("a", "neighbour").runs("a", "1").runs("neighbour", "n"))
			r.settle()
		}
		eventually(t, "the end of the unpinning", func() bool { return !r.Snapshot().Unpinning() })
		return m.take()
	}
	same(t, restart(), "1:1,9/0 n:0,2-8,10-15/")
	r.config.CPU, r.config.Memory = cpumanager.Config{}, memorymanager.Config{}
	same(t, restart(), "1:0-15/0-1 n:0-15/0-1")
	same(t, restart(), "") // without policies, cpusets are not Berth's
}

func TestATrackedPodRunsSharedUntilItIsAdmitted(t *testing.T) {
	r, m := withNeighbour(t, waitBudget)
	r.admit("in-the-way", cpus("8"))
	r.settle()
	r.disk().SetHook(func(faultfs.Op) error { return syscall.ENOSPC })
	must(t, r.Track(t.Context(), "a", types.NamespacedName{Namespace: "default", Name: "a"}))
	r.disk().SetHook(nil)
	options, err := r.PrepareUndeclared(t.Context(), "a", "c0")
	must(t, errors.Join(err, r.ContainerStarted(t.Context(), "a", "c0", "1")))
	same(t, options.CPUs.String(), "0-3,8-11")
	same(t, r.refuse("a", cpus("8")).Container, "c0")

	r.close()
	r = open(t, r.config)
	r.sweep(listing("a").runs("a", "1"))
	r.settle()
	m.take()
	r.admit("a", cpus("8"))
	r.settle()
	same(t, m.take(), "1:4-7,12-15/1")
	must(t, r.Release(t.Context(), "a"))
	r.expect("a:terminating")
}
