package binding

import (
	"context"
	"errors"
	"slices"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// ErrOutdated is wrapped by a refusal that a new plan may get round.
var ErrOutdated = errors.New("the plan is out of date")

// Bind asks the plugins of a reserved pod for their preferences, has them allocate, and grants the pod if all that
// its plan relied on still holds. The basis is the usage when it was reserved. After an error the reservation stays.
func (b *Binder) Bind(ctx context.Context, reserved *ledger.Pod, basis ledger.Usage) (*ledger.Pod, error) {
	pod, err := b.followPreferences(ctx, reserved, basis)
	if err != nil {
		return nil, err
	}
	pod = pod.Clone()
	for i := range pod.Containers {
		c := &pod.Containers[i]
		for k, grant := range c.Devices {
			pool, _ := basis.Pool(grant.Resource)
			if err := b.allocate(ctx, pool.Plugin, &c.Devices[k]); err != nil {
				return nil, b.bindFailure(ctx, pod, grantKey{pod.UID, c.Name, grant.Resource}, basis, err)
			}
		}
	}
	err = b.Store.Update(ctx, func(tx *ledger.Tx) error {
		if tx.Reservation(pod) == nil {
			return lostReservation(pod)
		}
		if refusal := outdated(pod, basis, tx.Usage()); refusal != nil {
			return refusal
		}
		return tx.Grant(pod)
	})
	if err != nil {
		return nil, err
	}
	return pod, nil
}

// followPreferences changes a pod's reservation, and returns the new one.
func (b *Binder) followPreferences(ctx context.Context, reserved *ledger.Pod, basis ledger.Usage) (*ledger.Pod, error) {
	pod := reserved
	for i := range reserved.InitsLast() {
		c := &reserved.Containers[i]
		var preferences []placement.Preference
		for _, grant := range c.Devices {
			preference, err := b.askPreference(ctx, pod, c.Name, grant.Resource)
			if err != nil {
				return nil, b.bindFailure(ctx, pod, grantKey{pod.UID, c.Name, grant.Resource}, basis, err)
			}
			preferences = append(preferences, preference)
		}
		// An earlier container's preference can have taken this one's devices.
		if len(preferences) == 0 || pod == reserved && !slices.ContainsFunc(preferences, hasIDs) {
			continue
		}
		err := b.Store.Update(ctx, func(tx *ledger.Tx) error {
			if tx.Reservation(pod) == nil {
				return lostReservation(pod)
			}
			pod = b.Committer.ViewIn(tx).Until(placement.IsSlow).Prefer(pod, c.Name, preferences).Clone()
			return tx.Reserve(pod)
		})
		if err != nil {
			return nil, err
		}
	}
	return pod, nil
}

// bindFailure explains a failed call. If the plugin has been replaced or a device has failed since
// the plan, that is the likelier cause, and a new plan is worth making.
func (b *Binder) bindFailure(ctx context.Context, pod *ledger.Pod, key grantKey, basis ledger.Usage, cause error) error {
	if err := b.Interruption(ctx); err != nil {
		return err
	}
	if refusal := outdated(pod, basis, b.Store.Snapshot().Usage()); refusal != nil {
		return refusal
	}
	return refuse(ledger.UnexpectedAdmissionError, pod, key, pluginFailed, cause)
}

// outdated returns a refusal if a plugin or a device is no longer as the plan found it.
func outdated(pod *ledger.Pod, basis, now ledger.Usage) *ledger.Refusal {
	for i := range pod.Containers {
		for _, grant := range pod.Containers[i].Devices {
			key := grantKey{pod.UID, pod.Containers[i].Name, grant.Resource}
			planned, _ := basis.Pool(grant.Resource)
			pool, offered := now.Pool(grant.Resource)
			if !offered || pool.Plugin != planned.Plugin {
				const detail = "the device plugin restarted during the admission"
				return refuse(ledger.UnexpectedAdmissionError, pod, key, detail, ErrOutdated)
			}
			if at := slices.IndexFunc(grant.Devices, func(d ledger.Device) bool { return !offers(pool, d) }); at >= 0 {
				detail := "device " + grant.Devices[at].ID + " failed or moved during the admission"
				return refuse(ledger.UnexpectedAdmissionError, pod, key, detail, ErrOutdated)
			}
		}
	}
	return nil
}

// offers reports whether the device is listed as healthy, and on the same nodes.
func offers(pool ledger.DevicePool, device ledger.Device) bool {
	at, listed := pool.Position(device.ID)
	return listed && pool.Healthy.Has(at) && pool.Devices[at].Nodes.Equal(device.Nodes)
}

// lostReservation is for an admission that a reconfiguration has overtaken. A release also cancels it.
func lostReservation(pod *ledger.Pod) *ledger.Refusal {
	return refuse(ledger.UnexpectedAdmissionError, pod, grantKey{}, "the node changed during the admission", ErrOutdated)
}
