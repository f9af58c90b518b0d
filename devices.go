package berth

import (
	"cmp"
	"context"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/internal/ledger"
)

// RegisterDevicePlugin connects to a plugin that the host's own watcher has found. It needs Run.
func (n *Node) RegisterDevicePlugin(ctx context.Context, endpoint plugin.Endpoint) error {
	ctx, cancel := n.untilClosed(ctx)
	defer cancel()
	if err := n.plugins.Register(ctx, endpoint); err != nil {
		return cmp.Or(n.interruption(ctx), err)
	}
	return nil
}

// DeregisterDevicePlugin disconnects a plugin whose socket has gone.
func (n *Node) DeregisterDevicePlugin(resource v1.ResourceName, socket string) {
	n.plugins.Deregister(resource, socket)
}

// DeviceStatus returns the capacity and allocatable count of each resource. It never waits.
func (n *Node) DeviceStatus() devicemanager.NodeStatus {
	return devicemanager.Status(n.Snapshot().Usage())
}

// DeviceHealth returns the health of a container's devices, from plugins and claims, for its
// allocatedResourcesStatus. It never waits.
func (n *Node) DeviceHealth(pod types.UID, container string) []v1.ResourceStatus {
	s := n.Snapshot()
	p := s.Pod(pod)
	if p == nil || p.Phase() == ledger.Admitting || p.Container(container) == nil {
		return nil
	}
	c := p.Container(container)
	return append(devicemanager.Health(c, s.Usage()), n.claims.Health(s, p, c)...)
}

// DevicesChanged returns a channel that is closed at the next change to DeviceStatus or to any
// device's health. Take it before reading those, and no change is missed.
func (n *Node) DevicesChanged() <-chan struct{} { return n.devicesChanged.Next() }
