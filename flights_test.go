package berth_test

import (
	"context"
	"errors"
	"testing"
	"time"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	testingclock "k8s.io/utils/clock/testing"

	"github.com/berth/berth"
	"github.com/berth/berth/berthtest"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
	"github.com/berth/berth/internal/testing/testnode"
)

// A point is a place at which a call can be held up.
type point struct {
	name   string
	locked bool // the call holds the write lock there, so another change waits for it
	stall  func(*testnode.Rig, *berthtest.Plugin, *gate)
}

var (
	inPreference = point{name: "GetPreferredAllocation", stall: func(_ *testnode.Rig, p *berthtest.Plugin, g *gate) {
		p.SetBehavior(berthtest.PluginBehavior{Prefer: func(ctx context.Context, _ *api.ContainerPreferredAllocationRequest) ([]string, error) {
			return []string{"gpu1"}, g.pass(ctx)
		}})
	}}
	inAllocate = point{name: "Allocate", stall: func(_ *testnode.Rig, p *berthtest.Plugin, g *gate) {
		p.SetBehavior(berthtest.PluginBehavior{Allocate: g.allocate})
	}}
	inPreStart = point{name: "PreStartContainer", stall: func(_ *testnode.Rig, p *berthtest.Plugin, g *gate) {
		p.SetBehavior(berthtest.PluginBehavior{PreStart: func(ctx context.Context, _ []string) error { return g.pass(ctx) }})
	}}
	inWrite = point{name: "write", locked: true, stall: func(r *testnode.Rig, _ *berthtest.Plugin, g *gate) { r.Disk().SetHook(g.on(faultfs.Write)) }}
	inSync  = point{name: "sync", locked: true, stall: func(r *testnode.Rig, _ *berthtest.Plugin, g *gate) { r.Disk().SetHook(g.on(faultfs.SyncFile)) }}
)

// interleave holds a call up at the point, runs the intruder there, and returns the call's result.
func interleave(r *testnode.Rig, p *berthtest.Plugin, at point, call func() error, intruder func(context.Context) error) error {
	r.T.Helper()
	g := newGate()
	at.stall(r, p, g)
	called := background(call)
	<-g.reached
	ctx := watched(r.T.Context())
	intruded := background(func() error { return intruder(ctx) })
	if at.locked {
		<-ctx.waiting
		g.open()
		expect.NoError(r.T, <-intruded)
	} else {
		expect.NoError(r.T, <-intruded)
		g.open()
	}
	return <-called
}

func pluggedRig(t *testing.T) (*testnode.Rig, *berthtest.Plugin, *testingclock.FakeClock) {
	t.Helper()
	config, clock := timedConfig(t)
	r := testnode.OpenWithPlugins(t, config)
	return r, r.Plug(berthtest.PluginConfig{Prefers: true, PreStart: true}), clock
}

// lateSweep is a sweep that knows of no pod, and comes long after the grace.
func lateSweep(r *testnode.Rig, clock *testingclock.FakeClock) func(context.Context) error {
	return func(ctx context.Context) error {
		clock.Step(time.Hour)
		return r.RemoveStaleState(ctx, testnode.Listing())
	}
}

func TestASweepOrAReleaseAtEachPointOfAnAdmission(t *testing.T) {
	for _, at := range []point{inPreference, inAllocate, inWrite, inSync} {
		t.Run("a sweep in "+at.name, func(t *testing.T) {
			r, p, clock := pluggedRig(t)
			expect.NoError(t, interleave(r, p, at, func() error { return <-admitLater(t.Context(), r, "a", withGPU) }, lateSweep(r, clock)))
			r.ExpectPhases("a:admitted")
		})
		t.Run("a release in "+at.name, func(t *testing.T) {
			r, p, _ := pluggedRig(t)
			err := interleave(r, p, at, func() error { return <-admitLater(t.Context(), r, "a", withGPU) }, releasingA(r))
			// Once its record is being written, the admission comes first.
			if at.locked && err != nil || !at.locked && !errors.Is(err, berth.ErrReleased) {
				t.Errorf("Admit gave %v", err)
			}
			r.ExpectPhases("")
			r.Stop()
			testnode.Open(t, r.Setup).ExpectPhases("")
		})
	}
}

func TestASweepOrAReleaseWhileAnAdmissionAwaitsItsTurn(t *testing.T) {
	for name, want := range map[string]string{"sweep": "first:admitted a:admitted", "release": "first:admitted"} {
		t.Run(name, func(t *testing.T) {
			r, p, clock := pluggedRig(t)
			var admitted <-chan error
			expect.NoError(t, interleave(r, p, inSync, func() error { return <-admitLater(t.Context(), r, "first", twoCPUs) }, func(ctx context.Context) error {
				waiter := watched(t.Context())
				admitted = admitLater(waiter, r, "a", twoCPUs)
				<-waiter.waiting
				if name == "release" {
					return releasingA(r)(ctx)
				}
				return lateSweep(r, clock)(ctx)
			}))
			if err := <-admitted; err != nil && !errors.Is(err, berth.ErrReleased) {
				t.Error(err)
			}
			r.ExpectPhases(want)
		})
	}
}

func TestASweepOrAReleaseAtEachPointOfAStart(t *testing.T) {
	// After a reboot, a start goes through Allocate and a write of its reply as well.
	rebooted := func(t *testing.T) (*testnode.Rig, *berthtest.Plugin, *testingclock.FakeClock) {
		t.Helper()
		r, _, clock := pluggedRig(t)
		r.MustAdmit("a", withGPU)
		r.Stop()
		r.Setup.Machine.BootID = "second"
		r = testnode.OpenWithPlugins(t, r.Setup)
		r.MustSweep(testnode.Listing("a"))
		return r, r.Plug(berthtest.PluginConfig{PreStart: true}), clock
	}
	for _, at := range []point{inAllocate, inWrite, inPreStart} {
		for _, intruder := range []string{"sweep", "release"} {
			t.Run("a "+intruder+" in "+at.name, func(t *testing.T) {
				r, p, clock := rebooted(t)
				intrude := map[string]func(context.Context) error{"sweep": lateSweep(r, clock), "release": releasingA(r)}[intruder]
				err := interleave(r, p, at, func() error { _, err := r.PrepareContainer(t.Context(), "a", "c0"); return err },
					func(ctx context.Context) error {
						err := intrude(ctx)
						if !at.locked && r.Snapshot().Pod("a") == nil {
							t.Error("the pod was freed during a call about its devices")
						}
						return err
					})
				// Either the start is refused and the pod is freed, or the pod holds until the start ends.
				if held := r.Snapshot().Pod("a") != nil; held != (err == nil) || !at.locked && err == nil {
					t.Fatalf("PrepareContainer gave %v, and the pod is held: %t", err, held)
				}
				expect.NoError(t, errors.Join(r.AbandonStart(t.Context(), "a", "c0"), r.RemoveStaleState(t.Context(), testnode.Listing())))
				r.ExpectPhases("")
			})
		}
	}
}

func releasingA(r *testnode.Rig) func(context.Context) error {
	return func(ctx context.Context) error { return r.Release(ctx, "a") }
}
