package ledger_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

func timedConfig(t *testing.T) (berth.Config, *testingclock.FakeClock) {
	t.Helper()
	config, clock := testnode.SmallConfig(t), testingclock.NewFakeClock(time.Now())
	config.Clock = clock
	return config, clock
}

// kubernetes#103952 and #107074: the sweep must neither free a new pod nor keep one for ever.
func TestUnlistedPodsAreSparedForTheGraceOnly(t *testing.T) {
	config, clock := timedConfig(t)
	r := testnode.Open(t, config)
	r.MustAdmit("a", twoCPUs)
	r.MustAdmit("b", twoCPUs)
	r.MustAdmit("seen", twoCPUs)
	_ = r.MustRefuse("refused", "cpu=9 memory=1Gi")
	r.MustSweep(testnode.Listing("seen"))
	r.ExpectPhases("a:admitted b:admitted seen:active")

	clock.Step(2*time.Minute - time.Second)
	r.MustAdmit("b", twoCPUs)
	r.MustSweep(testnode.Listing())
	r.ExpectPhases("a:admitted b:admitted")
	clock.Step(time.Second)
	r.MustSweep(testnode.Listing())
	r.ExpectPhases("b:admitted")
}

// kubernetes#104824.
func TestAForceDeletedPodHoldsUntilItsContainerStops(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("old", "cpu=8 memory=1Gi")
	r.MustStart("old", "1")
	r.MustSweep(testnode.Listing("old").Runs("old", "1"))
	r.MustSweep(testnode.Listing().Runs("old", "1"))
	r.ExpectPhases("old:terminating")

	if refusal := r.MustRefuse("new", "cpu=8 memory=1Gi"); !refusal.Retryable || !strings.Contains(refusal.Error(), "default/old") {
		t.Errorf("got %v, retryable: %t", refusal, refusal.Retryable)
	}
	if r.MustRefuse("too-large", "cpu=9 memory=1Gi").Retryable {
		t.Error("a pod that can never fit is told to retry")
	}
	if _, err := r.PrepareContainer(t.Context(), "old", "c0"); expect.ErrorAs[*berth.Refusal](t, err).Reason != ledger.PodTerminating {
		t.Errorf("got %v", err)
	}
	expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
	r.MustAdmit("new", "cpu=8 memory=1Gi")
	r.ExpectPhases("new:admitted")
}

func TestAPreparedContainerMayRunUntil(t *testing.T) {
	for name, end := range map[string]func(*testnode.Rig, *testingclock.FakeClock){
		"it is abandoned": func(r *testnode.Rig, _ *testingclock.FakeClock) {
			expect.NoError(r.T, r.AbandonStart(t.Context(), "a", "c0"))
		},
		"it starts and stops": func(r *testnode.Rig, _ *testingclock.FakeClock) {
			expect.NoError(r.T, errors.Join(r.ContainerStarted(t.Context(), "a", "c0", "1"), r.ContainerStopped(t.Context(), "1")))
		},
		"a sweep after the grace does not find it": func(r *testnode.Rig, clock *testingclock.FakeClock) {
			clock.Step(2 * time.Minute)
			r.MustSweep(testnode.Listing().Runs("a", "untold"))
			r.ExpectPhases("a:terminating")
			r.MustSweep(testnode.Listing())
		},
	} {
		t.Run(name, func(t *testing.T) {
			config, clock := timedConfig(t)
			r := testnode.Open(t, config)
			r.MustAdmit("a", twoCPUs)
			for range 2 {
				_, err := r.PrepareContainer(t.Context(), "a", "c0")
				expect.NoError(t, err)
			}
			expect.NoError(t, r.Release(t.Context(), "a"))
			r.MustSweep(testnode.Listing("a"))
			r.ExpectPhases("a:terminating")
			end(r, clock)
			r.ExpectPhases("")
		})
	}
}

func TestALoadedPodMayRunUntilTheFirstSweep(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("running", twoCPUs)
	r.MustAdmit("idle", twoCPUs)
	r.Stop()
	r = testnode.Open(t, r.Setup)
	expect.NoError(t, errors.Join(r.Release(t.Context(), "running"), r.Release(t.Context(), "idle")))
	r.ExpectPhases("running:terminating idle:terminating")
	r.MustSweep(testnode.Listing().Runs("running", "1"))
	r.ExpectPhases("running:terminating")
	expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
	r.ExpectPhases("")
}

func TestATerminatingPodComesBack(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs)
	r.MustStart("a", "1")
	r.MustSweep(testnode.Listing("a"))
	r.MustSweep(testnode.Listing())
	r.ExpectPhases("a:terminating")
	r.MustSweep(testnode.Listing("a"))
	r.ExpectPhases("a:active")
	expect.NoError(t, r.Release(t.Context(), "a"))
	r.MustAdmit("a", twoCPUs)
	expect.NoError(t, r.ContainerStopped(t.Context(), "1"))
	r.ExpectPhases("a:admitted")
}

func TestAReplayedStartOfAnOldInstanceLeavesTheNextOnesStart(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs)
	r.MustSweep(testnode.Listing("a").Runs("a", "old"))
	_, err := r.PrepareContainer(t.Context(), "a", "c0")
	expect.NoError(t, errors.Join(err, r.ContainerStarted(t.Context(), "a", "c0", "old"), r.ContainerStopped(t.Context(), "old"), r.Release(t.Context(), "a")))
	r.ExpectPhases("a:terminating")

	// An instance that a sweep finds first is still the one that was awaited.
	r.MustSweep(testnode.Listing().Runs("a", "new"))
	expect.NoError(t, errors.Join(r.ContainerStarted(t.Context(), "a", "c0", "new"), r.ContainerStopped(t.Context(), "new")))
	r.ExpectPhases("")
}
