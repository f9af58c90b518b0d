package berth

import (
	"context"
	"maps"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
)

// flights are the calls to Admit that are under way. The zero value is ready.
type flights struct {
	mu     sync.Mutex
	byPod  map[types.UID]*flight
	closed error
}

// A flight is the calls for one pod. One at a time leads, and does the work.
type flight struct {
	calls  []*call
	leader *call
}

type call struct {
	request *ledger.Pod
	cancel  context.CancelCauseFunc
	done    chan struct{} // made for the first call that waits for this one

	// Once done: the result, and whether it holds for others, or is only that this call was cancelled.
	granted *ledger.Pod
	err     error
	settled bool
}

type admitFunc func(context.Context, *ledger.Pod) (*ledger.Pod, error)

// share runs admit, or takes the result of a call that is already doing so for the same request.
func (fs *flights) share(ctx context.Context, request *ledger.Pod, admit admitFunc) (*ledger.Pod, error) {
	c := &call{request: request}
	ctx, f := fs.join(ctx, c)
	defer fs.leave(f, c)
	for leader := fs.lead(f, c); leader != c; leader = fs.lead(f, c) {
		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-leader.done:
		}
		if leader.settled && sameWishes(leader.request, request) {
			return leader.granted, leader.err
		}
	}
	c.granted, c.err = admit(ctx, request)
	c.settled = c.err == nil || ctx.Err() == nil
	return c.granted, c.err
}

// join returns the call's own context, which a release or Close ends.
func (fs *flights) join(ctx context.Context, c *call) (context.Context, *flight) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if ctx, c.cancel = context.WithCancelCause(ctx); fs.closed != nil {
		c.cancel(fs.closed)
	}
	if fs.byPod == nil {
		fs.byPod = map[types.UID]*flight{}
	}
	f := fs.byPod[c.request.UID]
	if f == nil {
		f = &flight{}
		fs.byPod[c.request.UID] = f
	}
	f.calls = append(f.calls, c)
	return ctx, f
}

// lead makes c the leader if there is none, and returns the leader.
func (fs *flights) lead(f *flight, c *call) *call {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f.leader == nil {
		f.leader = c
	} else if f.leader.done == nil {
		f.leader.done = make(chan struct{})
	}
	return f.leader
}

func (fs *flights) leave(f *flight, c *call) {
	c.cancel(nil)
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f.leader == c {
		f.leader = nil
	}
	if c.done != nil {
		close(c.done)
	}
	f.calls = slices.DeleteFunc(f.calls, func(other *call) bool { return other == c })
	if len(f.calls) == 0 && fs.byPod[c.request.UID] == f {
		delete(fs.byPod, c.request.UID)
	}
}

// release cancels every call for a pod. A later one starts afresh.
func (fs *flights) release(uid types.UID) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byPod[uid]; f != nil {
		f.cancel(ErrReleased)
		delete(fs.byPod, uid)
	}
}

// cancelAll ends every call, present and future, with the cause.
func (fs *flights) cancelAll(cause error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.closed = cause
	for _, f := range fs.byPod {
		f.cancel(cause)
	}
}

func (f *flight) cancel(cause error) {
	for _, c := range f.calls {
		c.cancel(cause)
	}
}

// sameWishes reports whether q asks for the same as p, and to be in the same place.
func sameWishes(p, q *ledger.Pod) bool {
	sameDevice := func(a, b ledger.OutsideDevice) bool {
		return a.Name == b.Name && a.Nodes.Equal(b.Nodes) && a.Preferred == b.Preferred
	}
	sameOutside := func(a, b ledger.Container) bool { return slices.EqualFunc(a.Outside, b.Outside, sameDevice) }
	samePlace := p.Within.Equal(q.Within) && slices.EqualFunc(p.Containers, q.Containers, sameOutside)
	sameClass := p.NamedClass == q.NamedClass && maps.Equal(p.Labels, q.Labels)
	return samePlace && sameClass && p.SameDemands(q)
}
