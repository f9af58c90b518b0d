package berth

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/devicemanager/plugin"
	"github.com/berth/berth/state"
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
	if p == nil || p.Phase() == state.Admitting || p.Container(container) == nil {
		return nil
	}
	return append(devicemanager.Health(p.Container(container), s.Usage()), n.claims.Health(s, p, p.Container(container))...)
}

// DevicesChanged returns a channel that is closed at the next change to DeviceStatus or to any
// device's health. Take it before reading those, and no change is missed.
func (n *Node) DevicesChanged() <-chan struct{} { return n.devicesChanged.Next() }

// readyDevices makes the calls that are due before a container starts: Allocate again if the machine
// has rebooted since the last, and PreStartContainer if the plugin wants it.
func (n *Node) readyDevices(ctx context.Context, uid types.UID, container string) error {
	s := n.Snapshot()
	pod := s.Pod(uid) // held by the start
	c := cmp.Or(pod.Container(container), &state.Container{})
	for _, grant := range c.Devices {
		refuse := func(detail string, cause error) error {
			return cmp.Or[error](n.interruption(ctx), pluginRefusal(state.DevicesNotReady, pod, c, &grant, detail, cause))
		}
		pool, _ := s.Usage().Pool(grant.Resource)
		rebooted := grant.BootID != n.bootID
		if !pool.Connected() && (rebooted || grant.PreStart) {
			return refuse("the device plugin is not connected", nil)
		}
		if rebooted {
			if at := slices.IndexFunc(grant.Devices, func(d state.Device) bool { return !pool.IsHealthy(d.ID) }); at >= 0 {
				return refuse("device "+grant.Devices[at].ID+" is not healthy since the reboot", nil)
			}
			if err := n.allocate(ctx, pool.Plugin, &grant); err != nil {
				return refuse("the device plugin failed", err)
			}
			if err := n.renewGrant(ctx, uid, container, grant); err != nil {
				return err
			}
		}
		if pool.Plugin.PreStart {
			if err := n.plugins.PreStart(ctx, pool.Plugin, grant.IDs()); err != nil {
				return refuse("the device plugin failed", err)
			}
		}
	}
	return nil
}

// renewGrant stores this boot's reply. If a crash loses it, the plugin is simply asked again.
func (n *Node) renewGrant(ctx context.Context, uid types.UID, container string, grant state.DeviceGrant) error {
	return n.store.Update(ctx, func(tx *state.Tx) error {
		pod := tx.Pod(uid).Clone()
		if held := pod.Container(container).Grant(grant.Resource); held != nil {
			*held = grant
		}
		return tx.Amend(pod)
	})
}
