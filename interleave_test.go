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
	"github.com/berth/berth/internal/testing/faultfs"
)

const withGPU = twoCPUs + " " + gpu + "=1"

// A point is a place at which a call can be held up.
type point struct {
	name   string
	locked bool // the call has the store's turn there, so another change waits for it
	stall  func(*rig, *berthtest.Plugin, *gate)
}

var (
	inPreference = point{name: "GetPreferredAllocation", stall: func(_ *rig, p *berthtest.Plugin, g *gate) {
		p.SetBehavior(berthtest.PluginBehavior{Prefer: func(ctx context.Context, _ *api.ContainerPreferredAllocationRequest) ([]string, error) {
			return []string{"gpu1"}, g.pass(ctx)
		}})
	}}
	inAllocate = point{name: "Allocate", stall: func(_ *rig, p *berthtest.Plugin, g *gate) {
		p.SetBehavior(berthtest.PluginBehavior{Allocate: g.allocate})
	}}
	inPreStart = point{name: "PreStartContainer", stall: func(_ *rig, p *berthtest.Plugin, g *gate) {
		p.SetBehavior(berthtest.PluginBehavior{PreStart: func(ctx context.Context, _ []string) error { return g.pass(ctx) }})
	}}
	inWrite = point{name: "write", locked: true, stall: func(r *rig, _ *berthtest.Plugin, g *gate) { r.disk().SetHook(g.on(faultfs.Write)) }}
	inSync  = point{name: "sync", locked: true, stall: func(r *rig, _ *berthtest.Plugin, g *gate) { r.disk().SetHook(g.on(faultfs.SyncFile)) }}
)

// interleave holds a call up at the point, runs the intruder there, and returns the call's result.
func interleave(r *rig, p *berthtest.Plugin, at point, call func() error, intruder func(context.Context) error) error {
	r.t.Helper()
	g := newGate()
	at.stall(r, p, g)
	called := background(call)
	<-g.reached
	ctx := watched(r.t.Context())
	intruded := background(func() error { return intruder(ctx) })
	if at.locked {
		<-ctx.waiting
		g.open()
		must(r.t, <-intruded)
	} else {
		must(r.t, <-intruded)
		g.open()
	}
	return <-called
}

func pluggedRig(t *testing.T) (*rig, *berthtest.Plugin, *testingclock.FakeClock) {
	t.Helper()
	config, clock := timedConfig(t)
	r := openWithPlugins(t, config)
	return r, r.plug(berthtest.PluginConfig{Prefers: true, PreStart: true}), clock
}

// lateSweep is a sweep that knows of no pod, and comes long after the grace.
func lateSweep(r *rig, clock *testingclock.FakeClock) func(context.Context) error {
	return func(ctx context.Context) error {
		clock.Step(time.Hour)
		return r.RemoveStaleState(ctx, listing())
	}
}

func (r *rig) releasingA(ctx context.Context) error { return r.Release(ctx, "a") }

func TestASweepOrAReleaseAtEachPointOfAnAdmission(t *testing.T) {
	for _, at := range []point{inPreference, inAllocate, inWrite, inSync} {
		t.Run("a sweep in "+at.name, func(t *testing.T) {
			r, p, clock := pluggedRig(t)
			must(t, interleave(r, p, at, func() error { return <-r.admitLater(t.Context(), "a", withGPU) }, lateSweep(r, clock)))
			r.expect("a:admitted")
		})
		t.Run("a release in "+at.name, func(t *testing.T) {
			r, p, _ := pluggedRig(t)
			err := interleave(r, p, at, func() error { return <-r.admitLater(t.Context(), "a", withGPU) }, r.releasingA)
			// Once its record is being written, the admission comes first.
			if at.locked && err != nil || !at.locked && !errors.Is(err, berth.ErrReleased) {
				t.Errorf("Admit gave %v", err)
			}
			r.expect("")
			r.close()
			open(t, r.config).expect("")
		})
	}
}

