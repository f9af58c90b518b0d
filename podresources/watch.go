package podresources

import (
	"context"
	"maps"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	berthv1 "github.com/berth/berth/api/v1"
)

// watchPause has a burst of changes cost a watcher one event.
const watchPause = 20 * time.Millisecond

type nodeService struct {
	berthv1.UnimplementedNodeServer
	*service
	node Node
}

func (s nodeService) GetState(context.Context, *berthv1.GetStateRequest) (*berthv1.State, error) {
	return s.view().state(), nil
}

// Watch queues nothing. It remembers what it last sent, and when the client has taken that, sends the
// difference to the present. So a client that stalls holds one state, and the node never waits for it.
func (s nodeService) Watch(_ *berthv1.WatchRequest, stream grpc.ServerStreamingServer[berthv1.WatchResponse]) error {
	var sent *berthv1.State
	for ctx := stream.Context(); ; {
		changed := s.node.Changed()
		now := s.view().state()
		if event := eventFor(sent, now); event != nil {
			if err := stream.Send(event); err != nil {
				return err
			}
		}
		sent = now
		select {
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-changed:
			time.Sleep(watchPause)
		}
	}
}

// eventFor returns nil if there is nothing to tell.
func eventFor(sent, now *berthv1.State) *berthv1.WatchResponse {
	whole := &berthv1.WatchResponse{Event: &berthv1.WatchResponse_State{State: now}}
	if sent == nil || !proto.Equal(sent.GetMachine(), now.GetMachine()) {
		return whole
	}
	change, before := &berthv1.Change{Revision: now.GetRevision(), Capacity: now.GetCapacity()}, make(map[string]*berthv1.Pod, len(sent.GetPods()))
	for _, pod := range sent.GetPods() {
		before[pod.GetUid()] = pod
	}
	for _, pod := range now.GetPods() {
		if was := before[pod.GetUid()]; was != pod && !proto.Equal(was, pod) {
			change.Pods = append(change.Pods, pod)
		}
		delete(before, pod.GetUid())
	}
	change.RemovedUids = slices.Sorted(maps.Keys(before))
	switch count := len(change.GetPods()) + len(before); {
	case count == 0 && proto.Equal(sent.GetCapacity(), now.GetCapacity()):
		return nil
	case count > 1 && count > len(now.GetPods())/2:
		return whole
	default:
		return &berthv1.WatchResponse{Event: &berthv1.WatchResponse_Change{Change: change}}
	}
}
