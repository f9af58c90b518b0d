package claims_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-logr/logr/funcr"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth"
	"github.com/berth/berth/devicemanager/dra"
	"github.com/berth/berth/internal/testing/expect"
	"github.com/berth/berth/internal/testing/faultfs"
)

// An actor runs only when it is told to, from one stop to the next. It stops between its calls, in
// the driver before and after that acts, and at each step that the node logs: between reading a claim
// and changing it, and before it waits.
type actor struct {
	name    string
	goOn    chan struct{}
	stopped chan struct{}
	done    bool
	// waitsOn is the revision at which it found a claim busy. It cannot get on until that has passed.
	waitsOn atomic.Uint64
}

// A play is one run of "A leaves" beside "B joins".
type play struct {
	*rig
	// life is the first process's. It ends at the crash, and then that calls the driver no more.
	life context.Context //nolint:containedctx // the play is one call
	die  context.CancelFunc
	// crashed is closed once every context that derives from life has ended too. Those end one by one,
	// so a call that woke on life itself could still reach the driver from a dead process.
	crashed chan struct{}
	actors  []*actor
	current atomic.Pointer[actor]
	calls   sync.WaitGroup

	mu      sync.Mutex
	running []berth.RunningContainer
}

var errCrashed = errors.New("crashed")

func (p *play) stop(a *actor) error {
	select {
	case a.stopped <- struct{}{}:
	case <-p.crashed:
		return errCrashed
	}
	select {
	case <-a.goOn:
		return nil
	case <-p.crashed:
		return errCrashed
	}
}

func (p *play) cast(name string, steps ...func(context.Context) error) {
	a := &actor{name: name, goOn: make(chan struct{}), stopped: make(chan struct{})}
	node := p.Node
	ctx := klog.NewContext(p.life, funcr.New(func(_, line string) {
		a.waitsOn.Store(0)
		if strings.Contains(line, "Waiting") {
			a.waitsOn.Store(node.Snapshot().Revision())
		}
		_ = p.stop(a)
		a.waitsOn.Store(0)
	}, funcr.Options{Verbosity: 5}))
	p.actors = append(p.actors, a)
	p.calls.Go(func() {
		for _, step := range steps {
			if p.stop(a) != nil {
				return
			}
			if err := step(ctx); err != nil && !p.isOver() {
				p.t.Errorf("%s: %v", name, err)
			}
		}
		a.done = true
		_ = p.stop(a)
	})
	<-a.stopped
}

func (p *play) isOver() bool { return p.life.Err() != nil }

func (p *play) startContainer(ctx context.Context, pod types.UID) error {
	if _, err := p.PrepareContainer(ctx, pod, "c0"); err != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if ctx.Err() != nil {
		return errCrashed
	}
	p.gpu.Note("start", "x")
	p.running = append(p.running, berth.RunningContainer{Pod: pod, Name: "c0", ID: string(pod)})
	return p.ContainerStarted(ctx, pod, "c0", string(pod))
}

func (p *play) stopContainer(ctx context.Context, pod types.UID) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if at := slices.IndexFunc(p.running, func(c berth.RunningContainer) bool { return c.Pod == pod }); at >= 0 {
		p.gpu.Note("stop", "x")
		p.running = slices.Delete(p.running, at, at+1)
	}
	return p.ContainerStopped(ctx, string(pod))
}

func (p *play) connect(ctx context.Context) {
	p.open(ctx)
	socket := p.socket(gpuDriver)
	expect.NoError(p.t, p.RegisterDRADriver(ctx, dra.Endpoint{Driver: gpuDriver, Socket: socket, Services: []string{"v1.DRAPlugin"}}))
}

// begin has A running on the claim and released, and B admitted.
func begin(r *rig) *play {
	ctx, die := context.WithCancel(r.t.Context())
	p := &play{rig: r, life: ctx, die: die, crashed: make(chan struct{})}
	r.config.FS = &faultfs.FS{}
	r.gpu.Forget()
	r.taken = nil
	// Run's own teardown is held back, since A makes the same call.
	p.connect(klog.NewContext(ctx, funcr.New(func(_, _ string) { <-p.crashed }, funcr.Options{Verbosity: 5})))
	_, err := r.Admit(ctx, user("b", "x"))
	expect.NoError(r.t, errors.Join(err, r.join(user("a", "x")), p.startContainer(ctx, "a"), r.Release(ctx, "a")))

	r.gpu.SetHook(func(context.Context, moment) error {
		if p.isOver() {
			return errCrashed
		}
		return p.stop(p.current.Load())
	})
	p.cast("A", func(ctx context.Context) error { return p.stopContainer(ctx, "a") }, func(ctx context.Context) error { return p.UnprepareClaims(ctx, "a") })
	p.cast("B", func(ctx context.Context) error { return p.PrepareClaims(ctx, user("b", "x")) }, func(ctx context.Context) error { return p.startContainer(ctx, "b") })
	return p
}

