package plugins

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/grpc"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/clip"
	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/unixsock"
)

// An instance is one connection to one plugin process.
type instance struct {
	ledger.Plugin
	resource   v1.ResourceName
	socket     string
	client     api.DevicePluginClient
	disconnect context.CancelFunc
	gone       chan struct{}
	list       *deviceList // guarded by the registry's mutex; nil before the first

	// locations are those of the last list. Only the goroutine that follows the instance uses them.
	locations locations
	locating  sync.Mutex
}

// Register connects to a plugin, and follows its devices until it goes away or Run ends. A host that
// watches for plugins itself calls this. It waits for Run to start.
func (r *Registry) Register(ctx context.Context, endpoint plugin.Endpoint) error {
	_, err := r.register(ctx, endpoint)
	return err
}

// Deregister disconnects a plugin that Register connected. Its devices turn unhealthy.
func (r *Registry) Deregister(resource v1.ResourceName, socket string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, in := range r.instances {
		if in.resource == resource && in.socket == socket {
			in.disconnect()
		}
	}
}

func (r *Registry) register(ctx context.Context, endpoint plugin.Endpoint) (*instance, error) {
	if err := endpoint.Validate(); err != nil {
		return nil, err
	}
	select {
	case <-r.started:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	conn, err := unixsock.Dial(endpoint.Socket)
	if err != nil {
		return nil, err
	}
	in := &instance{resource: endpoint.Resource, socket: endpoint.Socket, client: api.NewDevicePluginClient(conn), gone: make(chan struct{})}
	call, cancel := context.WithTimeout(ctx, r.config.Timeout)
	defer cancel()
	// A plugin may register a moment before it listens.
	options, err := in.client.GetDevicePluginOptions(call, &api.Empty{}, grpc.WaitForReady(true))
	if err != nil {
		// Plugins look for the kubelet's words.
		err = fmt.Errorf("failed to get device plugin options: %w (%s at %s)", err, in.resource, in.socket)
		return nil, errors.Join(err, conn.Close())
	}
	in.Prefers, in.PreStart = options.GetGetPreferredAllocationAvailable(), options.GetPreStartRequired()
	if err := r.adopt(in, conn); err != nil {
		return nil, errors.Join(fmt.Errorf("connect to the plugin for %s at %s: %w", in.resource, in.socket, err), conn.Close())
	}
	r.store.Emit(ledger.Event{Kind: ledger.PluginRegistered, Peer: string(in.resource)})
	// From its registration on, pods that ask for the resource wait for its devices.
	r.publish(ctx, in.resource)
	return in, nil
}

// adopt starts following an instance, which then owns conn.
func (r *Registry) adopt(in *instance, conn *grpc.ClientConn) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.stopped {
		return errors.New("the node has stopped")
	}
	if r.countWith(in.resource) > ledger.MaxResources {
		return fmt.Errorf("the node is at its limit of %d device resources", ledger.MaxResources)
	}
	ctx, cancel := context.WithCancel(r.running)
	r.lastInstance++
	in.Instance, in.disconnect = r.lastInstance, cancel
	r.supersede(in, func(old *instance) bool { return old.list == nil })
	r.instances = append(r.instances, in)

	r.following.Go(func() {
		defer close(in.gone)
		logger := klog.FromContext(ctx).WithValues("resource", in.resource, "socket", in.socket)
		logger.V(2).Info("Device plugin connected")
		if err := r.follow(ctx, in); ctx.Err() == nil {
			logger.Info("Device plugin disconnected", "cause", clip.Error(err))
		}
		cancel()
		r.mu.Lock()
		r.instances = slices.DeleteFunc(r.instances, func(other *instance) bool { return other == in })
		r.mu.Unlock()
		r.publish(r.running, in.resource)
		_ = conn.Close() // fails only if it is closed already
	})
	return nil
}

// countWith returns how many resources the node would have with this one. The caller holds r.mu.
func (r *Registry) countWith(resource v1.ResourceName) int {
	all := sets.New(resource)
	for _, pool := range r.store.Snapshot().Usage().Devices {
		all.Insert(pool.Resource)
	}
	for _, in := range r.instances {
		all.Insert(in.resource)
	}
	return all.Len()
}

// supersede disconnects those of the older instances on the same socket that match: a plugin has
// registered twice, or a new process has taken the path.
func (r *Registry) supersede(in *instance, matches func(*instance) bool) {
	for _, old := range r.instances {
		if old.Instance < in.Instance && old.resource == in.resource && old.socket == in.socket && matches(old) {
			old.disconnect()
		}
	}
}

// follow publishes each list that the plugin sends, until the stream ends.
func (r *Registry) follow(ctx context.Context, in *instance) error {
	stream, err := in.client.ListAndWatch(ctx, &api.Empty{})
	if err != nil {
		return err
	}
	for {
		reply, err := stream.Recv()
		if err != nil {
			return err
		}
		in.locations = r.locate(ctx, in, reply.GetDevices())
		list, err := in.newList(reply.GetDevices(), in.locations, r.store.Snapshot().Allocatable().Layout)
		if err != nil {
			return err
		}
		r.mu.Lock()
		in.list = list
		r.supersede(in, func(*instance) bool { return true })
		r.mu.Unlock()
		r.publish(ctx, in.resource)
	}
}