func TestASweepOrAReleaseWhileAnAdmissionAwaitsItsTurn(t *testing.T) {
	for name, want := range map[string]string{"sweep": "first:admitted a:admitted", "release": "first:admitted"} {
		t.Run(name, func(t *testing.T) {
			r, p, clock := pluggedRig(t)
			var admitted <-chan error
			must(t, interleave(r, p, inSync, func() error { return <-r.admitLater(t.Context(), "first", twoCPUs) }, func(ctx context.Context) error {
				waiter := watched(t.Context())
				admitted = r.admitLater(waiter, "a", twoCPUs)
				<-waiter.waiting
				if name == "release" {
					return r.releasingA(ctx)
				}
				return lateSweep(r, clock)(ctx)
			}))
			if err := <-admitted; err != nil && !errors.Is(err, berth.ErrReleased) {
				t.Error(err)
			}
			r.expect(want)
		})
	}
}

func TestASweepOrAReleaseAtEachPointOfAStart(t *testing.T) {
	// After a reboot, a start goes through Allocate and a write of its reply as well.
	rebooted := func(t *testing.T) (*rig, *berthtest.Plugin, *testingclock.FakeClock) {
		t.Helper()
		r, _, clock := pluggedRig(t)
		r.admit("a", withGPU)
		r.close()
		r.config.Machine.BootID = "second"
		r = openWithPlugins(t, r.config)
		r.sweep(listing("a"))
		return r, r.plug(berthtest.PluginConfig{PreStart: true}), clock
	}
	for _, at := range []point{inAllocate, inWrite, inPreStart} {
		for _, intruder := range []string{"sweep", "release"} {
			t.Run("a "+intruder+" in "+at.name, func(t *testing.T) {
				r, p, clock := rebooted(t)
				intrude := map[string]func(context.Context) error{"sweep": lateSweep(r, clock), "release": r.releasingA}[intruder]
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
				must(t, errors.Join(r.AbandonStart(t.Context(), "a", "c0"), r.RemoveStaleState(t.Context(), listing())))
				r.expect("")
			})
		}
	}
}

func TestAnOldAnswerCondemnsNothingNewer(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*rig)
		want      string
	}{
		"a new pod that a newer sweep has seen": {func(r *rig) {
			r.admit("new", twoCPUs)
			r.sweep(listing("a", "new"))
		}, "new:active"},
		"the same pod, admitted again": {func(r *rig) { r.admit("a", twoCPUs) }, "a:admitted"},
		"the same UID, released and admitted anew": {func(r *rig) {
			must(r.t, r.releasingA(t.Context()))
			r.admit("a", twoCPUs)
			r.sweep(listing("a"))
		}, "a:active"},
		"a prepared container": {func(r *rig) {
			_, err := r.PrepareContainer(t.Context(), "a", "c0")
			must(r.t, errors.Join(err, r.releasingA(t.Context())))
		}, "a:terminating"},
		"a started container": {func(r *rig) {
			r.start("a", "1")
			must(r.t, r.releasingA(t.Context()))
		}, "a:terminating"},
	} {
		t.Run(name, func(t *testing.T) {
			config, clock := timedConfig(t)
			r := open(t, config)
			r.admit("a", twoCPUs)
			r.sweep(listing("a"))
			r.sweep(host{answering: func() {
				test.meanwhile(r)
				clock.Step(time.Hour)
			}})
			r.expect(test.want)
		})
	}
}

func TestAnOldAnswerRevivesNoStoppedContainer(t *testing.T) {
	for _, known := range []bool{true, false} {
		r := open(t, smallConfig(t))
		if r.admit("a", twoCPUs); known {
			r.start("a", "1")
		}
		old := listing("a").runs("a", "1")
		old.answering = func() { must(t, r.ContainerStopped(t.Context(), "1")) }
		r.sweep(old)
		must(t, r.releasingA(t.Context()))
		r.expect("")
	}
}