// follow takes the steps, and returns the actors that can take the next.
func (p *play) follow(schedule []int) (able []int) {
	for _, i := range schedule {
		p.taken = append(p.taken, i)
		a := p.actors[i]
		p.current.Store(a)
		a.goOn <- struct{}{}
		select {
		case <-a.stopped:
		case <-time.After(expect.WaitBudget):
			p.t.Fatalf("%s is stuck in the schedule %v", a.name, p.taken)
		}
		expect.NoError(p.t, p.Snapshot().Check())
	}
	for i, a := range p.actors {
		if !a.done && a.waitsOn.Load() != p.Snapshot().Revision() {
			able = append(able, i)
		}
	}
	if len(able) == 0 && (!p.actors[0].done || !p.actors[1].done) {
		p.t.Fatalf("the schedule %v ends in a deadlock", p.taken)
	}
	return able
}

// crash ends the process. Running containers go on, and so does the driver.
func (p *play) crash(unsynced func(size int) int) {
	p.mu.Lock()
	left := p.disk().PowerCut(unsynced)
	p.die()
	close(p.crashed)
	p.mu.Unlock()
	p.close()
	p.calls.Wait()
	p.gpu.SetHook(nil)
	p.config.FS = left
	p.connect(p.t.Context())
}

// finish has B start if it is to, then has everybody leave.
func (p *play) finish(joinsAfterAll bool) {
	ctx := p.t.Context()
	expect.NoError(p.t, p.RemoveStaleState(ctx, host{pods: []types.UID{"b"}, running: p.running}))
	if joinsAfterAll {
		expect.NoError(p.t, errors.Join(p.stopContainer(ctx, "b"), p.PrepareClaims(ctx, user("b", "x")), p.startContainer(ctx, "b")))
	}
	expect.NoError(p.t, errors.Join(p.stopContainer(ctx, "a"), p.stopContainer(ctx, "b"), p.Release(ctx, "b")))
	p.awaitClean()
	p.close()
}

// interleave plays each complete schedule once. It returns every beginning of a schedule, and counts the driver's logs.
func interleave(r *rig) (beginnings [][]int, logs map[string]int) {
	logs = map[string]int{}
	for pending := [][]int{nil}; len(pending) > 0; pending = pending[1:] {
		schedule := pending[0]
		p := begin(r)
		for able := p.follow(schedule); len(able) > 0; able = p.follow(able[:1]) {
			beginnings = append(beginnings, schedule)
			for _, other := range able[1:] {
				pending = append(pending, append(slices.Clone(schedule), other))
			}
			schedule = append(slices.Clone(schedule), able[0])
		}
		beginnings = append(beginnings, schedule)
		logs[r.gpu.Log()]++
		p.crash(nil)
		p.finish(false)
	}
	return beginnings, logs
}

// The default is odd, so that the sample has each kind of crash.
var crashEvery = flag.Int("crash-every", 47, "try one in so many of the possible crashes")

func TestEveryInterleavingOfLeavingAndJoining(t *testing.T) {
	r := newRig(t)
	r.config.DRA.WatchDir = ""
	r.serve(r.gpu)
	r.publish(gpuClaim("x"))
	defer func() {
		if t.Failed() {
			t.Log("the schedule:", r.taken)
		}
	}()
	beginnings, logs := interleave(r)
	possible := 0
	for _, schedule := range beginnings {
		for _, joinsAfterAll := range []bool{false, true} {
			// One crash loses all that is unsynced, and one loses nothing.
			for _, unsynced := range []func(int) int{nil, func(size int) int { return size }} {
				possible++
				if possible%*crashEvery == 0 {
					p := begin(r)
					p.follow(schedule)
					p.crash(unsynced)
					p.finish(joinsAfterAll)
				}
			}
		}
	}
	t.Logf("%d of %d crashes; the logs of the interleavings: %v", possible / *crashEvery, possible, logs)
	for _, want := range []string{"prepare x; start x; start x; stop x", "prepare x; start x; stop x; start x", "prepare x; start x; stop x; unprepare x; prepare x; start x"} {
		if logs[want] == 0 {
			t.Errorf("no interleaving gave the log %q", want)
		}
		delete(logs, want)
	}
	expect.Equal(t, fmt.Sprint(logs), "map[]")
}
