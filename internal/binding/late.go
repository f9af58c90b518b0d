package binding

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// A Start is what one start of a container knows of the devices that it did not get at its pod's admission.
type Start struct {
	pod       types.UID
	container string
	// added are the resources that this start has granted. Their plugins have yet to allocate.
	added []v1.ResourceName
	// grants is how many the container has with those, and runs are its pod's containers at that time.
	grants int
	runs   []ledger.Run
}

// addLateDevices gives a container its devices of the resources whose plugins have come since its pod's admission.
func (b *Binder) addLateDevices(ctx context.Context, uid types.UID, container string) (Start, error) {
	pod := b.Store.Snapshot().Pod(uid) // held by the start
	late := Start{pod: uid, container: container}
	c := pod.Container(container)
	if c == nil {
		return late, nil
	}
	late.grants = len(c.Devices)
	if len(c.Devices) == len(c.Demand.Devices) {
		return late, nil
	}
	before, after, err := b.addDevices(ctx, grantKey{pod: uid, container: container})
	if err != nil || after.Container(container) == nil {
		return late, err
	}
	late.runs = after.Runs()
	late.grants = len(after.Container(container).Devices)
	for _, grant := range after.Container(container).Devices {
		if before.Container(container).Grant(grant.Resource) == nil {
			late.added = append(late.added, grant.Resource)
		}
	}
	return late, b.followLatePreferences(ctx, late, after)
}

func (b *Binder) followLatePreferences(ctx context.Context, late Start, pod *ledger.Pod) error {
	var preferences []placement.Preference
	for _, resource := range late.added {
		preference, err := b.askPreference(ctx, pod, late.container, resource)
		if err != nil {
			return b.startFailure(ctx, pod, grantKey{late.pod, late.container, resource}, pluginFailed, err)
		}
		preferences = append(preferences, preference)
	}
	if !slices.ContainsFunc(preferences, hasIDs) {
		return nil
	}
	_, err := b.Committer.ChangePod(ctx, pod, func(v placement.View) (*ledger.Pod, error) {
		return v.Prefer(v.Snapshot().Pod(late.pod), late.container, preferences), nil
	})
	return err
}

// Confirm refuses a start whose devices another start has taken back or exchanged meanwhile.
func (b *Binder) Confirm(s *ledger.Snapshot, late Start) error {
	pod := s.Pod(late.pod)
	c := pod.Container(late.container)
	lacksReply := func(grant ledger.DeviceGrant) bool { return grant.BootID != b.BootID }
	if c == nil || len(c.Devices) >= late.grants && !slices.ContainsFunc(c.Devices, lacksReply) {
		return nil
	}
	return refuse(ledger.DevicesNotReady, pod, grantKey{container: c.Name}, "its devices changed during the start", nil)
}

// addDevices grants a container the devices that it lacks. If the key has a resource, that includes
// replacements for those of its devices that are not healthy.
// It returns the pod's entry before and after that very change.
func (b *Binder) addDevices(ctx context.Context, key grantKey) (before, after *ledger.Pod, err error) {
	after, err = b.Committer.ChangePod(ctx, b.Store.Snapshot().Pod(key.pod), func(v placement.View) (*ledger.Pod, error) {
		before = v.Snapshot().Pod(key.pod)
		return v.AddDevices(before, key.container, key.resource)
	})
	if refusal, ok := errors.AsType[*ledger.Refusal](err); ok {
		refusal.Reason = ledger.DevicesNotReady
	}
	return before, after, err
}

// TakeBack follows a start that has failed, so that the refusal leaves no trace.
func (b *Binder) TakeBack(ctx context.Context, late Start) {
	if len(late.added) == 0 {
		return
	}
	isAdded := func(grant ledger.DeviceGrant) bool { return slices.Contains(late.added, grant.Resource) }
	// Another call may have prepared the container with these devices meanwhile.
	isAnotherStart := func(run ledger.Run) bool { return run.Name == late.container && !slices.Contains(late.runs, run) }
	b.Store.CleanUp(ctx, func(tx *ledger.Tx) {
		pod := tx.Pod(late.pod)
		if pod == nil || pod.Container(late.container) == nil || slices.ContainsFunc(pod.Runs(), isAnotherStart) {
			return
		}
		pod = pod.Clone()
		c := pod.Container(late.container)
		c.Devices = slices.DeleteFunc(c.Devices, isAdded)
		_ = tx.Amend(pod) // it holds less than it did, so nothing clashes
	})
}
