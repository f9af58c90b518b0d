// Package detach makes calls that may ignore their context, such as a read from a mount that hangs.
package detach

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/berth/berth/internal/clip"
)

// maxHung is more than 1, so that one call that never returns does not keep a later one from succeeding.
const maxHung = 3

// Grace is how long a call has to return after its context has ended.
const Grace = time.Second

// A Guard is for the calls to one peer. The zero value is ready.
type Guard struct {
	grace time.Duration
	hung  atomic.Int32
}

// Do is Call for a function without a result, which is left behind only when everything stops.
func Do(ctx context.Context, grace time.Duration, call func(context.Context) error) error {
	_, err := Call(ctx, &Guard{grace: grace}, func(ctx context.Context) (struct{}, error) {
		return struct{}{}, call(ctx)
	})
	return err
}

// Call runs a function in a goroutine, and leaves that behind if it outlasts ctx and the grace. While three
// have been left behind, Call fails at once. A long error is cut short.
func Call[T any](ctx context.Context, guard *Guard, call func(context.Context) (T, error)) (T, error) {
	var none, result T
	if guard.hung.Load() >= maxHung {
		return none, fmt.Errorf("no answer: %d earlier calls still hang", maxHung)
	}
	err := errors.New("the call has ended its goroutine")
	returned, markReturned := context.WithCancel(context.WithoutCancel(ctx))
	go func() {
		defer markReturned()
		result, err = call(ctx)
		err = clip.Error(err)
	}()
	select {
	case <-returned.Done():
		return result, err
	case <-ctx.Done():
	}
	select {
	case <-returned.Done():
		return result, err
	case <-time.After(cmp.Or(guard.grace, Grace)):
		guard.hung.Add(1)
		context.AfterFunc(returned, func() { guard.hung.Add(-1) })
		return none, fmt.Errorf("no answer: %w", context.Cause(ctx))
	}
}
