package berth

import (
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/ledger"
	"github.com/berth/berth/internal/placement"
)

// lateDevices is what one start knows of the devices that its container did not get at admission.
type lateDevices struct {
	pod       types.UID
	container string
	// added are the resources that this start has granted. Their plugins have yet to allocate.
	added []v1.ResourceName
	// grants is how many the container has with those, and runs are its pod's containers at that time.
	grants int
	runs   []ledger.Run
}

// addLateDevices gives a container its devices of the resources whose plugins have come since its pod's admission.
func (n *Node) addLateDevices(ctx context.Context, uid types.UID, container string) (lateDevices, error) {
	pod := n.Snapshot().Pod(uid) // held by the start
	late := lateDevices{pod: uid, container: container}
	c := pod.Container(container)
	if c == nil {
		return late, nil
	}
	late.grants = len(c.Devices)
	if len(c.Devices) == len(c.Demand.Devices) {
		return late, nil
	}
	before, after, err := n.addDevices(ctx, grantKey{pod: uid, container: container})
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
	return late, n.followLatePreferences(ctx, late)
}

// stillReady refuses a start whose devices another has taken back or exchanged meanwhile.
func (l lateDevices) stillReady(s *ledger.Snapshot, bootID string) error {
	pod := s.Pod(l.pod)
	c := pod.Container(l.container)
	lacksReply := func(grant ledger.DeviceGrant) bool { return grant.BootID != bootID }
	if c == nil || len(c.Devices) >= l.grants && !slices.ContainsFunc(c.Devices, lacksReply) {
		return nil
	}
	return &Refusal{
		Reason:    ledger.DevicesNotReady,
		Pod:       pod.String(),
		Class:     pod.Policy().Name,
		Container: l.container,
		Detail:    "its devices changed during the start",
		Retryable: true,
	}
}

// addDevices grants a container the devices that it lacks. If the key has a resource, that includes
// replacements for those of its devices that are not healthy.
// It returns the pod's entry before and after that very change.
func (n *Node) addDevices(ctx context.Context, key grantKey) (before, after *ledger.Pod, err error) {
	after, err = n.changePod(ctx, n.Snapshot().Pod(key.pod), func(v placement.View) (*ledger.Pod, error) {
		before = v.Snapshot().Pod(key.pod)
		return v.AddDevices(before, key.container, key.resource)
	})
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		refusal.Reason = ledger.DevicesNotReady
	}
	return before, after, err
}

// takeBack follows a start that has failed, so that the refusal leaves no trace.
func (n *Node) takeBack(ctx context.Context, late lateDevices) {
	if len(late.added) == 0 {
		return
	}
	isAdded := func(grant ledger.DeviceGrant) bool { return slices.Contains(late.added, grant.Resource) }
	// Another call may have prepared the container with these devices meanwhile.
	isAnotherStart := func(run ledger.Run) bool { return run.Name == late.container && !slices.Contains(late.runs, run) }
	n.store.CleanUp(ctx, func(tx *ledger.Tx) {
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
