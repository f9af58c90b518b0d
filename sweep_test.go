package berth_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/testpod"
)

// askedHost has no pods, and tells of each question whether it had a deadline.
type askedHost struct {
	host
	bounded chan bool
}

func (h askedHost) ActivePods(ctx context.Context) ([]types.UID, error) {
	_, bounded := ctx.Deadline()
	h.bounded <- bounded
	return nil, nil
}

func TestAHostIsAskedWithADeadlineAndWhenItWishes(t *testing.T) {
	config, h := smallConfig(t), askedHost{bounded: make(chan bool, 1)}
	config.Host, config.SweepInterval, config.AdmissionGrace = h, time.Hour, time.Nanosecond
	r := open(t, config)
	same(t, <-h.bounded, true)
	r.SweepSoon()
	same(t, <-h.bounded, true)
	r.admit("a", twoCPUs)
	must(t, r.Sweep(t.Context()))
	r.expect("")
}

func TestAHostThatKnowsOnlyItsContainersReleasesNoPod(t *testing.T) {
	r, m := withNeighbour(t, waitBudget)
	r.admit("a", twoCPUs)
	r.settle()
	r.close()
	m.take()
	r = open(t, r.config)
	r.sweep(host{err: berth.ErrPodsNotReady}.runs("neighbour", "n"))
	r.expect("neighbour:active a:active")
	r.settle()
	same(t, m.take(), "n:0,2-8,10-15/")
}

func TestAnOvertakenSweepBringsNoContainerBack(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs)
	early := listing("a").runs("a", "gone")
	early.answering = func() { r.sweep(listing("a")) }
	r.sweep(early)
	must(t, r.Release(t.Context(), "a"))
	r.expect("")
}

func TestRunFinishesAnAdoptionThatNoIdlePodWaitsFor(t *testing.T) {
	config := smallConfig(t)
	config.AdoptAtFirstStart = true
	var opened atomic.Bool
	g := newGate()
	config.RunningPods = func(ctx context.Context) ([]berth.RunningPod, error) {
		if !opened.Swap(true) {
			return nil, errors.New("not yet")
		}
		return nil, g.pass(ctx)
	}
	r := open(t, config)
	eventually(t, "Run's question", func() bool { return g.passes.Load() > 0 })
	r.admit("idle", "burstable cpu=1")
	same(t, g.passes.Load(), 1)
	g.open()
	eventually(t, "the adoption", func() bool { return !r.Snapshot().Incomplete() })
}

func TestTheHostBeatsAStaleRecord(t *testing.T) {
	r := openWithPlugins(t, smallConfig(t))
	r.plug(berthtest.PluginConfig{})
	same(t, devicesOf(r.admit("a", withGPU)), "gpu0")
	r.close()
	r.markIncomplete()
	r.config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		place := berth.Place{Container: "c0", CPUs: cpuset.New(4, 12), Mems: cpuset.New(1), Devices: map[v1.ResourceName][]string{gpu: {"gpu3"}}}
		return []berth.RunningPod{{Pod: testpod.New("a", withGPU), Containers: []berth.Place{place}}}, nil
	}
	grant := open(t, r.config).admit("a", withGPU)
	place := grant.Container("c0")
	same(t, place.CPUs.String()+" "+place.Mems.String()+" "+devicesOf(grant), "4,12 1 gpu3")
}

// markIncomplete leaves a closed node's ledger as damage would.
func (r *rig) markIncomplete() {
	r.t.Helper()
	store, err := ledger.Open(r.t.Context(), ledger.Config{Dir: r.config.StateDir, FS: r.config.FS})
	must(r.t, err)
	must(r.t, store.Update(r.t.Context(), func(tx *ledger.Tx) error {
		tx.MarkIncomplete()
		tx.Flush()
		return nil
	}))
	must(r.t, store.Close())
}

func TestALateAdoptionKeepsAPodsStartsAndPinsAllOfIt(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs, twoCPUs)
	r.close()
	r.markIncomplete()
	var ready atomic.Bool
	r.config.RunningPods = func(context.Context) ([]berth.RunningPod, error) {
		if !ready.Load() {
			return nil, errors.New("not yet")
		}
		place := berth.Place{Container: "c0", CPUs: cpuset.New(3, 11)}
		return []berth.RunningPod{{Pod: testpod.New("a", twoCPUs, twoCPUs), Containers: []berth.Place{place}}}, nil
	}
	r = open(t, r.config)
	_, err := r.PrepareContainer(t.Context(), "a", "c1")
	must(t, err)
	ready.Store(true)
	same(t, r.admit("a", twoCPUs, twoCPUs).Container("c1").CPUs.Size(), 2)
	r.sweep(listing("a"))
	must(t, r.Release(t.Context(), "a"))
	r.expect("a:terminating")
}
