package berth

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
)

// readyDevices makes the calls that are due before a container starts: Allocate again if the machine
// has rebooted since the last, and PreStartContainer if the plugin wants it.
func (n *Node) readyDevices(ctx context.Context, uid types.UID, container string) error {
	pod := n.Snapshot().Pod(uid) // held by the start
	for _, grant := range cmp.Or(pod.Container(container), &ledger.Container{}).Devices {
		key := grantKey{uid, container, grant.Resource}
		err := n.readyGrant(ctx, uid, container, grant.Resource)
		if err != nil && n.hasLostDevice(key) {
			err = n.replaceDevices(ctx, key)
			if err == nil {
				err = n.readyGrant(ctx, uid, container, grant.Resource)
			}
		}
		if err != nil {
			return err
		}
		n.failedStarts.forget(key)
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
		return n.startFailure(ctx, pod, grantKey{uid, container, resource}, detail, cause)
	}
	pool, _ := s.Usage().Pool(resource)
	rebooted := grant.BootID != n.bootID
	if !pool.Connected() && (rebooted || grant.PreStart) {
		return refuse("the device plugin is not connected", nil)
	}
	if rebooted {
		if id := unhealthyDevice(&grant, pool); id != "" {
			return refuse("device "+id+" is not healthy since the reboot", nil)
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

func (n *Node) startFailure(ctx context.Context, pod *ledger.Pod, key grantKey, detail string, cause error) error {
	c := pod.Container(key.container)
	return cmp.Or[error](n.interruption(ctx), pluginRefusal(ledger.DevicesNotReady, pod, c, c.Grant(key.resource), detail, cause))
}

// renewGrant stores this boot's reply. If a crash loses it, the plugin is simply asked again.
func (n *Node) renewGrant(ctx context.Context, uid types.UID, container string, grant ledger.DeviceGrant) error {
	return n.store.Update(ctx, func(tx *ledger.Tx) error {
		pod := tx.Pod(uid).Clone()
		if held := pod.Container(container).Grant(grant.Resource); held != nil && slices.Equal(held.IDs(), grant.IDs()) {
			*held = grant
		}
		return tx.Amend(pod)
	})
}
