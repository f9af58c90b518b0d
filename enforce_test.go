package berth_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth"
	"github.com/berth/berth/cpumanager"
	"github.com/berth/berth/internal/testing/testpod"
	"github.com/berth/berth/memorymanager"
	"github.com/berth/berth/topology"
)

func TestAPodThatIsAdmittedAgainDuringTheFirstSweepIsMoved(t *testing.T) {
	r, m := withNeighbour(t, waitBudget)
	r.close()
	r = open(t, r.config)
	h := listing("neighbour").runs("neighbour", "n")
	h.answering = func() { r.admit("neighbour", "burstable cpu=1") }
	r.sweep(h)
	r.admit("a", twoCPUs)
	r.start("a", "1")
	same(t, strings.Contains(m.take(), "n:0,2-8,10-15/"), true)
}

func TestBeforeTheFirstSweepEveryStoredContainerMayBeInTheWay(t *testing.T) {
	r, _ := withNeighbour(t, 10*time.Millisecond)
	r.close()
	r = open(t, r.config)
	r.admit("a", twoCPUs)
	same(t, fmt.Sprint(r.start("a", "1").Unmoved), "[{neighbour c0 }]")
}

func TestHungMovesStarveNobody(t *testing.T) {
	config, m := smallConfig(t), &mover{}
	config.Runtime = m
	r := open(t, config)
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
		r.admit(name, "")
		r.start(types.UID(name), name)
	}
	r.admit("a", twoCPUs)
	<-moved
	same(t, timedOut.Load(), false)
}

func TestThePolicyNoneFreesContainers(t *testing.T) {
	for name, change := range map[string]func(r *rig) *rig{
		"while it runs": func(r *rig) *rig {
			_, err := r.Reconfigure(t.Context(), r.config)
			must(t, err)
			return r
		},
		"after a start that got no further": func(r *rig) *rig {
			r.close()
			open(t, r.config).close()
			return open(t, r.config)
		},
	} {
		config, m := smallConfig(t), &mover{}
		config.Runtime, config.Memory = m, memorymanager.Config{}
		config.CPU.Options.StrictCPUReservation = true
		r := open(t, config)
		r.admit("web", "")
		same(t, r.start("web", "w").CPUs.String(), "1-7,9-15")
		r.config.CPU = cpumanager.Config{}
		r = change(r)
		r.sweep(listing("web").runs("web", "w"))
		r.settle()
		same(t, name+": "+m.take(), name+": w:0-15/0-1")
	}
}

func TestAnInitContainerIsExclusiveOnlyIfItIsAlone(t *testing.T) {
	config, m := smallConfig(t), &mover{}
	config.Runtime, config.Alignment.Scope, config.PodLevelResourceManagers = m, topology.ScopePod, true
	r := open(t, config)
	start := func(pod types.UID, container string) string {
		options, err := r.PrepareContainer(t.Context(), pod, container)
		must(t, err)
		must(t, r.ContainerStarted(t.Context(), pod, container, string(pod)+container))
		return fmt.Sprint(options.CPUs, options.Exclusive)
	}
	r.admit("p", "sidecar", "init "+twoCPUs, "", "pod cpu=4 memory=4Gi")
	same(t, start("p", "c0"), "2,10 false")
	same(t, start("p", "c1"), "1,9 true")
	must(t, r.ContainerStopped(t.Context(), "pc1"))
	same(t, start("p", "c2"), "1-2,9-10 false")
	r.settle()
	same(t, m.take(), "pc0:1-2,9-10/0")

	if _, err := r.Admit(t.Context(), testpod.New("q", "sidecar", "init "+twoCPUs, "", "pod cpu=2 memory=4Gi")); err == nil {
		same(t, start("q", "c0"), start("q", "c1"))
	}
}

type idleRuntime struct{}

func (idleRuntime) Move(context.Context, berth.Move) error { return nil }

// BenchmarkMoves has a pinned container wait for all its neighbours, and reports what ten times as many cost.
func BenchmarkMoves(b *testing.B) {
	crowded := func(pods int) *rig {
		config := smallConfig(b)
		config.Runtime, config.MoveTimeout = idleRuntime{}, waitBudget
		r := open(b, config)
		for i := range pods {
			name := fmt.Sprint("p", i)
			_, err := r.Admit(b.Context(), testpod.New(name, ""))
			must(b, err)
			r.start(types.UID(name), name)
		}
		return r
	}
	round := func(r *rig) time.Duration {
		began := time.Now()
		_, err := r.Admit(b.Context(), testpod.New("pinned", twoCPUs))
		must(b, err)
		r.start("pinned", "pinned")
		took := time.Since(began)
		must(b, r.Release(b.Context(), "pinned"))
		must(b, r.ContainerStopped(b.Context(), "pinned"))
		r.settle()
		return took
	}
	few, many := crowded(440), crowded(4400)
	var forFew, forMany time.Duration
	for b.Loop() {
		forFew += round(few)
		forMany += round(many)
	}
	b.ReportMetric(forMany.Seconds()*1000/float64(b.N), "ms/4400")
	b.ReportMetric(float64(forMany)/float64(forFew), "ratio/440")
}
