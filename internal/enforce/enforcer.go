// Package enforce keeps running containers on their cpusets.
//
// It compares where the ledger wants each container with where that is known to be, after every
// change of either. Only differences are sent, and only a success counts as knowledge.
package enforce

import (
	"cmp"
	"context"
	"maps"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/state"
	"github.com/berth/berth/topology"
)

const (
	// callTimeout is the deadline of each call to the runtime.
	callTimeout = 30 * time.Second
	// maxCalls spares the runtime when the shared pool changes under hundreds of containers.
	maxCalls = 16
	// The pauses between tries at one container.
	firstRetry   = 50 * time.Millisecond
	longestRetry = 10 * time.Second
)

// Move is a container, and where it belongs.
type Move struct {
	state.RunningContainer
	To        state.Limits
	Exclusive bool
}

// Enforcer is safe for concurrent use.
type Enforcer struct {
	store   *state.Store
	tracker *state.Tracker
	move    func(context.Context, Move) error
	learnt  broadcast.Signal

	mu         sync.Mutex
	containers map[string]*container // by id
	calls      int
	unpinning  bool
}

// container is what is known of one that has started.
type container struct {
	// at is where it is. That is nil before the first word, during a call, and after a failed one,
	// which may have had its effect all the same.
	at      *state.Limits
	calling bool
	// doubted: it may have been moved behind the back of the call under way, whose success then says nothing.
	doubted bool
	pause   time.Duration
	retry   time.Time
}

// New returns an enforcer that does nothing until it is run.
func New(store *state.Store, tracker *state.Tracker, move func(context.Context, Move) error) *Enforcer {
	return &Enforcer{store: store, tracker: tracker, move: move, containers: map[string]*container{}}
}

// Unpin says that limits have been lifted. Until then, a container without limits is left alone,
// since whatever cpuset it has is somebody else's doing. From then on it is given the whole machine.
func (e *Enforcer) Unpin() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.unpinning = true
	e.learnt.Raise()
}

// Doubt forgets where the containers are.
func (e *Enforcer) Doubt(ids []string) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for _, id := range ids {
		c := cmp.Or(e.containers[id], &container{})
		c.at, c.doubted, e.containers[id] = nil, c.calling, c
	}
	e.learnt.Raise()
}

// Pending returns the moves that have yet to succeed.
func (e *Enforcer) Pending() (moves []Move) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pending(e.store.Snapshot())
}

func (e *Enforcer) pending(s *state.Snapshot) (moves []Move) {
	if s.Incomplete() {
		return nil // the containers' cpusets are the evidence of what was lost
	}
	for _, pod := range s.Pods() {
		for _, run := range pod.Runs() {
			to, ok := s.Limits(pod, run.Name)
			if run.ID == "" || !ok {
				continue
			}
			to = e.spelledOut(s, to)
			if at := e.whereIs(run); at != nil && e.spelledOut(s, *at).Equal(to) || to.Equal(state.Limits{}) {
				continue
			}
			c := pod.Container(run.Name)
			moves = append(moves, Move{run.RunningContainer, to, c != nil && !c.CPUs.IsEmpty()})
		}
	}
	return moves
}

func (e *Enforcer) spelledOut(s *state.Snapshot, limits state.Limits) state.Limits {
	if e.unpinning && limits.CPUs.IsEmpty() {
		limits.CPUs = s.Allocatable().Online
	}
	if e.unpinning && limits.Mems.IsEmpty() {
		limits.Mems = s.Allocatable().MemoryNodes
	}
	return limits
}

// whereIs returns nil if that is not known.
func (e *Enforcer) whereIs(run state.Run) *state.Limits {
	if c := e.containers[run.ID]; c != nil {
		return c.at
	}
	return run.Given
}

// Run moves containers until ctx ends, and returns once all its calls have.
func (e *Enforcer) Run(ctx context.Context) {
	var calls sync.WaitGroup
	defer calls.Wait()
	for ctx.Err() == nil {
		changed, learnt := e.store.Changed(), e.learnt.Next()
		s := e.store.Snapshot()
		due, wait := e.begin(s)
		for _, move := range due {
			calls.Go(func() { e.call(ctx, move) })
		}
		e.handOn(ctx, s)
		timer := time.NewTimer(wait)
		select {
		case <-ctx.Done():
		case <-changed:
		case <-learnt:
		case <-timer.C:
		}
		timer.Stop()
	}
}

// begin returns the moves to make now, and the time until the next retry.
func (e *Enforcer) begin(s *state.Snapshot) (due []Move, wait time.Duration) {
	e.mu.Lock()
	defer e.mu.Unlock()
	running := map[string]bool{}
	for _, pod := range s.Pods() {
		for _, run := range pod.Runs() {
			running[run.ID] = true
		}
	}
	maps.DeleteFunc(e.containers, func(id string, c *container) bool { return !c.calling && !running[id] })
	now, wait := time.Now(), time.Hour
	for _, move := range e.pending(s) {
		c := e.containers[move.ID]
		if c == nil && e.calls < maxCalls {
			c = &container{}
			e.containers[move.ID] = c
		}
		switch {
		case e.calls == maxCalls || c.calling:
		case c.retry.After(now):
			wait = min(wait, c.retry.Sub(now))
		default:
			c.at, c.calling, due = nil, true, append(due, move)
			e.calls++
		}
	}
	return due, wait
}

func (e *Enforcer) call(ctx context.Context, move Move) {
	call, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	err := e.move(call, move)

	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.learnt.Raise()
	c := e.containers[move.ID]
	if err == nil && !c.doubted {
		c.at = &move.To
	}
	c.calling, c.doubted = false, false
	if e.calls--; err == nil {
		c.pause = 0
		return
	}
	c.pause = min(max(2*c.pause, firstRetry), longestRetry)
	c.retry = time.Now().Add(c.pause)
	// A container that is starting or has just exited fails for a moment, and that is no news.
	if logger := klog.FromContext(ctx); c.pause == longestRetry && ctx.Err() == nil {
		logger.Error(err, "Cannot move a container; trying again", "podUID", move.Pod, "container", move.Name)
	} else {
		logger.V(2).Info("Cannot move a container yet", "podUID", move.Pod, "container", move.Name, "cause", err)
	}
}

// handOn frees the CPUs that resized containers have left. Only Run's goroutine calls it, so no move
// begins meanwhile.
func (e *Enforcer) handOn(ctx context.Context, s *state.Snapshot) {
	for _, pod := range s.Pods() {
		if !pod.IsResizing() {
			continue
		}
		// This fails only at the end.
		_ = e.tracker.HandOn(ctx, pod.UID, func(run state.Run) topology.Set {
			e.mu.Lock()
			defer e.mu.Unlock()
			if at := e.whereIs(run); at != nil {
				return at.CPUs
			}
			return nil
		})
	}
}
