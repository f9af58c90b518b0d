package ledger_test

import (
	"errors"
	"testing"
	"time"

	"github.com/berth/berth"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/testnode"
)

func TestAnOvertakenSweepBringsNoContainerBack(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs)
	early := testnode.Listing("a").Runs("a", "gone")
	early.Answering = func() { r.MustSweep(testnode.Listing("a")) }
	r.MustSweep(early)
	expect.NoError(t, r.Release(t.Context(), "a"))
	r.ExpectPhases("")
}

func TestAnOldAnswerCondemnsNothingNewer(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*testnode.Rig)
		want      string
	}{
		"a new pod that a newer sweep has seen": {func(r *testnode.Rig) {
			r.MustAdmit("new", twoCPUs)
			r.MustSweep(testnode.Listing("a", "new"))
		}, "new:active"},
		"the same pod, admitted again": {func(r *testnode.Rig) { r.MustAdmit("a", twoCPUs) }, "a:admitted"},
		"the same UID, released and admitted anew": {func(r *testnode.Rig) {
			expect.NoError(r.T, r.Release(t.Context(), "a"))
			r.MustAdmit("a", twoCPUs)
			r.MustSweep(testnode.Listing("a"))
		}, "a:active"},
		"a prepared container": {func(r *testnode.Rig) {
			_, err := r.PrepareContainer(t.Context(), "a", "c0")
			expect.NoError(r.T, errors.Join(err, r.Release(t.Context(), "a")))
		}, "a:terminating"},
		"a started container": {func(r *testnode.Rig) {
			r.MustStart("a", "1")
			expect.NoError(r.T, r.Release(t.Context(), "a"))
		}, "a:terminating"},
	} {
		t.Run(name, func(t *testing.T) {
			config, clock := timedConfig(t)
			r := testnode.Open(t, config)
			r.MustAdmit("a", twoCPUs)
			r.MustSweep(testnode.Listing("a"))
			r.MustSweep(testnode.Host{Answering: func() {
				test.meanwhile(r)
				clock.Step(time.Hour)
			}})
			r.ExpectPhases(test.want)
		})
	}
}

func TestAnOldAnswerRevivesNoStoppedContainer(t *testing.T) {
	for _, known := range []bool{true, false} {
		r := testnode.Open(t, testnode.SmallConfig(t))
		if r.MustAdmit("a", twoCPUs); known {
			r.MustStart("a", "1")
		}
		old := testnode.Listing("a").Runs("a", "1")
		old.Answering = func() { expect.NoError(t, r.ContainerStopped(t.Context(), "1")) }
		r.MustSweep(old)
		expect.NoError(t, r.Release(t.Context(), "a"))
		r.ExpectPhases("")
	}
}

func TestAFailingHostSweepsNothing(t *testing.T) {
	r := testnode.Open(t, testnode.SmallConfig(t))
	r.MustAdmit("a", twoCPUs)
	r.MustSweep(testnode.Listing("a"))
	r.MustSweep(testnode.Host{Err: berth.ErrHostNotReady})
	broken := errors.New("broken")
	if err := r.RemoveStaleState(t.Context(), testnode.Host{Err: broken}); !errors.Is(err, broken) {
		t.Errorf("got %v", err)
	}
	if err := r.RemoveStaleState(t.Context(), nil); err == nil {
		t.Error("a nil host is accepted")
	}
	r.ExpectPhases("a:active")
}
