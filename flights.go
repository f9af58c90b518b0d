package berth

import (
	"context"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/state"
)

// flights are the admissions under way, at most one for each pod. The zero value is ready.
type flights struct {
	mu     sync.Mutex
	byPod  map[types.UID]*flight
	closed error
}

type flight struct {
	request *state.Pod
	cancel  context.CancelCauseFunc
	done    chan struct{} // made for the first caller that waits

	// Once done: the result, and whether it is only that the leader's own context ended.
	granted   *state.Pod
	err       error
	abandoned bool
}

type admitFunc func(context.Context, *state.Pod) (*state.Pod, error)

// share runs admit, or waits for the result of a call that is already doing so for the same request.
func (fs *flights) share(ctx context.Context, request *state.Pod, admit admitFunc) (*state.Pod, error) {
	for {
		fs.mu.Lock()
		if fs.closed != nil {
			fs.mu.Unlock()
			return nil, fs.closed
		}
		f := fs.byPod[request.UID]
		if f == nil {
			return fs.lead(ctx, request, admit)
		}
		if f.done == nil {
			f.done = make(chan struct{})
		}
		fs.mu.Unlock()

		select {
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-f.done:
		}
		if !f.abandoned && f.request.SameDemands(request) {
			return f.granted, f.err
		}
	}
}

// lead is called with the mutex held, and releases it.
func (fs *flights) lead(caller context.Context, request *state.Pod, admit admitFunc) (*state.Pod, error) {
	ctx, cancel := context.WithCancelCause(caller)
	f := &flight{request: request, cancel: cancel, abandoned: true}
	if fs.byPod == nil {
		fs.byPod = map[types.UID]*flight{}
	}
	fs.byPod[request.UID] = f
	fs.mu.Unlock()

	defer func() {
		cancel(nil)
		fs.mu.Lock()
		defer fs.mu.Unlock()
		if fs.byPod[request.UID] == f {
			delete(fs.byPod, request.UID)
		} else if f.abandoned {
			// A release overtook the leader's leaving, and those who wait must not admit the pod after it.
			f.granted, f.err, f.abandoned = nil, ErrReleased, false
		}
		if f.done != nil {
			close(f.done)
		}
	}()
	granted, err := admit(ctx, request)
	f.granted, f.err, f.abandoned = granted, err, err != nil && caller.Err() != nil
	return granted, err
}

// release cancels a pod's admission. A later one for the same pod starts afresh.
func (fs *flights) release(uid types.UID) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	if f := fs.byPod[uid]; f != nil {
		f.cancel(ErrReleased)
		delete(fs.byPod, uid)
	}
}

// cancelAll ends every admission, present and future, with the cause.
func (fs *flights) cancelAll(cause error) {
	fs.mu.Lock()
	defer fs.mu.Unlock()
	fs.closed = cause
	for _, f := range fs.byPod {
		f.cancel(cause)
	}
}
