package berth

import (
	"cmp"
	"context"
	"errors"
	"slices"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth/berth/internal/placement"
	"github.com/berth/berth/state"
)

// lateDevices is what one start knows of the devices that its container did not get at admission.
type lateDevices struct {
	pod       types.UID
	container string
	// added are the resources that this start has granted. Their plugins have yet to allocate.
	added []v1.ResourceName
	// grants is how many the container has with those, and runs are its pod's containers at that time.
	grants int
	runs   []state.Run
}

// addLateDevices gives a container its devices of the resources whose plugins have come since its pod's admission.
func (n *Node) addLateDevices(ctx context.Context, uid types.UID, container string) (lateDevices, error) {
	pod := n.Snapshot().Pod(uid) // held by the start
	late := lateDevices{pod: uid, container: container}
	before := pod.Container(container)
	if before == nil {
		return late, nil
	}
	if len(before.Devices) < len(before.Demand.Devices) {
		var err error
		if pod, err = n.addDevices(ctx, grantKey{pod: uid, container: container}); err != nil {
			return late, err
		}
		late.runs = pod.Runs()
	}
	for _, grant := range cmp.Or(pod.Container(container), before).Devices {
		late.grants++
		if before.Grant(grant.Resource) == nil {
			late.added = append(late.added, grant.Resource)
		}
	}
	return late, n.followLatePreferences(ctx, late)
}

// stillHeld refuses a start whose devices an earlier try, which has failed, has taken back meanwhile.
func (l lateDevices) stillHeld(s *state.Snapshot) error {
	pod := s.Pod(l.pod)
	if c := pod.Container(l.container); c == nil || len(c.Devices) >= l.grants {
		return nil
	}
	return &Refusal{
		Reason:    state.DevicesNotReady,
		Pod:       pod.String(),
		Container: l.container,
		Detail:    "its devices changed during the start",
		Retryable: true,
	}
}

// addDevices grants a container the devices that it lacks. If the key has a resource, that includes
// replacements for those of its devices that are not healthy.
func (n *Node) addDevices(ctx context.Context, key grantKey) (*state.Pod, error) {
	pod, err := n.changePod(ctx, n.Snapshot().Pod(key.pod), func(v placement.View) (*state.Pod, error) {
		return v.AddDevices(v.Snapshot().Pod(key.pod), key.container, key.resource)
	})
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		refusal.Reason = state.DevicesNotReady
	}
	return pod, err
}

// takeBack follows a start that has failed, so that the refusal leaves no trace.
func (n *Node) takeBack(ctx context.Context, late lateDevices) {
	if len(late.added) == 0 {
		return
	}
	isAdded := func(grant state.DeviceGrant) bool { return slices.Contains(late.added, grant.Resource) }
	// Another call may have prepared the container with these devices meanwhile.
	isAnotherStart := func(run state.Run) bool { return run.Name == late.container && !slices.Contains(late.runs, run) }
	n.store.CleanUp(ctx, func(tx *state.Tx) {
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
