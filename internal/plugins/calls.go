package plugins

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/allocreply"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/pairing"
)

// maxAllocateReply is also the kubelet's limit. A reply is stored, and every pod waits for that write.
const maxAllocateReply = 4 << 20

var errGone = errors.New("the plugin has gone")

// call runs one call to one instance, and never to its successor.
func (r *Registry) call(ctx context.Context, to ledger.Plugin, method string, do func(context.Context, api.DevicePluginClient) error) (err error) {
	var in *instance
	r.mu.Lock()
	if at := slices.IndexFunc(r.instances, func(in *instance) bool { return in.Plugin == to }); at >= 0 {
		in = r.instances[at]
	}
	r.mu.Unlock()
	if in == nil {
		return fmt.Errorf("%s: %w", method, errGone)
	}
	began := time.Now()
	defer func() {
		r.store.Emit(ledger.Event{Kind: ledger.PluginCalled, Peer: string(in.resource), Method: method, Duration: time.Since(began), Err: err})
	}()
	deadline := began.Add(r.config.Timeout)
	call, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	if err = do(call, in.client); err == nil {
		return nil
	}
	// gRPC can report a deadline a moment before the context's timer fires.
	if callers, has := ctx.Deadline(); has && !time.Now().Before(callers) {
		<-ctx.Done()
	}
	if status.Code(err) == codes.DeadlineExceeded || !time.Now().Before(deadline) {
		return fmt.Errorf("%s: %w within %v", method, plugin.ErrTimeout, r.config.Timeout)
	}
	return fmt.Errorf("%s: %w", method, err)
}

// Preferred asks a plugin which devices it would choose. The answer is unchecked. A preference is
// only advice, so a plugin that answers with an error has none; one that does not answer fails.
func (r *Registry) Preferred(ctx context.Context, to ledger.Plugin, choice pairing.Choice) (ids []string, err error) {
	err = r.call(ctx, to, "GetPreferredAllocation", func(ctx context.Context, client api.DevicePluginClient) error {
		reply, err := client.GetPreferredAllocation(ctx, &api.PreferredAllocationRequest{
			ContainerRequests: []*api.ContainerPreferredAllocationRequest{{
				AvailableDeviceIDs: choice.Available, MustIncludeDeviceIDs: choice.MustInclude, AllocationSize: int32(choice.Size),
			}},
		})
		if answers := reply.GetContainerResponses(); len(answers) > 0 {
			ids = answers[0].GetDeviceIDs()
		}
		return err
	})
	if err != nil && ctx.Err() == nil && !errors.Is(err, plugin.ErrTimeout) {
		klog.FromContext(ctx).V(2).Info("Going without the device plugin's preference", "cause", err)
		return nil, nil
	}
	return ids, err
}

// Allocate asks a plugin to make the devices ready for one container.
func (r *Registry) Allocate(ctx context.Context, to ledger.Plugin, ids []string) (access ledger.DeviceAccess, err error) {
	err = r.call(ctx, to, "Allocate", func(ctx context.Context, client api.DevicePluginClient) error {
		reply, err := client.Allocate(ctx, &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: ids}}})
		if err != nil {
			return err
		}
		if len(reply.GetContainerResponses()) == 0 {
			return errors.New("the reply has no container response")
		}
		if size := proto.Size(reply); size > maxAllocateReply {
			return fmt.Errorf("a reply of %d bytes is beyond the limit of %d MiB", size, maxAllocateReply>>20)
		}
		access = allocreply.Access(reply.GetContainerResponses()[0])
		return nil
	})
	return access, err
}

// PreStart tells a plugin that a container with these devices is about to start.
func (r *Registry) PreStart(ctx context.Context, to ledger.Plugin, ids []string) error {
	return r.call(ctx, to, "PreStartContainer", func(ctx context.Context, client api.DevicePluginClient) error {
		_, err := client.PreStartContainer(ctx, &api.PreStartContainerRequest{DevicesIds: ids})
		return err
	})
}
