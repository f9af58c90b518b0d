package enforce

import (
	"context"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/berth/berth/internal/detach"
	"github.com/berth/berth/internal/ledger"
)

const (
	// callTimeout is the deadline of each call to the runtime.
	callTimeout = 30 * time.Second
	// The pauses between tries at one container.
	firstRetry   = 50 * time.Millisecond
	longestRetry = 10 * time.Second
)

// A call is a move that has been given a slot.
type call struct {
	Move
	container *container
	slot      slot
}

func (e *Enforcer) enqueue(run ledger.Run) {
	c := e.containers[run.ID]
	if c == nil {
		c = &container{run: run, at: run.Given}
		e.containers[run.ID] = c
	}
	if c.run != run {
		c.run = run
		c.at = nil
		c.doubted = true
	}
	if !c.busy {
		c.busy = true
		e.busy++
		e.queue = append(e.queue, c)
	}
}

// dequeue begins as many calls as there are slots for. It drops the containers that need none by now.
func (e *Enforcer) dequeue(s *ledger.Snapshot) (calls []call) {
	for len(e.queue) > 0 && e.slots.hasRoom() {
		c := e.queue[0]
		e.queue = e.queue[1:]
		pod := s.Pod(c.run.Pod)
		running := pod != nil && slices.Contains(pod.Runs(), c.run)
		var move Move
		var needed bool
		if running {
			move, needed = e.moveFor(s, pod, c.run)
		}
		if !needed {
			c.busy = false
			e.busy--
			continue
		}
		c.at = nil
		c.doubted = false
		calls = append(calls, call{Move: move, container: c, slot: e.slots.take()})
	}
	return calls
}

// call makes a move. Then it queues the container again, since that may belong elsewhere by now.
func (e *Enforcer) call(ctx context.Context, call call) {
	hurried := e.hurried.Next()
	// A move that outlasts its deadline is still awaited, since it could undo a later one.
	err := detach.Do(ctx, detach.Grace, func(ctx context.Context) error {
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return e.move(ctx, call.Move)
	})

	pause := e.noteResult(call, err)
	if err != nil {
		// A container that is starting or has just exited fails for a moment, and that is no news.
		logger := klog.FromContext(ctx).WithValues("podUID", call.Pod, "container", call.Name)
		if pause == longestRetry && ctx.Err() == nil {
			logger.Error(err, "Cannot move a container; trying again")
		} else {
			logger.V(2).Info("Cannot move a container yet", "cause", err)
		}
		select {
		case <-ctx.Done():
		case <-hurried:
		case <-time.After(pause):
		}
	}

	e.mu.Lock()
	defer e.mu.Unlock()
	e.queue = append(e.queue, call.container)
	e.learnt.Raise()
}

// noteResult frees the call's slot, and returns the pause before the next try.
func (e *Enforcer) noteResult(call call, err error) time.Duration {
	e.mu.Lock()
	defer e.mu.Unlock()
	defer e.learnt.Raise()
	e.slots.free(call.slot)
	c := call.container
	if err != nil {
		c.pause = min(max(2*c.pause, firstRetry), longestRetry)
		return c.pause
	}
	if !c.doubted {
		c.at = &call.To
	}
	c.pause = 0
	return 0
}

const (
	// minSlots spares the runtime when the shared pool changes under hundreds of containers.
	minSlots = 16
	// stallTime is how long all slots may be taken with no call ending, before those calls count as hung.
	stallTime = 500 * time.Millisecond
)

// slots limits the calls under way, so that hung ones starve nobody. They give up their slots, and
// there are as many slots as hung calls. So the queue gets past N hung containers in log N stalls,
// while a runtime that keeps answering gets minSlots calls at a time.
type slots struct {
	taken, hung int
	stalls      int
	progress    time.Time // when a slot was last taken or freed
}

// A slot knows how many stalls there had been when it was taken.
type slot struct{ stalls int }

func (s *slots) isFull() bool { return s.taken >= max(minSlots, s.hung) }

func (s *slots) untilStalled() time.Duration { return stallTime - time.Since(s.progress) }

// hasRoom reports whether a slot can be taken. After a stall, it makes room.
func (s *slots) hasRoom() bool {
	if s.isFull() && s.untilStalled() <= 0 {
		s.hung += s.taken
		s.taken = 0
		s.stalls++
	}
	return !s.isFull()
}

func (s *slots) take() slot {
	s.taken++
	s.progress = time.Now()
	return slot{stalls: s.stalls}
}

func (s *slots) free(taken slot) {
	if taken.stalls != s.stalls {
		s.hung--
		return
	}
	s.taken--
	s.progress = time.Now()
}
