package kubelet

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/internal/broadcast"
	"github.com/berth/berth/planner"
)

const (
	// The server encodes a view once, so asking often costs little. Its watch would not tell of new classes.
	viewInterval = 250 * time.Millisecond
	viewTimeout  = 10 * time.Second
)

var errNoView = errors.New("the socket serves no view: name berth-kubelet's own, or for a stock kubelet add --observe")

// ViewFollower has the view that berth-kubelet serves. It is safe for concurrent use.
type ViewFollower struct {
	client  berthv1.PlannerClient
	view    atomic.Pointer[planner.View]
	failure atomic.Pointer[error]
	changed broadcast.Signal

	encoded []byte // only Run uses it
}

// NewViewFollower returns one that has no view until it is run.
func NewViewFollower(client berthv1.PlannerClient) *ViewFollower {
	f := &ViewFollower{client: client}
	f.failure.Store(new(errors.New("the kubelet has not been asked yet")))
	return f
}

// Run returns nil when ctx ends. It waits for a kubelet that is away, and fails for a socket without views.
func (f *ViewFollower) Run(ctx context.Context) error {
	for {
		err := f.ask(ctx)
		if errors.Is(err, errNoView) {
			return err
		}
		f.failure.Store(&err)
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(viewInterval):
		}
	}
}

func (f *ViewFollower) ask(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, viewTimeout)
	defer cancel()
	reply, err := f.client.GetView(ctx, &berthv1.GetViewRequest{})
	switch {
	case status.Code(err) == codes.Unimplemented:
		return errNoView
	case err != nil:
		return fmt.Errorf("ask berth-kubelet for its view: %w", err)
	case f.encoded != nil && bytes.Equal(reply.GetView(), f.encoded):
		return nil
	}
	view, err := planner.Decode(reply.GetView())
	if err != nil {
		return fmt.Errorf("read the kubelet's view: %w", err)
	}
	f.encoded = reply.GetView()
	f.view.Store(view)
	f.changed.Raise()
	return nil
}

// Healthy returns why the view is out of date, or nil.
func (f *ViewFollower) Healthy() error { return *f.failure.Load() }

// View returns nil until the first successful fetch.
func (f *ViewFollower) View() *planner.View { return f.view.Load() }

// Changed returns a channel that is closed at the next change.
func (f *ViewFollower) Changed() <-chan struct{} { return f.changed.Next() }
