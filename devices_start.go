package berth

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/berth/berth/devicemanager"
	"github.com/berth/berth/state"
)

// readyDevices makes the calls that are due before a container starts: Allocate again if the machine
// has rebooted since the last, and PreStartContainer if the plugin wants it.
func (n *Node) readyDevices(ctx context.Context, uid types.UID, container string) error {
	pod := n.Snapshot().Pod(uid) // held by the start
	for _, grant := range cmp.Or(pod.Container(container), &state.Container{}).Devices {
		if err := n.replaceLostDevices(ctx, uid, container, grant); err != nil {
			return err
		}
		if err := n.readyGrant(ctx, uid, container, grant.Resource); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) readyGrant(ctx context.Context, uid types.UID, container string, resource v1.ResourceName) error {
	s := n.Snapshot()
	pod := s.Pod(uid)
	c := pod.Container(container)
	if c == nil || c.Grant(resource) == nil {
		return nil // an adoption has changed the pod
	}
	grant := *c.Grant(resource)
	refuse := func(detail string, cause error) error {
		return cmp.Or[error](n.interruption(ctx), pluginRefusal(state.DevicesNotReady, pod, c, &grant, detail, cause))
	}
	pool, _ := s.Usage().Pool(resource)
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
	return nil
}

// replaceLostDevices gives a container others for the devices that its plugin no longer lists, if its
// start needs that plugin.
func (n *Node) replaceLostDevices(ctx context.Context, uid types.UID, container string, grant state.DeviceGrant) error {
	needsPlugin := grant.BootID != n.bootID || grant.PreStart
	if !needsPlugin || lostDevice(n.Snapshot(), &grant) == "" {
		return nil
	}
	return n.store.Update(ctx, func(tx *state.Tx) error {
		pod := tx.Pod(uid)
		c := pod.Container(container)
		if c == nil || c.Grant(grant.Resource) == nil || tx.Incomplete() {
			return nil
		}
		lost := lostDevice(tx.Snapshot, c.Grant(grant.Resource))
		if lost == "" {
			return nil
		}
		pool, _ := tx.Usage().Pool(grant.Resource)
		if replaced := devicemanager.Replace(pod, container, pool); replaced != nil {
			klog.FromContext(ctx).Info("Replacing a device that is gone", "pod", pod.String(), "device", lost)
			return tx.Grant(replaced)
		}
		detail := "device " + lost + " is gone, and no other is free on the container's NUMA nodes"
		refusal := pluginRefusal(state.DevicesNotReady, pod, c, &grant, detail, nil)
		refusal.Retryable = slices.ContainsFunc(tx.Passing(), func(p *state.Pod) bool { return len(p.Devices(grant.Resource)) > 0 })
		return refusal
	})
}

// lostDevice returns the id of a device that the plugin does not list, or "". A plugin that lists none
// may still be looking for them.
func lostDevice(s *state.Snapshot, grant *state.DeviceGrant) string {
	pool, offered := s.Usage().Pool(grant.Resource)
	if !offered || !pool.Connected() || len(pool.Devices) == 0 {
		return ""
	}
	for _, device := range grant.Devices {
		if _, listed := pool.Position(device.ID); !listed {
			return device.ID
		}
	}
	return ""
}

// renewGrant stores this boot's reply. If a crash loses it, the plugin is simply asked again.
func (n *Node) renewGrant(ctx context.Context, uid types.UID, container string, grant state.DeviceGrant) error {
	return n.store.Update(ctx, func(tx *state.Tx) error {
		pod := tx.Pod(uid).Clone()
		if held := pod.Container(container).Grant(grant.Resource); held != nil && slices.Equal(held.IDs(), grant.IDs()) {
			*held = grant
		}
		return tx.Amend(pod)
	})
}
