package binding

import (
	"cmp"
	"context"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
)

// Prepare gets a container's devices ready for its start. Follow it with Confirm, or after any error with TakeBack.
func (b *Binder) Prepare(ctx context.Context, uid types.UID, container string) (Start, error) {
	late, err := b.addLateDevices(ctx, uid, container)
	if err != nil {
		return late, err
	}
	return late, b.readyDevices(ctx, uid, container)
}

// readyDevices makes the calls that are due before a container starts: Allocate again if the machine
// has rebooted since the last, and PreStartContainer if the plugin wants it.
func (b *Binder) readyDevices(ctx context.Context, uid types.UID, container string) error {
	pod := b.Store.Snapshot().Pod(uid) // held by the start
	for _, grant := range cmp.Or(pod.Container(container), &ledger.Container{}).Devices {
		key := grantKey{uid, container, grant.Resource}
		err := b.readyGrant(ctx, uid, container, grant.Resource)
		if err != nil && b.hasLostDevice(key) {
			err = b.replaceDevices(ctx, key)
			if err == nil {
				err = b.readyGrant(ctx, uid, container, grant.Resource)
			}
		}
		if err != nil {
			return err
		}
		b.failedStarts.forget(key)
	}
	return nil
}

func (b *Binder) readyGrant(ctx context.Context, uid types.UID, container string, resource v1.ResourceName) error {
	s := b.Store.Snapshot()
	pod := s.Pod(uid)
	c := pod.Container(container)
	if c == nil || c.Grant(resource) == nil {
		return nil // an adoption has changed the pod
	}
	grant := *c.Grant(resource)
	fail := func(detail string, cause error) error {
		return b.startFailure(ctx, pod, grantKey{uid, container, resource}, detail, cause)
	}
	pool, _ := s.Usage().Pool(resource)
	rebooted := grant.BootID != b.BootID
	if !pool.Connected() && (rebooted || grant.PreStart) {
		return fail("the device plugin is not connected", nil)
	}
	if rebooted {
		if id := unhealthyDevice(&grant, pool); id != "" {
			return fail("device "+id+" is not healthy since the reboot", nil)
		}
		if err := b.allocate(ctx, pool.Plugin, &grant); err != nil {
			return fail(pluginFailed, err)
		}
		if err := b.renewGrant(ctx, uid, container, grant); err != nil {
			return err
		}
	}
	if pool.Plugin.PreStart {
		if err := b.Plugins.PreStart(ctx, pool.Plugin, grant.IDs()); err != nil {
			return fail(pluginFailed, err)
		}
	}
	return nil
}

func (b *Binder) startFailure(ctx context.Context, pod *ledger.Pod, key grantKey, detail string, cause error) error {
	return cmp.Or[error](b.Interruption(ctx), refuse(ledger.DevicesNotReady, pod, key, detail, cause))
}

// renewGrant stores this boot's reply. If a crash loses it, the plugin is simply asked again.
func (b *Binder) renewGrant(ctx context.Context, uid types.UID, container string, grant ledger.DeviceGrant) error {
	return b.Store.Update(ctx, func(tx *ledger.Tx) error {
		pod := tx.Pod(uid).Clone()
		if held := pod.Container(container).Grant(grant.Resource); held != nil && slices.Equal(held.IDs(), grant.IDs()) {
			*held = grant
		}
		return tx.Amend(pod)
	})
}
