package berth_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
)

func timedConfig(t *testing.T) (berth.Config, *testingclock.FakeClock) {
	t.Helper()
	config, clock := smallConfig(t), testingclock.NewFakeClock(time.Now())
	config.Clock = clock
	return config, clock
}

// kubernetes#103952 and #107074: the sweep must neither free a new pod nor keep one for ever.
func TestUnlistedPodsAreSparedForTheGraceOnly(t *testing.T) {
	config, clock := timedConfig(t)
	r := open(t, config)
	r.admit("a", twoCPUs)
	r.admit("b", twoCPUs)
	r.admit("seen", twoCPUs)
	_ = r.refuse("refused", "cpu=9 memory=1Gi")
	r.sweep(listing("seen"))
	r.expect("a:admitted b:admitted seen:active")

	clock.Step(berth.DefaultAdmissionGrace - time.Second)
	r.admit("b", twoCPUs)
	r.sweep(listing())
	r.expect("a:admitted b:admitted")
	clock.Step(time.Second)
	r.sweep(listing())
	r.expect("b:admitted")
}

// kubernetes#104824.
func TestAForceDeletedPodHoldsUntilItsContainerStops(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("old", "cpu=8 memory=1Gi")
	r.start("old", "1")
	r.sweep(listing("old").runs("old", "1"))
	r.sweep(listing().runs("old", "1"))
	r.expect("old:terminating")

	if refusal := r.refuse("new", "cpu=8 memory=1Gi"); !refusal.Retryable || !strings.Contains(refusal.Error(), "default/old") {
		t.Errorf("got %v, retryable: %t", refusal, refusal.Retryable)
	}
	if r.refuse("too-large", "cpu=9 memory=1Gi").Retryable {
		t.Error("a pod that can never fit is told to retry")
	}
	if _, err := r.PrepareContainer(t.Context(), "old", "c0"); refusalIn(t, err).Reason != ledger.PodTerminating {
		t.Errorf("got %v", err)
	}
	must(t, r.ContainerStopped(t.Context(), "1"))
	r.admit("new", "cpu=8 memory=1Gi")
	r.expect("new:admitted")
}

func TestAPreparedContainerMayRunUntil(t *testing.T) {
	for name, end := range map[string]func(*rig, *testingclock.FakeClock){
		"it is abandoned": func(r *rig, _ *testingclock.FakeClock) { must(r.t, r.AbandonStart(t.Context(), "a", "c0")) },
		"it starts and stops": func(r *rig, _ *testingclock.FakeClock) {
			must(r.t, errors.Join(r.ContainerStarted(t.Context(), "a", "c0", "1"), r.ContainerStopped(t.Context(), "1")))
		},
		"a sweep after the grace does not find it": func(r *rig, clock *testingclock.FakeClock) {
			clock.Step(berth.DefaultAdmissionGrace)
			r.sweep(listing().runs("a", "untold"))
			r.expect("a:terminating")
			r.sweep(listing())
		},
	} {
		t.Run(name, func(t *testing.T) {
			config, clock := timedConfig(t)
			r := open(t, config)
			r.admit("a", twoCPUs)
			for range 2 {
				_, err := r.PrepareContainer(t.Context(), "a", "c0")
				must(t, err)
			}
			must(t, r.Release(t.Context(), "a"))
			r.sweep(listing("a"))
			r.expect("a:terminating")
			end(r, clock)
			r.expect("")
		})
	}
}

func TestALoadedPodMayRunUntilTheFirstSweep(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("running", twoCPUs)
	r.admit("idle", twoCPUs)
	r.close()
	r = open(t, r.config)
	must(t, errors.Join(r.Release(t.Context(), "running"), r.Release(t.Context(), "idle")))
	r.expect("running:terminating idle:terminating")
	r.sweep(listing().runs("running", "1"))
	r.expect("running:terminating")
	must(t, r.ContainerStopped(t.Context(), "1"))
	r.expect("")
}

func TestATerminatingPodComesBack(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs)
	r.start("a", "1")
	r.sweep(listing("a"))
	r.sweep(listing())
	r.expect("a:terminating")
	r.sweep(listing("a"))
	r.expect("a:active")
	must(t, r.Release(t.Context(), "a"))
	r.admit("a", twoCPUs)
	must(t, r.ContainerStopped(t.Context(), "1"))
	r.expect("a:admitted")
}

func TestAFailingHostSweepsNothing(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs)
	r.sweep(listing("a"))
	r.sweep(host{err: berth.ErrHostNotReady})
	broken := errors.New("broken")
	if err := r.RemoveStaleState(t.Context(), host{err: broken}); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	if err := r.RemoveStaleState(t.Context(), nil); err == nil {
		t.Error("a nil host is accepted")
	}
	r.expect("a:active")
}

func TestRunSweepsOnATimer(t *testing.T) {
	config, clock := timedConfig(t)
	config.Host = listing()
	r := open(t, config)
	r.admit("a", twoCPUs)
	eventually(t, "the sweep", func() bool {
		clock.Step(berth.DefaultSweepInterval)
		return r.Snapshot().Len() == 0
	})
}

func TestAReplayedStartOfAnOldInstanceLeavesTheNextOnesStart(t *testing.T) {
	r := open(t, smallConfig(t))
	r.admit("a", twoCPUs)
	r.sweep(listing("a").runs("a", "old"))
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	must(t, errors.Join(err, r.ContainerStarted(t.Context(), "a", "c0", "old"), r.ContainerStopped(t.Context(), "old"), r.releasingA(t.Context())))
	r.expect("a:terminating")

	// An instance that a sweep finds first is still the one that was awaited.
	r.sweep(listing().runs("a", "new"))
	must(t, errors.Join(r.ContainerStarted(t.Context(), "a", "c0", "new"), r.ContainerStopped(t.Context(), "new")))
	r.expect("")
}
