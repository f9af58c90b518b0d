// Package live reads a node's state from its socket: Berth's, or as far as that tells, a kubelet's.
package live

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	berthv1 "github.com/berth/berth/api/v1"
	"github.com/berth/berth/podresources"
	"github.com/berth/berth/topology"
)

// pollInterval is for a kubelet, which has no watch, and for a server that is away.
const pollInterval = time.Second

// Node is one socket.
type Node struct {
	Client  *podresources.Client
	Timeout time.Duration
	// Machine is asked only for a kubelet, which does not say how its CPUs are grouped. It may return nil.
	Machine func() *topology.Machine
}

// State returns the present state.
func (n Node) State(ctx context.Context) (*berthv1.State, error) {
	ctx, cancel := context.WithTimeout(ctx, n.Timeout)
	defer cancel()
	state, err := n.Client.GetState(ctx, &berthv1.GetStateRequest{})
	if status.Code(err) != codes.Unimplemented {
		return state, err
	}
	allocatable, err := n.Client.GetAllocatableResources(ctx, &api.AllocatableResourcesRequest{})
	if err != nil {
		return nil, err
	}
	list, err := n.Client.List(ctx, &api.ListPodResourcesRequest{})
	if err != nil {
		return nil, err
	}
	return fromKubelet(n.Machine(), allocatable, list.GetPodResources()), nil
}

// Follow calls show with each new state, or with the reason why there is none, until ctx ends or show fails.
// Only a failure before the first state is an error: a node may restart.
func (n Node) Follow(ctx context.Context, show func(*berthv1.State, error) error) error {
	for first := true; ; first = false {
		state, err := n.State(ctx)
		if ctx.Err() != nil {
			return nil //nolint:nilerr // it was told to stop
		}
		if err != nil && first {
			return err
		}
		if err := show(state, err); err != nil {
			return err
		}
		if err := n.watch(ctx, show); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
		case <-time.After(pollInterval):
		}
	}
}

// watch returns nil when the stream ends, as a kubelet's does at once.
func (n Node) watch(ctx context.Context, show func(*berthv1.State, error) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var state *berthv1.State
	for stream, err := n.Client.Watch(ctx, &berthv1.WatchRequest{}); err == nil; {
		var event *berthv1.WatchResponse
		if event, err = stream.Recv(); err == nil {
			state = state.Apply(event)
			if err := show(state, nil); err != nil {
				return err
			}
		}
	}
	return nil
}

// Explain turns a gRPC error into one for people.
func Explain(what, socket string, err error) error {
	if s, ok := status.FromError(err); ok && err != nil {
		return fmt.Errorf("%s at %s: %s", what, socket, s.Message())
	}
	return err
}
